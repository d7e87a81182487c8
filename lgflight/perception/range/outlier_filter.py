"""Removes isolated returns near the airframe, such as dust and the lidar's internal reflections."""

import numpy as np

from lgflight.core.array_types import Floats, Ints
from lgflight.core.jit import inline_kernel, kernel
from lgflight.perception.range.range_image import CELL_COUNT, COLUMN_COUNT, compute_cell_index

# Within this range, a real obstacle is hit by many rays, or by the same few in every scan.
_NEAR_RANGE_M = 1.0
_MAX_OUTLIER_RETURNS = 2  # a dual-return lidar reports one echo twice


class OutlierFilter:
    """Drops a near return that has no neighbours in either its own scan or the previous one."""

    def __init__(self) -> None:
        # Start with every cell occupied, so that the first scan keeps all of its returns.
        self._previous_cell_counts: Ints = np.ones(CELL_COUNT, np.int64)

    def __call__(self, returns_m: Floats) -> Floats:
        """Return the (3, K) inliers of the (3, N) level-frame `returns_m`."""
        outliers, self._previous_cell_counts = _find_outliers(returns_m, self._previous_cell_counts)
        return np.delete(returns_m, outliers, axis=1) if len(outliers) else returns_m


@kernel
def _find_outliers(returns_m: Floats, previous_cell_counts: Ints) -> tuple[Ints, Ints]:
    """Return the outliers' indices, and the (CELL_COUNT,) number of near returns in each cell."""
    return_count = returns_m.shape[1]
    cell_counts = np.zeros(CELL_COUNT, np.int64)
    indices = np.empty(return_count, np.int64)
    cells = np.empty(return_count, np.int64)
    near_count = 0
    for index in range(return_count):
        x, y, z = returns_m[0, index], returns_m[1, index], returns_m[2, index]
        if x * x + y * y + z * z < _NEAR_RANGE_M**2:
            indices[near_count] = index
            cells[near_count] = compute_cell_index(x, y, z)
            cell_counts[cells[near_count]] += 1
            near_count += 1
    outlier_count = 0
    for near_index in range(near_count):
        cell = cells[near_index]
        is_isolated = (
            cell_counts[cell] <= _MAX_OUTLIER_RETURNS
            and _sum_neighbourhood(cell_counts, cell) <= _MAX_OUTLIER_RETURNS
        )
        if is_isolated and not _sum_neighbourhood(previous_cell_counts, cell):
            indices[outlier_count] = indices[near_index]
            outlier_count += 1
    return indices[:outlier_count], cell_counts


@inline_kernel
def _sum_neighbourhood(cell_counts: Ints, cell: int) -> int:
    """Sum `cell_counts` over the 3 by 3 cells centred on `cell`. Columns wrap around."""
    column = cell % COLUMN_COUNT
    total = 0
    for row_offset in range(-1, 2):
        row_start = cell - column + row_offset * COLUMN_COUNT
        if 0 <= row_start < CELL_COUNT:
            for column_offset in range(-1, 2):
                total += cell_counts[row_start + (column + column_offset) % COLUMN_COUNT]
    return total
