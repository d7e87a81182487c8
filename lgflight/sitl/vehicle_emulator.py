"""A simulated vehicle for an unmodified `lgflight fly`: a `SimBackend` behind wire emulators."""

import asyncio
import math
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, closing, contextmanager, suppress
from copy import deepcopy
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np

from lgflight.autopilot.mavlink.ground_truth import GROUND_TRUTH_MESSAGE_TYPE
from lgflight.autopilot.mavlink.transport import Address, Message
from lgflight.autopilot.px4.adapter import Px4Autopilot, connect_px4
from lgflight.core.array_types import Floats
from lgflight.core.clock import SYSTEM_CLOCK, Clock
from lgflight.core.enums import Backend
from lgflight.core.errors import LgflightError
from lgflight.core.records import Detections, Frame, State
from lgflight.sensors.lidar import vlp16
from lgflight.sim.episode import Episode, warm_up_episode
from lgflight.sim.world import compute_clearance
from lgflight.sitl.detector_emulator import encode_detections
from lgflight.sitl.mjpeg_emulator import start_mjpeg_server
from lgflight.sitl.mock_autopilot.server import start_mock_autopilot
from lgflight.sitl.px4_launcher import start_px4_sitl
from lgflight.sitl.synthetic_backend import SyntheticBackend
from lgflight.sitl.vlp16_emulator import Vlp16Emulator
from lgflight.vehicle.config import Vehicle

DETECTIONS_PORT = 5800
_DEFAULT_MAVLINK_PORT = 14540
_BOOT_TIMEOUT_S = 20.0
_MAX_CLEARANCE_M = 5.0


class VehicleEmulator:
    """Sends a world's sensor data as the devices would: VLP-16 packets, MJPEG and detections.

    The vehicle stands under the world's start, which is the origin of its local frame.
    """

    def __init__(
        self, episode: Episode, vehicle: Vehicle, lidar_address: Address, seed: int
    ) -> None:
        self.episode = episode
        self.true_state: State | None = None  # in the world's frame
        self.min_clearance_m = math.inf  # from the vehicle's surface to an obstacle
        self.frame: Frame | None = None  # the latest, if the episode renders frames
        self.is_camera_enabled = True  # disable it to emulate a failed camera or detector
        self.detections_address = lidar_address[0], DETECTIONS_PORT
        self.sent_detections_count = 0
        self._vehicle = vehicle
        self._lidar_address = lidar_address
        self._seed = seed
        lidar = vehicle.lidar if episode.renders_frames else vehicle.required_lidar
        rng = np.random.default_rng(seed)
        self._lidar = Vlp16Emulator(lidar, episode.world.obstacles, rng) if lidar else None
        # The lidar emulator casts its own rays, and the real drivers add the delay.
        self._backend = SyntheticBackend(lidar=None, delay_s=0.0)
        # An autopilot's vehicle is a point, whereas a real one stands on landing gear.
        start_m = episode.world.episode_spec["start"]
        self._ground_position_m = np.array([*start_m[:2], vehicle.radius_m / 2])
        self._has_started = False
        self._last_detections: Detections | None = None
        self._warm_up()

    @property
    def goal_m(self) -> Floats:
        """The (3,) goal of the world, in the vehicle's local frame."""
        return self.episode.world.episode_spec["goal"] - self._ground_position_m

    @contextmanager
    def attach_autopilot(self, url: str, clock: Clock = SYSTEM_CLOCK) -> Iterator[Px4Autopilot]:
        """Send sensor data for the vehicle at `url`, from the connection's worker."""

        async def connect() -> Px4Autopilot:
            connection = connect_px4(url, _BOOT_TIMEOUT_S, clock=clock)
            autopilot = await async_stack.enter_async_context(connection)
            await self._backend.attach_autopilot(autopilot)
            autopilot.connection.disable_unused_streams()
            self._backend.load_episode_at(self.episode, self._seed, self._ground_position_m)
            autopilot.connection.listeners.append(self._handle_message)
            await autopilot.wait_until(
                lambda: self.true_state, _BOOT_TIMEOUT_S, "no ground truth arrived"
            )
            return autopilot

        with ExitStack() as stack:
            self._socket = stack.enter_context(closing(socket.socket(type=socket.SOCK_DGRAM)))
            if ip_address(self._lidar_address[0]).is_loopback:
                self._socket.bind(("127.0.0.1", 0))  # or sending would bind every interface
            if self.episode.renders_frames and self._vehicle.camera:
                stack.enter_context(start_mjpeg_server(self._vehicle.camera, lambda: self.frame))
            runner, async_stack = stack.enter_context(asyncio.Runner()), AsyncExitStack()
            stack.callback(lambda: runner.run(async_stack.aclose()))
            yield runner.run(connect())

    def _handle_message(self, message: Message) -> None:
        if message.get_type() != GROUND_TRUTH_MESSAGE_TYPE:
            return
        true_state, world_time_s = self._backend.get_ground_truth()
        self.true_state = true_state
        self._update_clearance(true_state, world_time_s)
        if self._lidar:
            for packet in self._lidar.generate_packets(true_state, world_time_s):
                self._send_datagram(packet, self._lidar_address)
        if not self._has_started and self.episode.can_start(true_state):
            self._has_started = True
            self._backend.start_episode()
        self._backend.update_sensors()
        detections = self._backend.get_latest_detections()
        if detections and detections is not self._last_detections and self.is_camera_enabled:
            self._last_detections = detections
            self._send_camera_output(detections, true_state.time_s)

    def _send_camera_output(self, detections: Detections, now_s: float) -> None:
        self.frame = detections.frame
        if self.episode.has_target:
            # The target appears when the episode starts.
            visible = detections.detections if self._has_started else ()
            datagram = encode_detections(visible, age_s=now_s - detections.time_s)
            self._send_datagram(datagram, self.detections_address)
            self.sent_detections_count += 1

    def _send_datagram(self, datagram: bytes, address: Address) -> None:
        with suppress(OSError):
            self._socket.sendto(datagram, address)

    def _update_clearance(self, true_state: State, world_time_s: float) -> None:
        distance_m = compute_clearance(
            self.episode.world.obstacles, true_state.position_m, world_time_s, _MAX_CLEARANCE_M
        )
        self.min_clearance_m = min(self.min_clearance_m, distance_m - self._vehicle.radius_m)

    def _warm_up(self) -> None:
        """Compile every kernel now. In flight, the sensors would be silent meanwhile."""
        state = State(0.0, self._ground_position_m, np.zeros(3), np.zeros(3))
        self._update_clearance(state, 0.0)
        if self._lidar:
            self._lidar.generate_packets(state, 0.0)
        warm_up_episode(deepcopy(self.episode))


def resolve_emulator_addresses(vehicle: Vehicle, host: str) -> tuple[Address, Address]:
    """Return where `fly`, on `host` and with this vehicle, receives MAVLink and lidar packets."""
    lidar = vehicle.lidar
    if lidar and (lidar.driver or "vlp16").lower() != "vlp16":
        raise LgflightError(f"sim streams a VLP-16, but lidar.driver is {lidar.driver!r}")
    try:
        host, link_url = socket.gethostbyname(host), urlsplit(vehicle.link.url or "")
        link_port = link_url.port if link_url.scheme == "udpin" else None
    except (OSError, ValueError) as error:
        raise LgflightError(f"cannot send to {host}: {error}") from None
    lidar_port = lidar.port if lidar else None
    return (host, link_port or _DEFAULT_MAVLINK_PORT), (host, lidar_port or vlp16.DATA_PORT)


@contextmanager
def start_real_time_autopilot(
    backend: Backend,
    vehicle: Vehicle,
    real_time_factor: float,
    links: Sequence[Address],
    parameters: Mapping[str, float] | None = None,
    working_directory: Path | None = None,
) -> Iterator[str]:
    """Start an autopilot that never waits for its `links`. Yield the URL for the emulator."""
    if backend == Backend.EMBEDDED:
        autopilot = start_mock_autopilot(
            vehicle.response, real_time_factor, parameters, extra_links=links
        )
    elif backend == Backend.PX4:
        autopilot = start_px4_sitl(
            real_time_factor, parameters, working_directory, extra_links=links
        )
    else:
        raise LgflightError(f"sim runs on embedded or px4, not on {backend}")
    with autopilot as url:
        yield url
