"""What lgflight needs to know about a task in order to train a policy for it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol

import numpy as np

from lgflight.core.array_types import Struct
from lgflight.core.enums import Backend
from lgflight.core.schema import Schema
from lgflight.policy.bundle import Bundle, TrainingDomain, ValueRange
from lgflight.policy.onnx_network import OnnxNetwork
from lgflight.sim.batch import BatchEnv
from lgflight.sim.world import World
from lgflight.tasks.options import WorldOptions
from lgflight.tasks.preset import Preset
from lgflight.tasks.registry import get_task
from lgflight.tasks.validation import ActionFunction, Scores, run_rollouts
from lgflight.vehicle.config import Vehicle
from lgflight.vehicle.step_response import compute_step_response

DEFAULT_MINUTES = 5.0


@dataclass(frozen=True, slots=True)
class TrainingOptions:
    """The options of `train` that are not in the preset."""

    seed: int = 0
    is_fine_tuning: bool = False
    backend: Backend = Backend.FAST
    instance_count: int = 1  # of Gazebo
    gui: bool = False
    world: Path | None = None  # a mesh, a scan or a scenario file
    level: float | None = None  # m: the flight altitude in a mesh or a scan
    images: Path | None = None  # a directory of labelled images for the segmenter


class SegmenterTraining(Protocol):
    """Trains the bundle's image segmenter concurrently with its policy."""

    is_trainable: bool
    step_interval: int  # policy steps, of the whole batch of environments, per call of `step`

    @property
    def image_count(self) -> int: ...

    def step(self) -> None: ...

    def pop_losses(self) -> list[float]: ...

    def validate(self) -> Scores: ...

    def export_network(self) -> OnnxNetwork: ...

    def get_arrays(self) -> dict[str, Struct]: ...

    def restore(self, arrays: dict[str, Struct]) -> None: ...

    def close(self) -> None: ...


class TrainingSpec[TaskPreset: Preset](ABC):
    """The environments and scores of `train` and `study`.

    A subclass must set `preset_type` and implement `make_env`. The default preset is the shipped
    file `presets/TASK/default.toml` if there is one, and otherwise `preset_type()`.
    """

    preset_type: type[TaskPreset]
    backends: ClassVar[tuple[Backend, ...]] = (Backend.FAST,)
    option_names: ClassVar[frozenset[str]] = frozenset()  # accepted of `world`, `level`, `images`
    # The accepted study keys, of `curve_worlds`, `score.suites` and `score.guard`.
    study_key_names: ClassVar[frozenset[str]] = frozenset({"score.guard"})
    uses_vehicle: ClassVar[bool] = True
    validation_episode_count: ClassVar[int] = 200

    @property
    def name(self) -> str:
        return self.preset_type.model_fields["task"].default

    @property
    def default_vehicle_name(self) -> str:
        return get_task(self.name).default_vehicle

    @abstractmethod
    def make_env(
        self, preset: TaskPreset, vehicle: Vehicle, env_count: int, options: TrainingOptions
    ) -> BatchEnv:
        """Return `env_count` training environments. Every episode must end in finite time."""

    def make_auxiliary_env(
        self, preset: TaskPreset, vehicle: Vehicle, options: TrainingOptions
    ) -> BatchEnv | None:
        """Return fast environments for the `fine_tuning.rehearsal_share` of each batch, if any."""
        return None

    def can_restore_episodes(self, options: TrainingOptions) -> bool:
        """Return whether a checkpoint holds the whole state of the environments.

        If it does not, resuming truncates the episodes that were in progress.
        """
        return options.backend == Backend.FAST

    def make_segmenter_training(
        self,
        preset: TaskPreset,
        vehicle: Vehicle,
        options: TrainingOptions,
        origin: Bundle | None,
        device: str,
        thread_count: int,
    ) -> SegmenterTraining | None:
        """Return the trainer of the segmenter, if the policy has one. `origin` is fine-tuned."""
        return None

    def load_config(self, bundle: Bundle) -> Schema:
        """Return the bundle's `env.task`. Raise if the bundle is not a policy for this task."""
        return get_task(self.name).load_config(bundle)

    def check_options(  # noqa: B027
        self, preset: TaskPreset, vehicle: Vehicle, options: TrainingOptions, origin: Bundle | None
    ) -> None:
        """Raise if the options of a new run, though accepted individually, conflict."""

    def get_default_minutes(self, preset: TaskPreset, options: TrainingOptions) -> float:
        return DEFAULT_MINUTES

    def make_training_domain(self, vehicle: Vehicle, env: BatchEnv) -> TrainingDomain | None:
        """Return the range of dynamics that `env` simulates; by default, only `vehicle`'s."""
        return compute_training_domain(vehicle, (), (vehicle.delay_s, vehicle.delay_s))

    def validate_actor(
        self, act: ActionFunction, preset: TaskPreset, vehicle: Vehicle, episode_count: int
    ) -> Scores:
        """Return the scores that `train` prints. A study's `rival` needs the score `success`."""
        env = self.make_env(preset, vehicle, episode_count, TrainingOptions())
        return run_rollouts(env, act).outcome_rates

    def compute_curve_scores(
        self, act: ActionFunction, preset: TaskPreset, vehicle: Vehicle, world_types: Sequence[str]
    ) -> dict[str, Scores]:
        """Return one point of each of a study's learning curves, by the curve's name."""
        episode_count = self.validation_episode_count
        return {"validation": self.validate_actor(act, preset, vehicle, episode_count)}

    def get_default_suite_names(self) -> tuple[str, ...]:
        """Return the suites of a study that has no `score.suites`."""
        return (self.name,)

    def make_suite_worlds(self, name: str, count: int | None, base_directory: Path) -> list[World]:
        """Return the worlds of a suite. A file name is relative to `base_directory`."""
        return get_task(self.name).evaluation.make_worlds(WorldOptions(), count, 0)

    def score_without_pilot(
        self, bundle: Bundle, preset: TaskPreset, episode_count: int | None
    ) -> dict[str, Scores]:
        """Return a study's final scores, by suite, for suites that no pilot can fly."""
        return {}


def compute_training_domain(
    vehicle: Vehicle, dynamics_samples: Iterable[Struct], delay_range_s: ValueRange
) -> TrainingDomain:
    """Return the range of the step responses of `vehicle` and of DYNAMICS_DTYPE records."""
    records = (vehicle.response.to_record(), *dynamics_samples)
    responses = np.array([compute_step_response(record) for record in records])
    rise_time_s, stopping_distance_m = zip(
        responses.min(axis=0), responses.max(axis=0), strict=True
    )
    return TrainingDomain(
        vehicle=vehicle,
        delay_s=delay_range_s,
        rise_time_s=rise_time_s,
        stopping_distance_m=stopping_distance_m,
    )
