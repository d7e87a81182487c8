"""Runs the unfinished trials of a study, and writes its table and plots."""

from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from lgflight.core.errors import LgflightError
from lgflight.core.files import lock_directory, open_atomic_write
from lgflight.training.study.config import StudyConfig, Trial, load_trials
from lgflight.training.study.plots import plot_elbow_curves, plot_learning_curves
from lgflight.training.study.table import ResultsByPreset, SummaryTables, make_summary_tables
from lgflight.training.study.trial import (
    TrialResult,
    attach_cached_output,
    load_result,
    save_result,
)
from lgflight.training.study.workers import run_trials_in_processes, run_trials_on_ray

OUTPUT_FILE_NAMES = {"table": "table.md", "curves": "curves.png", "elbow": "elbow.png"}
_MARKER_FILE_NAME = ".lgflight-study"


def run_study(
    path: Path,
    output_directory: Path,
    ray_address: str | None = None,
    max_workers: int | None = None,
    report: Callable[[str, float], None] = lambda *_: None,
    scenario_paths: Sequence[Path] = (),
) -> SummaryTables:
    """Run the study file at `path`. Trials that `output_directory` holds are not trained again.

    `report` receives a status line and the finished fraction, and may raise to stop the study.
    """
    trials = load_trials(path, scenario_paths)
    with lock_directory(output_directory):
        _mark_as_study_directory(output_directory)
        results, pending = _load_finished_results(output_directory, trials)
        errors: list[LgflightError] = []
        if pending:
            completions = (
                run_trials_on_ray(pending, ray_address)
                if ray_address
                else run_trials_in_processes(pending, max_workers)
            )
            with closing(completions):
                for completion in completions:
                    if completion:
                        trial, output = completion
                        if isinstance(output, LgflightError):
                            errors.append(output)
                        else:
                            save_result(output_directory, trial, output)
                            results[trial.name] = output.result
                    report(f"{len(results)} of {len(trials)} runs done", len(results) / len(trials))
        if errors:
            summary = f"{len(errors)} of {len(trials)} runs failed; the rest are kept"
            raise LgflightError(f"{min(map(str, errors))} ({summary})")

        results_by_preset: dict[str, list[TrialResult]] = {}
        for trial in trials:
            results_by_preset.setdefault(trial.preset_label, []).append(results[trial.name])
        return _write_summary(results_by_preset, trials[0].study, output_directory)


def _mark_as_study_directory(directory: Path) -> None:
    marker_path = directory / _MARKER_FILE_NAME
    if any(directory.iterdir()) and not marker_path.exists():
        raise LgflightError(
            f"{directory}: holds something other than a study; choose another --out"
        )
    marker_path.touch()


def _load_finished_results(
    output_directory: Path, trials: Sequence[Trial]
) -> tuple[dict[str, TrialResult], list[Trial]]:
    """Return the valid stored results by trial name, and the trials to train or score again."""
    results, pending = {}, []
    for trial in trials:
        result = load_result(output_directory, trial)
        if result is None:
            pending.append(trial)
        elif result.scoring == trial.scoring_fingerprint:
            results[trial.name] = result
        else:
            pending.append(attach_cached_output(output_directory, trial, result))
    return results, pending


def _write_summary(results: ResultsByPreset, study: StudyConfig, directory: Path) -> SummaryTables:
    tables = make_summary_tables(results, study.rival)
    markdown = f"{tables.to_markdown()}\n{_format_caption(results, study)}\n"
    with open_atomic_write(directory / OUTPUT_FILE_NAMES["table"]) as temporary_path:
        temporary_path.write_text(markdown, encoding="utf-8")
    curves_path = directory / OUTPUT_FILE_NAMES["curves"]
    plot_learning_curves(results, curves_path, by_time=bool(study.minutes))
    clustered = {preset: runs for preset, runs in results.items() if all(run.elbow for run in runs)}
    if clustered:
        plot_elbow_curves(clustered, directory / OUTPUT_FILE_NAMES["elbow"])
    return tables


def _format_caption(results: ResultsByPreset, study: StudyConfig) -> str:
    suite_metrics = next(iter(results.values()))[0].scores.values()
    episode_counts = {
        f"{metrics['episodes']:.0f} episodes" for metrics in suite_metrics if "episodes" in metrics
    }
    details = ", ".join((*sorted(episode_counts), f"guard {'on' if study.score.guard else 'off'}"))
    return (
        f"Means over {len(study.seeds)} seeds ({details}), ± 95% confidence by Student's t, "
        "which is very wide with few seeds."
    )
