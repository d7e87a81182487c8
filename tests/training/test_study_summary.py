import pytest
from PIL import Image

from lgflight.training.study.plots import plot_elbow_curves, plot_learning_curves
from lgflight.training.study.table import estimate_mean, make_summary_tables
from lgflight.training.study.trial import CurvePoint, TrialResult


def make_result(*success_rates, clusters=None, elbow=()):
    curve = [
        CurvePoint(steps=number * 500_000, seconds=0, scores={"static": {"success": rate}})
        for number, rate in enumerate(success_rates, 1)
    ]
    return TrialResult(fingerprint="", curve=curve, clusters=clusters or {}, elbow=elbow)


RESULTS = {
    "slow": [make_result(0.1, 0.5, 0.8), make_result(0.3, 0.9, 0.4)],  # the mean peaks at 0.7
    "quick": [make_result(0.7, 0.2, 0.9), make_result(0.6, 0.6, 0.6)],
}


def test_confidence_interval_matches_hand_calculation():
    expected = 0.9, 4.303 * 0.1 / 3**0.5, 3
    assert estimate_mean([0.9, 1.0, 0.8, None]) == pytest.approx(expected, abs=1e-4)


def test_estimate_from_fewer_than_two_values_prints_no_interval():
    assert (str(estimate_mean([0.5])), str(estimate_mean([None]))) == ("0.5", "-")


def test_steps_to_match_baseline_match_hand_calculation():
    rows = make_summary_tables(RESULTS, "slow").catching_up
    means = [[estimate.mean for estimate in row.figures.values()] for row in rows]
    assert means == [[0.7, 1, 1.25], [0.7, 0.5, 0.5]]


def test_learning_curve_plot_shows_mean_and_range_of_each_preset(tmp_path):
    (axes,) = plot_learning_curves(RESULTS, tmp_path / "curves.png", by_time=False).axes
    assert [line.get_label().strip() for line in axes.lines] == ["slow", "quick"]
    assert [*axes.lines[0].get_xdata()] == [0.5, 1.0, 1.5]
    assert axes.lines[0].get_ydata() == pytest.approx([0.2, 0.7, 0.6])
    band_vertices = axes.collections[0].get_paths()[0].vertices
    assert {y for x, y in band_vertices if x == 1.0} == {0.5, 0.9}
    with Image.open(tmp_path / "curves.png") as image:
        assert image.size == (540, 320)


def test_elbow_plot_marks_selected_cluster_count(tmp_path):
    elbow = (5, 9.0), (10, 3.0), (15, 2.0)
    result = make_result(0.5, clusters={"psae": {"clusters": 10}}, elbow=elbow)
    (axes,) = plot_elbow_curves({"abr-plus": [result]}, tmp_path / "elbow.png").axes
    curve, marker = (line.get_xydata().tolist() for line in axes.lines)
    assert (curve, marker) == ([*map(list, elbow)], [[10, 3]])
