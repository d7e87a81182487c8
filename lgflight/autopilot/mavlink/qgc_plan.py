"""Reads QGroundControl .plan files."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lgflight.autopilot.mavlink.dialect import mavlink
from lgflight.core.errors import LgflightError
from lgflight.core.files import read_text
from lgflight.mission.plan import (
    CoordinateFrame,
    GeofenceZone,
    MissionPlan,
    Waypoint,
    validate_latitude_longitude,
)

MAX_PLAN_SIZE_MB = 10
MAX_PLAN_ITEMS = 5000
MAX_GEOFENCE_VERTICES = 1000

_COORDINATE_FRAMES = {
    mavlink.MAV_FRAME_GLOBAL: CoordinateFrame.ABOVE_MEAN_SEA_LEVEL,
    mavlink.MAV_FRAME_GLOBAL_INT: CoordinateFrame.ABOVE_MEAN_SEA_LEVEL,
    mavlink.MAV_FRAME_GLOBAL_RELATIVE_ALT: CoordinateFrame.ABOVE_HOME,
    mavlink.MAV_FRAME_GLOBAL_RELATIVE_ALT_INT: CoordinateFrame.ABOVE_HOME,
}
_CAMERA_COMMAND_KEYWORDS = ("IMAGE", "VIDEO", "CAMERA", "CAM_TRIGG", "DIGICAM", "GIMBAL", "MOUNT")
_FINAL_COMMANDS = ("NAV_LAND", "NAV_RETURN_TO_LAUNCH")
_CIRCLE_VERTEX_COUNT = 32
_UNCHANGED = math.nan  # a waypoint coordinate that keeps its previous value


def read_plan(path: Path) -> MissionPlan:
    try:
        document = json.loads(read_text(path, MAX_PLAN_SIZE_MB))
        if document["fileType"] != "Plan":
            raise ValueError(f"its fileType is {document['fileType']!r}")
        waypoints, skipped = _read_mission(document["mission"])
        zones = tuple(_read_zones(document.get("geoFence") or {}))
    except LgflightError as error:
        raise LgflightError(f"{path}: {error}") from None
    except KeyError as error:
        raise LgflightError(f"{path}: not a QGroundControl plan: {error} is missing") from None
    except (AttributeError, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise LgflightError(f"{path}: not a QGroundControl plan: {error}") from None
    if not waypoints:
        raise LgflightError(f"{path}: holds no waypoints")
    vertex_count = sum(
        _CIRCLE_VERTEX_COUNT if zone.radius_m else len(zone.corners_deg) for zone in zones
    )
    if vertex_count > MAX_GEOFENCE_VERTICES:
        raise LgflightError(f"{path}: its geofence has more than {MAX_GEOFENCE_VERTICES:,} corners")
    return MissionPlan(tuple(waypoints), zones, tuple(dict.fromkeys(skipped)))


def _read_mission(mission: dict[str, Any]) -> tuple[list[Waypoint], list[str]]:
    waypoints, skipped, has_ended = [], [], False
    speed_m_s = math.inf
    for number, item in enumerate(_iter_simple_items(mission["items"]), 1):
        command_entry = mavlink.enums["MAV_CMD"].get(item["command"])
        command = (
            command_entry.name.removeprefix("MAV_CMD_")
            if command_entry
            else f"command {item['command']}"
        )
        name = f"item {number} ({command})"
        values = [math.nan if value is None else float(value) for value in item["params"]]
        if number > MAX_PLAN_ITEMS:
            raise LgflightError(f"has more than {MAX_PLAN_ITEMS:,} items")
        if any(word in command for word in _CAMERA_COMMAND_KEYWORDS):
            skipped.append(command)
        elif has_ended:
            raise LgflightError(f"{name} cannot be flown: it follows a landing or a return")
        elif item.get("autoContinue") is False:
            raise LgflightError(f"{name} cannot be flown: it waits for a command to go on")
        elif command == "DO_CHANGE_SPEED":
            _, requested_m_s, *_ = values  # -1 changes nothing, and -2 is the default
            speed_m_s = (
                requested_m_s
                if requested_m_s > 0
                else math.inf
                if requested_m_s == -2
                else speed_m_s
            )
        else:
            waypoints.append(_parse_waypoint(name, command, item["frame"], values, speed_m_s))
            has_ended = command in _FINAL_COMMANDS
    return waypoints, skipped


def _iter_simple_items(items: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for item in items:
        if item["type"] == "SimpleItem":
            yield item
        elif nested := item.get("TransectStyleComplexItem", {}).get("Items"):
            yield from nested
        else:
            raise LgflightError(f"the {item['complexItemType']} item cannot be flown")


def _parse_waypoint(
    name: str, command: str, frame: int, values: list[float], speed_m_s: float
) -> Waypoint:
    if command == "NAV_RETURN_TO_LAUNCH":
        return Waypoint(
            name, (_UNCHANGED, _UNCHANGED, _UNCHANGED), uses_home_position=True, speed_m_s=speed_m_s
        )
    if command not in ("NAV_WAYPOINT", "NAV_LOITER_TIME", "NAV_TAKEOFF", "NAV_LAND"):
        raise LgflightError(f"{name} cannot be flown")
    wait_s, _, _, _, latitude_deg, longitude_deg, height_m = values
    if command == "NAV_LAND":
        return Waypoint(
            name, (*_validate_coordinates(name, *values[4:6]), _UNCHANGED), speed_m_s=speed_m_s
        )
    if frame not in _COORDINATE_FRAMES:
        raise LgflightError(f"{name} cannot be flown: its height is not above home or the sea")
    if not math.isfinite(height_m):
        raise LgflightError(f"{name} has no height")
    if command == "NAV_TAKEOFF":
        return Waypoint(
            name, (_UNCHANGED, _UNCHANGED, height_m), _COORDINATE_FRAMES[frame], climb_only=True
        )
    coordinates = (*_validate_coordinates(name, latitude_deg, longitude_deg), height_m)
    return Waypoint(
        name, coordinates, _COORDINATE_FRAMES[frame], wait_s=max(0.0, wait_s), speed_m_s=speed_m_s
    )


def _validate_coordinates(
    name: str, latitude_deg: float, longitude_deg: float
) -> tuple[float, float]:
    validate_latitude_longitude(latitude_deg, longitude_deg, name)
    return latitude_deg, longitude_deg


def _read_zones(fence: dict[str, Any]) -> Iterator[GeofenceZone]:
    def make_zone(
        corners: list[list[float]], inclusion: object, radius_m: float = 0.0
    ) -> GeofenceZone:
        if not isinstance(inclusion, bool):
            raise ValueError("a zone's inclusion is neither true nor false")
        corners_deg = np.array(
            [_validate_coordinates("the geofence", *corner) for corner in corners], float
        )
        if not (0 < radius_m < math.inf or len(corners) >= 3):
            raise LgflightError("a zone of the geofence has no area")
        return GeofenceZone(corners_deg, inclusion, radius_m)

    if fence.get("polygon"):  # version 1 of the geofence format
        yield make_zone(fence["polygon"], True)
    for entry in fence.get("polygons", ()):
        yield make_zone(entry["polygon"], entry["inclusion"])
    for entry in fence.get("circles", ()):
        yield make_zone([entry["circle"]["center"]], entry["inclusion"], entry["circle"]["radius"])
