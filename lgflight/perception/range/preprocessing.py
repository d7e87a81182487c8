"""Reduces a point cloud of any size to a `ProcessedScan` of a few kilobytes."""

import math

import numpy as np

from lgflight.core.array_types import Bools, Floats, Ints
from lgflight.core.jit import inline_kernel, kernel
from lgflight.core.records import SWEEP_WEDGE_COUNT, ProcessedScan, Scan, State, compute_wedge_index
from lgflight.core.transforms import euler_to_matrix, rotate_2d
from lgflight.perception.range.outlier_filter import OutlierFilter
from lgflight.perception.range.planar_scan import compute_planar_scan
from lgflight.perception.range.range_image import CELL_COUNT, compute_cell_index
from lgflight.perception.range.sectors import (
    SECTOR_COUNT,
    SECTOR_RANGE_M,
    bin_sectors,
    compute_sector_index,
)
from lgflight.vehicle.config import LidarConfig

NO_RETURN_RANGE_M = 1000.0  # range of a ray with no return; points beyond it are invalid
_RING_SPACING_DEG = 2.0  # finer than a range image cell, so that the ray pattern skips no cell
_MAX_MISSING_RAY_FRACTION = 0.25  # of a sector's rays, lost or masked, for it to count as free


class ScanPreprocessor:
    """Applies one lidar's extrinsics, self-filter and ray pattern to its scans.

    Scans must be passed in chronological order, because the outlier filter is stateful. The planar
    scan keeps the returns within `height_band_m` above or below the vehicle.
    """

    def __init__(self, lidar: LidarConfig, height_band_m: float = 0.6) -> None:
        self._height_band_m = height_band_m
        self._sensor_to_body = lidar.compute_sensor_to_body_rotation()
        self._mount_m = np.array(lidar.position_m, float)
        self._body_mask_m = np.array(lidar.body_mask_m, float)
        ring_count = math.ceil((lidar.highest_deg - lidar.lowest_deg) / _RING_SPACING_DEG) + 1
        self._rays = lidar.rays(ring_count, SWEEP_WEDGE_COUNT)
        self._ray_wedge_indices = compute_wedge_index(self._rays[0], self._rays[1])
        self._remove_outliers = OutlierFilter()

    def __call__(self, scan: Scan, state: State) -> ProcessedScan:
        body_to_level = euler_to_matrix(state.attitude_rad[0], state.attitude_rad[1], 0.0)
        returns_m, cell_occluded_mask = self._transform_scan(scan, state, body_to_level)
        returns_m = self._remove_outliers(returns_m)
        ray_received_mask = scan.wedge_received_mask[self._ray_wedge_indices]
        far_points_m, sector_unobserved_mask = _compute_ray_far_points(
            self._rays, ray_received_mask, cell_occluded_mask, body_to_level @ self._sensor_to_body
        )

        endpoints_m = np.ascontiguousarray(np.concatenate((returns_m, far_points_m), axis=1))
        sectors_m = np.empty(SECTOR_COUNT, np.float32)
        bin_sectors(endpoints_m, sectors_m)
        sectors_m[sector_unobserved_mask & (sectors_m == SECTOR_RANGE_M)] = np.nan
        nearest_indices = _find_nearest_per_cell(endpoints_m)
        cell_observed_mask = nearest_indices >= 0
        cell_hit_mask = cell_observed_mask & (nearest_indices < returns_m.shape[1])
        return ProcessedScan(
            sectors_m=sectors_m,
            returns_m=_round_to_float16(endpoints_m.T[nearest_indices[cell_hit_mask]]),
            cell_hit_mask=cell_hit_mask,
            cell_observed_mask=cell_observed_mask,
            lost_fraction=1 - ray_received_mask.mean(),
            planar_scan_m=_round_to_float16(compute_planar_scan(endpoints_m, self._height_band_m)),
        )

    def _transform_scan(
        self, scan: Scan, state: State, body_to_level: Floats
    ) -> tuple[Floats, Bools]:
        """Check the scan's shapes, which kernels do not, and run `_transform_to_level_frame`."""
        if scan.points_m.shape[1:] != (3,):
            raise ValueError(f"scan.points_m has shape {scan.points_m.shape}; expected (N, 3)")
        points_m = np.require(scan.points_m, np.float32, ("C", "W"))  # the compiled array layout
        offsets_s = np.array(() if scan.offsets_s is None else scan.offsets_s, np.float32)
        if offsets_s.shape not in ((0,), (len(points_m),)):
            raise ValueError(
                f"scan.offsets_s has shape {offsets_s.shape}; expected {(len(points_m),)}"
            )
        east, north, up = state.velocity_m_s
        twist = np.array([*rotate_2d(east, north, -state.yaw_rad), up, state.yaw_rate_rad_s])
        return _transform_to_level_frame(
            points_m,
            offsets_s,
            twist,
            self._sensor_to_body,
            self._mount_m,
            self._body_mask_m,
            body_to_level,
        )


def _round_to_float16(values: Floats) -> Floats:
    """Return a float32 copy whose values a log can store exactly in half precision."""
    return values.astype(np.float16).astype(np.float32, order="C")


@inline_kernel
def rotate_3d(matrix: Floats, x: float, y: float, z: float) -> tuple[float, float, float]:
    """Multiply the (3, 3) `matrix` by a vector, without allocating an array."""
    return (
        matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2] * z,
        matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2] * z,
        matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z,
    )


@kernel
def _transform_to_level_frame(
    points_m: Floats,
    offsets_s: Floats,
    twist: Floats,
    sensor_to_body: Floats,
    mount_m: Floats,
    body_mask_m: Floats,
    body_to_level: Floats,
) -> tuple[Floats, Bools]:
    """Drop invalid points and those on the airframe, then transform and de-skew the rest.

    `points_m` is (N, 3) in the sensor frame. `offsets_s` is (N,), or empty to skip de-skewing.
    `twist` is (4,): the level-frame velocity in m/s and the yaw rate in rad/s.

    Returns the (3, K) level-frame returns, and a (CELL_COUNT,) mask of the sensor-frame cells that
    the airframe occludes.
    """
    returns_m = np.empty((3, len(points_m)), np.float32)
    cell_occluded_mask = np.zeros(CELL_COUNT, np.bool_)
    return_count = 0
    for index in range(len(points_m)):
        raw_x, raw_y, raw_z = points_m[index, 0], points_m[index, 1], points_m[index, 2]
        # Test before adding the mount offset, which would hide a zero. NaN fails this test too.
        if not 0 < abs(raw_x) + abs(raw_y) + abs(raw_z) < NO_RETURN_RANGE_M:
            continue
        x, y, z = rotate_3d(sensor_to_body, raw_x, raw_y, raw_z)
        x, y, z = x + mount_m[0], y + mount_m[1], z + mount_m[2]
        if abs(x) < body_mask_m[0] and abs(y) < body_mask_m[1] and abs(z) < body_mask_m[2]:
            cell_occluded_mask[compute_cell_index(raw_x, raw_y, raw_z)] = True
            continue
        x, y, z = rotate_3d(body_to_level, x, y, z)
        if len(offsets_s):
            offset_s = offsets_s[index]
            sin = twist[3] * offset_s  # small-angle approximation
            cos = 1 - sin * sin / 2
            x, y = cos * x - sin * y + twist[0] * offset_s, sin * x + cos * y + twist[1] * offset_s
            z += twist[2] * offset_s
        returns_m[0, return_count] = x
        returns_m[1, return_count] = y
        returns_m[2, return_count] = z
        return_count += 1
    # Copy: a slice's memory layout depends on the data, and numba compiles each layout separately.
    return returns_m[:, :return_count].copy(), cell_occluded_mask


@kernel
def _compute_ray_far_points(
    rays: Floats, ray_received_mask: Bools, cell_occluded_mask: Bools, sensor_to_level: Floats
) -> tuple[Floats, Bools]:
    """Extend the (3, N) sensor-frame `rays` that were neither lost nor occluded.

    Returns their (3, K) level-frame points at `NO_RETURN_RANGE_M`, and a (SECTOR_COUNT,) mask of
    the sectors that miss more than `_MAX_MISSING_RAY_FRACTION` of their rays.
    """
    ray_count = rays.shape[1]
    points_m = np.empty((3, ray_count), np.float32)
    sectors = np.empty(ray_count, np.int32)
    cells = np.empty(ray_count, np.int32)
    for ray in range(ray_count):
        x, y, z = rotate_3d(sensor_to_level, rays[0, ray], rays[1, ray], rays[2, ray])
        points_m[0, ray] = NO_RETURN_RANGE_M * x
        points_m[1, ray] = NO_RETURN_RANGE_M * y
        points_m[2, ray] = NO_RETURN_RANGE_M * z
    for ray in range(ray_count):
        sectors[ray] = compute_sector_index(points_m[0, ray], points_m[1, ray], points_m[2, ray])
        cells[ray] = compute_cell_index(rays[0, ray], rays[1, ray], rays[2, ray])
    excess_missing_rays = np.zeros(SECTOR_COUNT)
    valid_count = 0
    for ray in range(ray_count):
        excess_missing_rays[sectors[ray]] -= _MAX_MISSING_RAY_FRACTION
        if ray_received_mask[ray] and not cell_occluded_mask[cells[ray]]:
            for axis in range(3):
                points_m[axis, valid_count] = points_m[axis, ray]
            valid_count += 1
        else:
            excess_missing_rays[sectors[ray]] += 1
    return points_m[:, :valid_count].copy(), excess_missing_rays > 0


@kernel
def _find_nearest_per_cell(points_m: Floats) -> Ints:
    """Return the (CELL_COUNT,) index of the nearest of the (3, N) points in each cell, or -1."""
    point_count = points_m.shape[1]
    cells = np.empty(point_count, np.int32)
    squared_ranges = np.empty(point_count, np.float32)
    for index in range(point_count):
        x, y, z = points_m[0, index], points_m[1, index], points_m[2, index]
        cells[index] = compute_cell_index(x, y, z)
        squared_ranges[index] = x * x + y * y + z * z
    nearest_indices = np.full(CELL_COUNT, -1)
    min_squared_ranges = np.full(CELL_COUNT, np.inf)
    for index in range(point_count):
        cell = cells[index]
        if squared_ranges[index] < min_squared_ranges[cell]:
            nearest_indices[cell] = index
            min_squared_ranges[cell] = squared_ranges[index]
    return nearest_indices
