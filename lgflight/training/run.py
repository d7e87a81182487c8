"""Runs a training session within a budget, and writes its checkpoints, bundle and curves."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numba.core.event
from torch.utils.tensorboard import SummaryWriter

from lgflight.core.errors import LgflightError
from lgflight.core.files import lock_directory
from lgflight.core.signals import capture_stop_signals
from lgflight.policy.bundle import BUNDLE_FILE_NAME, Bundle
from lgflight.training.checkpoint import CHECKPOINT_FILE_NAME, CheckpointHeader, TrainingBudget
from lgflight.training.run_config import RunConfig
from lgflight.training.session import TrainingSession

_REPORT_INTERVAL_S = 1.0
_MIN_SAVE_INTERVAL_S = 30.0
_MAX_SAVE_TIME_FRACTION = 0.03  # slow saves lengthen the interval to stay within this
_SHUTDOWN_RESERVE_S = 2.5  # of the budget, for the last validation, checkpoint and exit


@dataclass(frozen=True, slots=True)
class TrainingProgress:
    budget_fraction: float
    steps: int
    mean_metrics: dict[str, float]  # since the previous report


@dataclass(frozen=True, slots=True)
class TrainingResult:
    bundle: Path
    steps: int
    is_model_updated: bool  # whether the actor, or the segmenter of a frozen policy, was updated
    seconds: float
    scores: dict[str, float]
    interrupted: bool
    was_finished: bool  # whether the budget was already spent when the run was resumed


class TrainingRun:
    """`start` is the header of the checkpoint to resume, or the bundle to fine-tune.

    `started_at` is when the command started, on the monotonic clock.
    """

    def __init__(
        self,
        output_directory: Path,
        config: RunConfig,
        budget: TrainingBudget,
        start: CheckpointHeader | Bundle | None,
        started_at: float,
        gui: bool = False,
        device: str | None = None,
    ) -> None:
        self._output_directory = output_directory
        self._checkpoint_path = output_directory / CHECKPOINT_FILE_NAME
        self._bundle_path = output_directory / BUNDLE_FILE_NAME
        self._budget = budget
        self._resumed_header = start if isinstance(start, CheckpointHeader) else None
        # When the run would have started, had it never been stopped and compiled nothing.
        self._start_time_s = started_at
        if self._resumed_header:
            self._start_time_s -= self._resumed_header.spent_s
        origin = start if isinstance(start, Bundle) else None
        with numba.core.event.install_timer("numba:compile", self._exclude_compile_time):
            self._session = TrainingSession(config, origin, gui, device)

    def train(self, report: Callable[[TrainingProgress], None] = lambda _: None) -> TrainingResult:
        """Train until the budget is spent or a stop signal arrives."""
        session = self._session
        with (
            closing(session),
            lock_directory(self._output_directory),
            capture_stop_signals() as stop_event,
            closing(self._start_or_resume()) as writer,
        ):
            was_finished = bool(self._resumed_header) and self._compute_budget_fraction() >= 1
            last_report_s = self._get_elapsed_s()
            next_save_s = last_report_s + _MIN_SAVE_INTERVAL_S
            save_duration_s = 0.0
            while self._compute_budget_fraction(save_duration_s) < 1 and not stop_event.is_set():
                session.step()
                if self._get_elapsed_s() - last_report_s >= _REPORT_INTERVAL_S:
                    last_report_s = self._get_elapsed_s()
                    report(self._record_progress(writer))
                if (save_start_s := self._get_elapsed_s()) >= next_save_s:
                    self._validate_and_save(writer)
                    save_duration_s = self._get_elapsed_s() - save_start_s
                    next_save_s = save_start_s + max(
                        _MIN_SAVE_INTERVAL_S, save_duration_s / _MAX_SAVE_TIME_FRACTION
                    )
            self._record_progress(writer)
            scores = self._validate_and_save(writer)
        return TrainingResult(
            bundle=self._bundle_path,
            steps=session.steps,
            is_model_updated=session.is_model_updated,
            seconds=self._get_elapsed_s(),
            scores=scores,
            interrupted=stop_event.is_set(),
            was_finished=was_finished,
        )

    def _start_or_resume(self) -> SummaryWriter:
        if self._resumed_header:
            self._session.restore(self._checkpoint_path, self._resumed_header)
        elif any(self._output_directory.iterdir()):
            raise LgflightError(f"{self._output_directory}: another run has started there")
        else:
            self._save_checkpoint()  # from here on, a killed run can be resumed
        # TensorBoard hides the events from `purge_step` on, which belong to steps lost in a kill.
        purge_step = self._session.steps + 1
        return SummaryWriter(self._output_directory, purge_step=purge_step, flush_secs=5)

    def _exclude_compile_time(self, duration_s: float) -> None:
        self._start_time_s += duration_s

    def _get_elapsed_s(self) -> float:
        return time.monotonic() - self._start_time_s

    def _compute_budget_fraction(self, save_duration_s: float = 0.0) -> float:
        """Return the spent fraction of the budget, counting the time that the exit will take."""
        limit_s, step_limit = self._budget.seconds, self._budget.steps
        exit_time_s = self._get_elapsed_s() + _SHUTDOWN_RESERVE_S + save_duration_s
        time_fraction = exit_time_s / limit_s if limit_s else 0.0
        step_fraction = self._session.steps / step_limit if step_limit else 0.0
        return min(max(time_fraction, step_fraction), 1.0)

    def _record_progress(self, writer: SummaryWriter) -> TrainingProgress:
        metrics = self._session.pop_mean_metrics()
        for name, value in metrics.items():
            writer.add_scalar(name, value, self._session.steps)
        return TrainingProgress(self._compute_budget_fraction(), self._session.steps, metrics)

    def _validate_and_save(self, writer: SummaryWriter) -> dict[str, float]:
        """Write the checkpoint and the bundle, and return the validation scores."""
        scores = self._session.validate()
        for name, value in scores.items():
            writer.add_scalar(f"validation/{name}", value, self._session.steps)
        self._save_checkpoint()
        self._session.export_bundle(scores).save(self._bundle_path)
        return scores

    def _save_checkpoint(self) -> None:
        self._session.save(self._checkpoint_path, self._budget, self._get_elapsed_s())
