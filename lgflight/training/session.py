"""Connects a task's environments to a learner. It has no clock and no output directory."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from gymnasium.spaces import Discrete
from loky import cpu_count

from lgflight.core.array_types import Struct
from lgflight.core.enums import Device
from lgflight.core.errors import LgflightError
from lgflight.learn.stored_names import prefix_keys
from lgflight.learn.trainer import Trainer
from lgflight.policy.bundle import Bundle
from lgflight.tasks.validation import ActionFunction, Scores
from lgflight.training.checkpoint import (
    CheckpointHeader,
    TrainingBudget,
    restore_arrays,
    save_checkpoint,
)
from lgflight.training.export import make_bundle
from lgflight.training.run_config import RunConfig


class TrainingSession:
    """`origin` is the bundle to fine-tune.

    Without a `device`, the policy trains on the CPU, and a segmenter on a GPU if there is one.
    """

    def __init__(
        self,
        config: RunConfig,
        origin: Bundle | None = None,
        gui: bool = False,
        device: str | None = None,
        core_count: int | None = None,
    ) -> None:
        if device == Device.CUDA and not torch.cuda.is_available():
            raise LgflightError("device cuda: torch finds no GPU, or was built without CUDA")
        self._config = config
        spec, preset, vehicle = config.spec, config.preset, config.vehicle
        options = config.make_options(gui)
        auxiliary_env = spec.make_auxiliary_env(preset, vehicle, options)
        self._env = spec.make_env(preset, vehicle, preset.loop.envs, options)
        # The one whose state is checkpointed, and whose randomization the bundle records.
        self._fastest_env = auxiliary_env or self._env
        self._segmenter = spec.make_segmenter_training(
            preset,
            vehicle,
            options,
            origin,
            device=str(device or (Device.CUDA if torch.cuda.is_available() else Device.CPU)),
            thread_count=max((preset.loop.threads or core_count or cpu_count()) - 1, 1),
        )
        self.trainer = Trainer(
            self._env,
            preset.loop,
            preset.learner_settings,
            config.seed,
            backward=preset.abr_settings,
            fine_tuning=preset.fine_tuning if config.origin else None,
            auxiliary_env=auxiliary_env,
            device=str(device or Device.CPU),
            core_count=1 if self._segmenter and self._segmenter.is_trainable else core_count,
        )
        if origin:
            self.trainer.learner.load_weights(origin.actor, origin.lifeguard)

    @property
    def steps(self) -> int:
        if self._segmenter and self._config.is_policy_frozen:
            return self._segmenter.image_count
        return self.trainer.steps

    @property
    def is_model_updated(self) -> bool:
        return self.steps > 0 if self._config.is_policy_frozen else self.trainer.is_actor_updated

    def step(self) -> None:
        segmenter, iteration = self._segmenter, self.trainer.steps // self._env.num_envs
        if segmenter and segmenter.is_trainable and iteration % segmenter.step_interval == 0:
            segmenter.step()
        if not self._config.is_policy_frozen:
            self.trainer.step()

    def pop_mean_metrics(self) -> dict[str, float]:
        """Return the mean losses and episode results since the previous call."""
        metrics = self.trainer.pop_mean_metrics()
        if self._segmenter and (losses := self._segmenter.pop_losses()):
            metrics["loss/segmenter"] = float(np.mean(losses))
        return metrics

    def export_actor(self) -> ActionFunction:
        """Return a snapshot of the actor that a bundle would hold."""
        network = self.trainer.learner.flying_actor()
        if isinstance(self._env.single_action_space, Discrete):
            return lambda observations: network(observations).argmax(axis=1)
        return lambda observations: np.tanh(network(observations))

    def validate(self) -> Scores:
        config, spec = self._config, self._config.spec
        scores = spec.validate_actor(
            self.export_actor(), config.preset, config.vehicle, spec.validation_episode_count
        )
        return scores | self._validate_segmenter()

    def compute_curve_scores(self, world_types: Sequence[str]) -> dict[str, Scores]:
        """Return one point of each of a study's learning curves, by the curve's name."""
        config = self._config
        scores_by_curve = config.spec.compute_curve_scores(
            self.export_actor(), config.preset, config.vehicle, world_types
        )
        segmenter_scores = self._validate_segmenter()
        return {name: scores | segmenter_scores for name, scores in scores_by_curve.items()}

    def export_bundle(self, scores: Scores) -> Bundle:
        learner = self.trainer.learner
        bundle = make_bundle(learner, self.steps, self._config, self._fastest_env, scores)
        if self._segmenter:
            return replace(bundle, segmenter=self._segmenter.export_network())
        return bundle

    def save(self, path: Path, budget: TrainingBudget, elapsed_s: float) -> None:
        header = CheckpointHeader(
            recipe=self._config,
            budget=budget,
            spent_s=elapsed_s,
            steps=self.steps,
            counters=self.trainer.get_counters(),
        )
        arrays = self.trainer.arrays() | self._get_env_arrays()
        if self._segmenter:
            arrays |= prefix_keys("segmenter", self._segmenter.get_arrays())
        save_checkpoint(path, header, arrays)

    def restore(self, path: Path, header: CheckpointHeader) -> None:
        segmenter_arrays = self._segmenter.get_arrays() if self._segmenter else {}
        other_arrays = self._get_env_arrays() | prefix_keys("segmenter", segmenter_arrays)
        self.trainer.restore(
            header.counters, lambda arrays: restore_arrays(path, arrays | other_arrays)
        )
        if self._segmenter:
            self._segmenter.restore(segmenter_arrays)
        if not self._config.spec.can_restore_episodes(self._config.make_options()):
            self.trainer.truncate_episodes()

    def close(self) -> None:
        self.trainer.close()
        self._env.close()
        if self._segmenter:
            self._segmenter.close()

    def _validate_segmenter(self) -> Scores:
        return self._segmenter.validate() if self._segmenter else {}

    def _get_env_arrays(self) -> dict[str, Struct]:
        return prefix_keys("env", self._fastest_env.arrays())
