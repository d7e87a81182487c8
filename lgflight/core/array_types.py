"""Type aliases for the arrays that pass between modules."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Pixels = NDArray[np.uint8]
# The name, element count and normalisation divisor of each part of a vector.
VectorLayout = tuple[tuple[str, int, float], ...]
Seed = int | tuple[int, ...]  # of a random number generator

# A structured array, or one record of it. Kernels read its fields as attributes, which no type
# checker can follow, so the dtype is named where it is used.
Struct = Any
