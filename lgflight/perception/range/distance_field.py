"""Truncated distance fields of planar scans, for scan matching.

A field is a square uint8 grid centred on its scan's position, with rows running east and columns
north. Each cell holds the distance in cm to the nearest surface in the scan.
"""

import math

import numpy as np

from lgflight.core.array_types import Floats, Pixels, Struct
from lgflight.core.jit import inline_kernel, kernel
from lgflight.perception.range.planar_scan import (
    EAST,
    NORTH,
    PLANAR_SCAN_RANGE_M,
    is_connected_to_previous,
)

_RESOLUTION_M = 0.05
DISTANCE_FIELD_SIZE = 2 * round(PLANAR_SCAN_RANGE_M / _RESOLUTION_M) + 16  # cells per side, padded
_TRUNCATION_CM = 25
_STENCIL_RADIUS = round(_TRUNCATION_CM / 100 / _RESOLUTION_M)  # in cells
_STENCIL_OFFSETS_CM = np.arange(-_STENCIL_RADIUS, _STENCIL_RADIUS + 1) * _RESOLUTION_M * 100
_STENCIL_CM = (  # the distance field of a single point
    np.hypot(*np.meshgrid(_STENCIL_OFFSETS_CM, _STENCIL_OFFSETS_CM))
    .clip(max=_TRUNCATION_CM)
    .round()
    .astype(np.uint8)
)


@kernel
def build_distance_field(field_cm: Pixels, scan: Struct, points_m: Floats) -> None:
    """Fill `field_cm` from a `PLANAR_SCAN_DTYPE` record and its (N, 3) world points.

    Consecutive points of one segment are joined by a line.
    """
    field_cm[:] = _TRUNCATION_CM
    for index in range(len(points_m)):
        east, north = points_m[index, EAST], points_m[index, NORTH]
        delta_east = points_m[index - 1, EAST] - east
        delta_north = points_m[index - 1, NORTH] - north
        step_count = 1
        if is_connected_to_previous(points_m, index, scan):
            step_count += int(math.sqrt(delta_east**2 + delta_north**2) / (1.5 * _RESOLUTION_M))
        for step in range(step_count):
            row, column = _world_to_cell(
                scan, east + delta_east * step / step_count, north + delta_north * step / step_count
            )
            for stencil_row in range(len(_STENCIL_CM)):
                for stencil_column in range(len(_STENCIL_CM)):
                    cell = (  # unsigned, so that numba emits no check for a negative index
                        np.uint64(row + stencil_row - _STENCIL_RADIUS),
                        np.uint64(column + stencil_column - _STENCIL_RADIUS),
                    )
                    field_cm[cell] = min(field_cm[cell], _STENCIL_CM[stencil_row, stencil_column])


@inline_kernel
def lookup_distance_cm(
    fields_cm: Pixels, scans: Struct, scan_index: int, east: float, north: float
) -> int:
    """Return the distance from a world point to the nearest surface in `scans[scan_index]`."""
    row, column = _world_to_cell(scans[scan_index], east, north)
    return int(fields_cm[scan_index, row, column])


@inline_kernel
def _world_to_cell(scan: Struct, east: float, north: float) -> tuple[int, int]:
    """Return the row and column of a world point, clamped so that the stencil fits around it."""
    row = (east - scan.position[0]) * (1 / _RESOLUTION_M) + DISTANCE_FIELD_SIZE / 2
    column = (north - scan.position[1]) * (1 / _RESOLUTION_M) + DISTANCE_FIELD_SIZE / 2
    max_index = DISTANCE_FIELD_SIZE - 1 - _STENCIL_RADIUS
    return (
        min(max(int(row), _STENCIL_RADIUS), max_index),
        min(max(int(column), _STENCIL_RADIUS), max_index),
    )
