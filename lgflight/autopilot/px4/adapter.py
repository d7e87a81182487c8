"""The `Autopilot` protocol for PX4, and the commands that only a simulated PX4 is sent."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress

from lgflight.autopilot.mavlink.command_client import check_command_result
from lgflight.autopilot.mavlink.connection import MavlinkConnection
from lgflight.autopilot.mavlink.dialect import mavlink
from lgflight.autopilot.mavlink.ground_truth import GROUND_TRUTH_MESSAGE_TYPE
from lgflight.autopilot.mavlink.transport import Port, open_port
from lgflight.autopilot.protocol import AutopilotStatus
from lgflight.autopilot.px4.failsafe_checks import check_failsafe_parameters
from lgflight.autopilot.px4.modes import Mode, get_mode_name
from lgflight.autopilot.px4.setpoints import SetpointStream
from lgflight.autopilot.px4.telemetry import Telemetry
from lgflight.autopilot.state_history import StateHistory
from lgflight.core.check_result import CheckResult, make_check_result
from lgflight.core.clock import SYSTEM_CLOCK, Clock
from lgflight.core.errors import LgflightError
from lgflight.core.records import State
from lgflight.core.step_record import AutopilotHealth

# On the computer's clock, since a silent vehicle's does not advance.
CONNECT_TIMEOUT_S = 5.0
_ODOMETRY_TIMEOUT_S = 2.0
_LOCKSTEP_STALL_TIMEOUT_S = 10.0
_TIMEOUT_CHECK_PERIOD_S = 0.2

_COMMAND_TIMEOUT_S = 5.0  # on the vehicle's clock
_FIRMWARE_REQUIREMENT = "PX4 1.16 or newer, on a board with 2 MB of flash"
_ESSENTIAL_STREAM_RATES_HZ = {"ODOMETRY": 50, "CURRENT_MODE": 20}
_STATUS_STREAM_RATES_HZ = {
    "EXTENDED_SYS_STATE": 5,
    "HOME_POSITION": 5,
    "SYS_STATUS": 5,
    GROUND_TRUTH_MESSAGE_TYPE: 5,  # proves that the vehicle is simulated
}


class Px4Autopilot:
    """Create one with `connect_px4`. `Autopilot` documents the methods that implement it."""

    def __init__(self, port: Port, key: bytes | None, clock: Clock) -> None:
        self.clock = clock
        self.telemetry = Telemetry(clock)
        self.connection = MavlinkConnection(
            port, key, clock, self.telemetry.handle_message, self._notify_if_state_is_new
        )
        for message_type in _ESSENTIAL_STREAM_RATES_HZ:
            self.connection.require_stream(message_type)
        if self.connection.is_serial:
            self.connection.disable_unused_streams()
        self._stream: SetpointStream | None = None
        self._resume_simulator: Callable[[], None] | None = None
        self._event_loop = asyncio.get_running_loop()
        self._update_event = asyncio.Event()
        self._notified_state_count = 0
        self._is_notification_pending = False
        self.connection.start()

    @property
    def states(self) -> StateHistory:
        return self.telemetry.states

    @property
    def transport_delay_s(self) -> float:
        return self.connection.transport_delay_s

    async def wait_for_state(self) -> State:
        # A simulator in lockstep was silent while it waited for us, which does not count.
        since_s = self.clock.get_monotonic_s() if self._resume_simulator else -math.inf
        while not self._update_event.is_set():
            if self._resume_simulator:
                self._resume_simulator()
            self.check_alive(since_s)
            await self.clock.wait_for_event(self._update_event, _TIMEOUT_CHECK_PERIOD_S)
        self._update_event.clear()
        return self.telemetry.state

    async def wait_until(
        self, condition: Callable[[], object], timeout_s: float, error_message: str
    ) -> None:
        deadline_s = self.telemetry.state.time_s + timeout_s
        while not condition():
            if (await self.wait_for_state()).time_s > deadline_s:
                raise LgflightError(f"{error_message} within {timeout_s:g} s")

    def get_time_s(self) -> float:
        return self.telemetry.get_time_s()

    def get_status(self) -> AutopilotStatus:
        telemetry, latency_estimator = self.telemetry, self.connection.latency_estimator
        intended_mode = telemetry.intended_mode
        is_requested = None if intended_mode is None else intended_mode == Mode.OFFBOARD
        return AutopilotStatus(
            armed=telemetry.armed,
            in_air=telemetry.in_air,
            external_control_requested=is_requested,
            external_control_active=telemetry.mode == Mode.OFFBOARD and not telemetry.in_failsafe,
            external_control_exit_count=telemetry.offboard_exit_count,
            battery_fraction=telemetry.battery_fraction,
            position_error_m=telemetry.position_error_m,
            home=telemetry.home,
            is_simulated=telemetry.is_simulated,
            latency_s=latency_estimator.latency_s,
            time_since_reply_s=latency_estimator.time_since_reply_s,
        )

    def get_health(self) -> AutopilotHealth:
        telemetry = self.telemetry
        mode_name = get_mode_name(telemetry.mode)
        if telemetry.in_failsafe:
            mode_name += " (failsafe)"
        counters = {"states": telemetry.states.total_count, **self.connection.get_counters()}
        return AutopilotHealth(mode_name, telemetry.armed, telemetry.battery_fraction, counters)

    def get_version(self) -> str | None:
        return self.telemetry.version

    def get_parameters(self) -> dict[str, float]:
        return self.telemetry.parameters.copy()

    def request_all_parameters(self) -> None:
        self.connection.request_all_parameters()

    def open_setpoint_stream(
        self, on_watchdog_timeout: Callable[[], None] = lambda: None
    ) -> SetpointStream:
        self._end_stream()
        self._stream = SetpointStream(
            self.connection.channel,
            self.telemetry,
            on_watchdog_timeout,
            clock=self.clock,
            watchdog_enabled=self._resume_simulator is None,
        )
        return self._stream

    def send_status_text(self, text: str, urgent: bool) -> None:
        self.connection.send_status_text(text, urgent)

    def describe_vehicle(self) -> str:
        telemetry = self.telemetry
        vehicle_type = "simulated" if telemetry.is_simulated else "real"
        mode_name = get_mode_name(telemetry.mode)
        return f"a {vehicle_type} vehicle, system {telemetry.system_id}, in {mode_name}"

    def check_telemetry(self) -> list[CheckResult]:
        def check_message(name: str, message_type: str, value: object, remedy: str) -> CheckResult:
            detail = f"{message_type} is {'missing' if value is None else 'received'}"
            return make_check_result(name, value is not None, detail, remedy)

        intended_mode, in_air = self.telemetry.intended_mode, self.telemetry.in_air
        return [
            check_message(
                "takeover", "CURRENT_MODE", intended_mode, f"use {_FIRMWARE_REQUIREMENT}"
            ),
            check_message(
                "landed state", "EXTENDED_SYS_STATE", in_air, "set MAV_1_MODE to Onboard"
            ),
        ]

    async def check_failsafes(self) -> list[CheckResult]:
        return await check_failsafe_parameters(
            self.connection.command_client, self.telemetry.is_simulated
        )

    # The connection's life cycle.

    async def wait_until_connected(self, url: str, timeout_s: float) -> None:
        """Wait for a heartbeat and a first state. `url` is only for the error message."""
        deadline_s = self.clock.get_monotonic_s() + timeout_s
        if await self.connection.discover_autopilot(timeout_s):
            try:
                for message_type, rate_hz in _ESSENTIAL_STREAM_RATES_HZ.items():
                    await self.connection.request_stream(message_type, rate_hz)
            except LgflightError as error:
                raise LgflightError(f"{error}; lgflight needs {_FIRMWARE_REQUIREMENT}") from None
            remaining_s = deadline_s - self.clock.get_monotonic_s()
            await self.clock.wait_for_event(self._update_event, remaining_s)
            if self.states.total_count:
                return
        if self.telemetry.system_id is not None:
            cause = "the autopilot sent no position estimate, or accepted no request,"
        elif self.connection.channel.rejected_frame_count:
            cause = "nothing was signed with our key"
        elif self.connection.received_byte_count:
            cause = "data arrived, but no PX4 heartbeat,"
        else:
            cause = "no autopilot answered"
        raise LgflightError(f"{cause} at {url} within {timeout_s:g} s")

    async def request_status_streams(self) -> None:
        for message_type, rate_hz in _STATUS_STREAM_RATES_HZ.items():
            with suppress(LgflightError):  # `check_telemetry` reports what does not arrive
                await self.connection.request_stream(message_type, rate_hz)

    def check_alive(self, since_s: float = -math.inf) -> None:
        """Raise if states have stopped. Silence before the monotonic time `since_s` is ignored."""
        timeout_s = _LOCKSTEP_STALL_TIMEOUT_S if self._resume_simulator else _ODOMETRY_TIMEOUT_S
        silent_since_s = max(self.telemetry.state_arrival_time_s, since_s)
        if self.clock.get_monotonic_s() - silent_since_s > timeout_s:
            raise LgflightError(f"the autopilot has sent no ODOMETRY for {timeout_s:g} s")

    def close(self) -> None:
        self._end_stream()
        self.connection.close()

    # Only for simulated vehicles.

    def enable_lockstep(self, resume_simulator: Callable[[], None]) -> None:
        """Call `resume_simulator` whenever we wait for an external simulator that waits for us.

        Its vehicle cannot fly on while we hang. So setpoint streams opened from now on have no
        watchdog, and latency is measured on the vehicle's clock.
        """
        self._check_simulated("fly without a watchdog")
        self._resume_simulator = resume_simulator
        self.connection.set_latency_clock(lambda: self.telemetry.state.time_s)

    def notify_update(self) -> None:
        """Make `wait_for_state` return, because a simulated sensor has new data."""
        self._update_event.set()

    async def arm(self) -> None:
        """Return once the vehicle is armed."""
        command = mavlink.MAV_CMD_COMPONENT_ARM_DISARM
        self._send_simulator_command("arm", command, 1)
        await self._wait_for_command("arm", command, lambda: self.telemetry.armed)

    async def set_mode(self, mode: Mode, on_state: Callable[[], None] = lambda: None) -> None:
        """Return once the vehicle is in `mode`. Call `on_state` on each state until then."""

        def is_in_mode() -> bool:
            on_state()
            return self.telemetry.mode == mode

        self.request_mode(mode)
        action = f"enter {get_mode_name(mode)}"
        await self._wait_for_command(action, mavlink.MAV_CMD_DO_SET_MODE, is_in_mode)

    def request_mode(self, mode: Mode) -> None:
        self._send_simulator_command(
            f"enter {get_mode_name(mode)}",
            mavlink.MAV_CMD_DO_SET_MODE,
            mavlink.MAV_MODE_FLAG_CUSTOM_MODE_ENABLED,
            *mode.main_and_sub_mode,
        )

    def _check_simulated(self, action: str) -> None:
        if not self.telemetry.is_simulated:
            raise LgflightError(
                f"will not {action}: the vehicle has not shown that it is simulated"
            )

    def _send_simulator_command(self, action: str, command: int, *parameters: float) -> None:
        """Send once. A retry after a lost acknowledgement could override an operator's takeover."""
        self._check_simulated(action)
        self.telemetry.command_results.pop(command, None)
        self.connection.send_command_once(command, *parameters)

    async def _wait_for_command(
        self, action: str, command: int, is_complete: Callable[[], bool]
    ) -> None:
        def check_progress() -> bool:
            result = self.telemetry.command_results.get(command, mavlink.MAV_RESULT_ACCEPTED)
            check_command_result(action, result)
            return is_complete()

        await self.wait_until(check_progress, _COMMAND_TIMEOUT_S, f"the autopilot did not {action}")

    def _notify_if_state_is_new(self) -> None:
        """Run on the connection's worker. Queue at most one callback on an idle event loop."""
        if self._notified_state_count == self.states.total_count:
            return
        self._notified_state_count = self.states.total_count
        if not self._is_notification_pending:
            self._is_notification_pending = True
            self._event_loop.call_soon_threadsafe(self._deliver_notification)

    def _deliver_notification(self) -> None:
        self._is_notification_pending = False
        self._update_event.set()

    def _end_stream(self) -> None:
        if self._stream:
            self._stream.end()


@asynccontextmanager
async def connect_px4(
    url: str,
    timeout_s: float = CONNECT_TIMEOUT_S,
    key: bytes | None = None,
    clock: Clock = SYSTEM_CLOCK,
) -> AsyncIterator[Px4Autopilot]:
    """Yield an autopilot that has answered and is reporting its state. `key` enables signing."""
    with closing(Px4Autopilot(open_port(url), key, clock)) as autopilot:
        await autopilot.wait_until_connected(url, timeout_s)
        yield autopilot
