"""Aggregates a study's results over seeds: means, with 95% confidence intervals by Student's t."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from lgflight.core.array_types import Floats
from lgflight.training.study.trial import TrialResult

type ResultsByPreset = Mapping[str, Sequence[TrialResult]]  # one result per seed

_EXCLUDED_METRIC_NAMES = ("episodes",)
_MARKDOWN_SPECIAL_CHARACTERS = "\\`*[]<>|&"
_SUCCESS_RATE_TOLERANCE = 1e-9


# The field names of these three classes are the keys of `study --json`.
class MeanEstimate(NamedTuple):
    mean: float | None  # over the seeds that have a value
    margin: float | None  # half the confidence interval; None with fewer than two values
    seeds: int  # the number of values

    def __str__(self) -> str:
        if self.mean is None:
            return "-"
        if self.margin is None:
            return _format_number(self.mean, 3)
        return f"{_format_number(self.mean, 3)} ± {_format_number(self.margin, 2)}"


class SummaryRow(NamedTuple):
    preset: str
    suite: str
    figures: dict[str, MeanEstimate]  # by metric name

    def to_dict(self) -> dict[str, Any]:
        estimates = {name: estimate._asdict() for name, estimate in self.figures.items()}
        return self._asdict() | {"figures": estimates}


class SummaryTables(NamedTuple):
    scores: list[SummaryRow]
    catching_up: list[SummaryRow]  # steps to match the baseline preset `rival`, if there is one
    clusters: list[SummaryRow]  # of the presets that use ABR

    def to_dict(self) -> dict[str, Any]:
        return {name: [row.to_dict() for row in rows] for name, rows in self._asdict().items()}

    def to_markdown(self) -> str:
        return "\n".join(_format_markdown_table(rows) for rows in self if rows)


def estimate_mean(values: Sequence[float | None]) -> MeanEstimate:
    samples = [value for value in values if value is not None]
    if (count := len(samples)) < 2:
        return MeanEstimate(samples[0] if samples else None, None, count)
    margin = stdtrit(count - 1, 0.975) * np.std(samples, ddof=1) / math.sqrt(count)
    return MeanEstimate(round(float(np.mean(samples)), 6), round(float(margin), 6), count)


def make_summary_tables(results: ResultsByPreset, baseline: str | None = None) -> SummaryTables:
    scores = [
        _make_row(preset, suite, [run.scores[suite] for run in runs])
        for preset, runs in results.items()
        for suite in runs[0].scores
    ]
    clusters = [
        _make_row(preset, method, [run.clusters[method] for run in runs])
        for preset, runs in results.items()
        for method in runs[0].clusters
        if all(method in run.clusters for run in runs)
    ]
    baseline_rows = _compare_with_baseline(results, baseline) if baseline else []
    return SummaryTables(scores, baseline_rows, clusters)


def get_metric_curves(runs: Sequence[TrialResult], curve_name: str, metric_name: str) -> Floats:
    """Return one validation metric, shape (seeds, curve points)."""
    return np.array(
        [[point.scores[curve_name][metric_name] for point in run.curve] for run in runs]
    )


def _compare_with_baseline(results: ResultsByPreset, baseline: str) -> list[SummaryRow]:
    """Return when each seed first reached the maximum of the baseline's mean success curve."""
    rows = []
    curve_names = results[baseline][0].curve[0].scores
    for (preset, runs), curve_name in product(results.items(), curve_names):
        baseline_curves = get_metric_curves(results[baseline], curve_name, "success")
        target_rate = baseline_curves.mean(axis=0).max().item()
        metrics_by_seed = []
        for run, rates in zip(runs, get_metric_curves(runs, curve_name, "success"), strict=True):
            indices = np.flatnonzero(rates >= target_rate - _SUCCESS_RATE_TOLERANCE)
            metrics_by_seed.append(
                {
                    "rivals_best": target_rate,
                    "matched": float(indices.size > 0),
                    "million_steps": run.curve[indices[0]].steps / 1e6 if indices.size else None,
                }
            )
        rows.append(_make_row(preset, curve_name, metrics_by_seed))
    return rows


def _make_row(
    preset: str, suite: str, metrics_by_seed: Sequence[Mapping[str, float | None]]
) -> SummaryRow:
    estimates = {
        name: estimate_mean([metrics[name] for metrics in metrics_by_seed])
        for name in metrics_by_seed[0]
        if name not in _EXCLUDED_METRIC_NAMES
    }
    return SummaryRow(preset, suite, estimates)


def _format_markdown_table(rows: Sequence[SummaryRow]) -> str:
    header = ["preset", "suite", *rows[0].figures]
    body = [
        [_escape_markdown(row.preset), _escape_markdown(row.suite), *map(str, row.figures.values())]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(header, *body, strict=True)]
    lines = (header, ["-" * width for width in widths], *body)
    return "".join(
        f"| {' | '.join(map(str.ljust, cells, widths, strict=True))} |\n" for cells in lines
    )


def _format_number(value: float, significant_digits: int) -> str:
    return np.format_float_positional(value, significant_digits, fractional=False, trim="-")


def _escape_markdown(text: str) -> str:
    return "".join(f"\\{char}" if char in _MARKDOWN_SPECIAL_CHARACTERS else char for char in text)
