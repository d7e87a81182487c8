"""A world: obstacles, and the start, goal, fence and time limit of an episode among them.

Positions are in the world frame, with the ground at z = 0.
"""

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from lgflight.core.array_types import Floats, Struct
from lgflight.core.jit import inline_kernel, kernel
from lgflight.core.records import Leg, State
from lgflight.core.transforms import compute_distance, rotate_2d

# Values of an obstacle's `shape`.
CYLINDER = 0  # upright
BOX = 1
SPHERE = 2

_BASE_TIME_LIMIT_S = 30
_MIN_MEAN_SPEED_M_S = 0.5

OBSTACLE_DTYPE = np.dtype(
    [
        ("shape", np.int64),
        ("centre", float, 3),  # m, at time zero
        ("half_size", float, 3),  # m; a radius is repeated on each of its axes
        ("yaw", float),  # rad
        ("velocity", float, 3),  # m/s
        ("reversal_interval", float),  # s; zero for a static obstacle
    ],
    align=True,
)
EPISODE_SPEC_DTYPE = np.dtype(
    [
        ("start", float, 3),  # m
        ("yaw", float),  # rad, at the start
        ("goal", float, 3),  # m
        ("fence", float, (2, 3)),  # m: the minimum and the maximum corner
        ("time_limit", float),  # s
    ],
    align=True,
)


class Outcome(IntEnum):
    FLYING = 0
    SUCCESS = 1
    COLLISION = 2
    OUT_OF_BOUNDS = 3
    TIMEOUT = 4


@dataclass(frozen=True, slots=True)
class World:
    name: str | int
    episode_spec: Struct  # EPISODE_SPEC_DTYPE
    obstacles: Struct  # (M,) OBSTACLE_DTYPE

    def make_leg(self) -> Leg:
        """Return the goal and the fence, which are all that a pilot is given."""
        return Leg(self.episode_spec["goal"], self.episode_spec["fence"])

    def make_leg_in_estimator_frame(self, estimate: State, true_position_m: Floats) -> Leg:
        """Return the leg in the frame in which `true_position_m` is `estimate.position_m`."""
        offset_m = estimate.position_m - true_position_m
        goal_m = self.episode_spec["goal"] + offset_m
        fence_m = self.episode_spec["fence"] + offset_m
        return Leg(goal_m, fence_m, estimate.reset_count, ground_m=offset_m[2])


def compute_time_limit_s(leg_length_m: float) -> float:
    """Return a time limit that allows for detours on a leg of this straight-line length."""
    return _BASE_TIME_LIMIT_S + leg_length_m / _MIN_MEAN_SPEED_M_S


@inline_kernel
def compute_travel_time_s(obstacle: Struct, time_s: float) -> float:
    """Return the time that, multiplied by the obstacle's velocity, gives its displacement.

    A dynamic obstacle reverses along a line, so this is a triangle wave of `time_s`.
    """
    interval_s = obstacle.reversal_interval
    if interval_s > 0:
        return float(interval_s - abs(time_s % (2 * interval_s) - interval_s))
    return 0.0


@inline_kernel
def compute_obstacle_offset(
    obstacle: Struct, point_m: Floats, time_s: float
) -> tuple[float, float, float]:
    """Return the vector from the obstacle's centre at `time_s` to `point_m`."""
    travel_time_s = compute_travel_time_s(obstacle, time_s)
    return (
        point_m[0] - obstacle.centre[0] - travel_time_s * obstacle.velocity[0],
        point_m[1] - obstacle.centre[1] - travel_time_s * obstacle.velocity[1],
        point_m[2] - obstacle.centre[2] - travel_time_s * obstacle.velocity[2],
    )


@kernel
def compute_displacements(obstacles: Struct, time_s: float) -> Floats:
    """Return the (M, 3) displacements of the obstacles since time zero, in metres."""
    displacements_m = np.empty((len(obstacles), 3))
    for index in range(len(obstacles)):
        x, y, z = compute_obstacle_offset(obstacles[index], obstacles[index].centre, time_s)
        displacements_m[index, 0], displacements_m[index, 1], displacements_m[index, 2] = -x, -y, -z
    return displacements_m


@inline_kernel
def compute_surface_distance(
    obstacle: Struct, point_m: Floats, time_s: float, max_range_m: float
) -> float:
    """Return the distance from `point_m` to the obstacle's surface, or zero inside it.

    Returns infinity if a bounding test shows that the distance exceeds `max_range_m`.
    """
    x, y, z = compute_obstacle_offset(obstacle, point_m, time_s)
    half_x, half_y, half_z = obstacle.half_size[0], obstacle.half_size[1], obstacle.half_size[2]
    if x * x + y * y > (max_range_m + half_x + half_y) ** 2:
        return math.inf
    if obstacle.shape == SPHERE:
        return float(max(math.sqrt(x * x + y * y + z * z) - half_x, 0.0))
    if obstacle.shape == CYLINDER:
        horizontal_squared = max(math.sqrt(x * x + y * y) - half_x, 0.0) ** 2
    else:
        x, y = rotate_2d(x, y, -obstacle.yaw)
        horizontal_squared = max(abs(x) - half_x, 0.0) ** 2 + max(abs(y) - half_y, 0.0) ** 2
    return math.sqrt(horizontal_squared + max(abs(z) - half_z, 0.0) ** 2)


@kernel
def compute_clearance(
    obstacles: Struct, point_m: Floats, time_s: float, max_range_m: float
) -> float:
    """Return the distance from `point_m` to the nearest obstacle, capped at `max_range_m`."""
    clearance_m = max_range_m
    for index in range(len(obstacles)):
        distance_m = compute_surface_distance(obstacles[index], point_m, time_s, clearance_m)
        clearance_m = min(clearance_m, distance_m)
    return clearance_m


@kernel
def compute_outcome(
    episode_spec: Struct,
    position_m: Floats,
    time_s: float,
    clearance_m: float,
    goal_radius_m: float,
) -> int:
    """Return the `Outcome` value for a vehicle whose surface is `clearance_m` from any obstacle."""
    if clearance_m < 0:
        return Outcome.COLLISION.value
    for axis in range(3):
        if not episode_spec.fence[0, axis] <= position_m[axis] <= episode_spec.fence[1, axis]:
            return Outcome.OUT_OF_BOUNDS.value
    if compute_distance(position_m, episode_spec.goal) <= goal_radius_m:
        return Outcome.SUCCESS.value
    return Outcome.TIMEOUT.value if time_s >= episode_spec.time_limit else Outcome.FLYING.value
