"""Buildings that occlude a target: axis-aligned boxes on a street grid."""

import math

import numpy as np

from lgflight.core.array_types import Bools, Floats, Struct
from lgflight.core.jit import kernel
from lgflight.sim.sampling import sample_uniform
from lgflight.sim.world import BOX

_BLOCK_SIZE_M = 100.0
_STREET_WIDTH_M = 8.0
_SIDE_RANGE_M = (30.0, 80.0)
_HEIGHT_RANGE_M = (20.0, 60.0)
_BUILDING_PROBABILITY = 0.7  # per block


def compute_max_building_count(half_extent_m: float) -> int:
    """Return the block count of a grid that extends `half_extent_m` along each axis."""
    return (2 * math.ceil(half_extent_m / _BLOCK_SIZE_M) + 1) ** 2


@kernel
def generate_buildings(rng: np.random.Generator, buildings: Struct) -> int:
    """Fill the start of `buildings` (OBSTACLE_DTYPE), and return the count.

    The grid has `len(buildings)` blocks. The block around the origin stays empty.
    """
    blocks_per_side, count = round(math.sqrt(len(buildings))), 0
    for block in range(len(buildings)):
        if block == len(buildings) // 2 or rng.random() > _BUILDING_PROBABILITY:
            continue
        building, cell = buildings[count], (block % blocks_per_side, block // blocks_per_side)
        building.shape = np.int64(BOX)
        for axis in range(2):
            building.half_size[axis] = sample_uniform(rng, *_SIDE_RANGE_M) / 2
            max_offset_m = (_BLOCK_SIZE_M - _STREET_WIDTH_M) / 2 - building.half_size[axis]
            block_centre_m = (cell[axis] - blocks_per_side // 2) * _BLOCK_SIZE_M
            building.centre[axis] = block_centre_m + sample_uniform(
                rng, -max_offset_m, max_offset_m
            )
        building.centre[2] = building.half_size[2] = sample_uniform(rng, *_HEIGHT_RANGE_M) / 2
        count += 1
    return count


@kernel
def find_building_index(buildings: Struct, east: float, north: float, margin_m: float) -> int:
    """Return the index of the building within `margin_m` of (east, north), or -1."""
    for index in range(len(buildings)):
        centre, half_size = buildings[index].centre, buildings[index].half_size
        if (
            abs(east - centre[0]) < half_size[0] + margin_m
            and abs(north - centre[1]) < half_size[1] + margin_m
        ):
            return index
    return -1


@kernel
def is_occluded(buildings: Struct, viewpoint_m: Floats, point_m: Floats) -> bool:
    """Return whether a building intersects the segment between two (3,) world points."""
    for index in range(len(buildings)):
        centre, half_size = buildings[index].centre, buildings[index].half_size
        t_enter, t_exit = 0.0, 1.0
        for axis in range(3):
            start, span = (
                viewpoint_m[axis] - centre[axis],
                point_m[axis] - viewpoint_m[axis] + 1e-12,
            )
            t_low, t_high = (-half_size[axis] - start) / span, (half_size[axis] - start) / span
            t_enter, t_exit = max(t_enter, min(t_low, t_high)), min(t_exit, max(t_low, t_high))
            if t_enter >= t_exit:
                break
        if t_enter < t_exit:
            return True
    return False


@kernel
def compute_occlusion_mask(
    buildings: Struct, viewpoint_m: Floats, ground_points_m: Floats
) -> Bools:
    """Return, for (N, 2) ground points, whether each is occluded. NaN points are not."""
    occluded, point_m = np.empty(len(ground_points_m), np.bool_), np.zeros(3)
    for index in range(len(ground_points_m)):
        point_m[0], point_m[1] = ground_points_m[index, 0], ground_points_m[index, 1]
        occluded[index] = not math.isnan(point_m[0]) and is_occluded(
            buildings, viewpoint_m, point_m
        )
    return occluded
