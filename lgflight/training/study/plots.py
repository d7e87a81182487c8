"""Plots a study. Each line is a preset's mean, in a band from the minimum to the maximum seed."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from lgflight.core.array_types import Floats
from lgflight.training.study.table import ResultsByPreset, get_metric_curves

# The validation metrics that are plotted, in this order.
_AXIS_LABELS = {
    "mean_error_px": "Mean error, px",
    "distance_share": "Fraction of the maximum distance",
    "mean_return": "Mean return",
    "success": "Success rate",
    "collision": "Collision rate",
    "timeout": "Timeout rate",
}
_DPI = 100


def plot_learning_curves(results: ResultsByPreset, path: Path, by_time: bool) -> Figure:
    """Save a grid with a row for each curve name and a column for each validation metric."""
    scores_by_curve = next(iter(results.values()))[0].curve[0].scores
    curve_names = [*scores_by_curve]
    metric_names = [name for name in _AXIS_LABELS if name in scores_by_curve[curve_names[0]]]
    figure = Figure((3.6 * len(metric_names) + 1.8, 3.2 * len(curve_names)), layout="constrained")
    grid = figure.subplots(len(curve_names), len(metric_names), squeeze=False)
    panels = product(curve_names, metric_names)
    for axes, (curve_name, metric_name) in zip(grid.flat, panels, strict=True):
        for preset, runs in results.items():
            points = runs[0].curve
            x_values = [point.seconds / 60 if by_time else point.steps / 1e6 for point in points]
            _plot_band(axes, preset, x_values, get_metric_curves(runs, curve_name, metric_name))
        x_label = "Minutes" if by_time else "Million steps"
        axes.set(title=curve_name, xlabel=x_label, ylabel=_AXIS_LABELS[metric_name])
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right upper")
    figure.savefig(path, dpi=_DPI)
    return figure


def plot_elbow_curves(results: ResultsByPreset, path: Path) -> Figure:
    """Save the k-means error against k. Every run must have one; a dot marks its selected k."""
    figure = Figure((6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    for preset, runs in results.items():
        curves = np.array([run.elbow for run in runs])  # (seeds, cluster counts, 2)
        line = _plot_band(axes, preset, curves[0, :, 0].tolist(), curves[..., 1])
        for run in runs:
            cluster_count = int(run.clusters["psae"]["clusters"])
            axes.plot(cluster_count, dict(run.elbow)[cluster_count], "o", c=line.get_color())
    axes.set(xlabel="Clusters", ylabel="Sum of squared errors", ylim=(0, None))
    axes.legend()
    figure.savefig(path, dpi=_DPI)
    return figure


def _plot_band(axes: Axes, preset: str, x_values: Sequence[float], y_values: Floats) -> Line2D:
    """Plot the mean and the range of (seeds, points) `y_values`, and return the mean's line."""
    # Matplotlib hides a label that starts with an underscore, and parses $ as mathematics.
    label = " " + preset.replace("$", r"\$")
    (line,) = axes.plot(x_values, np.mean(y_values, 0), label=label)
    minima, maxima = np.min(y_values, 0), np.max(y_values, 0)
    axes.fill_between(x_values, minima, maxima, color=line.get_color(), alpha=0.15, linewidth=0)
    axes.grid(True, alpha=0.3)
    return line
