"""Tracks obstacle points at the vehicle's height, through occlusions and tilts of the lidar."""

import math

import numpy as np

from lgflight.core.array_types import Floats, Struct
from lgflight.core.jit import kernel
from lgflight.core.records import ProcessedScan, State
from lgflight.perception.range.distance_field import DISTANCE_FIELD_SIZE, build_distance_field
from lgflight.perception.range.drift_estimation import update_drift_estimate
from lgflight.perception.range.planar_scan import (
    EAST,
    NORTH,
    PLANAR_SCAN_DTYPE,
    UP,
    PlanarScanBuilder,
    compute_free_range_m,
)
from lgflight.perception.range.velocity_estimation import (
    CLASSIFIED_COLUMN_COUNT,
    DYNAMIC,
    EAST_M_S,
    MOTION_CLASS,
    NORTH_M_S,
    STATIC,
    estimate_point_velocities,
)
from lgflight.perception.range.voxel_filter import select_first_per_voxel
from lgflight.vehicle.config import Vehicle

MAX_TRACKED_POINTS = 1500
_VOXEL_SIZE_M = 0.08
_MATCH_LAGS = np.array([1, 2, 4])  # each scan is matched against those this many scans before it
_HISTORY_LENGTH = _MATCH_LAGS[-1] + 1
_MAX_MATCH_AGE_S = 1.0
_RETENTION_RADIUS_M = 5.0  # of points from previous scans, unless they are dynamic
_DYNAMIC_LIFETIME_S = 1.5  # after a point's last observation
_UNCLASSIFIED_LIFETIME_S = 0.5
_MIN_OCCLUSION_DEPTH_M = 0.25  # a point this far behind a surface is occluded, so it is kept

# A tracked point is a classified point (see `velocity_estimation`) with one more column.
_EXPIRY_TIME = CLASSIFIED_COLUMN_COUNT
_TRACKED_COLUMN_COUNT = _EXPIRY_TIME + 1


class ObstacleTracker:
    """World points with horizontal velocities, propagated while they are unobserved.

    Attributes:
        drift_m: (2,) the drift correction by which the latest update shifted all older points.
        latest_points: (N, CLASSIFIED_COLUMN_COUNT) the classified points of the latest scan.
    """

    def __init__(self, vehicle: Vehicle) -> None:
        self.drift_m: Floats = np.zeros(2)
        self.latest_points: Floats = np.empty((0, CLASSIFIED_COLUMN_COUNT))
        self._points: Floats = np.empty((0, _TRACKED_COLUMN_COUNT))
        self._drift_m_s = np.zeros(2)
        self._height_band_m = vehicle.height_band_m
        self._build_planar_scan = PlanarScanBuilder(vehicle.required_lidar)
        # Ring buffers, indexed by the scan count.
        self._scan_count = 0
        self._scans = np.zeros(_HISTORY_LENGTH, PLANAR_SCAN_DTYPE)
        self._scans["time"] = -math.inf
        self._distance_fields_cm = np.zeros(
            (_HISTORY_LENGTH, DISTANCE_FIELD_SIZE, DISTANCE_FIELD_SIZE), np.uint8
        )

    @property
    def latest_scan(self) -> Struct:
        """The `PLANAR_SCAN_DTYPE` record of the latest scan."""
        return self._scans[self._scan_count % _HISTORY_LENGTH]

    @property
    def dynamic_points(self) -> Floats:
        """The (M, 7) tracked points that are dynamic."""
        return self._points[self._points[:, MOTION_CLASS] == DYNAMIC]

    @property
    def non_static_points_m(self) -> Floats:
        """The (K, 3) world points of the latest scan that are dynamic or unclassified."""
        return self.latest_points[self.latest_points[:, MOTION_CLASS] != STATIC, : UP + 1]

    def get_relative_points(self, position_m: Floats) -> Floats:
        """Return (N, 4): each point's east and north offset in m, then its velocity in m/s."""
        points = self._points[:, (EAST, NORTH, EAST_M_S, NORTH_M_S)]
        return np.ascontiguousarray(points - (*position_m[:2], 0.0, 0.0), np.float32)

    def update(self, processed_scan: ProcessedScan, state: State) -> None:
        elapsed_s = state.time_s - self.latest_scan["time"]
        if elapsed_s == 0:  # a repeat of the latest scan
            self.drift_m = np.zeros(2)
            return
        self._propagate_points(elapsed_s if 0 < elapsed_s < _DYNAMIC_LIFETIME_S else 0.0)

        self._scan_count += 1
        scan, scans, fields_cm = self.latest_scan, self._scans, self._distance_fields_cm
        points_m = self._build_planar_scan(scan, processed_scan, state)
        ages_s = state.time_s - scans["time"]
        past_indices = (self._scan_count - _MATCH_LAGS) % _HISTORY_LENGTH
        past_ages_s = ages_s[past_indices]
        past_indices = past_indices[(past_ages_s > 0) & (past_ages_s < _MAX_MATCH_AGE_S)]
        if len(past_indices) == len(_MATCH_LAGS):
            oldest_index = past_indices[-1]
            update_drift_estimate(
                self._drift_m_s, points_m, scans, fields_cm, oldest_index, ages_s[oldest_index]
            )
        self.latest_points = estimate_point_velocities(
            points_m, scan, scans, fields_cm, past_indices, self.dynamic_points
        )
        build_distance_field(fields_cm[self._scan_count % _HISTORY_LENGTH], scan, points_m)
        self._points = _merge_points(self.latest_points, self._points, scan, self._height_band_m)

    def _propagate_points(self, elapsed_s: float) -> None:
        """Shift the stored scans and points by the drift, and the points by their velocities."""
        self.drift_m = elapsed_s * self._drift_m_s
        self._scans["position"][:, :UP] += self.drift_m
        self._points[:, :UP] += self.drift_m + elapsed_s * self._points[:, EAST_M_S:MOTION_CLASS]


@kernel
def _merge_points(
    new_points: Floats, old_points: Floats, scan: Struct, height_band_m: float
) -> Floats:
    """Return `new_points`, plus the unexpired `old_points` that `scan` could not have observed."""
    points = np.empty((len(new_points) + len(old_points), _TRACKED_COLUMN_COUNT))
    for index in range(len(new_points)):
        for column in range(CLASSIFIED_COLUMN_COUNT):
            points[index, column] = new_points[index, column]
        if new_points[index, MOTION_CLASS] == STATIC:
            points[index, _EXPIRY_TIME] = math.inf
        elif new_points[index, MOTION_CLASS] == DYNAMIC:
            points[index, _EXPIRY_TIME] = scan.time + _DYNAMIC_LIFETIME_S
        else:
            points[index, _EXPIRY_TIME] = scan.time + _UNCLASSIFIED_LIFETIME_S
    point_count = len(new_points)
    for index in range(len(old_points)):
        east, north, up = old_points[index, EAST], old_points[index, NORTH], old_points[index, UP]
        is_dynamic = old_points[index, MOTION_CLASS] == DYNAMIC
        squared_range = (east - scan.position[0]) ** 2 + (north - scan.position[1]) ** 2
        if (
            scan.time < old_points[index, _EXPIRY_TIME]
            and abs(up - scan.position[2]) < height_band_m
            and (is_dynamic or squared_range < _RETENTION_RADIUS_M**2)
            # Negated, so that NaN (outside the field of view) keeps the point.
            and not compute_free_range_m(scan, east, north, up) > -_MIN_OCCLUSION_DEPTH_M
        ):
            for column in range(_TRACKED_COLUMN_COUNT):
                points[point_count, column] = old_points[index, column]
            point_count += 1
    selected_indices = select_first_per_voxel(points[:point_count, :UP].T, _VOXEL_SIZE_M)
    return points[selected_indices[:MAX_TRACKED_POINTS]]
