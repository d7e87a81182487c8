"""Procedural tiling grayscale textures. Evaluation uses types that training never does."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from lgflight.core.array_types import Floats

TEXTURE_SIZE = 64  # texels per side; must be a power of two
_TEXTURES_PER_GENERATOR = 48
_U, _V = np.mgrid[:TEXTURE_SIZE, :TEXTURE_SIZE] / TEXTURE_SIZE

TextureGenerator = Callable[[np.random.Generator], Floats]


@cache
def get_texture_bank(held_out: bool) -> Floats:
    """Return (N, TEXTURE_SIZE, TEXTURE_SIZE) textures with values in [-1, 1]."""
    rng = np.random.default_rng(int(held_out))
    generators = _HELD_OUT_GENERATORS if held_out else _TRAINING_GENERATORS
    bank = np.array(
        [generate(rng) for generate in generators for _ in range(_TEXTURES_PER_GENERATOR)],
        np.float32,
    )
    bank -= bank.mean(axis=(1, 2), keepdims=True)
    return (bank / (1.5 * bank.std(axis=(1, 2), keepdims=True))).clip(-1, 1)


def _generate_clouds(rng: np.random.Generator) -> Floats:
    frequencies = np.hypot(*np.meshgrid(*[np.fft.fftfreq(TEXTURE_SIZE, 1 / TEXTURE_SIZE)] * 2))
    spectrum = np.fft.fft2(rng.standard_normal(_U.shape)) / (2 + frequencies) ** rng.uniform(0.5, 3)
    clouds = np.fft.ifft2(spectrum).real
    return (clouds - clouds.mean()) / clouds.std()


def _generate_blotches(rng: np.random.Generator) -> Floats:
    return np.tanh(5 * (_generate_clouds(rng) - rng.uniform(0, 1)))


def _generate_stripes(rng: np.random.Generator) -> Floats:
    return np.tanh(rng.uniform(0.5, 5) * np.sin(math.tau * rng.integers(2, 10) * _U))


def _generate_checkerboard(rng: np.random.Generator) -> Floats:
    u_count, v_count = 2 * rng.integers(1, 6, 2)
    return (np.floor(_U * u_count) + np.floor(_V * v_count)) % 2


def _generate_bricks(rng: np.random.Generator) -> Floats:
    row_count, bricks_per_row = 2 * rng.integers(2, 5), rng.integers(2, 5)
    rows, shifted = _V * row_count, _U * bricks_per_row + np.floor(_V * row_count) / 2
    shades = rng.random((row_count, bricks_per_row))[
        rows.astype(int), shifted.astype(int) % bricks_per_row
    ]
    return np.where((rows % 1 < 0.15) | (shifted % 1 < 0.08), -1.0, shades)


def _generate_spots(rng: np.random.Generator) -> Floats:
    return 1.0 * (_sample_point_distances(rng).min(axis=0) < rng.uniform(0.03, 0.08))


def _generate_marble(rng: np.random.Generator) -> Floats:
    u_count, v_count = rng.integers(1, 5, 2)
    return np.sin(
        math.tau * (u_count * _U + v_count * _V) + rng.uniform(1, 3) * _generate_clouds(rng)
    )


def _generate_cobbles(rng: np.random.Generator) -> Floats:
    distances = _sample_point_distances(rng)
    nearest, second = np.sort(distances, axis=0)[:2]
    return rng.random(len(distances))[distances.argmin(axis=0)] - (second - nearest < 0.02)


def _generate_weave(rng: np.random.Generator) -> Floats:
    threads = 2 * rng.integers(2, 6)
    is_warp = (np.floor(_U * threads) + np.floor(_V * threads)) % 2 == 0
    return np.abs(np.sin(math.pi * threads * np.where(is_warp, _U, _V)))


def _sample_point_distances(rng: np.random.Generator) -> Floats:
    """Return (N, TEXTURE_SIZE, TEXTURE_SIZE) wrap-around distances to N random points."""
    u, v = rng.random((2, rng.integers(10, 40), 1, 1))
    return np.hypot((_U - u + 0.5) % 1 - 0.5, (_V - v + 0.5) % 1 - 0.5)


_TRAINING_GENERATORS: tuple[TextureGenerator, ...] = (
    _generate_clouds,
    _generate_blotches,
    _generate_stripes,
    _generate_checkerboard,
    _generate_bricks,
    _generate_spots,
)
_HELD_OUT_GENERATORS: tuple[TextureGenerator, ...] = (
    _generate_marble,
    _generate_cobbles,
    _generate_weave,
)
