"""Indexing of a coarse spherical range image, with cells of 5 by 5 degrees."""

import math

from lgflight.core.jit import inline_kernel

ROW_COUNT = 37  # odd, so that one row is centred on the horizon
COLUMN_COUNT = 72
CELL_COUNT = ROW_COUNT * COLUMN_COUNT
_CELLS_PER_RAD = COLUMN_COUNT / math.tau


@inline_kernel
def compute_cell_index(x: float, y: float, z: float) -> int:
    """Return the row-major index of the cell that contains a point. Row 0 is straight down."""
    row = int(approximate_atan2(z, math.sqrt(x * x + y * y)) * _CELLS_PER_RAD + ROW_COUNT / 2)
    column = int((approximate_atan2(y, x) + math.pi) * _CELLS_PER_RAD)
    return min(max(row, 0), ROW_COUNT - 1) * COLUMN_COUNT + min(max(column, 0), COLUMN_COUNT - 1)


@inline_kernel
def approximate_atan2(y: float, x: float) -> float:
    """Return atan2(y, x) to within 0.1 degree. Unlike `math.atan2`, this vectorises."""
    ratio = min(abs(x), abs(y)) / (max(abs(x), abs(y)) + 1e-30)
    angle = ratio * (math.pi / 4 + (1 - ratio) * (0.2447 + 0.0663 * ratio))
    angle = math.pi / 2 - angle if abs(y) > abs(x) else angle
    angle = math.pi - angle if x < 0 else angle
    return -angle if y < 0 else angle
