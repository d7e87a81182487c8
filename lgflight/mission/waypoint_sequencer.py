"""Turns a plan into legs in the estimator's frame, and gives them to a pilot in turn."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lgflight.control.pilot import Pilot
from lgflight.core.array_types import Floats
from lgflight.core.errors import LgflightError
from lgflight.core.reasons import Fault, Reason
from lgflight.core.records import Leg, State
from lgflight.mission.geofence import GEOFENCE_CLEARANCE_M, Geofence
from lgflight.mission.plan import CoordinateFrame, GeodeticOrigin, MissionPlan, Waypoint
from lgflight.vehicle.config import FlightEnvelope

NO_PROGRESS_TIMEOUT_S = 60.0
_MIN_PROGRESS_M = 0.5
_DETOUR_MARGIN_M = np.array([15.0, 15.0, 2.5])  # from a leg's bounding box to its fence
_MAX_LEVEL_CHANGE_M = 0.5  # a greater change of altitude is a vertical leg
_MAX_HOME_SHIFT_M = 0.5
_ALTITUDE_MARGIN_M = 0.7  # from the envelope's altitude limits to the fence

# The idle reasons with which a pilot abandons its leg.
_PILOT_FAULTS: dict[str, Fault] = {
    Reason.NO_PATH: Fault.NO_PATH,
    Reason.TARGET_LOST: Fault.TARGET_LOST,
}


@dataclass(frozen=True, slots=True)
class RouteSegment:
    leg: Leg
    wait_s: float = 0.0  # at its end


def detect_home_shift(
    initial_home: GeodeticOrigin | None, home: GeodeticOrigin | None
) -> Fault | None:
    """Detect that the autopilot has moved home, as it does when its altitude has drifted."""
    if not (initial_home and home):
        return None
    shift_m = abs(home.position_m[2] - initial_home.position_m[2])
    return Fault.HOME_MOVED if shift_m > _MAX_HOME_SHIFT_M else None


class WaypointSequencer:
    """A `Mission` of level and vertical legs. Between two altitudes, it crosses at the higher."""

    def __init__(
        self,
        segments: Iterable[RouteSegment],
        home: GeodeticOrigin | None = None,
        geofence: Geofence | None = None,
        no_progress_timeout_s: float = NO_PROGRESS_TIMEOUT_S,
    ) -> None:
        self.segments = deque(segments)  # those not yet begun
        self.is_finished = False
        self._home = home
        self._geofence = geofence
        self._no_progress_timeout_s = no_progress_timeout_s
        self._segment: RouteSegment | None = None
        self._min_distance_m = math.inf  # to the current leg's goal
        self._progress_time_s = 0.0
        self._arrival_time_s = 0.0
        self._leg_fault: Fault | None = None
        self._is_advisory = False

    @classmethod
    def from_plan(
        cls, plan: MissionPlan, state: State, home: GeodeticOrigin | None, envelope: FlightEnvelope
    ) -> Self:
        """Raise if `plan` cannot be flown from `state`. Without `home`, use the local origin."""
        if home is None and not plan.is_local:
            raise LgflightError("the autopilot has no home position yet, which this goal needs")
        geofence = Geofence(plan.zones, home) if home and plan.zones else None
        builder = _RouteBuilder(home, geofence, envelope, state.reset_count)
        return cls(builder.build_segments(plan.waypoints, state.position_m), home, geofence)

    @classmethod
    def from_leg(
        cls, leg: Leg, start_m: Floats, no_progress_timeout_s: float = NO_PROGRESS_TIMEOUT_S
    ) -> Self:
        """Fly to the goal of `leg` as to a waypoint, but within the fence of `leg`."""
        segments = [
            RouteSegment(replace(leg, goal_m=goal_m, vertical=is_vertical))
            for goal_m, is_vertical in _split_path(start_m, (), leg.goal_m)
        ]
        return cls(segments, no_progress_timeout_s=no_progress_timeout_s)

    @property
    def is_stuck(self) -> bool:
        return self._leg_fault is not None

    def drop_vertical_legs(self) -> Self:
        self.segments = deque(segment for segment in self.segments if not segment.leg.vertical)
        self._is_advisory = True
        return self

    def update(self, pilot: Pilot, state: State) -> None:
        segment = self._segment
        if not pilot.arrived:
            self._arrival_time_s = state.time_s
        waited_s = state.time_s - self._arrival_time_s
        if segment is None or (pilot.arrived and waited_s >= segment.wait_s):
            self._begin_next_segment(pilot, state)
        elif not pilot.arrived:
            self._check_progress(pilot, state, segment.leg)

    def get_fault(self, state: State, home: GeodeticOrigin | None) -> Fault | None:
        if fault := detect_home_shift(self._home, home):
            return fault
        if self._geofence and self._geofence.is_breached(state.position_m):
            return Fault.GEOFENCE_BREACH
        return self._leg_fault

    def _begin_next_segment(self, pilot: Pilot, state: State) -> None:
        self.is_finished = not self.segments
        if self.segments:
            self._segment = self.segments.popleft()
            self._min_distance_m = math.inf
            self._progress_time_s = self._arrival_time_s = state.time_s
            pilot.begin(self._segment.leg)

    def _check_progress(self, pilot: Pilot, state: State, leg: Leg) -> None:
        distance_m = math.dist(state.position_m, leg.goal_m)
        if distance_m < self._min_distance_m - _MIN_PROGRESS_M:
            self._min_distance_m, self._progress_time_s = distance_m, state.time_s
        self._leg_fault = None if pilot.has_leg else _PILOT_FAULTS.get(pilot.idle_reason)
        if self._leg_fault and self._is_advisory:  # the operator did not follow the pilot's path
            pilot.begin(leg)
        if state.time_s - self._progress_time_s > self._no_progress_timeout_s:
            self._leg_fault = Fault.NO_PATH


def _split_path(
    start_m: Floats, corners_m: Iterable[Floats], goal_m: Floats
) -> Iterator[tuple[Floats, bool]]:
    """Yield the (3,) end of each leg through the (2,) `corners_m`, and whether it is vertical."""
    climb_m = goal_m[2] - start_m[2]
    is_descent = climb_m < -_MAX_LEVEL_CHANGE_M
    cruise_altitude_m = start_m[2] if is_descent else goal_m[2]
    if climb_m > _MAX_LEVEL_CHANGE_M:
        yield np.array([*start_m[:2], cruise_altitude_m]), True
    for corner_m in (*corners_m, goal_m[:2]):
        yield np.array([*corner_m, cruise_altitude_m]), False
    if is_descent:
        yield goal_m, True


@dataclass(frozen=True, slots=True)
class _RouteBuilder:
    """Converts waypoints to the estimator's frame, validates them, and fences their legs."""

    home: GeodeticOrigin | None
    geofence: Geofence | None
    envelope: FlightEnvelope
    reset_count: int

    @property
    def home_m(self) -> Floats:
        return self.home.position_m if self.home else np.zeros(3)

    def build_segments(self, waypoints: Iterable[Waypoint], start_m: Floats) -> list[RouteSegment]:
        self._check_geofence_clearance("the vehicle", start_m)
        segments: list[RouteSegment] = []
        for waypoint in waypoints:
            goal_m = self._resolve_position(waypoint, start_m)
            *legs, last_leg = self._build_legs(waypoint, start_m, goal_m)
            segments += [*map(RouteSegment, legs), RouteSegment(last_leg, waypoint.wait_s)]
            start_m = goal_m
        return segments

    def _resolve_position(self, waypoint: Waypoint, previous_m: Floats) -> Floats:
        coordinates, envelope = self._convert_to_local(waypoint), self.envelope
        position_m = np.where(np.isnan(coordinates), previous_m, coordinates)

        *offset_m, height_m = position_m - self.home_m
        if (range_m := math.hypot(*offset_m)) > envelope.range_m:
            raise LgflightError(
                f"{waypoint.name} is {range_m:,.0f} m from home; "
                f"bounds.range_m is {envelope.range_m:g}"
            )
        has_altitude = not np.isnan(coordinates[2])
        if has_altitude and not envelope.lowest_m <= round(height_m, 2) <= envelope.highest_m:
            raise LgflightError(
                f"{waypoint.name} is {height_m:.1f} m above home; bounds.lowest_m and highest_m "
                f"allow {envelope.lowest_m:g} to {envelope.highest_m:g}"
            )
        self._check_geofence_clearance(waypoint.name, position_m)
        if waypoint.climb_only:
            position_m[2] = max(position_m[2], previous_m[2])
        return position_m

    def _convert_to_local(self, waypoint: Waypoint) -> Floats:
        """Return the (3,) position in the estimator's frame, with NaN where it is unspecified."""
        coordinates, home = np.array(waypoint.coordinates), self.home
        if home is None or waypoint.coordinate_frame == CoordinateFrame.LOCAL:
            return coordinates
        height_m = coordinates[2]
        if waypoint.coordinate_frame == CoordinateFrame.ABOVE_MEAN_SEA_LEVEL:
            height_m -= home.altitude_m
        if waypoint.uses_home_position:
            horizontal_m = home.position_m[:2]
        else:
            horizontal_m = home.geodetic_to_local(coordinates[:2])
        return np.array([*horizontal_m, home.position_m[2] + height_m])

    def _check_geofence_clearance(self, name: str, position_m: Floats) -> None:
        if self.geofence and not self.geofence.has_clearance(position_m):
            raise LgflightError(
                f"{name} is not {GEOFENCE_CLEARANCE_M:g} m or more inside the geofence"
            )

    def _build_legs(self, waypoint: Waypoint, start_m: Floats, goal_m: Floats) -> Iterator[Leg]:
        corners_m = self.geofence.find_shortest_path(start_m, goal_m) if self.geofence else ()
        if corners_m is None:
            raise LgflightError(f"the geofence leaves no path to {waypoint.name}")
        for end_m, is_vertical in _split_path(start_m, corners_m, goal_m):
            fence_m = self._compute_fence(start_m, end_m)
            speed_m_s = math.inf if is_vertical else waypoint.speed_m_s
            ground_m = self.home_m[2]
            yield Leg(
                end_m, fence_m, self.reset_count, self.geofence, speed_m_s, is_vertical, ground_m
            )
            start_m = end_m

    def _compute_fence(self, start_m: Floats, end_m: Floats) -> Floats:
        """Return the (2, 3) lowest and highest corners of the box that a leg must stay in."""
        low_m = np.minimum(start_m, end_m) - _DETOUR_MARGIN_M
        high_m = np.maximum(start_m, end_m) + _DETOUR_MARGIN_M
        floor_m = min(self.home_m[2] + self.envelope.lowest_m, start_m[2]) - _ALTITUDE_MARGIN_M
        ceiling_m = max(self.home_m[2] + self.envelope.highest_m, start_m[2]) + _ALTITUDE_MARGIN_M
        low_m[2], high_m[2] = max(low_m[2], floor_m), min(high_m[2], ceiling_m)
        return np.array([low_m, high_m])
