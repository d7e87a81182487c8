"""Converts a point cloud to a 2-D laser scan at the vehicle's height, one range per degree."""

import math

import numpy as np

from lgflight.core.array_types import Floats, Struct
from lgflight.core.jit import inline_kernel, kernel
from lgflight.core.records import PLANAR_SCAN_BEARING_COUNT, ProcessedScan, State
from lgflight.core.transforms import euler_to_matrix
from lgflight.perception.range.range_image import CELL_COUNT, approximate_atan2, compute_cell_index
from lgflight.vehicle.config import LidarConfig

EAST, NORTH, UP = range(3)  # columns of an array of world points, in m

PLANAR_SCAN_RANGE_M = 12.0
MIN_RANGE_MARGIN_M = 0.15  # this far beyond the lidar's minimum range, noise can drop a return
_ELEVATION_MARGIN_DEG = 1.0  # inside each edge of the vertical field of view
_SURFACE_DEPTH_M = 0.15  # returns this close behind the nearest one are on the same surface
_SEGMENT_GAP_M = 0.2  # between two segments, at zero range
_SEGMENT_GAP_PER_M = 0.03  # growth of that gap with range

_BEARINGS_RAD = (
    np.arange(PLANAR_SCAN_BEARING_COUNT) + 0.5
) * math.tau / PLANAR_SCAN_BEARING_COUNT - math.pi
_BEARING_COSINES = np.cos(_BEARINGS_RAD)
_BEARING_SINES = np.sin(_BEARINGS_RAD)

# A planar scan with the pose and field of view that it was taken from. Vectors are in the world
# frame.
PLANAR_SCAN_DTYPE = np.dtype(
    [
        ("time", float),  # s
        ("position", float, 3),  # m, of the vehicle
        ("yaw_cos_sin", float, 2),
        ("mount", float, 3),  # m, from the vehicle to the lidar
        ("axis", float, 3),  # the lidar's spin axis
        ("elevation_sin_limits", float, 2),  # sines of the minimum and maximum elevation
        ("range_limits", float, 2),  # m, minimum and maximum
        ("ranges", np.float32, PLANAR_SCAN_BEARING_COUNT),  # m; infinite where there is no return
        ("cell_observed_mask", np.uint8, CELL_COUNT),
    ],
    align=True,
)


@kernel
def compute_planar_scan(returns_m: Floats, height_band_m: float) -> Floats:
    """Return `ProcessedScan.planar_scan_m` for the (3, N) level-frame `returns_m`."""
    return_count = returns_m.shape[1]
    bearings = np.empty(return_count, np.int32)
    ranges_m = np.empty(return_count, np.float32)
    heights_m = np.empty(return_count, np.float32)
    planar_scan_m = np.zeros((2, PLANAR_SCAN_BEARING_COUNT), np.float32)
    in_band_count = 0
    for index in range(return_count):
        x, y, z = returns_m[0, index], returns_m[1, index], returns_m[2, index]
        if abs(z) < height_band_m and 0 < x * x + y * y < PLANAR_SCAN_RANGE_M**2:
            bearing = compute_bearing_index(x, y)
            range_m = math.sqrt(x * x + y * y)
            bearings[in_band_count] = bearing
            ranges_m[in_band_count] = range_m
            heights_m[in_band_count] = z
            in_band_count += 1
            if not 0 < planar_scan_m[0, bearing] < range_m:
                planar_scan_m[0, bearing] = range_m
                planar_scan_m[1, bearing] = z
    # Of each surface, keep the height nearest the vehicle's: it leaves the field of view last.
    for index in range(in_band_count):
        bearing = bearings[index]
        is_on_surface = ranges_m[index] < planar_scan_m[0, bearing] + _SURFACE_DEPTH_M
        if is_on_surface and abs(heights_m[index]) < abs(planar_scan_m[1, bearing]):
            planar_scan_m[1, bearing] = heights_m[index]
    return planar_scan_m


class PlanarScanBuilder:
    """Fills `PLANAR_SCAN_DTYPE` records for one lidar."""

    def __init__(self, lidar: LidarConfig) -> None:
        spin_axis = lidar.compute_sensor_to_body_rotation()[:, 2]
        self._body_mount_and_axis = np.column_stack((lidar.position_m, spin_axis))
        elevation_limits_deg = (
            lidar.lowest_deg + _ELEVATION_MARGIN_DEG,
            lidar.highest_deg - _ELEVATION_MARGIN_DEG,
        )
        self._elevation_sin_limits = np.sin(np.radians(elevation_limits_deg))
        self._range_limits_m = (
            lidar.min_range_m + MIN_RANGE_MARGIN_M,
            min(lidar.max_range_m, PLANAR_SCAN_RANGE_M),
        )

    def __call__(self, scan: Struct, processed_scan: ProcessedScan, state: State) -> Floats:
        """Fill the record `scan`, and return its (N, 3) world points in order of bearing."""
        body_to_world = euler_to_matrix(*state.attitude_rad)
        scan["time"] = state.time_s
        scan["position"] = state.position_m
        scan["yaw_cos_sin"] = math.cos(state.yaw_rad), math.sin(state.yaw_rad)
        scan["mount"], scan["axis"] = (body_to_world @ self._body_mount_and_axis).T
        scan["elevation_sin_limits"] = self._elevation_sin_limits
        scan["range_limits"] = self._range_limits_m
        scan["cell_observed_mask"] = processed_scan.cell_observed_mask
        return _unpack_planar_scan(scan, processed_scan.planar_scan_m)


@kernel
def _unpack_planar_scan(scan: Struct, planar_scan_m: Floats) -> Floats:
    """Fill `scan.ranges` from `planar_scan_m`, and return the (N, 3) world points."""
    points_m = np.empty((PLANAR_SCAN_BEARING_COUNT, 3))
    point_count = 0
    cos, sin = scan.yaw_cos_sin[0], scan.yaw_cos_sin[1]
    for bearing in range(PLANAR_SCAN_BEARING_COUNT):
        range_m = planar_scan_m[0, bearing]
        scan.ranges[bearing] = range_m if range_m else math.inf
        if range_m:
            x, y = range_m * _BEARING_COSINES[bearing], range_m * _BEARING_SINES[bearing]
            points_m[point_count, EAST] = scan.position[0] + cos * x - sin * y
            points_m[point_count, NORTH] = scan.position[1] + sin * x + cos * y
            points_m[point_count, UP] = scan.position[2] + planar_scan_m[1, bearing]
            point_count += 1
    return points_m[:point_count]


@kernel
def compute_free_range_m(scan: Struct, east: float, north: float, up: float) -> float:
    """Return how far beyond a world point the `PLANAR_SCAN_DTYPE` record shows free space.

    The result is negative for a point behind a surface, and NaN outside the field of view.
    """
    east, north, up = east - scan.position[0], north - scan.position[1], up - scan.position[2]
    x, y, z = east - scan.mount[0], north - scan.mount[1], up - scan.mount[2]
    range_m = math.sqrt(x * x + y * y + z * z)
    elevation_sin = (x * scan.axis[0] + y * scan.axis[1] + z * scan.axis[2]) / range_m
    if not (
        scan.elevation_sin_limits[0] < elevation_sin < scan.elevation_sin_limits[1]
        and scan.range_limits[0] < range_m < scan.range_limits[1]
    ):
        return math.nan
    cos, sin = scan.yaw_cos_sin[0], scan.yaw_cos_sin[1]
    forward, left = cos * east + sin * north, cos * north - sin * east
    if not scan.cell_observed_mask[compute_cell_index(forward, left, up)]:
        return math.nan
    bearing = compute_bearing_index(forward, left)
    next_bearing = (bearing + 1) % PLANAR_SCAN_BEARING_COUNT
    neighbour_range_m = min(scan.ranges[bearing - 1], scan.ranges[next_bearing])
    free_range_m = min(scan.ranges[bearing], neighbour_range_m, scan.range_limits[1])
    return float(free_range_m - math.sqrt(forward * forward + left * left))


@inline_kernel
def compute_bearing_index(x: float, y: float) -> int:
    """Return the planar scan bin of a level-frame direction, anticlockwise from behind."""
    bearing = int((approximate_atan2(y, x) + math.pi) * PLANAR_SCAN_BEARING_COUNT / math.tau)
    return min(max(bearing, 0), PLANAR_SCAN_BEARING_COUNT - 1)


@inline_kernel
def is_connected_to_previous(points_m: Floats, index: int, scan: Struct) -> bool:
    """Return whether the world points `index - 1` and `index` of `scan` are in one segment."""
    east, north = points_m[index, EAST], points_m[index, NORTH]
    previous_east, previous_north = points_m[index - 1, EAST], points_m[index - 1, NORTH]
    range_m = math.sqrt((east - scan.position[0]) ** 2 + (north - scan.position[1]) ** 2)
    squared_gap = (east - previous_east) ** 2 + (north - previous_north) ** 2
    return bool(squared_gap < (_SEGMENT_GAP_M + _SEGMENT_GAP_PER_M * range_m) ** 2)
