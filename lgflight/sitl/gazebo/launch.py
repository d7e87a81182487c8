"""Starts Gazebo and PX4 together, or attaches to a pair that is already running."""

import os
import re
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from lgflight.core.errors import LgflightError
from lgflight.sitl.child_process import ChildProcess, start_child_process
from lgflight.sitl.gazebo import sdf
from lgflight.sitl.gazebo.discovery import find_gazebo
from lgflight.sitl.gazebo.messages import encode_timestamp
from lgflight.sitl.gazebo.transport import GazeboTransport, open_transport
from lgflight.sitl.px4_launcher import find_px4, start_px4_sitl
from lgflight.vehicle.config import Vehicle

_X500_AIRFRAME = 4001
_LOAD_TIMEOUT_S = 120.0  # a large world may have meshes to load
_DISCOVERY_TIMEOUT_S = 5.0
_POLL_INTERVAL_S = 0.05


@dataclass(frozen=True, slots=True)
class GazeboClient:
    transport: GazeboTransport
    world: str  # the world's name
    url: str  # of the PX4 that flies in it

    def request(self, service: str, message_type: str, **fields: object) -> None:
        self.transport.request(f"/world/{self.world}/{service}", message_type, **fields)

    def run_until(self, time_s: float) -> None:
        """Run the simulation and pause at `time_s`. If that time has passed, never pause."""
        self.request(
            "control", "world_control.WorldControl", run_to_sim_time=encode_timestamp(time_s)
        )


def check_gazebo_installed(gui: bool = False) -> None:
    """Raise an error that names the missing component, if there is one."""
    find_gazebo()
    if not ((px4 := find_px4()) / "bin" / "px4-gz_bridge").exists():
        raise LgflightError(f"{px4} has no gz_bridge: build PX4 where Gazebo is installed")
    if gui and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise LgflightError("--gui needs a display, and neither DISPLAY nor WAYLAND_DISPLAY is set")


@contextmanager
def start_gazebo(
    vehicle: Vehicle,
    speed: float,
    *,
    world: Path = sdf.DEFAULT_WORLD_PATH,
    spawn_position_m: Sequence[float] = (0.0, 0.0),
    gui: bool = False,
) -> Iterator[GazeboClient]:
    """Start both on loopback, in a new partition, with a maximum real-time factor of `speed`."""
    name, text = sdf.build_world_sdf(world, vehicle, speed, spawn_position_m)
    check_gazebo_installed(gui)
    gz = find_gazebo().gz
    resource_paths = str(world.resolve().parent), os.environ.get("GZ_SIM_RESOURCE_PATH")
    network_environment = {"GZ_IP": "127.0.0.1", "GZ_PARTITION": f"lgflight-{secrets.token_hex(8)}"}
    environment = os.environ | network_environment
    environment["GZ_SIM_RESOURCE_PATH"] = os.pathsep.join(filter(None, resource_paths))

    with ExitStack() as stack:
        directory = Path(stack.enter_context(TemporaryDirectory(prefix="lgflight-gazebo-")))
        (directory / "world.sdf").write_text(text, encoding="utf-8")
        # Gazebo does not wait for PX4, so it runs at a lower priority.
        command = ["nice", gz, "sim", "-s", "-r", "--headless-rendering", directory / "world.sdf"]
        server = stack.enter_context(
            start_child_process(command, environment, directory / "server.txt")
        )
        if gui:
            stack.enter_context(
                start_child_process(["nice", gz, "sim", "-g"], environment, directory / "gui.txt")
            )
        transport = stack.enter_context(open_transport(environment))
        _wait_until_published(sdf.get_primary_sensor_topic(vehicle), transport, server)
        px4_environment = {
            "PX4_SYS_AUTOSTART": _X500_AIRFRAME,
            "PX4_GZ_STANDALONE": 1,
            "PX4_GZ_WORLD": name,
            "PX4_GZ_MODEL_NAME": sdf.VEHICLE_MODEL_NAME,
        }
        url = stack.enter_context(
            start_px4_sitl(speed, environment_overrides=network_environment | px4_environment)
        )
        yield GazeboClient(transport, name, url)


@contextmanager
def attach_to_gazebo(url: str, topic: str) -> Iterator[GazeboClient]:
    """Attach to the Gazebo in the user's partition that publishes `topic`. Its PX4 is at `url`."""
    with open_transport({"GZ_IP": "127.0.0.1", **os.environ}) as transport:
        deadline = time.monotonic() + _DISCOVERY_TIMEOUT_S
        while topic not in (topics := transport.list_topics()):
            if time.monotonic() > deadline:
                raise LgflightError(
                    f"the running Gazebo has no vehicle that publishes {topic}"
                    if _find_world_name(topics)
                    else "found no running Gazebo; are GZ_PARTITION and GZ_IP the same as its own?"
                )
            time.sleep(_POLL_INTERVAL_S)
        yield GazeboClient(transport, _find_world_name(topics), url)


def _find_world_name(topics: Sequence[str]) -> str:
    matches = (re.fullmatch("/world/([^/]+)/clock", topic) for topic in topics)
    return next((clock_match[1] for clock_match in matches if clock_match), "")


def _wait_until_published(topic: str, transport: GazeboTransport, server: ChildProcess) -> None:
    """Wait for a sensor topic, which appears once the world and the renderer have loaded."""
    deadline = time.monotonic() + _LOAD_TIMEOUT_S
    while topic not in transport.list_topics():
        lines = server.read_output_lines() or ["no output"]
        if any("Error Code" in line for line in lines):  # Jetty keeps running without a world
            deadline = min(deadline, time.monotonic() + _DISCOVERY_TIMEOUT_S)
        if server.has_exited or time.monotonic() > deadline:
            error_line = next((line for line in lines if "err" in line.lower()), lines[-1])
            raise LgflightError(f"Gazebo did not start: {error_line}")
        time.sleep(_POLL_INTERVAL_S)
