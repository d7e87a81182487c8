"""A rolling 3-D map of obstacle points and free space, including what has left the lidar's view."""

import math

import numpy as np

from lgflight.core.array_types import Bools, Floats
from lgflight.core.jit import inline_kernel, kernel
from lgflight.core.records import PLANAR_SCAN_BEARING_COUNT, ProcessedScan, State
from lgflight.core.transforms import euler_to_matrix
from lgflight.perception.range.planar_scan import MIN_RANGE_MARGIN_M, compute_bearing_index
from lgflight.perception.range.range_image import CELL_COUNT, COLUMN_COUNT, compute_cell_index
from lgflight.perception.range.voxel_filter import select_first_per_voxel
from lgflight.vehicle.config import LidarConfig

_VOXEL_SIZE_M = 0.1
_RETENTION_RADIUS_M = 6.0  # of points from previous scans
_MAX_POINT_COUNT = 10_000  # beyond this, the oldest are dropped
_MAX_MISSED_SCANS = 2  # a thin obstacle can fall between the lidar's rings for a scan or two
_KEYFRAME_COUNT = 32
_KEYFRAME_SPACING_M = 0.4
_MIN_OCCLUSION_DEPTH_M = 0.5  # a point this far behind a return is occluded, so it is kept
_SURFACE_DEPTH_M = 0.25  # points whose ranges differ by less are on the same surface
_NO_POINTS = np.empty((0, 3))


class LocalPointMap:
    """Obstacle points, at most one per voxel, and range image keyframes that record free space.

    Keyframe 0 is the latest scan. The others were taken at least `_KEYFRAME_SPACING_M` apart.

    Attributes:
        points_m: (3, N) obstacle points in the world frame.
        keyframe_poses: (K, 5) the world position in m, then the cosine and sine of the yaw.
        keyframe_ranges_m: (K, CELL_COUNT) the free range of each cell; zero if unobserved.
    """

    def __init__(self, lidar: LidarConfig) -> None:
        self._min_range_m = lidar.min_range_m + math.hypot(*lidar.position_m) + MIN_RANGE_MARGIN_M
        self._max_range_m = lidar.max_range_m
        self.points_m: Floats = np.empty((3, 0))
        # For each point, the number of scans that should have observed it and did not.
        self._miss_counts = np.empty(0, int)
        # For each point, a second world height at which to test for a miss. On a surface that may
        # be dynamic, it is where that surface was nearest the vehicle's height: if that part is
        # gone, the whole obstacle has moved, including the parts outside the field of view.
        self._probe_heights_m: Floats = np.empty(0)
        self.keyframe_poses = np.zeros((_KEYFRAME_COUNT, 5))
        self.keyframe_ranges_m = np.zeros((_KEYFRAME_COUNT, CELL_COUNT), np.float32)
        self._stored_keyframe_count = 0

    def update(
        self, scan: ProcessedScan, state: State, non_static_points_m: Floats = _NO_POINTS
    ) -> None:
        """Add the returns of `scan`, and drop the points that are distant or repeatedly missed.

        `non_static_points_m` is (K, 3): the world points of its planar scan that may be dynamic.
        """
        self._add_keyframe(scan, state)
        level_to_world = euler_to_matrix(0.0, 0.0, state.yaw_rad)
        position_m = state.position_m[:, None]
        height_m = state.position_m[2]

        level_points_m = level_to_world.T @ (self.points_m - position_m)
        miss_counts = self._miss_counts + _compute_visibility_mask(
            level_points_m,
            self._probe_heights_m - height_m,
            self.keyframe_ranges_m[0],
            self._min_range_m,
        )
        near_mask = np.square(level_points_m).sum(axis=0) < _RETENTION_RADIUS_M**2
        keep_mask = (miss_counts <= _MAX_MISSED_SCANS) & near_mask

        new_points_m = level_to_world @ scan.returns_m.T + position_m
        level_non_static_m = (non_static_points_m - state.position_m) @ level_to_world
        new_probe_heights_m = _compute_probe_heights(scan.returns_m, level_non_static_m) + height_m

        # New points come first, so that they replace old ones in the same voxel.
        points_m = np.concatenate((new_points_m, self.points_m[:, keep_mask]), axis=1)
        miss_counts = np.concatenate((np.zeros(len(scan.returns_m), int), miss_counts[keep_mask]))
        probe_heights_m = np.concatenate((new_probe_heights_m, self._probe_heights_m[keep_mask]))
        indices = select_first_per_voxel(np.ascontiguousarray(points_m), _VOXEL_SIZE_M)
        indices = indices[:_MAX_POINT_COUNT]
        self.points_m = points_m.take(indices, axis=1)
        self._miss_counts = miss_counts[indices]
        self._probe_heights_m = probe_heights_m[indices]

    def _add_keyframe(self, scan: ProcessedScan, state: State) -> None:
        poses, ranges_m = self.keyframe_poses, self.keyframe_ranges_m
        poses[0] = *state.position_m, math.cos(state.yaw_rad), math.sin(state.yaw_rad)
        ranges_m[0] = scan.cell_observed_mask * self._max_range_m
        ranges_m[0, scan.cell_hit_mask] = np.linalg.norm(scan.returns_m, axis=1)
        # Only distant keyframes cover the space above and below the vehicle, so a hover must not
        # evict them.
        offsets_m = poses[1 : 1 + self._stored_keyframe_count, :3] - state.position_m
        if (np.square(offsets_m).sum(axis=1) > _KEYFRAME_SPACING_M**2).all():
            slot = 1 + self._stored_keyframe_count % (_KEYFRAME_COUNT - 1)
            poses[slot] = poses[0]
            ranges_m[slot] = ranges_m[0]
            self._stored_keyframe_count += 1


@kernel
def is_known_free(
    poses: Floats, ranges_m: Floats, east: float, north: float, up: float, is_strict: bool
) -> bool:
    """Return whether a ray of any keyframe of a `LocalPointMap` passed through a world point.

    With `is_strict`, only keyframes that cannot have missed an obstacle there count: those within
    `_RETENTION_RADIUS_M` that cover the point's cell fully. From farther away, a thin obstacle fits
    between the lidar's rings, and the map would not have retained its points.
    """
    for keyframe in range(len(poses)):
        x, y, z = east - poses[keyframe, 0], north - poses[keyframe, 1], up - poses[keyframe, 2]
        squared_range = x * x + y * y + z * z
        if is_strict and squared_range > _RETENTION_RADIUS_M**2:
            continue
        cos, sin = poses[keyframe, 3], poses[keyframe, 4]
        cell = compute_cell_index(cos * x + sin * y, cos * y - sin * x, z)
        if ranges_m[keyframe, cell] ** 2 > squared_range and (
            not is_strict or _is_fully_covered(ranges_m[keyframe], cell)
        ):
            return True
    return False


@inline_kernel
def _is_fully_covered(ranges_m: Floats, cell: int) -> bool:
    """Return whether `cell` and those above and below it were observed.

    A cell at the edge of the vertical field of view is only partly covered by rays.
    """
    return (
        COLUMN_COUNT <= cell < CELL_COUNT - COLUMN_COUNT
        and min(ranges_m[cell - COLUMN_COUNT], ranges_m[cell], ranges_m[cell + COLUMN_COUNT]) > 0
    )


@kernel
def _compute_probe_heights(returns_m: Floats, non_static_points_m: Floats) -> Floats:
    """Return for each return the height of the non-static point above or below it, else its own.

    The arguments are (N, 3) and (K, 3), and all are in the level frame.
    """
    planar_scan_m = np.full((2, PLANAR_SCAN_BEARING_COUNT), np.inf)  # range and height
    for index in range(len(non_static_points_m)):
        x, y = non_static_points_m[index, 0], non_static_points_m[index, 1]
        bearing = compute_bearing_index(x, y)
        planar_scan_m[0, bearing] = math.sqrt(x * x + y * y)
        planar_scan_m[1, bearing] = non_static_points_m[index, 2]
    heights_m = np.empty(len(returns_m))
    for index in range(len(returns_m)):
        x, y = returns_m[index, 0], returns_m[index, 1]
        bearing = compute_bearing_index(x, y)
        if abs(planar_scan_m[0, bearing] - math.sqrt(x * x + y * y)) < _SURFACE_DEPTH_M:
            heights_m[index] = planar_scan_m[1, bearing]
        else:
            heights_m[index] = returns_m[index, 2]
    return heights_m


@kernel
def _compute_visibility_mask(
    points_m: Floats, probe_heights_m: Floats, ranges_m: Floats, min_range_m: float
) -> Bools:
    """Return which of the (3, N) level-frame points the range image `ranges_m` should contain.

    A point qualifies if it is not occluded, or if the space at its probe height is free.
    """
    visibility_mask = np.zeros(points_m.shape[1], np.bool_)
    for index in range(len(visibility_mask)):
        x, y = points_m[0, index], points_m[1, index]
        for z, margin_m in (
            (points_m[2, index], _MIN_OCCLUSION_DEPTH_M),
            (probe_heights_m[index], -_SURFACE_DEPTH_M),
        ):
            cell = compute_cell_index(x, y, z)
            range_m = math.sqrt(x * x + y * y + z * z)
            is_in_range = min_range_m < range_m < ranges_m[cell] + margin_m
            if is_in_range and _is_fully_covered(ranges_m, cell):
                visibility_mask[index] = True
                break
    return visibility_mask
