"""Left-right reflection of observation and action vectors."""

from typing import NamedTuple, Self

import numpy as np

from lgflight.core.array_types import Floats, Ints


class Reflection(NamedTuple):
    """A signed permutation that maps a vector to its mirror image."""

    source_indices: Ints  # (N,) the input index of each output element
    signs: Floats  # (N,) 1 or -1

    def __call__(self, vectors: Floats) -> Floats:
        """Reflect (..., N) vectors."""
        return vectors[..., self.source_indices] * self.signs

    def __or__(self, other: Reflection) -> Reflection:
        """Return the reflection of this one's vector concatenated with `other`'s."""
        shifted_indices = other.source_indices + len(self.source_indices)
        return Reflection(
            np.append(self.source_indices, shifted_indices), np.append(self.signs, other.signs)
        )

    @classmethod
    def make_identity(cls, size: int) -> Self:
        return cls(np.arange(size), np.ones(size))

    @classmethod
    def make_planar(cls, vector_count: int) -> Self:
        """Return the reflection of consecutive (forward, left) vectors."""
        return cls(np.arange(2 * vector_count), np.tile([1.0, -1.0], vector_count))

    @classmethod
    def make_ring(cls, bearing_count: int) -> Self:
        """Return the reflection of values at evenly spaced bearings, the first straight ahead."""
        return cls(-np.arange(bearing_count) % bearing_count, np.ones(bearing_count))

    @classmethod
    def make_reversal(cls, size: int) -> Self:
        return cls(np.arange(size)[::-1], np.ones(size))


class Symmetry(NamedTuple):
    """The reflections under which a task is invariant, or a function is equivariant."""

    inputs: Reflection  # for a task, of its observations
    outputs: Reflection  # for a task, of its actions
