"""One scored flight after a target: its motion, a simulated detector, and its true visibility."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from lgflight.core.array_types import Floats, Seed
from lgflight.core.errors import LgflightError
from lgflight.core.records import TICK_S, Detection, Detections, State
from lgflight.perception.vision.camera_model import CameraModel
from lgflight.sim.episode import NO_GOAL_RADIUS_M, Episode
from lgflight.sim.world import EPISODE_SPEC_DTYPE, OBSTACLE_DTYPE, Outcome, World
from lgflight.tasks.track.batch_sim import START_REGION_FRACTION
from lgflight.tasks.track.buildings import (
    compute_max_building_count,
    generate_buildings,
    is_occluded,
)
from lgflight.tasks.track.target_motion import (
    PAPER_STOP_TIMING_S,
    TARGET_DTYPE,
    TARGET_MOTIONS,
    is_valid_target_start,
    reset_target,
    step_target,
)
from lgflight.vehicle.config import Vehicle

TARGET_LABEL = "target"
_FENCE_HALF_WIDTH_M = 6000.0
# Buildings extend as far as most targets travel: this speed times the duration, up to the maximum.
_TYPICAL_TARGET_SPEED_M_S = 3.0
_MAX_BUILDING_EXTENT_M = 1500.0
_START_ALTITUDE_MARGIN_M = 1.0
_MAX_START_RANGE_RATIO = 4.0  # of the target's horizontal range to the vehicle's altitude
_MAX_PLACEMENT_ATTEMPTS = 10_000


@dataclass(frozen=True, slots=True)
class TrackEpisodeConfig:
    target: str = "random"
    duration_s: float = 720.0
    heights_m: tuple[float, float] = (40.0, 50.0)
    occlusions: bool = False
    latency_s: float = 0.1
    noise_px: float = 2.0


@dataclass(frozen=True, slots=True)
class TrackWorld(World):
    """Its goal equals its start, and gives only the flight altitude."""

    config: TrackEpisodeConfig


def generate_track_worlds(count: int, seed: int, config: TrackEpisodeConfig) -> list[World]:
    rng = np.random.default_rng(seed)
    min_height_m, max_height_m = config.heights_m
    margin_m = min(_START_ALTITUDE_MARGIN_M, (max_height_m - min_height_m) / 2)
    extent_m = min(_TYPICAL_TARGET_SPEED_M_S * config.duration_s, _MAX_BUILDING_EXTENT_M)
    max_building_count = compute_max_building_count(extent_m if config.occlusions else 0.0)
    worlds: list[World] = []
    for index in range(count):
        spec = np.zeros(1, EPISODE_SPEC_DTYPE)[0]
        altitude_m = rng.uniform(min_height_m + margin_m, max_height_m - margin_m)
        spec["start"][2] = spec["goal"][2] = altitude_m
        spec["yaw"] = rng.uniform(-math.pi, math.pi)
        spec["time_limit"] = config.duration_s
        spec["fence"] = (
            (-_FENCE_HALF_WIDTH_M, -_FENCE_HALF_WIDTH_M, min_height_m),
            (_FENCE_HALF_WIDTH_M, _FENCE_HALF_WIDTH_M, max_height_m),
        )
        buildings = np.zeros(max_building_count, OBSTACLE_DTYPE)
        buildings = buildings[: generate_buildings(rng, buildings)]
        worlds.append(TrackWorld(f"{config.target}-{seed}-{index}", spec, buildings, config))
    return worlds


class TrackEpisode(Episode):
    """Ends at its time limit, in a collision or outside the fence; never for a lost target."""

    has_target = True

    def __init__(self, world: TrackWorld, vehicle: Vehicle, seed: Seed) -> None:
        super().__init__(world, vehicle.radius_m, goal_radius_m=NO_GOAL_RADIUS_M)
        self.camera = CameraModel(vehicle.required_camera)
        self.config = world.config
        # One entry a tick, until the episode ends.
        self.ground_truth_states: list[State] = []
        self.target_pixels: list[Floats] = []
        self.in_frame: list[bool] = []
        self.in_view: list[bool] = []  # in the frame, and not occluded

        # Separate generators, so that every pilot meets the same turns and stops.
        self._motion_rng, self._noise_rng = np.random.default_rng(seed).spawn(2)
        self._target = np.zeros(1, TARGET_DTYPE)[0]
        self._vehicle_position_m = world.episode_spec["start"].copy()
        self._initialize_target()
        self._target_positions_m: list[Floats] = [self._target["position"].copy()]  # by tick
        self._delayed_detections: deque[Detections] = deque()

    @property
    def outcome_name(self) -> str:
        if self.outcome != Outcome.TIMEOUT:
            return super().outcome_name
        return "success" if self.in_view[-1] and self.abort_reason is None else "lost"

    @property
    def errors_px(self) -> Floats:
        """The (T,) distances from the principal point to the target, in the frame or not."""
        return np.linalg.norm(self.target_pixels - self.camera.centre_px, axis=1)

    def can_start(self, true_state: State) -> bool:
        return bool(true_state.position_m[2] > self.config.heights_m[0])

    def get_target_position(self, time_s: float) -> Floats:
        """Return its (3,) world position. It reacts to the vehicle's last known position."""
        while len(self._target_positions_m) <= (tick := max(round(time_s / TICK_S), 0)):
            step_target(
                self._motion_rng,
                self._target,
                PAPER_STOP_TIMING_S,
                self.world.obstacles,
                self._vehicle_position_m,
            )
            self._target_positions_m.append(self._target["position"].copy())
        return self._target_positions_m[tick]

    def record_ground_truth(self, time_s: float, true_state: State) -> None:
        pixel, in_frame, in_view = self._project_target(time_s, true_state)
        if self.outcome == Outcome.FLYING:
            self.ground_truth_states.append(true_state)
            self.target_pixels.append(pixel)
            self.in_frame.append(in_frame)
            self.in_view.append(in_view)
        self.record_position(time_s, true_state.position_m)
        self._simulate_detector(true_state.time_s, pixel, in_view)

    def simulate_camera(self, time_s: float, true_state: State) -> None:
        pixel, _, in_view = self._project_target(time_s, true_state)
        self._simulate_detector(true_state.time_s, pixel, in_view)

    def _project_target(self, time_s: float, true_state: State) -> tuple[Floats, bool, bool]:
        """Return the target's (2,) pixel, whether it is in the frame, and whether it is in view."""
        target_m = self.get_target_position(time_s)  # first: it reacts to the previous tick
        self._vehicle_position_m = position_m = true_state.position_m
        pixel, in_frame = self.camera.project_point(true_state, target_m)
        in_view = in_frame and not is_occluded(self.world.obstacles, position_m, target_m)
        return pixel, in_frame, in_view

    def _simulate_detector(self, capture_time_s: float, pixel: Floats, in_view: bool) -> None:
        column_px, row_px = self._noise_rng.normal(pixel, self.config.noise_px).tolist()
        detections = (Detection(column_px, row_px, label=TARGET_LABEL),) if in_view else ()
        self._delayed_detections.append(Detections(capture_time_s, detections))
        due_s = capture_time_s - self.config.latency_s + TICK_S / 2
        while self._delayed_detections and self._delayed_detections[0].time_s < due_s:
            self.detections = self._delayed_detections.popleft()

    def _initialize_target(self) -> None:
        spec, motion_index = self.world.episode_spec, TARGET_MOTIONS.index(self.config.target)
        start = State(0.0, spec["start"], np.zeros(3), np.array([0.0, 0.0, spec["yaw"]]))
        for _ in range(_MAX_PLACEMENT_ATTEMPTS):
            fractions = 0.5 + START_REGION_FRACTION * self._motion_rng.uniform(-0.5, 0.5, (1, 2))
            pixels = self.camera.size_px * fractions
            (position_m,) = self.camera.backproject_to_ground(start, pixels, 0.0)
            if math.hypot(*position_m) < _MAX_START_RANGE_RATIO * spec["start"][2]:
                reset_target(self._motion_rng, self._target, motion_index, *position_m)
                if is_valid_target_start(self.world.obstacles, self._target, spec["start"]):
                    return
        raise LgflightError(f"{self.world.name}: the camera sees no open ground from the start")
