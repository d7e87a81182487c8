"""The command `replay`: runs a pilot on a log's recorded inputs, and compares the commands."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lgflight.control.pilot import Pilot
from lgflight.core.errors import LgflightError
from lgflight.core.records import Command, Decision
from lgflight.core.step_record import command_to_velocity
from lgflight.logs.messages import LogHeader, TickEntry
from lgflight.logs.reader import LogReader, ReplayStep
from lgflight.logs.versions import describe_version_changes
from lgflight.policy.bundle import Bundle, parse_bundle
from lgflight.tasks.options import PilotOptions
from lgflight.tasks.registry import get_task

# Differences between commands are in m/s or rad/s.
_COMMAND_TOLERANCE = 1e-4
_MIN_INTERVAL_DIFFERENCE = 0.3
_MAX_INTERVAL_GAP_S = 1.0  # intervals that are at most this far apart are merged
_MAX_REPORTED_INTERVALS = 10
PRECEDING_WINDOW_S = 2.0

_log = logging.getLogger(__name__)


class TickDiff(NamedTuple):
    """The recorded and the replayed decision of one tick."""

    time_s: float  # since the log's first tick, as in a report
    recorded: Decision
    replayed: Decision

    @property
    def difference(self) -> float:
        return _compute_command_difference(self.recorded.command, self.replayed.command)

    def to_dict(self) -> dict[str, Any]:
        return {
            "at_s": round(self.time_s, 1),
            "difference": round(self.difference, 3),
            "recorded": command_to_velocity(self.recorded.command).round(2).tolist(),
            "replayed": command_to_velocity(self.replayed.command).round(2).tolist(),
            "recorded_reasons": list(self.recorded.reasons),
            "replayed_reasons": list(self.replayed.reasons),
        }


@dataclass(slots=True)
class DiffInterval:
    """A run of ticks whose commands differ by more than `_MIN_INTERVAL_DIFFERENCE`."""

    start_s: float
    end_s: float
    peak: TickDiff  # the tick with the largest difference

    def to_dict(self) -> dict[str, Any]:
        time_range = {"from_s": round(self.start_s, 1), "to_s": round(self.end_s, 1)}
        return time_range | self.peak.to_dict()


@dataclass(slots=True)
class ReplayComparison:
    ticks: int = 0
    differing_ticks: int = 0
    missing_ticks: int = 0
    largest_difference: float = 0.0
    recorded_guarded_ticks: int = 0  # on which the safety filter overruled the policy
    replayed_guarded_ticks: int = 0
    cut_short: bool = False  # the log is truncated
    missing_ticks_before_last_difference: int = 0
    diff_intervals: list[DiffInterval] = field(default_factory=list)
    preceding_ticks: list[TickDiff] = field(default_factory=list)  # see `replay_log`
    causes: list[str] = field(default_factory=list)  # why the log's own policy differs, if it does

    def add_tick(self, tick: TickDiff) -> None:
        difference = tick.difference
        self.ticks += 1
        self.largest_difference = max(self.largest_difference, round(difference, 5))
        self.recorded_guarded_ticks += tick.recorded.overruled
        self.replayed_guarded_ticks += tick.replayed.overruled
        if difference > _COMMAND_TOLERANCE:
            self.differing_ticks += 1
            self.missing_ticks_before_last_difference = self.missing_ticks
        if difference > _MIN_INTERVAL_DIFFERENCE:
            self._add_to_intervals(tick)

    def get_metrics(self) -> dict[str, object]:
        return {
            "ticks": self.ticks,
            "differing_ticks": self.differing_ticks,
            "missing_ticks": self.missing_ticks,
            "largest_difference": self.largest_difference,
            "recorded_guarded_ticks": self.recorded_guarded_ticks,
            "replayed_guarded_ticks": self.replayed_guarded_ticks,
            "cut_short": self.cut_short,
        }

    def get_largest_intervals(self) -> list[DiffInterval]:
        """Return the intervals with the largest peak differences, in time order."""
        ranked = sorted(self.diff_intervals, key=lambda interval: -interval.peak.difference)
        return sorted(ranked[:_MAX_REPORTED_INTERVALS], key=lambda interval: interval.start_s)

    def _add_to_intervals(self, tick: TickDiff) -> None:
        intervals = self.diff_intervals
        if not intervals or tick.time_s - intervals[-1].end_s > _MAX_INTERVAL_GAP_S:
            intervals.append(DiffInterval(tick.time_s, tick.time_s, tick))
        interval = intervals[-1]
        interval.end_s = tick.time_s
        if tick.difference > interval.peak.difference:
            interval.peak = tick


def replay_log(
    log: LogReader,
    other_bundle: Bundle | None,
    on_progress: Callable[[float], None],
    at_s: float | None = None,
) -> ReplayComparison:
    """Replay `log` with `other_bundle`, or with its own bundle if that is None.

    `on_progress` takes the seconds replayed. With `at_s`, the result's `preceding_ticks` are those
    of the `PRECEDING_WINDOW_S` up to that time.
    """
    bundle = _load_recorded_bundle(log)
    if other_bundle:
        _check_segmenters(bundle, other_bundle)
        bundle = other_bundle
    pilot = _make_pilot(log, bundle)
    comparison = ReplayComparison()
    start_time_s = None
    previous_step_number = 0
    for item in log.read([TickEntry, ReplayStep]):
        if isinstance(item, TickEntry):
            if start_time_s is None:
                start_time_s = item.time_s
            continue
        assert isinstance(item, ReplayStep) and start_time_s is not None
        step = item.step
        if comparison.ticks and any(event.event_type == "new" for event in step.events):
            pilot = _make_pilot(log, bundle)
        comparison.missing_ticks += item.step_number - previous_step_number - 1
        previous_step_number = item.step_number
        tick = TickDiff(step.now_s - start_time_s, step.decision, pilot.replay_step(step))
        comparison.add_tick(tick)
        if at_s is not None and 0 <= at_s - round(tick.time_s, 1) <= PRECEDING_WINDOW_S:
            comparison.preceding_ticks.append(tick)
        on_progress(tick.time_s)
    comparison.cut_short = not log.is_finished
    if comparison.differing_ticks and not other_bundle:
        comparison.causes = _find_difference_causes(log.header, comparison)
    return comparison


def _find_difference_causes(header: LogHeader, comparison: ReplayComparison) -> list[str]:
    """Return each possible cause that the log shows, or one line saying that it shows none."""
    causes = describe_version_changes(header.versions)
    if missing_count := comparison.missing_ticks_before_last_difference:
        causes.append(f"the log is missing {missing_count:,} of the preceding ticks")
    return causes or [
        "the log shows no cause: its versions and machine match, and no preceding tick is "
        "missing; the processor model or the task's code may differ"
    ]


def _load_recorded_bundle(log: LogReader) -> Bundle:
    """Return the attached bundle. A baseline is code, so it is rebuilt from its name and seed."""
    bundle = parse_bundle(log.bundle_bytes, Path(f"{log.path}, its policy"))
    manifest = bundle.manifest
    if make_baseline := get_task(manifest.task).baselines.get(manifest.command):
        return make_baseline(log.vehicle, manifest.seed)
    return bundle


def _check_segmenters(recorded: Bundle, other: Bundle) -> None:
    """Raise or warn if the segmenters differ: the log has only the recorded pilot's image input."""
    if other.manifest.task != recorded.manifest.task or other.segmenter == recorded.segmenter:
        return
    if not (other.segmenter and recorded.segmenter):
        raise LgflightError(
            "only one of the two policies has a segmenter, "
            "so the log does not contain this policy's image input"
        )
    _log.warning("the log contains class labels, not images: this policy's segmenter is not used")


def _make_pilot(log: LogReader, bundle: Bundle) -> Pilot:
    options = PilotOptions(settings=log.header.pilot)
    return get_task(log.header.task).make_pilot(bundle, log.vehicle, options)


def _compute_command_difference(first: Command, second: Command) -> float:
    """Return the largest difference in any component. A hold and a velocity always differ."""
    if type(first) is type(second):
        return float(np.nan_to_num(np.abs(np.subtract(first, second)).max(), nan=1.0))
    velocity_difference = np.abs(command_to_velocity(first) - command_to_velocity(second)).max()
    return max(float(velocity_difference), 2 * _COMMAND_TOLERANCE)
