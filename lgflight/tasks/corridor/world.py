"""The corridor world: two walls that run east from the origin, with square pillars between.

From the centre line outwards, the ground is road, grass, and a shoulder at the base of the wall.
"""

from dataclasses import dataclass

import numpy as np

from lgflight.core.array_types import Floats, Struct
from lgflight.core.jit import kernel
from lgflight.sim.sampling import sample_uniform
from lgflight.sim.world import BOX, EPISODE_SPEC_DTYPE, OBSTACLE_DTYPE, World
from lgflight.tasks.corridor.config import MAX_FORWARD_SPEED_M_S

LENGTH_M = 150.0
HALF_WIDTH_M = 4.5
SHOULDER_WIDTH_M = 0.3
REAR_WALL_LENGTH_M = 10.0  # of the side walls behind the start
PILLAR_HALF_WIDTH_M = 0.5
DEFAULT_PILLAR_COUNT = 22
MAX_PILLAR_COUNT = 60  # the renderer uses one bit of an int64 per pillar
EPISODE_DURATION_S = 30.0
FLIGHT_ALTITUDE_M = 1.5
_MIN_PILLAR_DISTANCE_M = 8.0  # east of the start
_WALL_THICKNESS_M = 0.5

ROAD_DTYPE = np.dtype(
    [
        ("pillar_count", np.int64),  # of the valid rows of "pillars"
        ("pillars", float, (MAX_PILLAR_COUNT, 2)),  # m: centres, sorted from west to east
        ("pillar_height", float),  # m
        ("wall_height", float),  # m
        ("road_half_widths", float, 2),  # m from the centre line to the grass: (right, left)
    ],
    align=True,
)


@dataclass(frozen=True, slots=True)
class CorridorWorld(World):
    road: Struct  # ROAD_DTYPE
    material_seed: int  # of the textures and the lighting


def compute_distance_fraction(distances_m: Floats) -> Floats:
    """Return `distances_m` as a fraction of a whole episode's distance at maximum speed."""
    return distances_m / (MAX_FORWARD_SPEED_M_S * EPISODE_DURATION_S)


@kernel
def sample_road_layout(rng: np.random.Generator, road: Struct, pillar_count: int) -> None:
    """Fill `road` with uniformly sampled, non-overlapping pillars, and its other dimensions.

    A single pillar is on the centre line, near the start.
    """
    road.pillar_count, accepted_count = pillar_count, 0
    max_north_m = HALF_WIDTH_M - PILLAR_HALF_WIDTH_M if pillar_count > 1 else 0.0
    max_east_m = LENGTH_M - PILLAR_HALF_WIDTH_M if pillar_count > 1 else 3 * _MIN_PILLAR_DISTANCE_M
    centres_m = np.empty((pillar_count, 2))
    while accepted_count < pillar_count:
        east = sample_uniform(rng, _MIN_PILLAR_DISTANCE_M, max_east_m)
        north = sample_uniform(rng, -max_north_m, max_north_m)
        is_free = True
        for other in centres_m[:accepted_count]:
            is_free &= max(abs(other[0] - east), abs(other[1] - north)) > 2 * PILLAR_HALF_WIDTH_M
        centres_m[accepted_count, 0], centres_m[accepted_count, 1] = east, north
        accepted_count += is_free
    for index, source in enumerate(np.argsort(centres_m[:, 0])):
        road.pillars[index, 0], road.pillars[index, 1] = centres_m[source, 0], centres_m[source, 1]
    road.pillar_height = sample_uniform(rng, 3.5, 6.0)
    road.wall_height = sample_uniform(rng, 2.5, 3.5)
    road.road_half_widths[0] = sample_uniform(rng, 2.7, 3.6)
    road.road_half_widths[1] = sample_uniform(rng, 2.7, 3.6)


def generate_corridor_worlds(count: int, seed: int) -> list[World]:
    rng, episode_spec = np.random.default_rng(seed), np.zeros(1, EPISODE_SPEC_DTYPE)[0]
    episode_spec["start"] = 0.0, 0.0, FLIGHT_ALTITUDE_M
    episode_spec["goal"] = LENGTH_M - 2.0, 0.0, FLIGHT_ALTITUDE_M
    episode_spec["fence"] = (
        (-REAR_WALL_LENGTH_M, -2 * HALF_WIDTH_M, 0.5),
        (LENGTH_M, 2 * HALF_WIDTH_M, 2.5),
    )
    episode_spec["time_limit"] = EPISODE_DURATION_S
    worlds: list[World] = []
    for index, road in enumerate(np.zeros(count, ROAD_DTYPE)):
        sample_road_layout(rng, road, DEFAULT_PILLAR_COUNT)
        name, material_seed = f"corridor-{seed}-{index}", int(rng.integers(2**63))
        worlds.append(CorridorWorld(name, episode_spec, _make_obstacles(road), road, material_seed))
    return worlds


def _make_obstacles(road: Struct) -> Struct:
    """Return OBSTACLE_DTYPE boxes: the pillars, the end wall, then the two side walls."""
    pillar_half_height_m = road["pillar_height"] / 2
    wall_half_height_m = road["wall_height"] / 2
    boxes = [
        (
            (*pillar_m, pillar_half_height_m),
            (PILLAR_HALF_WIDTH_M, PILLAR_HALF_WIDTH_M, pillar_half_height_m),
        )
        for pillar_m in road["pillars"][: road["pillar_count"]]
    ]
    boxes.append(
        (
            (LENGTH_M + _WALL_THICKNESS_M / 2, 0.0, wall_half_height_m),
            (_WALL_THICKNESS_M / 2, HALF_WIDTH_M, wall_half_height_m),
        )
    )
    for side in (-1, 1):
        centre_m = (
            (LENGTH_M - REAR_WALL_LENGTH_M) / 2,
            side * (HALF_WIDTH_M + _WALL_THICKNESS_M / 2),
            wall_half_height_m,
        )
        boxes.append(
            (
                centre_m,
                ((LENGTH_M + REAR_WALL_LENGTH_M) / 2, _WALL_THICKNESS_M / 2, wall_half_height_m),
            )
        )
    obstacles = np.zeros(len(boxes), OBSTACLE_DTYPE)
    obstacles["shape"] = BOX
    obstacles["centre"], obstacles["half_size"] = zip(*boxes, strict=True)
    return obstacles
