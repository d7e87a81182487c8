"""Estimates odometry drift by scan matching.

An error in the state estimate makes static obstacles appear to move: at 2 m/s, a yaw error of
9 degrees moves them at 0.3 m/s.
"""

import numpy as np

from lgflight.core.array_types import Floats, Pixels, Struct
from lgflight.core.jit import inline_kernel, kernel
from lgflight.perception.range.distance_field import lookup_distance_cm
from lgflight.perception.range.planar_scan import EAST, NORTH, UP
from lgflight.perception.range.voxel_filter import select_first_per_voxel

MAX_DRIFT_M_S = 0.6  # along each axis
# Sample by distance and not by bearing, or one near dynamic obstacle would outweigh the rest.
_SAMPLE_SPACING_M = 0.2
_SEARCH_STEPS_M = (0.08, 0.04, 0.02)
_MAX_RESIDUAL_CM = 10  # residuals are clipped to this, which a dynamic obstacle's exceed
_MAX_INLIER_RESIDUAL_CM = _MAX_RESIDUAL_CM / 2
_MIN_IMPROVEMENT_CM = 0.25  # of the mean residual, to accept a search step
# The inliers must be more numerous and more widely spread than one dynamic obstacle's points.
_MIN_INLIER_COUNT = 15
_MIN_INLIER_STD_M = 1.8
_GAIN = 0.5  # fraction of the measured velocity error that one scan corrects
_DECAY = 0.98  # per scan


@kernel
def update_drift_estimate(
    drift_m_s: Floats,
    points_m: Floats,
    scans: Struct,
    fields_cm: Pixels,
    reference_index: int,
    age_s: float,
) -> None:
    """Correct the (2,) `drift_m_s` in place by the offset of a planar scan from a previous one.

    `points_m` is the (N, 3) world points of the current scan. `scans[reference_index]` is `age_s`
    older, and its position must already have been shifted by the drift estimated since then.
    """
    samples_m = points_m[select_first_per_voxel(points_m[:, :UP].T, _SAMPLE_SPACING_M)]
    drift_m_s *= _DECAY
    if len(samples_m) < _MIN_INLIER_COUNT:
        return
    best_offset_m = 0.0, 0.0
    best_residuals_cm = _compute_residuals_cm(
        samples_m, best_offset_m, scans, fields_cm, reference_index
    )
    for step_m in _SEARCH_STEPS_M:
        centre_m = best_offset_m
        for row, column in np.ndindex(3, 3):
            offset_m = centre_m[0] + step_m * (row - 1), centre_m[1] + step_m * (column - 1)
            residuals_cm = _compute_residuals_cm(
                samples_m, offset_m, scans, fields_cm, reference_index
            )
            if residuals_cm.mean() < best_residuals_cm.mean() - _MIN_IMPROVEMENT_CM:
                best_offset_m, best_residuals_cm = offset_m, residuals_cm
    inliers_m = samples_m[best_residuals_cm < _MAX_INLIER_RESIDUAL_CM]
    if len(inliers_m) < _MIN_INLIER_COUNT:
        return
    if inliers_m[:, EAST].var() + inliers_m[:, NORTH].var() > _MIN_INLIER_STD_M**2:
        for axis in range(2):
            corrected_m_s = drift_m_s[axis] + _GAIN * best_offset_m[axis] / age_s
            drift_m_s[axis] = min(max(corrected_m_s, -MAX_DRIFT_M_S), MAX_DRIFT_M_S)


@inline_kernel
def _compute_residuals_cm(
    samples_m: Floats,
    offset_m: tuple[float, float],
    scans: Struct,
    fields_cm: Pixels,
    reference_index: int,
) -> Floats:
    """Return the clipped distance from each sample, less `offset_m`, to the reference scan."""
    residuals_cm = np.empty(len(samples_m))
    for index in range(len(samples_m)):
        east, north = samples_m[index, EAST] - offset_m[0], samples_m[index, NORTH] - offset_m[1]
        distance_cm = lookup_distance_cm(fields_cm, scans, reference_index, east, north)
        residuals_cm[index] = min(distance_cm, _MAX_RESIDUAL_CM)
    return residuals_cm
