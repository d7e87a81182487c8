"""Gymnasium environments of `corridor` on the fast simulator."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from gymnasium.spaces import Discrete
from pydantic import Field

from lgflight.core.array_types import Bools, Floats, Struct
from lgflight.core.records import TICK_S
from lgflight.core.schema import Schema
from lgflight.sim.batch import BatchEnv, InfoDict, SingleEnv
from lgflight.tasks.corridor.batch_sim import CorridorBatchSim
from lgflight.tasks.corridor.config import (
    OBSERVATION_BOUND,
    CorridorConfig,
    Reward,
    compute_next_setpoints,
    make_forward_camera,
)
from lgflight.tasks.corridor.observation import make_encoder
from lgflight.tasks.corridor.randomization import CorridorRandomization
from lgflight.tasks.corridor.sensor_model import (
    GroundContactSensorModel,
    ImageSensorModel,
    RangeNoise,
)
from lgflight.tasks.corridor.world import (
    DEFAULT_PILLAR_COUNT,
    EPISODE_DURATION_S,
    MAX_PILLAR_COUNT,
    compute_distance_fraction,
)
from lgflight.vehicle.config import CORRIDOR_VEHICLE, Vehicle, load_vehicle

PillarCount = Annotated[int, Field(ge=0, le=MAX_PILLAR_COUNT)]


class CorridorEnvSettings(Schema):
    task: CorridorConfig = CorridorConfig()
    reward: Reward = Reward()
    pillars: PillarCount = DEFAULT_PILLAR_COUNT
    # Stages that precede `pillars`: (pillar count, end step summed over all environments).
    curriculum: tuple[tuple[PillarCount, Annotated[int, Field(ge=1)]], ...] = ()
    misreading: RangeNoise = RangeNoise()
    variation: CorridorRandomization = CorridorRandomization()  # domain randomization


class CorridorVectorEnv(BatchEnv):
    """Batched environments. One step is one action; `settings` are CorridorEnvSettings fields."""

    def __init__(
        self, num_envs: int = 1, vehicle: Vehicle | str | Path = CORRIDOR_VEHICLE, **settings: Any
    ) -> None:
        self.settings = config = CorridorEnvSettings.parse(settings, "environment")
        self.vehicle = load_vehicle(vehicle)
        self._encoder = make_encoder(config.task, num_envs)
        camera = make_forward_camera(self.vehicle)
        super().__init__(
            num_envs, self._encoder.layout, OBSERVATION_BOUND, Discrete(config.task.action_count)
        )
        self.symmetry, self.image_shape = self._encoder.symmetry, self._encoder.image_shape
        self.batch_sim = CorridorBatchSim(num_envs, self.vehicle, config.variation)
        self._sensor_model = (
            GroundContactSensorModel(num_envs, camera, config.misreading)
            if config.task.sees == "lanes"
            else ImageSensorModel(num_envs, camera, config.task.sees == "pixels")
        )
        self._setpoints_m_s: Floats = np.zeros((num_envs, 2))
        self._total_steps = np.zeros(1, np.int64)

    def _step(self, actions: Any, restart: Bools) -> tuple[Floats, Floats, Bools, Bools, InfoDict]:
        settings, sim, rng = self.settings, self.batch_sim, self.np_random
        self._setpoints_m_s = setpoints_m_s = compute_next_setpoints(self._setpoints_m_s, actions)
        setpoints_m_s[restart] = settings.task.initial_setpoint_m_s
        sim.step(rng, ~restart, setpoints_m_s, settings.task.ticks_per_action)
        if restart.any():
            pillar_counts = (
                count for count, end_step in settings.curriculum if self._total_steps[0] < end_step
            )
            sim.reset_episodes(rng, restart, next(pillar_counts, settings.pillars))
        self._total_steps += self.num_envs

        measurements = self._sensor_model(rng, sim, restart)
        observations = self._encoder(
            restart, sim.sample_estimates(rng), setpoints_m_s, measurements
        )
        collided = sim.episodes["collided"].copy()
        timed_out = (sim.episodes["ticks"] >= round(EPISODE_DURATION_S / TICK_S)) & ~collided
        info = {
            "is_success": timed_out,
            "collided": collided,
            "distance_share": compute_distance_fraction(sim.vehicle_states["position"][:, 0]),
        }
        rewards = settings.reward(setpoints_m_s, actions, collided)
        return observations, rewards, collided, timed_out, info

    def arrays(self) -> dict[str, Struct]:
        """Return all state that persists between steps, by checkpoint key."""
        return {
            "memory": self._encoder.history,
            "sight": self._sensor_model.state,
            "steps": self._total_steps,
            "intents": self._setpoints_m_s,
            "ended": self._ended,
            **self.batch_sim.arrays(),
        }


class CorridorEnv(SingleEnv):
    """A single environment, with the arguments of CorridorVectorEnv."""

    def __init__(self, render_mode: None = None, **arguments: Any) -> None:
        super().__init__(CorridorVectorEnv(1, **arguments))
