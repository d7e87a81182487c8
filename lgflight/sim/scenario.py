"""Scenario files: JSON Lines with one world a line, in metres, east-north-up."""

import json
import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from lgflight.core.array_types import Floats
from lgflight.core.errors import LgflightError
from lgflight.core.files import read_lines
from lgflight.core.schema import Positive, Schema, normalize_key
from lgflight.sim.world import (
    BOX,
    CYLINDER,
    EPISODE_SPEC_DTYPE,
    OBSTACLE_DTYPE,
    SPHERE,
    World,
    compute_time_limit_s,
)

MAX_SCENARIO_FILE_MB = 100
MAX_OBSTACLE_COUNT = 10_000
_MAX_TIME_LIMIT_S = 3600
_MAX_LINE_LENGTH = 5_000_000
_FENCE_MARGIN_M = (15.0, 15.0, 2.5)  # around the leg of an empty world

Metres = Annotated[float, Field(ge=-1e5, le=1e5)]
Point = tuple[Metres, Metres, Metres]

_SHAPE_CODES = {"cylinder": CYLINDER, "box": BOX, "sphere": SPHERE}
_REQUIRED_KEYS_BY_SHAPE = {
    "cylinder": ("radius", "height"),
    "box": ("size",),
    "sphere": ("radius",),
}


class Obstacle(Schema):
    shape: Literal["cylinder", "box", "sphere"]
    center: Point
    radius: Positive = 0.0
    height: Positive = 0.0
    size: tuple[Positive, Positive, Positive] = (0.0, 0.0, 0.0)
    yaw_deg: float = 0.0
    velocity: Point = (0.0, 0.0, 0.0)  # m/s
    turn_after_s: Positive = 0.0  # reversal interval of a dynamic obstacle

    @model_validator(mode="after")
    def _check_required_keys(self) -> Self:
        for key in _REQUIRED_KEYS_BY_SHAPE[self.shape]:
            if key not in self.model_fields_set:
                raise ValueError(f"a {self.shape} needs {key}")
        if any(self.velocity) and not self.turn_after_s:
            raise ValueError(f"an obstacle with velocity {list(self.velocity)} needs turn_after_s")
        return self

    def to_record(self) -> tuple[Any, ...]:
        """Return the fields of an OBSTACLE_DTYPE record."""
        half_size = {
            "cylinder": (self.radius, self.radius, self.height / 2),
            "box": tuple(side / 2 for side in self.size),
            "sphere": (self.radius,) * 3,
        }[self.shape]
        shape_code, yaw_rad = _SHAPE_CODES[self.shape], math.radians(self.yaw_deg)
        return shape_code, self.center, half_size, yaw_rad, self.velocity, self.turn_after_s


class ScenarioBounds(Schema):
    """The corners of an axis-aligned fence."""

    min: Point
    max: Point

    def contains_point(self, point: Point) -> bool:
        return all(low <= x <= high for low, x, high in zip(self.min, point, self.max, strict=True))


class Scenario(Schema):
    """One line of a scenario file."""

    id: str | int
    time_limit_s: Annotated[float, Field(gt=0, le=_MAX_TIME_LIMIT_S)]
    bounds: ScenarioBounds
    start: Point
    yaw_deg: float  # anticlockwise from east
    goal: Point
    obstacles: Annotated[list[Obstacle], Field(max_length=MAX_OBSTACLE_COUNT)]

    @model_validator(mode="after")
    def _check_endpoints(self) -> Self:
        for name, point in (("start", self.start), ("goal", self.goal)):
            if not self.bounds.contains_point(point):
                raise ValueError(
                    f"the {name} is outside the bounds: {list(point)} is not between "
                    f"{list(self.bounds.min)} and {list(self.bounds.max)}"
                )
            if point[2] < 0:
                raise ValueError(f"the {name} is under the ground: z = {point[2]:g} m, and z is up")
        return self

    def world(self) -> World:
        """Convert the scenario to the records that the simulator uses."""
        fence_m = (self.bounds.min, self.bounds.max)
        fields = (self.start, math.radians(self.yaw_deg), self.goal, fence_m, self.time_limit_s)
        obstacles = np.array([obstacle.to_record() for obstacle in self.obstacles], OBSTACLE_DTYPE)
        return World(self.id, np.array([fields], EPISODE_SPEC_DTYPE)[0], obstacles)


def make_empty_world(name: str, start_m: Floats, goal_m: Floats) -> World:
    """Return a world with no obstacles, whose fence and time limit allow for detours."""
    endpoints_m = np.array([start_m, goal_m])
    fence_min_m = endpoints_m.min(axis=0) - _FENCE_MARGIN_M
    fence_max_m = endpoints_m.max(axis=0) + _FENCE_MARGIN_M
    fence_min_m[2] = max(fence_min_m[2], 0.0)
    east_m, north_m, _ = goal_m - start_m
    table = {
        "id": name,
        "time_limit_s": min(compute_time_limit_s(math.dist(start_m, goal_m)), _MAX_TIME_LIMIT_S),
        "bounds": {"min": fence_min_m.tolist(), "max": fence_max_m.tolist()},
        "start": start_m.tolist(),
        "yaw_deg": math.degrees(math.atan2(north_m, east_m)),
        "goal": goal_m.tolist(),
        "obstacles": [],
    }
    return Scenario.parse(table, "the leg").world()


def read_worlds(path: Path, max_count: int | None = None) -> list[World]:
    """Read the worlds of a scenario file: all of them, or the first `max_count`."""
    worlds: dict[str | int, World] = {}
    for line_number, line in enumerate(read_lines(path, MAX_SCENARIO_FILE_MB, _MAX_LINE_LENGTH), 1):
        if len(worlds) == max_count:
            break
        if not line.strip():
            continue
        location = f"{path}: line {line_number}"
        world = _parse_line(line, location)
        if world.name in worlds:
            raise LgflightError(f"{location}: the id {world.name!r} is used twice")
        worlds[world.name] = world
    if not worlds:
        raise LgflightError(f"{path}: holds no scenarios")
    return list(worlds.values())


def _parse_line(line: str, location: str) -> World:
    try:
        table = json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "it is nested too deeply, or a number is too long")
        raise LgflightError(f"{location}: not one JSON object on one line: {cause}") from None
    if isinstance(table, dict):
        # Every key is required, so an unknown one is the author's metadata and not a misspelling.
        table = {key: table[key] for key in table if normalize_key(key) in Scenario.model_fields}
    return Scenario.parse(table, location).world()
