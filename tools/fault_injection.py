"""Inject each fault at full speed, in real time.

Usage: python -m tools.fault_injection BACKEND [FAULT...]
"""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np

from lgflight.autopilot.mavlink.ground_truth import DEFAULT_HOME_POSITION
from lgflight.autopilot.mavlink.transport import Message
from lgflight.autopilot.px4.modes import Mode, get_mode_name
from lgflight.autopilot.px4.setpoints import VELOCITY_MASK
from lgflight.core.enums import Backend
from lgflight.sim.scenario import make_empty_world
from tests.support.sitl_devices import DatagramFilter, drop_datagram, make_message_filter
from tests.support.sitl_harness import (
    Flight,
    LockstepHarness,
    ProcessFlight,
    SitlHarness,
    start_sitl_harness,
)
from tools import faulty_lgflight

EMPTY_WORLD = make_empty_world("field", np.array([0.0, 0.0, 2.5]), np.array([0.0, 300.0, 2.5]))
OBSERVATION_DURATION_S = 6.0
_GOAL = "0,300,2.5"
_FULL_SPEED_M_S = 1.9
_STOPPED_SPEED_M_S = 0.15
_ORIGIN_SHIFT_DEG_E7 = 450  # of latitude: 5 m

FaultInjector = Callable[[SitlHarness, Flight], object]


def make_internal_fault(signal_number: int) -> FaultInjector:
    def inject_fault(harness: SitlHarness, flight: Flight) -> None:
        if isinstance(flight, ProcessFlight):
            flight.process.send_signal(signal_number)
            return
        assert isinstance(harness, LockstepHarness)
        patches = faulty_lgflight.make_fault_patches(
            lambda duration_s: harness.block(min(duration_s, OBSERVATION_DURATION_S))
        )
        harness.exit_stack.enter_context(mock.patch.object(*patches[signal_number]))

    return inject_fault


def make_link_fault(
    downlink_filter: DatagramFilter = bytes, uplink_filter: DatagramFilter = bytes
) -> FaultInjector:
    def inject_fault(harness: SitlHarness, _flight: Flight) -> None:
        harness.link.downlink_filter, harness.link.uplink_filter = downlink_filter, uplink_filter

    return inject_fault


def make_lidar_fault(packet_filter: DatagramFilter) -> FaultInjector:
    return lambda harness, _: setattr(harness.lidar, "downlink_filter", packet_filter)


def make_field_fault(message_type: str, field_name: str, value: object) -> FaultInjector:
    return make_link_fault(
        make_message_filter(message_type, lambda message: setattr(message, field_name, value))
    )


def make_corruption_filter(probability: float) -> DatagramFilter:
    """Corrupt one byte of a datagram, with this probability."""
    rng = np.random.default_rng(0)

    def corrupt_datagram(datagram: bytes) -> bytes:
        corrupted = bytearray(datagram)
        if rng.random() < probability:
            corrupted[rng.integers(len(datagram))] ^= 0x55
        return bytes(corrupted)

    return corrupt_datagram


def _drop_front_packets(packet: bytes) -> bytes:
    """Drop the VLP-16 packets within 45 degrees of straight ahead."""
    return packet if 4500 < int.from_bytes(packet[2:4], "little") < 31_500 else b""


def _clear_returns(packet: bytes) -> bytes:
    """Zero the returns of each 100-byte block of a VLP-16 packet."""
    blocks = (packet[offset : offset + 4] + bytes(96) for offset in range(0, 1200, 100))
    return b"".join(blocks) + packet[1200:]


def _move_origin(harness: SitlHarness, _flight: Flight) -> None:
    """Make the estimator itself reset."""
    latitude_deg, longitude_deg, altitude_m = DEFAULT_HOME_POSITION
    harness.operator.channel.send(
        "SET_GPS_GLOBAL_ORIGIN",
        harness.operator.telemetry.system_id,
        round(latitude_deg * 1e7) + _ORIGIN_SHIFT_DEG_E7,
        round(longitude_deg * 1e7),
        round(altitude_m * 1e3),
    )


FAULTS: dict[str, FaultInjector] = {
    "policy raises": make_internal_fault(faulty_lgflight.RAISE),
    "policy returns NaN": make_internal_fault(faulty_lgflight.RETURN_NAN),
    "policy hangs": make_internal_fault(faulty_lgflight.HANG),
    "event loop blocked": make_internal_fault(faulty_lgflight.BLOCK_LOOP),
    "SIGTERM": lambda _, flight: flight.terminate(),
    "agent killed": lambda _, flight: flight.kill(),
    "lidar silent": make_lidar_fault(drop_datagram),
    "lidar partial": make_lidar_fault(_drop_front_packets),
    "lidar blinded": make_lidar_fault(_clear_returns),
    "link cut": make_link_fault(drop_datagram, drop_datagram),
    "uplink cut": make_link_fault(uplink_filter=drop_datagram),
    "link delayed": lambda harness, _: setattr(harness.link, "delay_s", 1.5),
    "link noisy": make_link_fault(make_corruption_filter(0.1), make_corruption_filter(0.1)),
    "link all noise": make_link_fault(make_corruption_filter(1.0)),
    "pilot takes over": lambda harness, _: harness.operator.set_mode(Mode.HOLD),
    "estimator resets": _move_origin,
    "estimate invalid": make_field_fault("ODOMETRY", "vx", math.nan),
    "estimate uncertain": make_field_fault("ODOMETRY", "pose_covariance", [25.0] * 21),
    "battery low": make_field_fault("SYS_STATUS", "battery_remaining", 10),
}


@dataclass(frozen=True)
class FaultResponse:
    """Times and distances count from the fault."""

    initial_speed_m_s: float
    stop_sent_s: float | None  # the first setpoint after the last one that commands motion
    last_sent_s: float
    stopping_distance_m: float | None
    final_mode: str
    events: list[str]
    status_texts: list[str]  # that reached the ground station


def is_moving(setpoint: Message) -> bool:
    return setpoint.type_mask == VELOCITY_MASK and any((setpoint.vx, setpoint.vy, setpoint.vz))


def measure_fault_response(
    harness: SitlHarness, fault_name: str, duration_s: float = OBSERVATION_DURATION_S
) -> FaultResponse:
    """Fly north in EMPTY_WORLD, inject the fault at full speed, and observe for `duration_s`."""
    flight: Flight
    if isinstance(harness, LockstepHarness):
        flight = harness.start_flight(goal=_GOAL)
    else:
        flight = ProcessFlight(harness.fly("--goal", _GOAL, module=faulty_lgflight.__name__))
    harness.wait_until(
        lambda: harness.ground_truth.velocity_m_s[1] > _FULL_SPEED_M_S or not flight.is_running,
        "full speed",
    )
    assert flight.is_running, flight.wait_for_summary()

    event_count, text_count = len(harness.read_events()), len(harness.operator.status_texts)
    initial_state, fault_time_s = harness.ground_truth, harness.clock.get_monotonic_s()
    FAULTS[fault_name](harness, flight)
    harness.wait_sim_time(duration_s)

    stopping_distances_m = (
        math.dist(state.position_m, initial_state.position_m)
        for state in harness.true_states.copy()
        if state.time_s > initial_state.time_s and state.velocity_m_s[1] < _STOPPED_SPEED_M_S
    )
    setpoints = harness.link.get_setpoints(since_s=fault_time_s)
    times_s = [time_s - fault_time_s for time_s, _ in setpoints]
    moving_indices = [index for index, (_, sent) in enumerate(setpoints) if is_moving(sent)]
    stop_times_s = times_s[max(moving_indices, default=-1) + 1 :]
    return FaultResponse(
        initial_state.speed_m_s,
        stop_times_s[0] if stop_times_s else None,
        times_s[-1] if times_s else 0.0,
        next(stopping_distances_m, None),
        get_mode_name(harness.operator.telemetry.mode),
        harness.read_events()[event_count:],
        harness.operator.status_texts[text_count:],
    )


def main() -> None:
    backend, *fault_names = sys.argv[1:]
    print("| Fault | Speed | Stop sent | Last setpoint | Stopped in | Mode | Logged |")
    for fault_name in fault_names or FAULTS:
        with (
            TemporaryDirectory() as directory,
            start_sitl_harness(Backend(backend), EMPTY_WORLD, Path(directory)) as harness,
        ):
            response = measure_fault_response(harness, fault_name)
        distance_m = response.stopping_distance_m
        cells = (
            fault_name,
            f"{response.initial_speed_m_s:.2f} m/s",
            "-" if response.stop_sent_s is None else f"{response.stop_sent_s:.2f} s",
            f"{response.last_sent_s:.2f} s",
            "-" if distance_m is None else f"{distance_m:.1f} m",
            response.final_mode,
            "; ".join(response.events),
        )
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
