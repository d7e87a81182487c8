"""The schema of a study file, and its expansion into trials."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from lgflight.core.enums import Backend, WorldType
from lgflight.core.errors import LgflightError
from lgflight.core.files import find_config
from lgflight.core.schema import Positive, Schema
from lgflight.policy.bundle import Bundle, resolve_bundle_path
from lgflight.sim.world import World
from lgflight.tasks.registry import get_training_spec, resolve_trainable_task_name
from lgflight.training.preset import load_preset
from lgflight.training.run_config import RunConfig, make_run_config
from lgflight.vehicle.config import load_vehicle

MAX_TRIALS = 10_000
_FINGERPRINTED_KEYS = {"steps", "minutes", "curve_points", "curve_worlds"}


class ScoringConfig(Schema):
    # The task interprets each name: for example a world type, a target motion or a scenario file.
    suites: Annotated[tuple[str, ...], Field(max_length=100)] = ()
    episodes: Annotated[int, Field(ge=1, le=10_000)] | None = None
    guard: bool = False  # whether to use the safety filter


class StudyConfig(Schema):
    version: Literal[1] = 1
    task: str
    presets: Annotated[tuple[str, ...], Field(min_length=1)]
    seeds: Annotated[tuple[Annotated[int, Field(ge=0, lt=2**63)], ...], Field(min_length=1)]
    steps: Annotated[int, Field(ge=1)] | None = None
    minutes: Positive | None = None
    curve_points: Annotated[int, Field(ge=1, le=1000)] = 10
    curve_worlds: Annotated[tuple[WorldType, ...], Field(min_length=1, max_length=4)] = (
        WorldType.STATIC,
    )
    rival: str | None = None  # the baseline preset, whose best success rate the others must match
    vehicle: str | None = None
    backend: Backend = Backend.FAST
    origin: str | None = None  # a bundle to fine-tune, or `shipped`
    score: ScoringConfig = ScoringConfig()

    @field_validator("task")
    @classmethod
    def _resolve_task(cls, text: str) -> str:
        try:
            return resolve_trainable_task_name(text)
        except LgflightError as error:
            raise ValueError(str(error)) from None

    @field_validator("rival")
    @classmethod
    def _normalize_rival(cls, name: str | None) -> str | None:
        return name and _get_label(name)

    @model_validator(mode="after")
    def _check_keys_apply(self) -> Self:
        if (self.steps is None) == (self.minutes is None):
            raise ValueError("give either steps or minutes")
        if self.rival and self.rival not in map(_get_label, self.presets):
            raise ValueError(f"the rival {self.rival!r} is not among its presets")
        for key, is_set in {
            "curve_worlds": "curve_worlds" in self.model_fields_set,
            "score.suites": bool(self.score.suites),
            "score.guard": self.score.guard,
        }.items():
            if is_set and key not in get_training_spec(self.task).study_key_names:
                raise ValueError(f"{key} does not apply to the task {self.task}")
        return self

    @model_validator(mode="after")
    def _check_grid(self) -> Self:
        if (trial_count := len(self.presets) * len(self.seeds)) > MAX_TRIALS:
            raise ValueError(
                f"presets and seeds give {trial_count:,} runs, "
                f"more than the limit of {MAX_TRIALS:,} runs"
            )
        for name in self.presets:  # each label names a directory beside the study's output files
            if _get_label(name).startswith(".") or _get_label(name).endswith((".md", ".png")):
                raise ValueError(
                    f"presets: the stem of {name!r} must not start with . or end in .md or .png"
                )
        for key, values in {
            "presets": [*map(_get_label, self.presets)],
            "seeds": self.seeds,
            "score.suites": [*map(_get_label, self.score.suites)],
        }.items():
            if len(set(values)) < len(values):
                raise ValueError(f"two of its {key} have the same name")
        return self


@dataclass(frozen=True, slots=True)
class Trial:
    """One preset with one seed. It is self-contained, so a remote worker needs no files."""

    preset_label: str
    run_config: RunConfig
    origin: Bundle | None
    study: StudyConfig
    suites: dict[str, list[World]]
    training_fingerprint: str  # of everything that determines the policy and its learning curve
    scoring_fingerprint: str  # of everything else that determines its scores
    cached_output: tuple[str, bytes] | None = None  # result JSON and bundle, if already trained

    @property
    def name(self) -> str:
        return f"{self.preset_label}/seed-{self.run_config.seed}"


def load_trials(path: Path, scenario_paths: Sequence[Path] = ()) -> list[Trial]:
    """Read a study file, and return its trials, ordered by seed and then by preset.

    File names in the study are relative to its directory. `scenario_paths` replace its suites.
    """
    study = StudyConfig.from_toml(path)
    if scenario_paths:
        score = dict(study.score) | {"suites": [str(file.absolute()) for file in scenario_paths]}
        table = study.model_dump(exclude_unset=True) | {"score": score}
        study = StudyConfig.parse(table, "--scenarios")
    spec = get_training_spec(study.task)
    suites = {
        _get_label(name): spec.make_suite_worlds(name, study.score.episodes, path.parent)
        for name in study.score.suites or spec.get_default_suite_names()
    }
    scoring_fingerprint = _compute_scoring_fingerprint(study.score, suites)

    trials = []
    for label, base_config, origin in _iter_run_configs(study, path.parent):
        origin_bytes = origin.to_bytes() if origin else b""
        for seed in study.seeds:
            config = base_config.model_copy(update={"seed": seed})
            fingerprint = _compute_training_fingerprint(study, config, origin_bytes)
            trials.append(
                Trial(label, config, origin, study, suites, fingerprint, scoring_fingerprint)
            )
    return sorted(trials, key=lambda trial: study.seeds.index(trial.run_config.seed))


def _iter_run_configs(
    study: StudyConfig, base_directory: Path
) -> Iterator[tuple[str, RunConfig, Bundle | None]]:
    """Yield each preset's label, its run config, and the bundle to fine-tune."""
    overrides: dict[str, Any] = {"backend": study.backend}
    if study.vehicle:
        vehicle_path = find_config("vehicle", study.vehicle, base_directory=base_directory)
        overrides["vehicle"] = load_vehicle(vehicle_path)
    origin_path = None
    if study.origin:
        origin_path = resolve_bundle_path(study.origin, study.task, base_directory)
    for name in study.presets:
        overrides["preset"] = load_preset(study.task, name, base_directory)
        config, origin = make_run_config(
            study.task, overrides, Path(name).name, study.vehicle, origin_path
        )
        yield _get_label(name), config, origin


def _compute_training_fingerprint(
    study: StudyConfig, config: RunConfig, origin_bytes: bytes
) -> str:
    study_json = study.model_dump_json(include=_FINGERPRINTED_KEYS)
    config_json = config.model_dump_json(exclude={"preset_source", "vehicle_source"})
    return hashlib.sha256((study_json + config_json).encode() + origin_bytes).hexdigest()


def _compute_scoring_fingerprint(scoring: ScoringConfig, suites: Mapping[str, list[World]]) -> str:
    digest = hashlib.sha256(repr((scoring.guard, scoring.episodes, [*suites])).encode())
    for worlds in suites.values():
        for world in worlds:
            for records in (world.episode_spec, world.obstacles):
                for field_name in records.dtype.names:  # one by one, to exclude padding bytes
                    digest.update(records[field_name].tobytes())
    return digest.hexdigest()


def _get_label(name_or_path: str) -> str:
    """Return the name of a preset or a suite in tables and output paths."""
    return Path(name_or_path).stem.lower()
