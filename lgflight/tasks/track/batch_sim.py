"""The batched training simulator of `track`: each vehicle has its own target and buildings."""

import math
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from lgflight.core.array_types import Bools, Floats, Struct
from lgflight.core.enums import TargetMotion
from lgflight.core.jit import kernel
from lgflight.core.records import TICK_S
from lgflight.core.schema import NonNegative, Positive, Probability, Schema
from lgflight.core.transforms import GRAVITY_M_S2
from lgflight.perception.vision.camera_model import (
    CameraModel,
    intersect_ground_plane,
    project_to_normalized,
)
from lgflight.perception.vision.kalman_filter import (
    TRACK_STATE_DTYPE,
    compute_measurement_std_m,
    update_filters,
)
from lgflight.sim.domain_randomization import DomainRandomization
from lgflight.sim.physics_step import PHYSICS_FIELDS, init_hover_in_wind, simulate_tick
from lgflight.sim.sampling import sample_uniform
from lgflight.sim.world import OBSTACLE_DTYPE, compute_clearance
from lgflight.tasks.track.buildings import (
    compute_max_building_count,
    generate_buildings,
    is_occluded,
)
from lgflight.tasks.track.config import HALF_FRAME_PX, TRAINING_CAMERA, Height, TrackConfig
from lgflight.tasks.track.target_motion import (
    TARGET_DTYPE,
    TARGET_MOTIONS,
    is_valid_target_start,
    reset_target,
    step_target,
)
from lgflight.vehicle.config import Vehicle
from lgflight.vehicle.dynamics import (
    DYNAMICS_DTYPE,
    DYNAMICS_STEP_S,
    VEHICLE_STATE_DTYPE,
    compute_roll_pitch,
)

START_REGION_FRACTION = 0.8  # of the frame's width and height, within which a target starts
_BUILDING_GRID_HALF_EXTENT_M = 300.0
_MEASUREMENT_QUEUE_SIZE = 8

DetectorLatency = Annotated[float, Field(ge=0, le=(_MEASUREMENT_QUEUE_SIZE - 1) * TICK_S)]


class TrackEpisodeDistribution(Schema):
    """The distribution of training episodes: the `env.pursuits` table."""

    targets: Annotated[tuple[TargetMotion, ...], Field(min_length=1)] = tuple(TargetMotion)
    # Episode duration. In short episodes the large initial errors dominate the steady-state error.
    seconds: Positive = 240.0
    # (mean time between stops, min stop duration, max stop duration). Long stops add little signal.
    stops_s: tuple[Positive, NonNegative, NonNegative] = (100.0, 8.0, 30.0)
    usual_heights_m: tuple[Height, Height] = (40.0, 50.0)  # nominal height range
    other_heights: Probability = 0.15  # of sampling from the task's full height range instead
    occlusions: Probability = 0.0  # of an episode with buildings
    patience_s: NonNegative = 2.0  # timeout: an episode ends after this long out of view


class DetectorNoise(Schema):
    """The detector model: the `env.sight` table. Each episode samples from these ranges."""

    latency_s: tuple[DetectorLatency, DetectorLatency] = (0.0, 0.25)
    noise_px: tuple[NonNegative, NonNegative] = (1.0, 3.0)
    missed: Probability = 0.3  # max miss probability per frame; samples are skewed towards 0
    height_error: Annotated[float, Field(ge=0, le=0.5)] = 0.05  # max, as a fraction of the height
    sees_hidden: bool = False  # detect the target even when occluded or out of the frame

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        for name, (low, high) in (("latency_s", self.latency_s), ("noise_px", self.noise_px)):
            if low > high:
                raise ValueError(f"{name}={[low, high]} must be [min, max] with min <= max")
        return self


TRACK_EPISODE_DTYPE = np.dtype(
    [
        *PHYSICS_FIELDS,
        ("building_count", np.int64),
        ("latency_ticks", np.int64),
        ("pixel_noise", float),  # px, standard deviation
        ("miss_probability", float),
        ("ground_height_error", float),  # m: the estimated height of the ground
        # m: (east, north, standard deviation) in a ring buffer by tick; east is NaN for a miss.
        ("measurements", float, (_MEASUREMENT_QUEUE_SIZE, 3)),
        ("pixel_offset", float, 2),  # px: the target's true offset from the image centre
        ("capture_point", float, 2),  # px, (east, north), true
        ("capture_offset", float, 2),  # px, (east, north): the capture point minus the offset
        ("in_frame", bool),
        ("occluded", bool),
        ("collided", bool),
        ("out_of_view_ticks", np.int64),
    ],
    align=True,
)
# The kernels' settings, filled by field name from the config tables.
_SETTINGS_DTYPE = np.dtype(
    [
        *((name, float, 2) for name in ("delay_s", "heights_m", "usual_heights_m")),
        *((name, float, 2) for name in ("latency_s", "noise_px", "half_frame_px")),
        *((name, float) for name in ("radius_m", "wind_m_s", "gust_m_s", "velocity_noise_m_s")),
        *((name, float) for name in ("other_heights", "occlusions", "missed", "height_error")),
        ("stops_s", float, 3),
        ("focal_px", float),
        ("camera_to_body", float, (3, 3)),
        ("sees_hidden", bool),
    ],
    align=True,
)


class TrackBatchSim:
    def __init__(
        self,
        batch_size: int,
        vehicle: Vehicle,
        task: TrackConfig,
        distribution: TrackEpisodeDistribution,
        detector_noise: DetectorNoise,
        randomization: DomainRandomization,
    ) -> None:
        self.vehicle_states = np.zeros(batch_size, VEHICLE_STATE_DTYPE)
        self.estimates = np.zeros(batch_size, VEHICLE_STATE_DTYPE)  # of `vehicle_states`
        self.dynamics_params = np.zeros(batch_size, DYNAMICS_DTYPE)
        self.episodes = np.zeros(batch_size, TRACK_EPISODE_DTYPE)
        self.targets = np.zeros(batch_size, TARGET_DTYPE)
        self.tracks = np.zeros(batch_size, TRACK_STATE_DTYPE)  # Kalman filter states of the targets
        half_extent_m = _BUILDING_GRID_HALF_EXTENT_M if distribution.occlusions else 0.0
        self.buildings = np.zeros(
            (batch_size, compute_max_building_count(half_extent_m)), OBSTACLE_DTYPE
        )
        self.dynamics_samples = randomization.make_dynamics_samples(vehicle.response)
        self.delay_range_s = randomization.compute_delay_range_s(vehicle.delay_s)

        camera = CameraModel(TRAINING_CAMERA)
        values = dict(randomization) | dict(distribution) | dict(detector_noise) | dict(task)
        values |= {"delay_s": self.delay_range_s, "radius_m": vehicle.radius_m}
        values |= {"focal_px": camera.focal_px[0], "camera_to_body": camera.camera_to_body}
        values |= {"half_frame_px": HALF_FRAME_PX}
        self._settings = np.array(
            [tuple(values[name] for name in _SETTINGS_DTYPE.names or ())], _SETTINGS_DTYPE
        )[0]
        self._motion_types = np.array(
            [TARGET_MOTIONS.index(motion_type) for motion_type in distribution.targets]
        )

    def step(self, rng: np.random.Generator, commands: Floats, restart: Bools) -> None:
        """Apply (B, 4) level-frame `commands` for one tick, and simulate the detector.

        Where `restart` is true, start a new episode instead of applying the command.
        """
        self.vehicle_states[restart] = self.episodes[restart] = self.tracks[restart] = 0
        _step_batch(
            rng,
            self._settings,
            self._motion_types,
            self.dynamics_samples,
            commands,
            restart,
            self.vehicle_states,
            self.dynamics_params,
            self.episodes,
            self.targets,
            self.tracks,
            self.buildings,
            self.estimates,
        )

    def arrays(self) -> dict[str, Struct]:
        """Return all state that persists between ticks, by checkpoint key."""
        return {
            "crafts": self.vehicle_states,
            "responses": self.dynamics_params,
            "episodes": self.episodes,
            "targets": self.targets,
            "tracks": self.tracks,
            "buildings": self.buildings,
        }


@kernel
def _step_batch(
    rng: np.random.Generator,
    settings: Struct,
    motion_types: Struct,
    dynamics_samples: Struct,
    commands: Floats,
    restart: Bools,
    vehicle_states: Struct,
    dynamics_params: Struct,
    episodes: Struct,
    targets: Struct,
    tracks: Struct,
    all_buildings: Struct,
    estimates: Struct,
) -> None:
    stop_timing_s = settings.stops_s[0], settings.stops_s[1], settings.stops_s[2]
    for index in range(len(vehicle_states)):
        state, episode, target = vehicle_states[index], episodes[index], targets[index]
        if restart[index]:
            dynamics_params[index] = dynamics_samples[int(rng.random() * len(dynamics_samples))]
            _reset_episode(
                rng, settings, state, dynamics_params[index], episode, all_buildings[index]
            )
        buildings = all_buildings[index, : episode.building_count]
        if restart[index]:
            motion_type = motion_types[int(rng.random() * len(motion_types))]
            _spawn_target(rng, settings, target, motion_type, state, buildings)
        else:
            simulate_tick(
                rng, settings.gust_m_s, state, dynamics_params[index], episode, commands[index]
            )
            step_target(rng, target, stop_timing_s, buildings, state.position)
        clearance_m = min(compute_clearance(buildings, state.position, 0.0, 1e3), state.position[2])
        episode.collided = clearance_m < settings.radius_m
        episode.occluded = is_occluded(buildings, state.position, target.position)
        _simulate_detector(rng, settings, state, episode, target, tracks[index])
        _update_capture_point(settings, state, dynamics_params[index], episode, target)

        estimates[index] = state
        estimates[index].position[2] -= episode.ground_height_error
        for axis in range(3):
            estimates[index].velocity[axis] += settings.velocity_noise_m_s * rng.standard_normal()


@kernel
def _reset_episode(
    rng: np.random.Generator,
    settings: Struct,
    state: Struct,
    dynamics: Struct,
    episode: Struct,
    buildings: Struct,
) -> None:
    episode.delay_steps = round(
        sample_uniform(rng, settings.delay_s[0], settings.delay_s[1]) / DYNAMICS_STEP_S
    )
    episode.latency_ticks = round(
        sample_uniform(rng, settings.latency_s[0], settings.latency_s[1]) / TICK_S
    )
    episode.pixel_noise = sample_uniform(rng, settings.noise_px[0], settings.noise_px[1])
    episode.miss_probability = settings.missed * rng.random() ** 3
    if rng.random() < settings.occlusions:
        episode.building_count = generate_buildings(rng, buildings)
    is_nominal = rng.random() >= settings.other_heights
    min_height_m, max_height_m = settings.usual_heights_m if is_nominal else settings.heights_m
    state.position[2] = min_height_m * (max_height_m / min_height_m) ** rng.random()
    state.yaw = sample_uniform(rng, -math.pi, math.pi)
    episode.ground_height_error = (
        state.position[2] * settings.height_error * sample_uniform(rng, -1.0, 1.0)
    )
    init_hover_in_wind(rng, settings.wind_m_s, state, dynamics, episode)


@kernel
def _spawn_target(
    rng: np.random.Generator,
    settings: Struct,
    target: Struct,
    motion_type: int,
    state: Struct,
    buildings: Struct,
) -> None:
    roll, pitch = compute_roll_pitch(state)
    # A random region size concentrates the starts near the image centre.
    region_scale = START_REGION_FRACTION * rng.random() / settings.focal_px
    while True:
        right = region_scale * settings.half_frame_px[0] * sample_uniform(rng, -1.0, 1.0)
        down = region_scale * settings.half_frame_px[1] * sample_uniform(rng, -1.0, 1.0)
        east, north = intersect_ground_plane(
            settings.camera_to_body, (roll, pitch, state.yaw), right, down, state.position[2]
        )
        reset_target(rng, target, motion_type, east, north)
        if is_valid_target_start(buildings, target, state.position):
            break
    # At a low height, no controller could keep a full-speed target in the frame.
    target.speed *= min(math.sqrt(state.position[2] / settings.usual_heights_m[0]), 1.0)


@kernel
def _simulate_detector(
    rng: np.random.Generator,
    settings: Struct,
    state: Struct,
    episode: Struct,
    target: Struct,
    track: Struct,
) -> None:
    """Queue this tick's measurement, and update `track` with the one whose latency has elapsed."""
    roll, pitch = compute_roll_pitch(state)
    attitude, (east, north, up) = (roll, pitch, state.yaw), state.position
    to_east, to_north = target.position[0] - east, target.position[1] - north
    right, down = project_to_normalized(settings.camera_to_body, attitude, to_east, to_north, -up)
    episode.pixel_offset[0] = right * settings.focal_px
    episode.pixel_offset[1] = down * settings.focal_px
    half_width, half_height = settings.half_frame_px
    episode.in_frame = (
        abs(episode.pixel_offset[0]) < half_width and abs(episode.pixel_offset[1]) < half_height
    )
    in_view = episode.in_frame and not episode.occluded
    episode.out_of_view_ticks = 0 if in_view else episode.out_of_view_ticks + 1

    measurement = episode.measurements[episode.ticks % _MEASUREMENT_QUEUE_SIZE]
    measurement[0] = math.nan
    if (
        settings.sees_hidden
        or episode.ticks == 0
        or (in_view and rng.random() >= episode.miss_probability)
    ):
        noise = episode.pixel_noise / settings.focal_px
        height_m = up - episode.ground_height_error
        right, down = right + noise * rng.standard_normal(), down + noise * rng.standard_normal()
        x, y = intersect_ground_plane(settings.camera_to_body, attitude, right, down, height_m)
        measurement[0], measurement[1] = east + x, north + y
        measurement[2] = compute_measurement_std_m(math.sqrt(x * x + y * y + height_m**2), height_m)
    capture_tick = episode.ticks - episode.latency_ticks if episode.ticks else 0
    measurement = episode.measurements[capture_tick % _MEASUREMENT_QUEUE_SIZE]
    if (capture_tick > 0 or episode.ticks == 0) and not math.isnan(measurement[0]):
        update_filters(track, capture_tick * TICK_S, measurement[0], measurement[1], measurement[2])


@kernel
def _update_capture_point(
    settings: Struct, state: Struct, dynamics: Struct, episode: Struct, target: Struct
) -> None:
    """Compute the true capture point from the true drag, wind and target velocity.

    The observation holds only an estimate of it.
    """
    drag, height_m = dynamics.horizontal_drag_1_s, state.position[2]
    growth_1_s = math.sqrt(drag**2 / 4 + GRAVITY_M_S2 / max(height_m, 1.0)) - drag / 2
    for axis in range(2):
        tilt_acceleration = drag * (target.velocity[axis] - episode.steady_wind[axis])
        tilt_acceleration += growth_1_s * (target.velocity[axis] - state.velocity[axis])
        slope = (target.position[axis] - state.position[axis]) / height_m
        episode.capture_point[axis] = settings.focal_px * (slope + tilt_acceleration / GRAVITY_M_S2)
        episode.capture_offset[axis] = (
            settings.focal_px * (tilt_acceleration - state.tilt_acceleration[axis]) / GRAVITY_M_S2
        )
