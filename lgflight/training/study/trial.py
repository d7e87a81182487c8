"""Trains and scores one trial of a study, and stores its result."""

import json
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import Field

from lgflight.core.errors import LgflightError
from lgflight.core.files import open_atomic_write, read_text
from lgflight.core.schema import Schema
from lgflight.evaluation.backends import BackendConfig, EpisodeRunner
from lgflight.evaluation.evaluate import evaluate_policy
from lgflight.policy.bundle import BUNDLE_FILE_NAME, Bundle, load_bundle, parse_bundle
from lgflight.tasks.evaluation_spec import Metrics
from lgflight.tasks.registry import get_task
from lgflight.training.session import TrainingSession
from lgflight.training.study.config import StudyConfig, Trial

_RESULT_FILE_NAME = "result.json"
_MAX_RESULT_SIZE_MB = 2


class CurvePoint(Schema):
    steps: int
    seconds: float  # of training, excluding validation
    scores: dict[str, dict[str, float]]  # validation scores, by the curve's name


class TrialResult(Schema):
    """The contents of `result.json`."""

    version: Literal[1] = 1
    fingerprint: str  # Trial.training_fingerprint
    scoring: str = ""  # Trial.scoring_fingerprint
    curve: tuple[CurvePoint, ...]
    scores: dict[str, Metrics] = Field(default_factory=dict)  # by suite
    clusters: dict[str, dict[str, float]]  # ABR's cluster statistics, by clustering method
    elbow: tuple[tuple[int, float], ...]  # ABR+'s k-means error for each cluster count


class TrialOutput(NamedTuple):
    result: TrialResult
    bundle_bytes: bytes


def run_trial(trial: Trial) -> TrialOutput | LgflightError:
    """Train and score. An error is returned, not raised, so that it stops no other trial.

    With a step budget on the fast backend, everything but the times is deterministic.
    """
    try:
        if trial.cached_output:
            result_json, bundle_bytes = trial.cached_output
            result = TrialResult.model_validate_json(result_json)
            bundle = parse_bundle(bundle_bytes, Path(BUNDLE_FILE_NAME))
        else:
            result, bundle = _train_policy(trial)
        scores = _score_policy(trial, bundle)
    except LgflightError as error:
        return LgflightError(f"{trial.name}: {error}")
    result = result.model_copy(update={"scoring": trial.scoring_fingerprint, "scores": scores})
    return TrialOutput(result, bundle.to_bytes())


def save_result(output_directory: Path, trial: Trial, output: TrialOutput) -> None:
    """Write the bundle and then the result, whose existence marks the trial as finished."""
    directory = output_directory / trial.name
    directory.mkdir(parents=True, exist_ok=True)
    with open_atomic_write(directory / BUNDLE_FILE_NAME) as temporary_path:
        temporary_path.write_bytes(output.bundle_bytes)
    with open_atomic_write(directory / _RESULT_FILE_NAME) as temporary_path:
        temporary_path.write_bytes(output.result.model_dump_json().encode())


def load_result(output_directory: Path, trial: Trial) -> TrialResult | None:
    """Return the stored result, if any. Raise if it was trained with other settings."""
    path = output_directory / trial.name / _RESULT_FILE_NAME
    if not path.exists():
        return None
    try:
        result = TrialResult.parse(json.loads(read_text(path, _MAX_RESULT_SIZE_MB)), path)
    except ValueError, RecursionError:
        raise LgflightError(f"{path}: damaged; delete it to repeat that run") from None
    if result.fingerprint != trial.training_fingerprint:
        raise LgflightError(
            f"{path.parent}: was trained with other settings; choose another --out, or delete it"
        )
    return result


def attach_cached_output(output_directory: Path, trial: Trial, result: TrialResult) -> Trial:
    """Return `trial` with its stored result and bundle, so that it is only scored again."""
    bundle_bytes = load_bundle(output_directory / trial.name).to_bytes()
    return replace(trial, cached_output=(result.model_dump_json(), bundle_bytes))


def _train_policy(trial: Trial) -> tuple[TrialResult, Bundle]:
    with closing(TrainingSession(trial.run_config, trial.origin, core_count=1)) as session:
        curve = tuple(_iter_curve_points(session, trial.study))
        bundle = session.export_bundle(session.validate())
        clusters, elbow = session.trainer.compute_cluster_diagnostics()
    result = TrialResult(
        fingerprint=trial.training_fingerprint, curve=curve, clusters=clusters, elbow=tuple(elbow)
    )
    return result, bundle


def _iter_curve_points(session: TrainingSession, study: StudyConfig) -> Iterator[CurvePoint]:
    """Train for the study's budget, and validate at equal intervals of it."""
    elapsed_s = 0.0
    budget, point_count = study.steps or 60 * (study.minutes or 0), study.curve_points
    for point_number in range(1, point_count + 1):
        start_time_s = time.monotonic() - elapsed_s
        while (session.steps if study.steps else elapsed_s) * point_count < budget * point_number:
            session.step()
            elapsed_s = time.monotonic() - start_time_s
        session.pop_mean_metrics()  # discard them, or they would accumulate
        scores = session.compute_curve_scores(study.curve_worlds)
        yield CurvePoint(steps=session.steps, seconds=elapsed_s, scores=scores)


def _score_policy(trial: Trial, bundle: Bundle) -> dict[str, Metrics]:
    config, scoring = trial.run_config, trial.study.score
    unpiloted_scores = config.spec.score_without_pilot(bundle, config.preset, scoring.episodes)
    metrics: dict[str, Metrics] = {name: {**scores} for name, scores in unpiloted_scores.items()}
    for name, worlds in trial.suites.items():
        runner = EpisodeRunner(BackendConfig(), config.vehicle)
        episodes = [*evaluate_policy(worlds, bundle, runner, use_safety_filter=scoring.guard)]
        metrics[name] = get_task(bundle.manifest.task).evaluation.compute_metrics(episodes)
    return metrics
