"""The options with which a user selects a task's worlds and missions.

Each field is named after its command-line flag. A task lists the ones that it accepts.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True, slots=True)
class WorldOptions:
    """The task-specific options of `eval` and `sim`."""

    scenarios: Path | None = None
    kind: str | None = None
    world: Path | None = None  # a mesh, a scan or an SDF world
    level: float | None = None  # m: the flight altitude in a mesh or a scan
    start: str | None = None
    goal: str | None = None
    target: str | None = None
    occlusions: bool = False
    heights: str | None = None
    minutes: float | None = None
    no_map: bool = False


@dataclass(frozen=True, slots=True)
class MissionOptions:
    """The task-specific options of `fly` and `doctor`."""

    goal: str | None = None
    goal_lat_lon: str | None = None
    plan: Path | None = None
    detector: str | None = None
    heights: str | None = None
    class_: str | None = None
    marker: int | None = None
    pixel: str | None = None
    keep_away: float | None = None  # m
    minutes: float | None = None


@dataclass(frozen=True, slots=True)
class PilotOptions:
    use_safety_filter: bool = True
    use_planner: bool = True
    # From `TaskSpec.get_pilot_settings`, or from a log's header in a replay.
    settings: dict[str, Any] = field(default_factory=dict)
