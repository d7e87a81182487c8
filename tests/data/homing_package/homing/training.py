"""The environment and the preset of `train` and `study`."""

from typing import Literal

import numpy as np

from homing.spec import ACTION_SIZE, OBSERVATION_LAYOUT, HomingConfig
from lgflight.core.records import ARRIVAL_RADIUS_M
from lgflight.core.schema import Positive, Schema
from lgflight.learn.experience import LoopSettings
from lgflight.learn.td3 import TD3Settings
from lgflight.sim.batch import BatchEnv
from lgflight.tasks.preset import ActorCriticPreset
from lgflight.tasks.training_spec import TrainingSpec

_STEP_S = 0.3
_MAX_EPISODE_STEPS = 30


class HomingEnvSettings(Schema):
    task: HomingConfig = HomingConfig()
    fence_m: Positive = 8.0  # flying farther than this from the goal counts as a collision


class HomingEnv(BatchEnv):
    """Point masses that follow their velocity commands exactly."""

    def __init__(self, env_count, settings):
        super().__init__(env_count, OBSERVATION_LAYOUT, bound=1.0, actions=ACTION_SIZE)
        self._settings = settings
        self._goal_offsets_m = np.zeros((env_count, 2))
        self._step_counts = np.zeros(env_count, np.int64)

    def _step(self, actions, restart):
        config, fence_m, offsets_m = (
            self._settings.task,
            self._settings.fence_m,
            self._goal_offsets_m,
        )
        previous_distances_m = np.linalg.norm(offsets_m, axis=1)
        offsets_m -= actions * config.speed_m_s * _STEP_S
        offsets_m[restart] = self.np_random.uniform(-0.5, 0.5, (restart.sum(), 2)) * fence_m
        self._step_counts[:] = np.where(restart, 0, self._step_counts + 1)

        distances_m = np.linalg.norm(offsets_m, axis=1)
        arrived, collided = ~restart & (distances_m < ARRIVAL_RADIUS_M), distances_m > fence_m
        rewards = previous_distances_m - distances_m + 5.0 * arrived
        timed_out = self._step_counts >= _MAX_EPISODE_STEPS
        info = {"is_success": arrived, "collided": collided}
        return config.make_observations(offsets_m), rewards, arrived | collided, timed_out, info

    def arrays(self):
        return {"offsets": self._goal_offsets_m, "steps": self._step_counts, "ended": self._ended}


class HomingPreset(ActorCriticPreset):
    """Its defaults are the task's default preset."""

    task: Literal["homing"] = "homing"
    env: HomingEnvSettings = HomingEnvSettings()
    loop: LoopSettings = LoopSettings(envs=32, batch=64, replay=16_384, warm_up_steps=256)
    td3: TD3Settings = TD3Settings(hidden=(32,), averaging_rate=0.05)


class HomingTraining(TrainingSpec[HomingPreset]):
    preset_type = HomingPreset

    def make_env(self, preset, vehicle, env_count, options):
        return HomingEnv(env_count, preset.env)
