"""Voxel grid downsampling."""

import math

import numpy as np

from lgflight.core.array_types import Floats, Ints
from lgflight.core.jit import kernel

_BITS_PER_AXIS = 20  # of a voxel's key
_AXIS_MASK = (1 << _BITS_PER_AXIS) - 1
_HASH_MULTIPLIER = 2_654_435_761  # Knuth's multiplicative hash
_EMPTY_SLOT = -1


@kernel
def select_first_per_voxel(points_m: Floats, voxel_size_m: float) -> Ints:
    """Return the ascending indices of the first of the (2, N) or (3, N) points in each voxel."""
    point_count = points_m.shape[1]
    selected_indices = np.empty(point_count, np.int64)
    selected_count = 0
    hash_table = np.full(2 * point_count + 1, _EMPTY_SLOT)  # voxel keys, with linear probing
    for index in range(point_count):
        key = 0
        for axis in range(len(points_m)):
            coordinate = math.floor(points_m[axis, index] / voxel_size_m)
            key = (key << _BITS_PER_AXIS) | (coordinate & _AXIS_MASK)
        slot = key * _HASH_MULTIPLIER % len(hash_table)
        while hash_table[slot] not in (_EMPTY_SLOT, key):
            slot = (slot + 1) % len(hash_table)
        if hash_table[slot] != key:
            hash_table[slot] = key
            selected_indices[selected_count] = index
            selected_count += 1
    return selected_indices[:selected_count]
