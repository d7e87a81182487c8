"""Classifies the points of a planar scan as static or dynamic, and estimates their velocities.

The scan is split into segments at its discontinuities. A segment's velocity is the one that,
integrated backwards, best aligns it with previous scans. A static obstacle also appears to move
as it emerges from an occlusion, so a match needs free-space evidence too: the segment occupies
space that was free, or the space that it occupied is free.

The kernels share three arguments. `scans` is a ring buffer of `PLANAR_SCAN_DTYPE` records,
`fields_cm` holds their distance fields, and `past_indices` selects the previous scans to match
against, latest first.
"""

import math

import numpy as np

from lgflight.core.array_types import Floats, Ints, Pixels, Struct
from lgflight.core.jit import inline_kernel, kernel
from lgflight.perception.range.distance_field import lookup_distance_cm
from lgflight.perception.range.planar_scan import (
    EAST,
    NORTH,
    UP,
    compute_free_range_m,
    is_connected_to_previous,
)

# The columns of a classified point that follow EAST, NORTH and UP.
EAST_M_S, NORTH_M_S, MOTION_CLASS = range(UP + 1, UP + 4)
CLASSIFIED_COLUMN_COUNT = MOTION_CLASS + 1

# Values of the column MOTION_CLASS.
UNCLASSIFIED = 0.0
STATIC = 1.0
DYNAMIC = 2.0

MAX_OBSTACLE_SPEED_M_S = 3.0
_MIN_OBSTACLE_SPEED_M_S = 0.2
_ZERO_VELOCITY = (0.0, 0.0)
_MAX_SAMPLE_COUNT = 16  # points of a segment that are matched
_COARSE_STEP_M_S = 0.3  # of the grid search
_MIN_STEP_M_S = 0.03

# Thresholds on the match error, which is a mean distance to the surfaces of previous scans.
_MAX_STATIC_ERROR_CM = 2.5
_MAX_MATCH_ERROR_CM = 6.0
_MIN_IMPROVEMENT_CM = 1.0  # over the error at zero velocity
_VELOCITY_PENALTY_CM_PER_M_S = 0.6  # on the difference from the prior velocity

_MAX_INLIER_DISTANCE_CM = 2 * _MAX_MATCH_ERROR_CM  # of a single point
_FREE_MARGIN_M = 0.12  # a point is in free space if a ray passed this far beyond it
_ASSOCIATION_RADIUS_M = 0.3  # to a predicted dynamic point


@kernel
def estimate_point_velocities(
    points_m: Floats,
    scan: Struct,
    scans: Struct,
    fields_cm: Pixels,
    past_indices: Ints,
    predicted_points: Floats,
) -> Floats:
    """Return the (N, CLASSIFIED_COLUMN_COUNT) classified points for the (N, 3) points of `scan`.

    `predicted_points` are the classified dynamic points of previous scans, propagated to the time
    of `scan`. The rows of the result are rotated to start at a segment boundary.
    """
    point_count = len(points_m)
    first_index = 0
    while first_index < point_count and is_connected_to_previous(points_m, first_index, scan):
        first_index += 1
    points = np.zeros((point_count, CLASSIFIED_COLUMN_COUNT))
    for index in range(point_count):
        for axis in range(3):
            points[index, axis] = points_m[(first_index + index) % point_count, axis]
    if len(past_indices) == 0:
        return points
    start = 0
    for end in range(1, point_count + 1):
        if end == point_count or not is_connected_to_previous(points, end, scan):
            _classify_segment(
                points[start:end], scan, scans, fields_cm, past_indices, predicted_points
            )
            start = end
    return points


@kernel
def _classify_segment(
    segment: Floats,
    scan: Struct,
    scans: Struct,
    fields_cm: Pixels,
    past_indices: Ints,
    predicted_points: Floats,
) -> None:
    """Fill in the velocity and motion class of each point of `segment`."""
    samples_m = _sample_segment(segment)
    prior_velocity = _find_prior_velocity(samples_m, predicted_points)
    was_moving = prior_velocity != _ZERO_VELOCITY
    static_error_cm = _compute_match_error_cm(
        samples_m, _ZERO_VELOCITY, scan.time, scans, fields_cm, past_indices, math.inf
    )
    if was_moving or static_error_cm > _MAX_STATIC_ERROR_CM:
        velocity, error_cm = _search_velocity(
            samples_m, prior_velocity, scan.time, scans, fields_cm, past_indices
        )
        latest_error_cm = _compute_match_error_cm(
            samples_m, velocity, scan.time, scans, fields_cm, past_indices[:1], math.inf
        )
        if was_moving:  # the thresholds are lower for an obstacle that is already tracked
            min_improvement_cm = 0.0
            min_evidence_count = int(error_cm > static_error_cm - _MIN_IMPROVEMENT_CM)
        else:
            min_improvement_cm = _MIN_IMPROVEMENT_CM
            min_evidence_count = 2 + len(segment) // 10
        if (
            min(error_cm, latest_error_cm) < _MAX_MATCH_ERROR_CM
            and error_cm < static_error_cm - min_improvement_cm
            and math.hypot(velocity[0], velocity[1]) > _MIN_OBSTACLE_SPEED_M_S
            and _count_motion_evidence(segment, velocity, scan, scans, fields_cm, past_indices)
            >= min_evidence_count
        ):
            for index in range(len(segment)):
                segment[index, EAST_M_S], segment[index, NORTH_M_S] = velocity
                segment[index, MOTION_CLASS] = DYNAMIC
            return
    if len(predicted_points) and static_error_cm > _MAX_STATIC_ERROR_CM:
        _mark_dynamic_points(segment, scan.time, scans, fields_cm, past_indices, predicted_points)
    if not was_moving:
        _mark_static_points(segment, scans, fields_cm, past_indices[-1])


@inline_kernel
def _sample_segment(segment: Floats) -> Floats:
    """Return the (K, 2) positions of at most `_MAX_SAMPLE_COUNT` points of `segment`."""
    samples_m = np.empty((min(len(segment), _MAX_SAMPLE_COUNT), 2))
    for sample_index in range(len(samples_m)):
        fraction = sample_index / max(len(samples_m) - 1, 1)
        if len(segment) > _MAX_SAMPLE_COUNT:
            # Sample the ends more densely: only they show a flat surface moving along itself.
            fraction = (1 - math.cos(fraction * math.pi)) / 2
        index = round(fraction * (len(segment) - 1))
        samples_m[sample_index, EAST] = segment[index, EAST]
        samples_m[sample_index, NORTH] = segment[index, NORTH]
    return samples_m


@inline_kernel
def _mark_static_points(
    segment: Floats, scans: Struct, fields_cm: Pixels, oldest_index: int
) -> None:
    """Mark as static the unclassified points that `scans[oldest_index]` also contains.

    Marks none if over 5% of the segment is in space that was free in that scan.
    """
    newly_occupied_count = 0
    for index in range(len(segment)):
        east, north, up = segment[index, EAST], segment[index, NORTH], segment[index, UP]
        if compute_free_range_m(scans[oldest_index], east, north, up) > _FREE_MARGIN_M:
            newly_occupied_count += 1
    if newly_occupied_count > len(segment) // 20:
        return
    for index in range(len(segment)):
        east, north = segment[index, EAST], segment[index, NORTH]
        distance_cm = lookup_distance_cm(fields_cm, scans, oldest_index, east, north)
        if distance_cm < _MAX_INLIER_DISTANCE_CM and segment[index, MOTION_CLASS] == UNCLASSIFIED:
            segment[index, MOTION_CLASS] = STATIC


@kernel
def _mark_dynamic_points(
    segment: Floats,
    time_s: float,
    scans: Struct,
    fields_cm: Pixels,
    past_indices: Ints,
    predicted_points: Floats,
) -> None:
    """Mark as dynamic the individual points that match better at their prior velocity.

    This keeps tracking a dynamic obstacle that touches another and so shares its segment.
    """
    for index in range(len(segment)):
        sample_m = np.empty((1, 2))
        sample_m[0, EAST], sample_m[0, NORTH] = segment[index, EAST], segment[index, NORTH]
        velocity = _find_prior_velocity(sample_m, predicted_points)
        static_error_cm = _compute_match_error_cm(
            sample_m, _ZERO_VELOCITY, time_s, scans, fields_cm, past_indices, math.inf
        )
        dynamic_error_cm = _compute_match_error_cm(
            sample_m, velocity, time_s, scans, fields_cm, past_indices, math.inf
        )
        if dynamic_error_cm < static_error_cm - _MAX_STATIC_ERROR_CM:
            segment[index, EAST_M_S], segment[index, NORTH_M_S] = velocity
            segment[index, MOTION_CLASS] = DYNAMIC


@inline_kernel
def _find_prior_velocity(samples_m: Floats, predicted_points: Floats) -> tuple[float, float]:
    """Return the velocity of the predicted point nearest the middle sample.

    Returns zero if there is none within `_ASSOCIATION_RADIUS_M`.
    """
    middle_index = len(samples_m) // 2
    east, north = samples_m[middle_index, EAST], samples_m[middle_index, NORTH]
    velocity = _ZERO_VELOCITY
    min_squared_distance = _ASSOCIATION_RADIUS_M**2
    for index in range(len(predicted_points)):
        delta_east = predicted_points[index, EAST] - east
        delta_north = predicted_points[index, NORTH] - north
        squared_distance = delta_east**2 + delta_north**2
        if squared_distance < min_squared_distance:
            velocity = predicted_points[index, EAST_M_S], predicted_points[index, NORTH_M_S]
            min_squared_distance = squared_distance
    return velocity


@kernel
def _search_velocity(
    samples_m: Floats,
    prior_velocity: tuple[float, float],
    time_s: float,
    scans: Struct,
    fields_cm: Pixels,
    past_indices: Ints,
) -> tuple[tuple[float, float], float]:
    """Return the best velocity and its match error in cm, by coarse-to-fine grid search."""
    best_velocity = prior_velocity
    best_error_cm = _compute_match_error_cm(
        samples_m, best_velocity, time_s, scans, fields_cm, past_indices, math.inf
    )
    min_cost_cm = best_error_cm
    step_m_s = _COARSE_STEP_M_S
    grid_radius = round(MAX_OBSTACLE_SPEED_M_S / _COARSE_STEP_M_S)
    while step_m_s > _MIN_STEP_M_S:
        centre = best_velocity if grid_radius == 1 else _ZERO_VELOCITY
        for east_steps in range(-grid_radius, grid_radius + 1):
            for north_steps in range(-grid_radius, grid_radius + 1):
                velocity = centre[0] + east_steps * step_m_s, centre[1] + north_steps * step_m_s
                penalty_cm = _VELOCITY_PENALTY_CM_PER_M_S * math.sqrt(
                    (velocity[0] - prior_velocity[0]) ** 2 + (velocity[1] - prior_velocity[1]) ** 2
                )
                cutoff_cm = min_cost_cm - penalty_cm
                error_cm = _compute_match_error_cm(
                    samples_m, velocity, time_s, scans, fields_cm, past_indices, cutoff_cm
                )
                if error_cm + penalty_cm < min_cost_cm:
                    best_velocity = velocity
                    best_error_cm = error_cm
                    min_cost_cm = error_cm + penalty_cm
        step_m_s /= 2
        grid_radius = 1
    return best_velocity, best_error_cm


@inline_kernel
def _compute_match_error_cm(
    samples_m: Floats,
    velocity: tuple[float, float],
    time_s: float,
    scans: Struct,
    fields_cm: Pixels,
    past_indices: Ints,
    cutoff_cm: float,
) -> float:
    """Return the mean distance from the samples, moved back at `velocity`, to the previous scans.

    Exits early with a lower bound once that exceeds `cutoff_cm`.
    """
    total_cm = 0
    term_count = len(samples_m) * len(past_indices)
    for age_rank in range(len(past_indices) - 1, -1, -1):  # oldest first: it discriminates best
        scan_index = past_indices[age_rank]
        age_s = time_s - scans[scan_index].time
        for index in range(len(samples_m)):
            east = samples_m[index, EAST] - age_s * velocity[0]
            north = samples_m[index, NORTH] - age_s * velocity[1]
            total_cm += lookup_distance_cm(fields_cm, scans, scan_index, east, north)
            if total_cm > cutoff_cm * term_count:
                return total_cm / term_count
    return total_cm / term_count


@inline_kernel
def _count_motion_evidence(
    segment: Floats,
    velocity: tuple[float, float],
    scan: Struct,
    scans: Struct,
    fields_cm: Pixels,
    past_indices: Ints,
) -> int:
    """Count, over all previous scans, the matched points that entered or vacated free space."""
    evidence_count = 0
    for scan_index in past_indices:
        age_s = scan.time - scans[scan_index].time
        for index in range(len(segment)):
            east, north, up = segment[index, EAST], segment[index, NORTH], segment[index, UP]
            past_east, past_north = east - age_s * velocity[0], north - age_s * velocity[1]
            distance_cm = lookup_distance_cm(fields_cm, scans, scan_index, past_east, past_north)
            if distance_cm < _MAX_INLIER_DISTANCE_CM and (
                compute_free_range_m(scans[scan_index], east, north, up) > _FREE_MARGIN_M
                or compute_free_range_m(scan, past_east, past_north, up) > _FREE_MARGIN_M
            ):
                evidence_count += 1
    return evidence_count
