"""The `SimBackend` that ray-casts a world from the ground truth that an autopilot streams."""

import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from lgflight.autopilot.mavlink import ground_truth
from lgflight.autopilot.mavlink.transport import Message
from lgflight.autopilot.px4.adapter import Px4Autopilot
from lgflight.core.array_types import Floats, Seed
from lgflight.core.errors import LgflightError
from lgflight.core.records import TICK_S, Detections, Leg, Scan, State
from lgflight.sim.episode import Episode, warm_up_episode
from lgflight.sim.sensors.lidar import SimulatedLidar
from lgflight.sim.world import EPISODE_SPEC_DTYPE, OBSTACLE_DTYPE, World
from lgflight.vehicle.config import LidarConfig

_GROUND_TRUTH_RATE_HZ = 50
_TIME_TOLERANCE_S = 0.5 / _GROUND_TRUTH_RATE_HZ
_GROUND_TRUTH_TIMEOUT_S = 5.0


@dataclass(slots=True)
class _Scene:
    episode: Episode
    lidar: SimulatedLidar | None
    offset_m: Floats  # (3,) from the simulator's frame to the world's
    next_sample_s: float
    pending_poses: deque[State] = field(default_factory=deque)  # sampled, but not yet delivered
    scan: Scan | None = None
    is_recording: bool = False
    start_time_s: float | None = None  # on the vehicle's clock

    def to_world_frame(self, true_state: State) -> State:
        return replace(true_state, position_m=true_state.position_m + self.offset_m)

    def get_world_time_s(self, vehicle_time_s: float) -> float:
        return 0.0 if self.start_time_s is None else vehicle_time_s - self.start_time_s

    def sample_pose(self, true_state: State) -> None:
        """Queue one pose a tick."""
        if true_state.time_s >= self.next_sample_s - _TIME_TOLERANCE_S:
            self.next_sample_s = max(self.next_sample_s + TICK_S, true_state.time_s)
            self.pending_poses.append(self.to_world_frame(true_state))

    def deliver_poses(self, until_s: float) -> None:
        """Give the episode each pose sampled by `until_s`, and scan from the last of them."""
        pose = None
        while self.pending_poses and self.pending_poses[0].time_s <= until_s:
            pose = self.pending_poses.popleft()
            if self.is_recording and self.start_time_s is None:
                self.start_time_s = pose.time_s
            if self.is_recording:
                self.episode.record_ground_truth(self.get_world_time_s(pose.time_s), pose)
            else:
                self.episode.simulate_camera(self.get_world_time_s(pose.time_s), pose)
        if pose and self.lidar:
            self.scan = self.lidar.simulate_scan(pose, self.get_world_time_s(pose.time_s))


class SyntheticBackend:
    """`SimBackend` documents the methods that implement it."""

    crashed = False  # nothing in its worlds is solid

    def __init__(self, lidar: LidarConfig | None, delay_s: float) -> None:
        self._lidar_config = lidar
        self._delay_s = delay_s
        self._lock = threading.Lock()  # the ground truth arrives on the connection's worker
        self._origin: Floats | None = None  # the geodetic position of the first ground truth
        self._true_state = State(0.0, np.zeros(3), np.zeros(3), np.zeros(3))
        self._scene: _Scene | None = None
        self._warm_up()

    @property
    def height_m(self) -> float:
        return float(self._true_state.position_m[2])

    async def attach_autopilot(self, autopilot: Px4Autopilot) -> None:
        self._states = autopilot.states
        autopilot.connection.listeners.append(self._handle_message)
        with suppress(LgflightError):  # a real vehicle may refuse, or just send nothing
            await autopilot.connection.request_stream(
                ground_truth.GROUND_TRUTH_MESSAGE_TYPE, _GROUND_TRUTH_RATE_HZ
            )
            await autopilot.wait_until(
                lambda: self._origin is not None, _GROUND_TRUTH_TIMEOUT_S, "no ground truth arrived"
            )
        if self._origin is None:
            raise LgflightError(
                "will not arm: the vehicle sends no simulated ground truth; "
                "a flight controller needs SYS_HITL set to 2"
            )

    def load_episode(self, episode: Episode, seed: Seed, estimate: State) -> Leg:
        start_m = episode.world.episode_spec["start"]
        self.load_episode_at(episode, seed, start_m)
        return episode.world.make_leg_in_estimator_frame(estimate, start_m)

    def load_episode_at(self, episode: Episode, seed: Seed, vehicle_position_m: Floats) -> None:
        """Place the world so that the vehicle is now at the (3,) `vehicle_position_m` in it."""
        lidar = self._make_lidar(episode.world, seed)
        with self._lock:
            offset_m = vehicle_position_m - self._true_state.position_m
            self._scene = _Scene(episode, lidar, offset_m, self._true_state.time_s)
            self._scene.sample_pose(self._true_state)

    def start_episode(self) -> None:
        self._loaded_scene.is_recording = True

    def end_episode(self) -> None:
        self._loaded_scene.is_recording = False

    def update_sensors(self) -> None:
        """Deliver the scan and the camera output whose delay has elapsed."""
        if scene := self._scene:
            # On a slow link, the latest ground truth may be far older than the latest state.
            now_s = max(self._true_state.time_s, self._states.latest.time_s)
            scene.deliver_poses(now_s - self._delay_s + _TIME_TOLERANCE_S)

    def get_latest(self) -> Scan | None:
        self.update_sensors()
        return self._scene.scan if self._scene else None

    def get_latest_detections(self) -> Detections | None:
        return self._scene.episode.detections if self._scene else None

    def get_ground_truth(self) -> tuple[State, float]:
        """Return the latest true state in the world's frame, and the world's time."""
        scene, true_state = self._loaded_scene, self._true_state
        return scene.to_world_frame(true_state), scene.get_world_time_s(true_state.time_s)

    @property
    def _loaded_scene(self) -> _Scene:
        assert self._scene, "an episode must be loaded first"
        return self._scene

    def _handle_message(self, message: Message) -> None:
        if message.get_type() != ground_truth.GROUND_TRUTH_MESSAGE_TYPE:
            return
        origin = self._origin
        if origin is None:
            origin = ground_truth.parse_geodetic_position(message)
        true_state = ground_truth.parse_ground_truth(message, origin)
        if not message.time_usec:  # PX4 1.18 leaves it at zero
            true_state = replace(true_state, time_s=self._states.latest.time_s)
        if self._origin is not None and true_state.time_s <= self._true_state.time_s:
            return
        with self._lock:
            self._true_state = true_state
            self._origin = origin
            if self._scene:
                self._scene.sample_pose(self._true_state)

    def _warm_up(self) -> None:
        world = World("warm-up", np.zeros(1, EPISODE_SPEC_DTYPE)[0], np.zeros(2, OBSTACLE_DTYPE))
        if lidar := self._make_lidar(world, 0):
            lidar.simulate_scan(self._true_state, 0.0)
        warm_up_episode(Episode(world, radius_m=1.0))

    def _make_lidar(self, world: World, seed: Seed) -> SimulatedLidar | None:
        if self._lidar_config is None:
            return None
        return SimulatedLidar(self._lidar_config, world.obstacles, np.random.default_rng(seed))
