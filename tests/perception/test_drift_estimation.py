import numpy as np
import pytest

from lgflight.perception.range.distance_field import DISTANCE_FIELD_SIZE, build_distance_field
from lgflight.perception.range.drift_estimation import MAX_DRIFT_M_S, update_drift_estimate
from lgflight.perception.range.planar_scan import PLANAR_SCAN_DTYPE


def make_circle(radius_m, centre_m=(0, 0), point_count=360):
    angles = np.linspace(-np.pi, np.pi, point_count, endpoint=False)
    points_m = radius_m * np.column_stack((np.cos(angles), np.sin(angles), np.zeros(point_count)))
    return shift_points(points_m, centre_m)


def shift_points(points_m, offset_m):
    return points_m + np.array([*offset_m, 0.0])


def estimate_drift(reference_points_m, points_m, initial_drift_m_s=(0, 0), age_s=0.4):
    """Return the drift estimate after one update against a reference scan from the origin."""
    scans = np.zeros(1, PLANAR_SCAN_DTYPE)
    fields_cm = np.zeros((1, DISTANCE_FIELD_SIZE, DISTANCE_FIELD_SIZE), np.uint8)
    build_distance_field(fields_cm[0], scans[0], reference_points_m)
    drift_m_s = np.array(initial_drift_m_s, float)
    update_drift_estimate(drift_m_s, points_m, scans, fields_cm, 0, age_s)
    return drift_m_s


ROOM_M = make_circle(4.0)


def test_identical_scans_give_zero_drift():
    assert estimate_drift(ROOM_M, ROOM_M).tolist() == [0, 0]


@pytest.mark.parametrize("offset_m", [(0.08, 0), (0, -0.12), (-0.08, 0.08)])
def test_one_update_corrects_half_of_the_apparent_velocity(offset_m):
    drift_m_s = estimate_drift(ROOM_M, shift_points(ROOM_M, offset_m), age_s=0.4)
    assert drift_m_s == pytest.approx(np.divide(offset_m, 0.4) / 2, abs=0.03)


@pytest.mark.parametrize("points_m", [ROOM_M, ROOM_M[:0]], ids=["aligned", "empty"])
def test_estimate_decays_without_a_measured_offset(points_m):
    drift_m_s = estimate_drift(ROOM_M, points_m, initial_drift_m_s=(0.5, -0.25))
    assert drift_m_s == pytest.approx((0.49, -0.245))


def test_estimate_is_clamped_on_each_axis():
    points_m = shift_points(ROOM_M, (0.08, -0.08))
    drift_m_s = estimate_drift(ROOM_M, points_m, initial_drift_m_s=(0.59, -0.59))
    assert drift_m_s.tolist() == [MAX_DRIFT_M_S, -MAX_DRIFT_M_S]


def test_one_compact_obstacle_is_not_evidence_of_drift():
    obstacle_m = make_circle(1.0, centre_m=(3, 0))
    assert estimate_drift(obstacle_m, shift_points(obstacle_m, (0.08, 0))).tolist() == [0, 0]


def test_too_few_points_are_not_evidence_of_drift():
    posts_m = make_circle(4.0, point_count=10)
    assert estimate_drift(posts_m, shift_points(posts_m, (0.08, 0))).tolist() == [0, 0]


def test_near_dynamic_obstacle_does_not_outweigh_the_static_scene():
    obstacle_m = make_circle(0.3, centre_m=(1, 0), point_count=1000)
    reference_points_m = np.vstack((ROOM_M, obstacle_m))
    points_m = np.vstack((ROOM_M, shift_points(obstacle_m, (0, 0.12))))
    assert estimate_drift(reference_points_m, points_m).tolist() == [0, 0]
