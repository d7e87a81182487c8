"""Bins ranges into the 32 faces of a truncated icosahedron centred on the vehicle.

Sectors are in the level frame, with a pentagon straight up. They are numbered from the top down,
and anticlockwise from forward within each ring. Sector 11 is the hexagon straight ahead.
"""

import math

import numpy as np

from lgflight.core.array_types import Floats
from lgflight.core.jit import inline_kernel, kernel

SECTOR_COUNT = 32
SECTOR_RANGE_M = 4.0

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
# From the centre to each type of face, for edges of unit length.
_PENTAGON_DISTANCE = math.sqrt((125 + 41 * math.sqrt(5)) / 10) / 2
_HEXAGON_DISTANCE = math.sqrt(3) * _GOLDEN_RATIO**2 / 2
_UPPER_RINGS = (  # face count, elevation, azimuth of the first face, distance
    (1, math.pi / 2, 0.0, _PENTAGON_DISTANCE),
    (5, math.atan(_GOLDEN_RATIO**2 / 2), 0.0, _HEXAGON_DISTANCE),
    (5, math.atan(1 / 2), math.pi / 5, _PENTAGON_DISTANCE),
    (5, math.atan(1 / (2 * _GOLDEN_RATIO**2)), 0.0, _HEXAGON_DISTANCE),
)


def _compute_face_planes() -> Floats:
    lower_rings = [
        (face_count, -elevation, math.pi / 5 - first_azimuth, distance)
        for face_count, elevation, first_azimuth, distance in reversed(_UPPER_RINGS)
    ]
    faces = [
        (elevation, first_azimuth + math.tau * index / face_count, distance)
        for face_count, elevation, first_azimuth, distance in (*_UPPER_RINGS, *lower_rings)
        for index in range(face_count)
    ]
    elevations, azimuths, distances = np.transpose(faces)
    horizontal = np.cos(elevations)
    normals = np.array(
        [horizontal * np.cos(azimuths), horizontal * np.sin(azimuths), np.sin(elevations)]
    )
    return np.ascontiguousarray((normals / distances).T, np.float32)


# (32, 3) each face's unit normal divided by its distance. A ray from the centre exits through the
# face that has the largest dot product with it.
FACE_PLANES = _compute_face_planes()
SECTOR_DIRECTIONS = FACE_PLANES / np.linalg.norm(FACE_PLANES, axis=1, keepdims=True)  # (32, 3)


@inline_kernel
def compute_sector_index(x: float, y: float, z: float) -> int:
    """Return the index of the face that the ray towards a level-frame point crosses."""
    forward, left, up = np.float32(x), np.float32(y), np.float32(z)
    best_face = np.int32(0)
    max_dot_product = np.float32(0)
    for face in range(SECTOR_COUNT):
        plane_x, plane_y, plane_z = FACE_PLANES[face, 0], FACE_PLANES[face, 1], FACE_PLANES[face, 2]
        dot_product = plane_x * forward + plane_y * left + plane_z * up
        if dot_product > max_dot_product:
            best_face, max_dot_product = np.int32(face), dot_product
    return int(best_face)


@kernel
def bin_sectors(endpoints_m: Floats, sectors_m: Floats) -> None:
    """Fill the (32,) `sectors_m` with the minimum range in each sector.

    A free sector gets `SECTOR_RANGE_M`, and an unobserved one NaN. `endpoints_m` is (3, N) in the
    level frame: each ray's return, or any distant point on a ray that had none.
    """
    ray_count = endpoints_m.shape[1]
    sectors = np.empty(ray_count, np.int32)
    squared_ranges = np.empty(ray_count, np.float32)
    for ray in range(ray_count):  # separate from the reduction below, so that it vectorises
        x, y, z = endpoints_m[0, ray], endpoints_m[1, ray], endpoints_m[2, ray]
        sectors[ray] = compute_sector_index(x, y, z)
        squared_ranges[ray] = x * x + y * y + z * z
    for sector in range(SECTOR_COUNT):
        sectors_m[sector] = math.inf
    for ray in range(ray_count):
        if squared_ranges[ray] < sectors_m[sectors[ray]]:
            sectors_m[sectors[ray]] = squared_ranges[ray]
    for sector in range(SECTOR_COUNT):
        if sectors_m[sector] < math.inf:
            sectors_m[sector] = min(math.sqrt(sectors_m[sector]), SECTOR_RANGE_M)
        else:
            sectors_m[sector] = math.nan
