"""Random sampling inside kernels."""

import numpy as np

from lgflight.core.jit import kernel


@kernel
def sample_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Return a sample of [low, high). `rng.uniform` takes far longer to compile."""
    return low + (high - low) * rng.random()
