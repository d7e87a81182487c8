"""Procedural worlds: static pillars, walls, crates, beams and dead ends, and dynamic obstacles.

In the kernels, `episode_spec` is an EPISODE_SPEC_DTYPE record and `obstacle` an OBSTACLE_DTYPE
record. They are filled in place, and sizes are in metres.
"""

import math
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from lgflight.core.array_types import Struct
from lgflight.core.enums import WorldType
from lgflight.core.jit import kernel
from lgflight.core.schema import Schema
from lgflight.core.transforms import compute_distance, rotate_2d
from lgflight.sim.sampling import sample_uniform
from lgflight.sim.world import (
    BOX,
    CYLINDER,
    EPISODE_SPEC_DTYPE,
    OBSTACLE_DTYPE,
    SPHERE,
    World,
    compute_surface_distance,
    compute_travel_time_s,
)

_FENCE_HALF_WIDTH_M = 15.0
_FENCE_FLOOR_M = 1.0
_FENCE_CEILING_M = 6.0
_FLIGHT_LEVEL_M = 3.5
_FULL_HEIGHT_M = 8.0  # of pillars and walls, which cannot be overflown
_MIN_LEG_LENGTH_M = 15.0
_ENDPOINT_FENCE_MARGIN_M = 2.0  # minimum distance from the start and the goal to the fence
_ENDPOINT_CLEARANCE_M = 1.5  # and to any obstacle
_START_GRACE_PERIOD_S = 2.0  # for which dynamic obstacles also keep that clearance from the start
_TIME_LIMIT_S = 45.0
_DEAD_END_WALL_COUNT = 3
_DEAD_END_WALL_THICKNESS_M = 0.4

ObstacleCount = Annotated[int, Field(ge=0, le=2000)]
ObstacleCountRange = tuple[ObstacleCount, ObstacleCount]
OBSTACLE_COUNTS_DTYPE = np.dtype(
    [
        ("static", np.int64, 2),
        ("pillars", np.int64, 2),
        ("dynamic", np.int64, 2),
        ("has_dead_end", bool),
    ],
    align=True,
)


class ObstacleCounts(Schema):
    """Inclusive ranges from which each world samples its obstacle counts uniformly."""

    fixed: ObstacleCountRange = (45, 45)  # static obstacles of all shapes
    pillars: ObstacleCountRange = (0, 0)  # additional slim static pillars
    moving: ObstacleCountRange = (0, 0)  # dynamic obstacles
    pocket: bool = False  # whether a dead end lies across the straight line to the goal

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        for key in ("fixed", "pillars", "moving"):
            low, high = getattr(self, key)
            if low > high:
                raise ValueError(f"{key} = [{low}, {high}] must be ordered as [minimum, maximum]")
        return self

    @property
    def max_count(self) -> int:
        wall_count = _DEAD_END_WALL_COUNT if self.pocket else 0
        return self.fixed[1] + self.pillars[1] + self.moving[1] + wall_count

    def to_record(self) -> Struct:
        fields = (self.fixed, self.pillars, self.moving, self.pocket)
        return np.array([fields], OBSTACLE_COUNTS_DTYPE)[0]


OBSTACLE_COUNTS_BY_WORLD_TYPE = {
    WorldType.STATIC: ObstacleCounts(),
    WorldType.DENSE: ObstacleCounts(fixed=(0, 0), pillars=(130, 130)),
    WorldType.DYNAMIC: ObstacleCounts(fixed=(25, 25), moving=(15, 15)),
    WorldType.DEADEND: ObstacleCounts(fixed=(15, 15), pocket=True),
}


def generate_worlds(count: int, seed: int, obstacle_counts: ObstacleCounts) -> list[World]:
    rng = np.random.default_rng(seed)
    worlds = []
    for index in range(count):
        episode_spec = np.zeros(1, EPISODE_SPEC_DTYPE)[0]
        obstacles = np.zeros(obstacle_counts.max_count, OBSTACLE_DTYPE)
        obstacle_count = generate_world(rng, obstacle_counts.to_record(), episode_spec, obstacles)
        worlds.append(World(f"generated-{seed}-{index}", episode_spec, obstacles[:obstacle_count]))
    return worlds


@kernel
def generate_world(
    rng: np.random.Generator, counts: Struct, episode_spec: Struct, obstacles: Struct
) -> int:
    """Fill `episode_spec` and the first rows of `obstacles`, and return the number of those rows.

    `counts` is an OBSTACLE_COUNTS_DTYPE record, and `obstacles` must hold its `max_count` rows.
    """
    _sample_episode_spec(rng, episode_spec)
    static_end = int(sample_uniform(rng, counts.static[0], counts.static[1] + 1))
    pillars_end = static_end + int(sample_uniform(rng, counts.pillars[0], counts.pillars[1] + 1))
    dynamic_end = pillars_end + int(sample_uniform(rng, counts.dynamic[0], counts.dynamic[1] + 1))
    intercept_probability = sample_uniform(rng, 0.3, 1.0)
    index = 0
    while index < dynamic_end:
        obstacle = obstacles[index]
        if index < static_end:
            _sample_static_obstacle(rng, obstacle)
        elif index < pillars_end:
            _sample_pillar(rng, obstacle, sample_uniform(rng, 0.3, 1.2))
        else:
            _sample_dynamic_obstacle(rng, obstacle)
            if rng.random() < intercept_probability:
                _set_collision_course(rng, obstacle, episode_spec)
        if _is_clear_of_endpoints(obstacle, episode_spec):  # otherwise it is sampled again
            index += 1
    if not counts.has_dead_end:
        return dynamic_end
    _sample_dead_end(rng, obstacles[dynamic_end:], episode_spec)
    return dynamic_end + _DEAD_END_WALL_COUNT


@kernel
def _sample_episode_spec(rng: np.random.Generator, episode_spec: Struct) -> None:
    episode_spec.start[2] = episode_spec.goal[2] = _FLIGHT_LEVEL_M
    episode_spec.fence[0, 2], episode_spec.fence[1, 2] = _FENCE_FLOOR_M, _FENCE_CEILING_M
    episode_spec.yaw = sample_uniform(rng, -math.pi, math.pi)
    episode_spec.time_limit = _TIME_LIMIT_S
    max_coordinate_m = _FENCE_HALF_WIDTH_M - _ENDPOINT_FENCE_MARGIN_M
    while True:
        for axis in range(2):
            episode_spec.fence[0, axis] = -_FENCE_HALF_WIDTH_M
            episode_spec.fence[1, axis] = _FENCE_HALF_WIDTH_M
            episode_spec.start[axis] = sample_uniform(rng, -max_coordinate_m, max_coordinate_m)
            episode_spec.goal[axis] = sample_uniform(rng, -max_coordinate_m, max_coordinate_m)
        if compute_distance(episode_spec.start, episode_spec.goal) >= _MIN_LEG_LENGTH_M:
            return


@kernel
def _sample_static_obstacle(rng: np.random.Generator, obstacle: Struct) -> None:
    type_quantile = rng.random()
    radius = sample_uniform(rng, 0.1, 0.8)
    length = sample_uniform(rng, 0.4, 3.5)
    width = sample_uniform(rng, 0.2, 2.0)
    height = _FLIGHT_LEVEL_M + sample_uniform(rng, -1.2, 1.2)
    if type_quantile < 0.5:
        _sample_pillar(rng, obstacle, 2 * radius)
    elif type_quantile < 0.75:  # wall
        _init_obstacle(rng, obstacle, BOX, (length, width, _FULL_HEIGHT_M), _FULL_HEIGHT_M / 2)
    elif type_quantile < 0.85:  # crate, whose top is near the flight level
        _init_obstacle(rng, obstacle, BOX, (length, width, height), height / 2)
    elif type_quantile < 0.97:  # horizontal beam
        thickness = sample_uniform(rng, 0.25, 0.5)
        size = (sample_uniform(rng, 1.5, 4.5), thickness, thickness)
        _init_obstacle(rng, obstacle, BOX, size, height)
    else:
        diameter = 2 * radius + 0.4
        _init_obstacle(rng, obstacle, SPHERE, (diameter, diameter, diameter), height)


@kernel
def _sample_pillar(rng: np.random.Generator, obstacle: Struct, diameter_m: float) -> None:
    size_m = (diameter_m, diameter_m, _FULL_HEIGHT_M)
    _init_obstacle(rng, obstacle, CYLINDER, size_m, _FULL_HEIGHT_M / 2)


@kernel
def _sample_dynamic_obstacle(rng: np.random.Generator, obstacle: Struct) -> None:
    if rng.random() < 0.75:
        _sample_pillar(rng, obstacle, sample_uniform(rng, 0.3, 1.1))
    else:  # a flat box at the flight level, like an aircraft
        size = (
            sample_uniform(rng, 0.6, 2.2),
            sample_uniform(rng, 1.0, 3.5),
            sample_uniform(rng, 0.25, 0.6),
        )
        _init_obstacle(rng, obstacle, BOX, size, _FLIGHT_LEVEL_M)
    speed_m_s = sample_uniform(rng, 0.3, 1.6)
    heading_rad = sample_uniform(rng, -math.pi, math.pi)
    obstacle.velocity[0] = speed_m_s * math.cos(heading_rad)
    obstacle.velocity[1] = speed_m_s * math.sin(heading_rad)
    path_length_m = sample_uniform(rng, 3.0, 20.0)
    obstacle.reversal_interval = path_length_m / speed_m_s


@kernel
def _set_collision_course(rng: np.random.Generator, obstacle: Struct, episode_spec: Struct) -> None:
    """Shift a dynamic obstacle so that it intercepts a vehicle that flies straight to the goal."""
    start_m, goal_m = episode_spec.start, episode_spec.goal
    leg_fraction = sample_uniform(rng, 0.1, 1.0)
    vehicle_speed_m_s = sample_uniform(rng, 1.3, 2.0)
    intercept_time_s = 0.5 + leg_fraction * compute_distance(start_m, goal_m) / vehicle_speed_m_s
    travel_time_s = compute_travel_time_s(obstacle, intercept_time_s)
    for axis in range(2):
        intercept_m = start_m[axis] + leg_fraction * (goal_m[axis] - start_m[axis])
        obstacle.centre[axis] = intercept_m - travel_time_s * obstacle.velocity[axis]


@kernel
def _sample_dead_end(rng: np.random.Generator, walls: Struct, episode_spec: Struct) -> None:
    """Fill the first three `walls` with a U across the leg that opens towards the start."""
    start_m, goal_m = episode_spec.start, episode_spec.goal
    leg_east_m, leg_north_m = goal_m[0] - start_m[0], goal_m[1] - start_m[1]
    while True:
        yaw_rad = math.atan2(leg_north_m, leg_east_m) + sample_uniform(rng, -0.3, 0.3)
        width = sample_uniform(rng, 5.0, 13.0)
        depth = sample_uniform(rng, 3.0, 9.0)
        leg_fraction = sample_uniform(rng, 0.45, 0.8)
        lateral_offset = sample_uniform(rng, -0.2, 0.2) * width
        is_clear = True
        for side in range(-1, 2):  # right, back and left
            wall = walls[side + 1]
            if side:
                size = (depth, _DEAD_END_WALL_THICKNESS_M, _FULL_HEIGHT_M)
            else:
                size = (_DEAD_END_WALL_THICKNESS_M, width, _FULL_HEIGHT_M)
            _init_obstacle(rng, wall, BOX, size, _FULL_HEIGHT_M / 2)
            x, y = rotate_2d(-abs(side) * depth / 2, lateral_offset + side * width / 2, yaw_rad)
            wall.centre[0] = start_m[0] + leg_fraction * leg_east_m + x
            wall.centre[1] = start_m[1] + leg_fraction * leg_north_m + y
            wall.yaw = yaw_rad
            is_clear &= _is_clear_of_endpoints(wall, episode_spec)
        if is_clear:
            return


@kernel
def _init_obstacle(
    rng: np.random.Generator,
    obstacle: Struct,
    shape: int,
    size_m: tuple[float, float, float],
    centre_height_m: float,
) -> None:
    """Make `obstacle` static, with a random yaw and horizontal position."""
    obstacle.shape = np.int64(shape)
    obstacle.yaw = sample_uniform(rng, 0.0, math.pi)
    obstacle.reversal_interval = 0.0
    for axis in range(3):
        obstacle.half_size[axis] = size_m[axis] / 2
        obstacle.velocity[axis] = 0.0
        obstacle.centre[axis] = sample_uniform(rng, -_FENCE_HALF_WIDTH_M, _FENCE_HALF_WIDTH_M)
    obstacle.centre[2] = centre_height_m


@kernel
def _is_clear_of_endpoints(obstacle: Struct, episode_spec: Struct) -> bool:
    """Return whether the obstacle leaves the start and the goal their horizontal clearance.

    Its height is ignored, so that a vehicle can take off to the start and land from the goal.
    """
    centre_height_m = obstacle.centre[2]
    obstacle.centre[2] = _FLIGHT_LEVEL_M
    distance_m = compute_surface_distance(obstacle, episode_spec.goal, 0.0, _ENDPOINT_CLEARANCE_M)
    for time_s in (0.0, _START_GRACE_PERIOD_S / 2, _START_GRACE_PERIOD_S):
        start_distance_m = compute_surface_distance(
            obstacle, episode_spec.start, time_s, _ENDPOINT_CLEARANCE_M
        )
        distance_m = min(distance_m, start_distance_m)
    obstacle.centre[2] = centre_height_m
    return distance_m >= _ENDPOINT_CLEARANCE_M
