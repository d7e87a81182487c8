"""The preset, training environments and validation of `corridor`."""

from typing import Literal

from lgflight.core.errors import LgflightError
from lgflight.learn.dqn import DQNSettings
from lgflight.learn.segmentation_trainer import SegmenterSettings
from lgflight.policy.bundle import Bundle, TrainingDomain
from lgflight.sim.batch import BatchEnv
from lgflight.tasks.corridor.env import CorridorEnvSettings, CorridorVectorEnv
from lgflight.tasks.corridor.randomization import CorridorRandomization
from lgflight.tasks.corridor.segmentation_worker import SegmentationWorker
from lgflight.tasks.preset import Preset
from lgflight.tasks.training_spec import (
    DEFAULT_MINUTES,
    TrainingOptions,
    TrainingSpec,
    compute_training_domain,
)
from lgflight.tasks.validation import ActionFunction, Scores, run_rollouts
from lgflight.vehicle.config import Vehicle

_NEW_SEGMENTER_MINUTES = 15.0


class CorridorPreset(Preset):
    task: Literal["corridor"] = "corridor"
    learner: Literal["dqn"] = "dqn"
    dqn: DQNSettings = DQNSettings()
    segmenter: SegmenterSettings = SegmenterSettings()
    env: CorridorEnvSettings = CorridorEnvSettings()

    @property
    def learner_settings(self) -> DQNSettings:
        return self.dqn

    @property
    def has_segmenter(self) -> bool:
        return self.env.task.sees != "pixels"


class CorridorTraining(TrainingSpec[CorridorPreset]):
    preset_type = CorridorPreset
    option_names = frozenset({"images"})

    def make_env(
        self, preset: CorridorPreset, vehicle: Vehicle, env_count: int, options: TrainingOptions
    ) -> CorridorVectorEnv:
        return CorridorVectorEnv(env_count, vehicle, **dict(preset.env))

    def make_segmenter_training(
        self,
        preset: CorridorPreset,
        vehicle: Vehicle,
        options: TrainingOptions,
        origin: Bundle | None,
        device: str,
        thread_count: int,
    ) -> SegmentationWorker | None:
        if not preset.has_segmenter:
            return None
        return SegmentationWorker(
            preset.segmenter, preset.fine_tuning, vehicle, options, origin, device, thread_count
        )

    def check_options(
        self,
        preset: CorridorPreset,
        vehicle: Vehicle,
        options: TrainingOptions,
        origin: Bundle | None,
    ) -> None:
        if not options.images:
            return
        if not preset.has_segmenter:
            raise LgflightError('--images needs a segmenter, and env.task.sees = "pixels" has none')
        if origin and (
            vehicle.model_dump() != origin.training_domain.vehicle.model_dump()
            or preset.env != CorridorPreset.parse(origin.manifest.preset, "the policy").env
        ):
            raise LgflightError(
                "--from with --images keeps the policy, so its vehicle and [env] must not change"
            )

    def get_default_minutes(self, preset: CorridorPreset, options: TrainingOptions) -> float:
        is_pretrained = options.is_fine_tuning or preset.segmenter.kind == "shipped"
        if preset.has_segmenter and not is_pretrained:
            return _NEW_SEGMENTER_MINUTES
        return DEFAULT_MINUTES

    def make_training_domain(self, vehicle: Vehicle, env: BatchEnv) -> TrainingDomain:
        assert isinstance(env, CorridorVectorEnv)
        simulator = env.batch_sim
        return compute_training_domain(vehicle, simulator.dynamics_samples, simulator.delay_range_s)

    def validate_actor(
        self, act: ActionFunction, preset: CorridorPreset, vehicle: Vehicle, episode_count: int
    ) -> Scores:
        variation = CorridorRandomization.make_disabled()
        env = CorridorVectorEnv(episode_count, vehicle, task=preset.env.task, variation=variation)
        summary = run_rollouts(env, act)
        distance_fraction = round(summary.final_means["distance_share"], 4)
        return summary.outcome_rates | {"distance_share": distance_fraction}
