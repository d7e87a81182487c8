"""The training simulator of `navigate`: independent vehicles, each in its own world."""

import math
from collections.abc import Sequence

import numpy as np

from lgflight.core.array_types import Bools, Floats, Ints, Struct
from lgflight.core.jit import kernel
from lgflight.core.records import ARRIVAL_RADIUS_M, TICK_S
from lgflight.core.transforms import compute_distance
from lgflight.perception.range.sectors import SECTOR_COUNT, SECTOR_RANGE_M, bin_sectors
from lgflight.sim.physics_step import PHYSICS_FIELDS, init_hover_in_wind, simulate_tick
from lgflight.sim.sampling import sample_uniform
from lgflight.sim.sensors.lidar import compute_body_rays, make_lidar_params, simulate_sweep
from lgflight.sim.sensors.planar_raycast import PLANAR_RAY_COUNT, cast_planar_rays
from lgflight.sim.world import (
    EPISODE_SPEC_DTYPE,
    OBSTACLE_DTYPE,
    Outcome,
    World,
    compute_clearance,
    compute_outcome,
)
from lgflight.sim.world_generator import ObstacleCounts, generate_world
from lgflight.tasks.navigate.randomization import NavigateRandomization
from lgflight.tasks.navigate.ring_observation import RING_RANGE_M
from lgflight.vehicle.config import Vehicle
from lgflight.vehicle.dynamics import (
    DYNAMICS_DTYPE,
    DYNAMICS_STEP_S,
    VEHICLE_STATE_DTYPE,
    compute_roll_pitch,
)

MAX_CLEARANCE_M = 2.0  # cap on the clearance that the reward receives

# The training lidar is coarser than a real one, and sufficient for 32 sectors.
_LIDAR_RING_SPACING_DEG = 5.0
_LIDAR_COLUMN_COUNT = 120

# That the policy is given the vehicle file's delay instead of the true one. A file may be wrong.
_NOMINAL_DELAY_PROBABILITY = 0.25

NAVIGATE_EPISODE_DTYPE = np.dtype(
    [
        *PHYSICS_FIELDS,
        ("obstacle_index_range", np.int64, 2),  # [begin, end) in `NavigateBatchSim.obstacles`
        ("range_bias", float),  # m
        ("assumed_delay", float),  # s, as given to the policy
        ("progress", float),  # m towards the goal in the last step
        ("clearance", float),  # m from the vehicle's surface; the minimum over the last step
        ("outcome", np.int64),
    ],
    align=True,
)
_SETTINGS_DTYPE = np.dtype(
    [
        ("use_sectors", bool),
        ("ticks_per_step", np.int64),
        ("arrival_radius", float),  # m
        ("retry_probability", float),
        ("custom_world_fraction", float),
        ("max_obstacle_count", np.int64),  # of one generated world
        ("vehicle_radius", float),  # m
        ("height_band", float),  # m
        ("nominal_delay", float),  # s
        ("max_delay_change", float),  # s
        ("max_wind", float),  # m/s
        ("gust", float),  # m/s, standard deviation
        ("velocity_noise", float),  # m/s, standard deviation
        ("max_start_height_offset", float),  # m
        ("max_range_bias", float),  # m
    ],
    align=True,
)


class NavigateBatchSim:
    """Steps B vehicles in one kernel call, and updates its public arrays in place."""

    def __init__(
        self,
        batch_size: int,
        vehicle: Vehicle,
        obstacle_counts: Sequence[ObstacleCounts],
        randomization: NavigateRandomization,
        *,
        use_sectors: bool,
        ticks_per_step: int = 1,
        arrival_radius_m: float = ARRIVAL_RADIUS_M,
        retry_probability: float = 0.0,
        custom_worlds: Sequence[World] = (),
        custom_world_fraction: float = 1.0,
    ) -> None:
        """Allocate the arrays. Each step fills `sectors_m` if `use_sectors`, and else `points`.

        A failed episode repeats its world with `retry_probability`. Of the other episodes,
        `custom_world_fraction` use one of `custom_worlds`, and the rest generate a world from one
        entry of `obstacle_counts`.
        """
        self.vehicle_states = np.zeros(batch_size, VEHICLE_STATE_DTYPE)  # ground truth
        self.estimates = np.zeros(batch_size, VEHICLE_STATE_DTYPE)  # with estimator noise
        self.dynamics_params = np.zeros(batch_size, DYNAMICS_DTYPE)
        self.episodes = np.zeros(batch_size, NAVIGATE_EPISODE_DTYPE)
        self.episode_specs = np.zeros(batch_size, EPISODE_SPEC_DTYPE)
        # The measurements, as `NavigateInputs` takes them.
        self.sectors_m: Floats = np.zeros((batch_size, SECTOR_COUNT), np.float32)
        self.points: Floats = np.zeros((batch_size, PLANAR_RAY_COUNT, 4), np.float32)
        # The dynamics and the delays that episodes may have, for the bundle to state.
        self.dynamics_samples = randomization.make_dynamics_samples(vehicle.response)
        self.delay_range_s = randomization.compute_delay_range_s(vehicle.delay_s)

        # A block of rows for each vehicle's generated world, then those of each custom world.
        max_obstacle_count = max(counts.max_count for counts in obstacle_counts)
        blocks = [np.zeros(batch_size * max_obstacle_count, OBSTACLE_DTYPE)]
        blocks += [world.obstacles for world in custom_worlds]
        self.obstacles = np.concatenate(blocks, dtype=OBSTACLE_DTYPE)
        self._custom_obstacle_offsets = np.cumsum([len(block) for block in blocks])
        self._custom_episode_specs = np.array(
            [world.episode_spec for world in custom_worlds], EPISODE_SPEC_DTYPE
        )
        self._obstacle_counts = np.array([counts.to_record() for counts in obstacle_counts])

        lidar = vehicle.required_lidar
        ring_count = math.ceil((lidar.highest_deg - lidar.lowest_deg) / _LIDAR_RING_SPACING_DEG) + 1
        max_range_m = SECTOR_RANGE_M + math.hypot(*lidar.position_m)
        self._body_rays = compute_body_rays(lidar, ring_count, _LIDAR_COLUMN_COUNT)
        self._lidar_params = make_lidar_params(lidar, max_range_m)

        self._settings = settings = np.zeros(1, _SETTINGS_DTYPE)[0]
        settings["use_sectors"] = use_sectors
        settings["ticks_per_step"] = ticks_per_step
        settings["arrival_radius"] = arrival_radius_m
        settings["retry_probability"] = retry_probability
        settings["custom_world_fraction"] = custom_world_fraction if custom_worlds else 0.0
        settings["max_obstacle_count"] = max_obstacle_count
        settings["vehicle_radius"] = vehicle.radius_m
        settings["height_band"] = vehicle.height_band_m
        settings["nominal_delay"] = vehicle.delay_s
        settings["max_delay_change"] = randomization.delay_s
        settings["max_wind"] = randomization.wind_m_s
        settings["gust"] = randomization.gust_m_s
        settings["velocity_noise"] = randomization.velocity_noise_m_s
        settings["max_start_height_offset"] = randomization.start_height_m
        settings["max_range_bias"] = randomization.range_bias_m

    def step(self, rng: np.random.Generator, commands: Floats, restart: Bools) -> None:
        """Apply (B, 4) level-frame `commands` for one step, and then simulate the sensors.

        Where (B,) `restart` is set, begin a new episode instead of applying the command.
        """
        self.vehicle_states[restart] = 0
        _step_batch(
            rng,
            self._settings,
            self._lidar_params,
            self._body_rays,
            self.dynamics_samples,
            self._obstacle_counts,
            self._custom_episode_specs,
            self._custom_obstacle_offsets,
            commands,
            restart,
            self.vehicle_states,
            self.dynamics_params,
            self.episodes,
            self.episode_specs,
            self.obstacles,
            self.estimates,
            self.sectors_m,
            self.points,
        )

    def arrays(self) -> dict[str, Struct]:
        """Return all state that persists between steps, by checkpoint key."""
        return {
            "crafts": self.vehicle_states,
            "responses": self.dynamics_params,
            "episodes": self.episodes,
            "courses": self.episode_specs,
            "obstacles": self.obstacles[: self._custom_obstacle_offsets[0]],  # the generated ones
        }


@kernel
def _step_batch(
    rng: np.random.Generator,
    settings: Struct,
    lidar_params: Struct,
    body_rays: Floats,
    dynamics_samples: Struct,
    obstacle_counts: Struct,
    custom_episode_specs: Struct,
    custom_obstacle_offsets: Ints,
    commands: Floats,
    restart: Bools,
    vehicle_states: Struct,
    dynamics_params: Struct,
    episodes: Struct,
    episode_specs: Struct,
    all_obstacles: Struct,
    estimates: Struct,
    sectors_m: Floats,
    points: Floats,
) -> None:
    for index in range(len(vehicle_states)):
        state, dynamics = vehicle_states[index], dynamics_params[index]
        episode, episode_spec = episodes[index], episode_specs[index]
        index_range = episode.obstacle_index_range
        if restart[index]:
            dynamics_params[index] = dynamics_samples[int(rng.random() * len(dynamics_samples))]
            has_failed = episode.outcome > Outcome.SUCCESS.value
            if has_failed and rng.random() < settings.retry_probability:
                pass  # keep the world
            elif rng.random() < settings.custom_world_fraction:
                world_index = int(rng.random() * len(custom_episode_specs))
                episode_specs[index] = custom_episode_specs[world_index]
                index_range[0] = custom_obstacle_offsets[world_index]
                index_range[1] = custom_obstacle_offsets[world_index + 1]
            else:
                counts = obstacle_counts[int(rng.random() * len(obstacle_counts))]
                begin = index * settings.max_obstacle_count
                obstacle_count = generate_world(rng, counts, episode_spec, all_obstacles[begin:])
                index_range[0], index_range[1] = begin, begin + obstacle_count
            _reset_episode(rng, settings, state, dynamics, episode, episode_spec)

        obstacles = all_obstacles[index_range[0] : index_range[1]]
        previous_distance_m = compute_distance(state.position, episode_spec.goal)
        episode.clearance = MAX_CLEARANCE_M
        for _ in range(0 if restart[index] else settings.ticks_per_step):
            simulate_tick(rng, settings.gust, state, dynamics, episode, commands[index])
            _update_outcome(settings, state, episode, episode_spec, obstacles)
            if episode.outcome != Outcome.FLYING.value:
                break
        episode.progress = previous_distance_m - compute_distance(state.position, episode_spec.goal)

        time_s = episode.ticks * TICK_S
        if settings.use_sectors:
            roll, pitch = compute_roll_pitch(state)
            attitude_rad = (roll, pitch, state.yaw)
            _, end_points_m = simulate_sweep(
                rng, lidar_params, body_rays, obstacles, state.position, attitude_rad, time_s
            )
            bin_sectors(end_points_m, sectors_m[index])
            for sector in range(SECTOR_COUNT):
                if sectors_m[index, sector] < SECTOR_RANGE_M:
                    sectors_m[index, sector] -= episode.range_bias
        else:
            cast_planar_rays(
                rng,
                obstacles,
                state.position,
                time_s,
                RING_RANGE_M,
                settings.height_band,
                episode.range_bias,
                points[index],
            )
        estimates[index] = state
        for axis in range(3):
            estimates[index].velocity[axis] += settings.velocity_noise * rng.standard_normal()


@kernel
def _update_outcome(
    settings: Struct, state: Struct, episode: Struct, episode_spec: Struct, obstacles: Struct
) -> None:
    """Lower `episode.clearance` to the current clearance, and set `episode.outcome`."""
    time_s, radius_m = episode.ticks * TICK_S, settings.vehicle_radius
    max_range_m = radius_m + episode.clearance
    episode.clearance = compute_clearance(obstacles, state.position, time_s, max_range_m) - radius_m
    episode.outcome = compute_outcome(
        episode_spec, state.position, time_s, episode.clearance, settings.arrival_radius
    )


@kernel
def _reset_episode(
    rng: np.random.Generator,
    settings: Struct,
    state: Struct,
    dynamics: Struct,
    episode: Struct,
    episode_spec: Struct,
) -> None:
    """Sample the episode's delay, range bias and wind, and put a zeroed `state` at the start."""
    episode.ticks = 0
    episode.outcome = Outcome.FLYING.value
    episode.setpoint[:] = 0.0
    # The cube concentrates the delays near the nominal one.
    delay_change_s = settings.max_delay_change * sample_uniform(rng, -1.0, 1.0) ** 3
    delay_s = max(settings.nominal_delay + delay_change_s, 0.0)
    episode.delay_steps = round(delay_s / DYNAMICS_STEP_S)
    assumes_nominal_delay = rng.random() < _NOMINAL_DELAY_PROBABILITY
    episode.assumed_delay = settings.nominal_delay if assumes_nominal_delay else delay_s
    episode.range_bias = settings.max_range_bias * rng.random()
    height_offset_m = settings.max_start_height_offset * sample_uniform(rng, -1.0, 1.0)
    state.yaw = episode_spec.yaw
    state.position[0] = episode_spec.start[0]
    state.position[1] = episode_spec.start[1]
    state.position[2] = episode_spec.start[2] + height_offset_m
    init_hover_in_wind(rng, settings.max_wind, state, dynamics, episode)
