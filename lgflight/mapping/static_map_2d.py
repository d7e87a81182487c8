"""A rolling map of the static obstacles at the vehicle's height, for the planner."""

import numpy as np

from lgflight.core.array_types import Floats, Struct
from lgflight.core.jit import kernel
from lgflight.mapping.obstacle_tracker import ObstacleTracker
from lgflight.perception.range.planar_scan import EAST, NORTH, UP, compute_free_range_m
from lgflight.perception.range.velocity_estimation import MOTION_CLASS, STATIC
from lgflight.perception.range.voxel_filter import select_first_per_voxel

MAP_RANGE_M = 40.0  # half the width of the square that is kept around the vehicle
MAX_MAP_POINTS = 6000  # beyond this, the least recently observed are dropped
_VOXEL_SIZE_M = 0.2
_MAX_MISSED_SCANS = 4  # a distant thin obstacle can fall between the lidar's rings
_FREE_MARGIN_M = 0.08  # a scan misses a point if a ray passes this far beyond it

# A map point has the columns EAST, NORTH and UP, and then this one.
_MISS_COUNT = UP + 1
_COLUMN_COUNT = _MISS_COUNT + 1


class StaticMap2D:
    def __init__(self, height_band_m: float) -> None:
        self._height_band_m = height_band_m
        self._points: Floats = np.empty((0, _COLUMN_COUNT))

    @property
    def points_m(self) -> Floats:
        """The (N, 2) obstacle points in the world frame."""
        return self._points[:, :UP]

    def remove_points_near(self, centre_m: Floats, radius_m: float) -> None:
        self._points = self._points[np.hypot(*(self.points_m - centre_m[:2]).T) > radius_m]

    def update(self, tracker: ObstacleTracker) -> None:
        """Apply the drift correction and the scan of the tracker's latest update."""
        self._points[:, :UP] += tracker.drift_m
        self._points = _merge_points(
            tracker.latest_points, self._points, tracker.latest_scan, self._height_band_m
        )


@kernel
def _merge_points(
    new_points: Floats, old_points: Floats, scan: Struct, height_band_m: float
) -> Floats:
    """Return the static `new_points`, plus the `old_points` in range and not missed too often."""
    points = np.zeros((len(new_points) + len(old_points), _COLUMN_COUNT))
    point_count = 0
    for index in range(len(new_points)):
        if new_points[index, MOTION_CLASS] == STATIC:
            for axis in range(3):
                points[point_count, axis] = new_points[index, axis]
            point_count += 1
    for index in range(len(old_points)):
        east, north, up = old_points[index, EAST], old_points[index, NORTH], old_points[index, UP]
        miss_count = old_points[index, _MISS_COUNT]
        if compute_free_range_m(scan, east, north, up) > _FREE_MARGIN_M:
            miss_count += 1
        if (
            miss_count <= _MAX_MISSED_SCANS
            and max(abs(east - scan.position[0]), abs(north - scan.position[1])) < MAP_RANGE_M
            and abs(up - scan.position[2]) < 1.5 * height_band_m
        ):
            for axis in range(3):
                points[point_count, axis] = old_points[index, axis]
            points[point_count, _MISS_COUNT] = miss_count
            point_count += 1
    selected_indices = select_first_per_voxel(points[:point_count, :UP].T, _VOXEL_SIZE_M)
    return points[selected_indices[:MAX_MAP_POINTS]]
