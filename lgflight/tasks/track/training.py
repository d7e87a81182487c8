"""The preset, training environments and validation of `track`."""

from pathlib import Path
from typing import Literal

from lgflight.core.enums import TargetMotion
from lgflight.core.errors import LgflightError
from lgflight.policy.bundle import TrainingDomain
from lgflight.sim.batch import BatchEnv
from lgflight.sim.world import World
from lgflight.tasks.options import WorldOptions
from lgflight.tasks.preset import ActorCriticPreset
from lgflight.tasks.track.batch_sim import DetectorNoise, TrackEpisodeDistribution
from lgflight.tasks.track.env import TrackEnvSettings, TrackVectorEnv
from lgflight.tasks.track.evaluation import TrackEvaluation
from lgflight.tasks.track.randomization import TrackRandomization
from lgflight.tasks.training_spec import TrainingOptions, TrainingSpec, compute_training_domain
from lgflight.tasks.validation import ActionFunction, Scores, run_rollouts
from lgflight.vehicle.config import Vehicle

NOMINAL_DETECTOR_NOISE = DetectorNoise(
    latency_s=(0.1, 0.1), noise_px=(2, 2), missed=0, height_error=0
)
_VALIDATION_EPISODES = TrackEpisodeDistribution(seconds=90, other_heights=0)
_SUITE_EPISODE_MINUTES = 2.0


class TrackPreset(ActorCriticPreset):
    task: Literal["track"] = "track"
    learner: Literal["td3", "sac"] = "sac"
    env: TrackEnvSettings = TrackEnvSettings()


class TrackTraining(TrainingSpec[TrackPreset]):
    preset_type = TrackPreset
    study_key_names = frozenset({"score.suites", "score.guard"})

    def make_env(
        self, preset: TrackPreset, vehicle: Vehicle, env_count: int, options: TrainingOptions
    ) -> TrackVectorEnv:
        return TrackVectorEnv(env_count, vehicle, **dict(preset.env))

    def make_training_domain(self, vehicle: Vehicle, env: BatchEnv) -> TrainingDomain:
        assert isinstance(env, TrackVectorEnv)
        simulator = env.batch_sim
        return compute_training_domain(vehicle, simulator.dynamics_samples, simulator.delay_range_s)

    def validate_actor(
        self, act: ActionFunction, preset: TrackPreset, vehicle: Vehicle, episode_count: int
    ) -> Scores:
        env = TrackVectorEnv(
            episode_count,
            vehicle,
            task=preset.env.task,
            pursuits=_VALIDATION_EPISODES,
            sight=NOMINAL_DETECTOR_NOISE,
            variation=TrackRandomization.make_disabled(),
        )
        summary = run_rollouts(env, act)
        return {
            "success": summary.outcome_rates["success"],
            "mean_error_px": round(summary.step_means["error_px"], 2),
        }

    def get_default_suite_names(self) -> tuple[str, ...]:
        return (TargetMotion.RANDOM,)

    def make_suite_worlds(self, name: str, count: int | None, base_directory: Path) -> list[World]:
        """`name` is a TargetMotion."""
        if name.lower() not in TargetMotion:
            raise LgflightError(f"score.suites: {name!r} is not one of {', '.join(TargetMotion)}")
        options = WorldOptions(target=name.lower(), minutes=_SUITE_EPISODE_MINUTES)
        return TrackEvaluation().make_worlds(options, count, 0)
