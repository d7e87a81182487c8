"""The batched training simulator of `corridor`: each vehicle has its own corridor."""

import math

import numpy as np

from lgflight.core.array_types import Bools, Floats, Struct
from lgflight.core.jit import inline_kernel, kernel
from lgflight.sim.physics_step import PHYSICS_FIELDS, init_hover_in_wind, simulate_tick
from lgflight.sim.sampling import sample_uniform
from lgflight.tasks.corridor.config import HEIGHT_RANGE_M, compute_climb_rate_m_s
from lgflight.tasks.corridor.randomization import CorridorRandomization
from lgflight.tasks.corridor.world import (
    HALF_WIDTH_M,
    PILLAR_HALF_WIDTH_M,
    ROAD_DTYPE,
    sample_road_layout,
)
from lgflight.vehicle.config import Vehicle
from lgflight.vehicle.dynamics import (
    DYNAMICS_DTYPE,
    DYNAMICS_STEP_S,
    VEHICLE_STATE_DTYPE,
    compute_roll_pitch,
)

_MAX_START_OFFSET_M = 3.0

CORRIDOR_EPISODE_DTYPE = np.dtype(
    [
        *PHYSICS_FIELDS,
        ("target_altitude", float),  # m
        ("collided", bool),
    ],
    align=True,
)


class CorridorBatchSim:
    """Each vehicle's yaw is its course, which deviates slightly from the corridor's axis."""

    def __init__(
        self, batch_size: int, vehicle: Vehicle, randomization: CorridorRandomization
    ) -> None:
        self._randomization = randomization
        self._safety_radius_m = vehicle.radius_m + randomization.margin_m
        self.dynamics_samples = randomization.make_dynamics_samples(vehicle.response)
        self.delay_range_s = randomization.compute_delay_range_s(vehicle.delay_s)
        self.vehicle_states = np.zeros(batch_size, VEHICLE_STATE_DTYPE)
        self.dynamics_params = np.zeros(batch_size, DYNAMICS_DTYPE)
        self.episodes = np.zeros(batch_size, CORRIDOR_EPISODE_DTYPE)
        self.roads = np.zeros(batch_size, ROAD_DTYPE)

    def reset_episodes(self, rng: np.random.Generator, mask: Bools, pillar_count: int) -> None:
        randomization, count = self._randomization, np.count_nonzero(mask)
        self.vehicle_states[mask] = np.zeros(1, VEHICLE_STATE_DTYPE)
        self.episodes[mask] = np.zeros(1, CORRIDOR_EPISODE_DTYPE)
        self.dynamics_params[mask] = rng.choice(self.dynamics_samples, count)
        self.episodes["delay_steps"][mask] = (
            rng.uniform(*self.delay_range_s, count) / DYNAMICS_STEP_S + 0.5
        )
        self.vehicle_states["yaw"][mask] = math.radians(randomization.course_deg) * rng.uniform(
            -1, 1, count
        )
        arrays = self.vehicle_states, self.dynamics_params, self.episodes, self.roads
        _reset_batch(rng, mask, pillar_count, randomization.wind_m_s, *arrays)

    def step(
        self, rng: np.random.Generator, mask: Bools, setpoints_m_s: Floats, tick_count: int
    ) -> None:
        """Apply (B, 2) (forward, left) setpoints for `tick_count` ticks where `mask` is true."""
        climb_rates_m_s = compute_climb_rate_m_s(
            self.episodes["target_altitude"] - self.vehicle_states["position"][:, 2]
        )
        commands = np.column_stack((setpoints_m_s, climb_rates_m_s, np.zeros(len(mask))))
        arrays = self.vehicle_states, self.dynamics_params, self.episodes, self.roads
        _step_batch(
            rng,
            mask,
            commands,
            tick_count,
            self._randomization.gust_m_s,
            self._safety_radius_m,
            *arrays,
        )

    def compute_attitudes_rad(self) -> Floats:
        """Return (B, 3) roll, pitch and yaw."""
        return _compute_attitudes_rad(self.vehicle_states)

    def sample_estimates(self, rng: np.random.Generator) -> Struct:
        """Return (B,) noisy state estimates, each rotated so that its course points east."""
        estimates, rotations = self.vehicle_states.copy(), np.exp(-1j * self.vehicle_states["yaw"])
        for name in ("position", "velocity", "tilt_acceleration"):
            rotated = (estimates[name][:, 0] + 1j * estimates[name][:, 1]) * rotations
            estimates[name][:, 0], estimates[name][:, 1] = rotated.real, rotated.imag
        estimates["velocity"] += rng.normal(
            0, self._randomization.velocity_noise_m_s, (len(rotations), 3)
        )
        return estimates

    def arrays(self) -> dict[str, Struct]:
        """Return all state that persists between steps, by checkpoint key."""
        return {
            "crafts": self.vehicle_states,
            "episodes": self.episodes,
            "roads": self.roads,
            "responses": self.dynamics_params,
        }


@kernel
def _reset_batch(
    rng: np.random.Generator,
    mask: Bools,
    pillar_count: int,
    wind_m_s: float,
    vehicle_states: Struct,
    dynamics_params: Struct,
    episodes: Struct,
    roads: Struct,
) -> None:
    for index in np.flatnonzero(mask):
        state, episode = vehicle_states[index], episodes[index]
        sample_road_layout(rng, roads[index], pillar_count)
        state.position[1] = sample_uniform(rng, -_MAX_START_OFFSET_M, _MAX_START_OFFSET_M) * (
            pillar_count > 1
        )
        state.position[2] = episode.target_altitude = sample_uniform(
            rng, HEIGHT_RANGE_M[0], HEIGHT_RANGE_M[1]
        )
        init_hover_in_wind(rng, wind_m_s, state, dynamics_params[index], episode)


@kernel
def _step_batch(
    rng: np.random.Generator,
    mask: Bools,
    commands: Floats,
    tick_count: int,
    gust_m_s: float,
    safety_radius_m: float,
    vehicle_states: Struct,
    dynamics_params: Struct,
    episodes: Struct,
    roads: Struct,
) -> None:
    for index in np.flatnonzero(mask):
        state, episode = vehicle_states[index], episodes[index]
        for _ in range(tick_count):
            simulate_tick(rng, gust_m_s, state, dynamics_params[index], episode, commands[index])
            episode.collided |= _compute_clearance_m(roads[index], state.position) < safety_radius_m


@inline_kernel
def _compute_clearance_m(road: Struct, position_m: Floats) -> float:
    """Return the horizontal distance to the nearest side wall or pillar."""
    clearance_m = HALF_WIDTH_M - abs(position_m[1])
    for index in range(road.pillar_count):
        east = max(abs(road.pillars[index, 0] - position_m[0]) - PILLAR_HALF_WIDTH_M, 0.0)
        north = max(abs(road.pillars[index, 1] - position_m[1]) - PILLAR_HALF_WIDTH_M, 0.0)
        clearance_m = min(clearance_m, math.sqrt(east * east + north * north))
    return float(clearance_m)


@kernel
def _compute_attitudes_rad(vehicle_states: Struct) -> Floats:
    attitudes_rad = np.empty((len(vehicle_states), 3))
    for index in range(len(vehicle_states)):
        attitudes_rad[index, 0], attitudes_rad[index, 1] = compute_roll_pitch(vehicle_states[index])
        attitudes_rad[index, 2] = vehicle_states[index].yaw
    return attitudes_rad
