"""The preset, training environments and validation of `gymnasium`."""

from typing import Literal, Self

from pydantic import model_validator

from lgflight.policy.bundle import Bundle
from lgflight.policy.compatibility import parse_task_config
from lgflight.sim.batch import BatchEnv
from lgflight.sim.gymnasium_adapter import (
    GymnasiumEnvSettings,
    GymnasiumTaskConfig,
    GymnasiumVectorEnv,
)
from lgflight.tasks.preset import ActorCriticPreset
from lgflight.tasks.training_spec import TrainingOptions, TrainingSpec
from lgflight.tasks.validation import VALIDATION_SEED, ActionFunction, Scores, run_rollouts
from lgflight.vehicle.config import DEFAULT_VEHICLE, Vehicle

_SCORING_EPISODE_COUNT = 100
_SCORING_SEED = 2**41  # distinct from the training and validation seeds


class GymnasiumPreset(ActorCriticPreset):
    task: Literal["gymnasium"] = "gymnasium"
    env: GymnasiumEnvSettings = GymnasiumEnvSettings()

    @model_validator(mode="after")
    def _check_collision_criterion(self) -> Self:
        task = self.env.task
        if task.id and self.learner_settings.lifeguard.weight and not task.has_collision_criterion:
            raise ValueError(
                "LifeGuard must be told what a collision is, by collision_on_termination, "
                "collision_at_reward or collision_info in [env.task]; or set its weight to 0"
            )
        return self


class GymnasiumTraining(TrainingSpec[GymnasiumPreset]):
    preset_type = GymnasiumPreset
    study_key_names = frozenset()
    uses_vehicle = False
    validation_episode_count = 8  # the environments are stepped one by one, which is slow

    @property
    def default_vehicle_name(self) -> str:
        """Unused, but checkpoint headers and study fingerprints store a vehicle."""
        return DEFAULT_VEHICLE

    def make_env(
        self, preset: GymnasiumPreset, vehicle: Vehicle, env_count: int, options: TrainingOptions
    ) -> GymnasiumVectorEnv:
        return GymnasiumVectorEnv(env_count, **dict(preset.env))

    def can_restore_episodes(self, options: TrainingOptions) -> bool:
        return False

    def load_config(self, bundle: Bundle) -> GymnasiumTaskConfig:
        return parse_task_config(bundle, self.name, GymnasiumTaskConfig)

    def make_training_domain(self, vehicle: Vehicle, env: BatchEnv) -> None:
        return None

    def validate_actor(
        self, act: ActionFunction, preset: GymnasiumPreset, vehicle: Vehicle, episode_count: int
    ) -> Scores:
        return _score_actor(act, preset.env.task, episode_count, VALIDATION_SEED)

    def get_default_suite_names(self) -> tuple[str, ...]:
        return ()

    def score_without_pilot(
        self, bundle: Bundle, preset: GymnasiumPreset, episode_count: int | None
    ) -> dict[str, Scores]:
        config, episode_count = preset.env.task, episode_count or _SCORING_EPISODE_COUNT
        return {config.id: _score_actor(bundle.act, config, episode_count, _SCORING_SEED)}


def _score_actor(
    act: ActionFunction, config: GymnasiumTaskConfig, episode_count: int, seed: int
) -> Scores:
    summary = run_rollouts(GymnasiumVectorEnv(episode_count, task=config), act, seed)
    return {"mean_return": round(summary.final_means["return"], 2)} | summary.outcome_rates
