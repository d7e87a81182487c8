import asyncio
import math
import socket
import threading

import numpy as np
import pytest
from pymavlink import mavutil

from lgflight.autopilot.mavlink.dialect import mavlink
from lgflight.autopilot.mavlink.ned import (
    attitude_to_ned_quaternion,
    convert_frd_flu,
    convert_ned_enu,
    ned_quaternion_to_attitude,
)
from lgflight.autopilot.mavlink.transport import MavlinkChannel, UdpPort
from lgflight.autopilot.px4.adapter import connect_px4
from lgflight.autopilot.px4.modes import Mode
from lgflight.autopilot.px4.setpoints import SetpointStream
from lgflight.autopilot.px4.telemetry import Telemetry
from lgflight.core.clock import SYSTEM_CLOCK, SystemClock
from lgflight.core.errors import LgflightError
from lgflight.core.records import Hold, Velocity
from lgflight.core.transforms import euler_to_matrix
from lgflight.sitl.mock_autopilot.link import MockLink
from lgflight.sitl.mock_autopilot.server import make_lockstep_clock, start_lockstep_autopilot
from tests.support.helpers import DATA_DIRECTORY

FORWARD = Velocity(2.0, 0.0, 0.0, 0.0)


class ManualClock(SystemClock):
    """Has real threads, but its time changes only when a test sets it."""

    time_s = 0.0

    def get_monotonic_s(self):
        return self.time_s


@pytest.fixture
def peer_socket():
    """A UDP socket that stands in for an autopilot."""
    with socket.socket(type=socket.SOCK_DGRAM) as peer:
        peer.bind(("127.0.0.1", 0))
        peer.settimeout(30.0)
        yield peer


@pytest.fixture
def open_stream(peer_socket):
    def open_with_clock(clock, on_watchdog_timeout=lambda: None):
        channel = MavlinkChannel(port, 1, 191)
        streams.append(SetpointStream(channel, telemetry, on_watchdog_timeout, clock=clock))
        return streams[-1]

    port, telemetry, streams = UdpPort(get_url(peer_socket)), Telemetry(), []
    telemetry.system_id, telemetry.mode = 1, Mode.OFFBOARD
    yield open_with_clock
    for stream in streams:
        stream.end()
    port.close()


def get_url(peer_socket):
    return f"udpout://127.0.0.1:{peer_socket.getsockname()[1]}"


def receive_message(peer_socket):
    return mavlink.MAVLink(None).parse_buffer(peer_socket.recv(999))[0]


def assert_nothing_received(peer_socket):
    peer_socket.settimeout(0.1)
    with pytest.raises(TimeoutError):
        receive_message(peer_socket)


def test_setpoints_are_encoded_in_ned(open_stream, peer_socket):
    stream = open_stream(ManualClock())
    stream.send(Velocity(1.0, 0.5, 0.25, math.radians(10)))
    stream.send(Hold(1.0, 2.0, 3.0, 0.0))
    stream.send(Velocity(2.0, math.nan, 0.0, 0.0))
    velocity, hold, invalid = (receive_message(peer_socket) for _ in range(3))
    assert (velocity.coordinate_frame, velocity.type_mask) == (8, 1479)
    assert (velocity.vx, velocity.vy, velocity.vz) == (1, -0.5, -0.25)
    assert round(velocity.yaw_rate, 4) == -0.1745
    assert (hold.coordinate_frame, hold.type_mask) == (1, 2552)
    assert (hold.x, hold.y, hold.z, round(hold.yaw, 4)) == (2, 1, -3, 1.5708)
    assert (invalid.vx, invalid.vy) == (0, 0)


def test_watchdog_thread_sends_stop_then_ends_stream(open_stream, peer_socket):
    stream = open_stream(clock := ManualClock())
    stream.send(FORWARD)
    clock.time_s = 0.26
    assert [receive_message(peer_socket).vx for _ in range(4)] == [2, 0, 0, 0]
    stream.send(FORWARD)
    assert_nothing_received(peer_socket)


def test_watchdog_times_out_on_system_clock(open_stream):
    timeout_event = threading.Event()
    stream = open_stream(SYSTEM_CLOCK, timeout_event.set)
    stream.send(FORWARD)
    assert timeout_event.wait(30)
    assert stream.ended


def test_no_stop_is_sent_after_long_stall(open_stream, peer_socket):
    stream = open_stream(clock := ManualClock())
    stream.send(FORWARD)
    clock.time_s = 1.0  # the whole process has stalled, and the watchdog with it
    stream.send(FORWARD)
    assert stream.ended
    receive_message(peer_socket)
    assert_nothing_received(peer_socket)


def test_unanswered_mode_request_is_not_repeated(vehicle, monkeypatch):
    messages, clock = [], make_lockstep_clock()

    async def run_test(url):
        async with connect_px4(url, clock=clock) as autopilot:
            await autopilot.connection.request_stream("HIL_STATE_QUATERNION", 10)
            await autopilot.wait_until(lambda: autopilot.telemetry.is_simulated, 5, "no truth")
            monkeypatch.setattr(MockLink, "_handle_message", lambda _, sent: messages.append(sent))
            with pytest.raises(LgflightError, match="did not enter Land"):
                await autopilot.set_mode(Mode.LAND)
            # A pending MAVSDK request can be abandoned, and the connection still closes.
            client = autopilot.connection.command_client
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(client.get_int_parameter("COM_OBL_RC_ACT"), 0.01)

    with start_lockstep_autopilot(vehicle.response, clock) as url:
        asyncio.run(run_test(url))
    commands = [message.command for message in messages if message.get_type() == "COMMAND_LONG"]
    assert commands.count(mavlink.MAV_CMD_DO_SET_MODE) == 1


def test_silent_autopilot_gives_connection_error(peer_socket):
    async def connect():
        async with connect_px4(get_url(peer_socket), clock=make_lockstep_clock()):
            pytest.fail("connected to nothing")

    with pytest.raises(LgflightError, match="no autopilot answered at udpout://127"):
        asyncio.run(connect())
    heartbeat = receive_message(peer_socket)
    assert (heartbeat.type, heartbeat.get_srcComponent()) == (18, 191)  # never a ground station


def test_noise_is_distinguished_from_silence(peer_socket):
    def answer_with_noise():
        _, sender = peer_socket.recvfrom(999)
        for seed in range(50):
            peer_socket.sendto(np.random.default_rng(seed).bytes(500), sender)
        clock.step_callbacks.clear()

    async def connect():
        async with connect_px4(get_url(peer_socket), clock=clock):
            pytest.fail("connected to noise")

    clock = make_lockstep_clock()
    clock.step_callbacks.append(answer_with_noise)
    with pytest.raises(LgflightError, match="data arrived, but no PX4 heartbeat"):
        asyncio.run(connect())


def test_attitude_rotates_vectors_as_ned_quaternion_does():
    from scipy.spatial.transform import Rotation

    body_vector = np.array([1.0, 2.0, 3.0])
    for attitude in np.random.default_rng(0).uniform(-1, 1, (30, 3)) * (1, 1, 3):
        quaternion = attitude_to_ned_quaternion(attitude)
        rotation = Rotation.from_quat(quaternion, scalar_first=True)
        expected = convert_ned_enu(rotation.apply(convert_frd_flu(body_vector)))
        np.testing.assert_allclose(euler_to_matrix(*attitude) @ body_vector, expected, atol=1e-9)
        np.testing.assert_allclose(ned_quaternion_to_attitude(quaternion), attitude, atol=1e-9)


def test_telemetry_decodes_recorded_px4_session():
    telemetry, modes, offboard_states = Telemetry(), [], []
    log = mavutil.mavlink_connection(str(DATA_DIRECTORY / "offboard_session.tlog"), dialect="all")
    while message := log.recv_msg():
        if telemetry.handle_message(message) and modes[-1:] != [telemetry.mode]:
            modes.append(telemetry.mode)
        if telemetry.mode == Mode.OFFBOARD and len(modes) < 5 and telemetry.armed:
            offboard_states.append(telemetry.state)
    log.close()
    expected_modes = [Mode.OFFBOARD, Mode.HOLD, Mode.OFFBOARD, Mode.LAND]
    assert modes[modes.index(Mode.OFFBOARD) :][:4] == expected_modes
    assert not (telemetry.armed or telemetry.is_simulated)
    # The commanded yaw rate was 0.5 rad/s clockwise.
    assert min(state.yaw_rate_rad_s for state in offboard_states) == pytest.approx(-0.5, abs=0.1)
