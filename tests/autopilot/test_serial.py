"""Hardware in the loop, with a pseudo-terminal for the serial cable."""

import asyncio
import socket
from contextlib import contextmanager

import numpy as np
import pytest

from lgflight.autopilot.mavlink.dialect import mavlink
from lgflight.autopilot.mavlink.transport import open_port
from lgflight.autopilot.px4.adapter import connect_px4
from lgflight.core.errors import LgflightError
from lgflight.sitl.mock_autopilot.server import start_mock_autopilot
from tests.support.helpers import requires_px4, run_cli, run_cli_json
from tools.serial_flight import open_pseudo_terminal, open_serial_line, start_px4_on_serial

EVAL_ARGUMENTS = ("eval", "navigate", "--backend", "px4", "--start", "0,0,2", "--goal", "0,3,2")


@contextmanager
def start_embedded_on_serial(vehicle, modify_downlink=bytes):
    with (
        start_mock_autopilot(vehicle.response) as url,
        socket.socket(type=socket.SOCK_DGRAM) as udp_socket,
    ):
        udp_socket.connect(("127.0.0.1", int(url.rpartition(":")[2])))
        with open_serial_line(udp_socket.fileno(), 921_600, modify_downlink) as serial_url:
            yield serial_url


def test_flight_succeeds_despite_line_noise(vehicle):
    rng = np.random.default_rng(0)

    def add_noise(data):
        return data + (rng.bytes(20) if rng.random() < 0.02 else b"")

    with start_embedded_on_serial(vehicle, add_noise) as url:
        assert run_cli_json(*EVAL_ARGUMENTS, "--connect", url)[0]["success"] == 1


@requires_px4
@pytest.mark.parametrize("baud", [921_600, 57_600])
def test_px4_telemetry_age_includes_transmission_time(baud):
    with start_px4_on_serial(baud) as url:
        (metrics,) = run_cli_json(*EVAL_ARGUMENTS, "--connect", url)
    assert metrics["success"] == 1
    assert metrics["telemetry_age_ms"] > 240 * 10 / baud * 1000


def test_vehicle_without_ground_truth_is_never_armed(vehicle):
    received_messages, parser = [], mavlink.MAVLink(None)

    def drop_ground_truth(data):
        received_messages.extend(messages := parser.parse_buffer(data) or [])
        return b"".join(m.get_msgbuf() for m in messages if not m.get_type().startswith("HIL"))

    with start_embedded_on_serial(vehicle, drop_ground_truth) as url:
        result = run_cli(*EVAL_ARGUMENTS, "--connect", url)
    assert (result.returncode, "SYS_HITL" in result.stderr) == (1, True)
    acknowledged_commands = {
        message.command for message in received_messages if message.get_type() == "COMMAND_ACK"
    }
    assert mavlink.MAV_CMD_SET_MESSAGE_INTERVAL in acknowledged_commands
    assert not acknowledged_commands & {
        mavlink.MAV_CMD_COMPONENT_ARM_DISARM,
        mavlink.MAV_CMD_DO_SET_MODE,
    }


def test_noise_only_error_names_device_and_baud_rate(vehicle):
    async def connect(url):
        async with connect_px4(url, 2.5):
            pytest.fail("connected to noise")

    with (
        start_embedded_on_serial(vehicle, lambda data: data[::-1]) as url,
        pytest.raises(LgflightError, match=r"data arrived, .* serial:///dev/.*:921600"),
    ):
        asyncio.run(connect(url))


def test_serial_port_is_opened_exclusively():
    with open_pseudo_terminal() as (_, device):
        port = open_port(f"serial://{device}:57600")
        with pytest.raises(LgflightError, match="another program has it"):
            open_port(f"serial://{device}:57600")
        port.close()
