"""Randomized materials, lighting and camera effects of a corridor.

All surfaces sample from the same colours and textures, so that neither identifies the class.
"""

import math

import numpy as np

from lgflight.core.array_types import Struct
from lgflight.core.jit import kernel
from lgflight.sim.sampling import sample_uniform
from lgflight.tasks.corridor.rendering.textures import TEXTURE_SIZE

# Surface indices. Pillars cycle through PILLAR_SURFACE_COUNT surfaces from FIRST_PILLAR on.
SKY, ROAD_SURFACE, GRASS, SHOULDER, SIDE_WALL, FIRST_PILLAR = range(6)
PILLAR_SURFACE_COUNT = 3
FACE_COUNT = 4  # with normals west, south, north and up
_UNTEXTURED_PROBABILITY = 0.15  # per surface

_SURFACE_DTYPE = np.dtype(
    [
        ("colour", np.float32, 3),  # RGB in [0, 1]
        ("contrast", np.float32, 3),  # RGB, added where the texture is 1
        ("texture", np.int64),  # index into the texture bank
        ("texture_transform", np.float32, 2),  # texels per m, times (cos, sin) of the rotation
    ],
    align=True,
)
MATERIALS_DTYPE = np.dtype(
    [
        ("surfaces", _SURFACE_DTYPE, FIRST_PILLAR + PILLAR_SURFACE_COUNT),
        ("light", np.float32, (FACE_COUNT, 3)),  # RGB gain per face
        ("haze_distance", np.float32),  # m at which a surface blends equally with the sky's colour
        ("blur", np.float32, 2),  # weight of each neighbouring pixel: (horizontal, vertical)
        ("noise", np.float32),  # standard deviation
    ],
    align=True,
)


@kernel
def sample_materials(rng: np.random.Generator, materials: Struct, texture_count: int) -> None:
    """Fill one MATERIALS_DTYPE record. `texture_count` is the size of the texture bank."""
    for surface in materials.surfaces:
        grey, saturation = sample_uniform(rng, 0.15, 0.85), sample_uniform(rng, 0.3, 1.0)
        contrast = sample_uniform(rng, 0.02, 0.2) * (rng.random() > _UNTEXTURED_PROBABILITY)
        for channel in range(3):
            surface.colour[channel] = grey + saturation * (rng.random() - grey)
            surface.contrast[channel] = contrast * sample_uniform(rng, 0.4, 1.2)
        surface.texture = int(rng.random() * texture_count)
        texels_per_m = TEXTURE_SIZE / math.exp(sample_uniform(rng, math.log(1.0), math.log(5.0)))
        rotation_rad = sample_uniform(rng, 0.0, math.pi) if rng.random() < 0.5 else 0.0
        surface.texture_transform[0] = texels_per_m * math.cos(rotation_rad)
        surface.texture_transform[1] = texels_per_m * math.sin(rotation_rad)

    azimuth, elevation = sample_uniform(rng, 0.0, math.tau), sample_uniform(rng, 0.3, 1.4)
    east, north = math.cos(azimuth) * math.cos(elevation), math.sin(azimuth) * math.cos(elevation)
    ambient, sun = sample_uniform(rng, 0.45, 0.9), sample_uniform(rng, 0.1, 0.6)
    for channel in range(3):
        tint = sample_uniform(rng, 0.85, 1.15)
        for face, incidence_cos in enumerate((-east, -north, north, math.sin(elevation))):
            materials.light[face, channel] = tint * (ambient + sun * max(incidence_cos, 0.0))
    materials.haze_distance = 1 / sample_uniform(rng, 1 / 2000, 1 / 80)
    materials.blur[0], materials.blur[1] = (
        sample_uniform(rng, 0.0, 0.33),
        sample_uniform(rng, 0.0, 0.33),
    )
    materials.noise = sample_uniform(rng, 0.0, 0.04)
