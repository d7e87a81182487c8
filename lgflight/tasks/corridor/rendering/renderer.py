"""Batched ray casting of corridors: RGB images and ground-truth labels."""

import math

import numpy as np

from lgflight.core.array_types import Floats, Ints, Pixels, Struct
from lgflight.core.jit import inline_kernel, kernel
from lgflight.perception.range.preprocessing import rotate_3d
from lgflight.perception.vision.segmentation import SemanticClass
from lgflight.tasks.corridor.rendering import materials as surfaces
from lgflight.tasks.corridor.rendering.materials import FIRST_PILLAR, PILLAR_SURFACE_COUNT
from lgflight.tasks.corridor.rendering.textures import TEXTURE_SIZE
from lgflight.tasks.corridor.world import (
    HALF_WIDTH_M,
    LENGTH_M,
    PILLAR_HALF_WIDTH_M,
    SHOULDER_WIDTH_M,
)

CAMERA_POSE_DTYPE = np.dtype(
    [
        ("position", float, 3),  # m, world frame
        ("axes", float, (3, 3)),  # camera-to-world rotation; zoom scales its x column
    ],
    align=True,
)

_WEST, _SOUTH, _NORTH, _UP = range(surfaces.FACE_COUNT)
# Indexed by surface.
_SURFACE_LABELS = np.array(
    [
        SemanticClass.SKY,
        SemanticClass.ROAD,
        SemanticClass.GRASS,
        SemanticClass.WALL,
        SemanticClass.WALL,
        *[SemanticClass.PILLAR] * PILLAR_SURFACE_COUNT,
    ],
    np.uint8,
)
_BEARING_BIN_COUNT = 256
_SKY_PLANE_HEIGHT_M = 2.0  # above the camera; gives the sky's texture the ground's apparent scale
_HALF_CONTRAST_TEXELS = 600.0  # distance, in texels, at which a texture's contrast is halved
_NOISE_TABLE = np.random.default_rng(0).standard_normal(2**16).astype(np.float32)


@kernel
def render_labels(grid: Floats, poses: Struct, roads: Struct) -> Pixels:
    """Return (B, rows, columns) SemanticClass values.

    `grid` is (rows, columns, 2) normalized image coordinates, `poses` is (B,) CAMERA_POSE_DTYPE,
    and `roads` is (B,) ROAD_DTYPE.
    """
    rows, columns, _ = grid.shape
    labels = np.empty((len(poses), rows, columns), np.uint8)
    for index in range(len(poses)):
        pose, road = poses[index], roads[index]
        candidates = _bin_pillars_by_bearing(pose, road)
        for row in range(rows):
            for column in range(columns):
                ray = rotate_3d(pose.axes, 1.0, -grid[row, column, 0], -grid[row, column, 1])
                labels[index, row, column] = _SURFACE_LABELS[
                    _cast_ray(pose, road, candidates, ray)[0]
                ]
    return labels


@kernel
def render_rgb(
    rng: np.random.Generator,
    grid: Floats,
    poses: Struct,
    roads: Struct,
    all_materials: Struct,
    textures: Floats,
) -> Pixels:
    """Return (B, rows, columns, 3) images.

    `all_materials` is (B,) MATERIALS_DTYPE, sampled for the bank `textures`. For the other
    arguments, see `render_labels`.
    """
    rows, columns, _ = grid.shape
    images = np.empty((len(poses), rows, columns, 3), np.uint8)
    radiance = np.empty((rows, columns * 3), np.float32)
    for index in range(len(poses)):
        pose, road, materials = poses[index], roads[index], all_materials[index]
        candidates = _bin_pillars_by_bearing(pose, road)
        for row in range(rows):
            for column in range(columns):
                ray = rotate_3d(pose.axes, 1.0, -grid[row, column, 0], -grid[row, column, 1])
                surface_index, face, depth = _cast_ray(pose, road, candidates, ray)
                surface, sky = materials.surfaces[surface_index], materials.surfaces[surfaces.SKY]
                texel = _sample_texture(pose, surface, textures, ray, face, depth)
                transmittance = (
                    1.0
                    if surface_index == surfaces.SKY
                    else materials.haze_distance / (materials.haze_distance + depth)
                )
                for channel in range(3):
                    colour = surface.colour[channel] + texel * surface.contrast[channel]
                    colour *= materials.light[face, channel] * transmittance
                    radiance[row, 3 * column + channel] = (
                        colour + (1 - transmittance) * sky.colour[channel]
                    )
        _apply_camera_effects(rng, radiance, materials, images[index].reshape(radiance.shape))
    return images


@inline_kernel
def _compute_bearing_bin(east: float, north: float) -> int:
    """Return a bin index that increases with the angle from south through east to north."""
    return int((north / (abs(east) + abs(north) + 1e-12) + 1) / 2 * (_BEARING_BIN_COUNT - 1))


@kernel
def _bin_pillars_by_bearing(pose: Struct, road: Struct) -> Ints:
    """Return (2, _BEARING_BIN_COUNT) bitmasks of the pillars that a ray in each bin could hit.

    Row 0 is for eastward rays, and row 1 for westward rays.
    """
    candidates = np.zeros((2, _BEARING_BIN_COUNT), np.int64)
    for index in range(road.pillar_count):
        for side, sign in enumerate((1, -1)):
            forward = sign * (road.pillars[index, 0] - pose.position[0])
            north = road.pillars[index, 1] - pose.position[1]
            near, far = max(forward - PILLAR_HALF_WIDTH_M, 0.0), forward + PILLAR_HALF_WIDTH_M
            low, high = north - PILLAR_HALF_WIDTH_M, north + PILLAR_HALF_WIDTH_M
            if far > 0:
                first_bin = _compute_bearing_bin(near if low < 0 else far, low)
                for bearing in range(
                    first_bin, _compute_bearing_bin(far if high < 0 else near, high) + 1
                ):
                    candidates[side, bearing] |= 1 << index
    return candidates


@inline_kernel
def _cast_ray(
    pose: Struct, road: Struct, candidates: Ints, ray: tuple[float, float, float]
) -> tuple[int, int, float]:
    """Return the surface, the face and the depth (in lengths of `ray`) of the first hit."""
    east, north, up = ray
    x, y, z = pose.position[0], pose.position[1], pose.position[2]
    inverse_east, inverse_north = 1 / east, 1 / north
    surface_index, face, depth = surfaces.SKY, _UP, math.inf
    if up < 0:
        depth = -z / up
        ground_y = y + depth * north
        if abs(ground_y) < road.road_half_widths[1 if ground_y > 0 else 0]:
            surface_index = surfaces.ROAD_SURFACE
        elif 0 < HALF_WIDTH_M - abs(ground_y) < SHOULDER_WIDTH_M:
            surface_index = surfaces.SHOULDER
        else:
            surface_index = surfaces.GRASS
    side_face = _SOUTH if north > 0 else _NORTH
    t_side_wall = (math.copysign(HALF_WIDTH_M, north) - y) * inverse_north
    t_end_wall = (LENGTH_M - x) * inverse_east if east > 0 else math.inf
    t_wall = min(t_side_wall, t_end_wall)
    if 0 < t_wall < depth and z + t_wall * up < road.wall_height:
        depth = t_wall
        surface_index, face = (
            (surfaces.SIDE_WALL, side_face) if t_side_wall < t_end_wall else (FIRST_PILLAR, _WEST)
        )

    bits, index = candidates[1 if east < 0 else 0, _compute_bearing_bin(east, north)], 0
    while bits:
        if bits & 1:
            t_east, north_m = (
                (road.pillars[index, 0] - x) * inverse_east,
                road.pillars[index, 1] - y,
            )
            t_half_east = PILLAR_HALF_WIDTH_M * abs(inverse_east)
            t_half_north = PILLAR_HALF_WIDTH_M * abs(inverse_north)
            t_front, t_side = t_east - t_half_east, north_m * inverse_north - t_half_north
            t_enter = max(t_front, t_side)
            t_exit = min(t_east + t_half_east, north_m * inverse_north + t_half_north)
            if 0 < t_enter < t_exit and t_enter < depth and z + t_enter * up < road.pillar_height:
                surface_index, depth = FIRST_PILLAR + index % PILLAR_SURFACE_COUNT, t_enter
                face = _WEST if t_front > t_side else side_face
        bits, index = bits >> 1, index + 1
    if surface_index == surfaces.SKY:
        depth = _SKY_PLANE_HEIGHT_M / max(up, 1e-3)
    return surface_index, face, depth


@inline_kernel
def _sample_texture(
    pose: Struct,
    surface: Struct,
    textures: Floats,
    ray: tuple[float, float, float],
    face: int,
    depth: float,
) -> float:
    """Return the texture value at a hit, attenuated with depth to approximate mipmapping."""
    x, y = pose.position[0] + depth * ray[0], pose.position[1] + depth * ray[1]
    u = y if face == _WEST else x
    v = y if face == _UP else pose.position[2] + depth * ray[2]
    cos, sin = surface.texture_transform[0], surface.texture_transform[1]
    texel_u, texel_v = math.floor(cos * u - sin * v), math.floor(sin * u + cos * v)
    texel = textures[surface.texture, texel_u & (TEXTURE_SIZE - 1), texel_v & (TEXTURE_SIZE - 1)]
    return float(texel / (1 + depth * depth * (cos * cos + sin * sin) / _HALF_CONTRAST_TEXELS**2))


@kernel
def _apply_camera_effects(
    rng: np.random.Generator, radiance: Floats, materials: Struct, image: Pixels
) -> None:
    """Blur `radiance`, (rows, 3 * columns), add noise, and quantize it into `image`."""
    rows, width = radiance.shape
    horizontal_blur, vertical_blur, noise = materials.blur[0], materials.blur[1], materials.noise
    line, full_scale, half = np.empty(width + 6, np.float32), np.float32(255), np.float32(0.5)
    for row in range(rows):
        above, current, below = (
            radiance[max(row - 1, 0)],
            radiance[row],
            radiance[min(row + 1, rows - 1)],
        )
        for column in range(width):
            line[column + 3] = current[column] + vertical_blur * (
                above[column] - current[column] + below[column] - current[column]
            )
        for channel in range(3):
            line[channel], line[width + 3 + channel] = line[3 + channel], line[width + channel]
        noise_samples, out = (
            _NOISE_TABLE[int(rng.random() * (len(_NOISE_TABLE) - width)) :],
            image[row],
        )
        for column in range(width):
            centre = line[column + 3]
            value = centre + horizontal_blur * (line[column] - centre + line[column + 6] - centre)
            out[column] = np.uint8(
                min(
                    max((value + noise * noise_samples[column]) * full_scale + half, half),
                    full_scale,
                )
            )
