"""The operator's request for `track`, and the mission that converts it to legs."""

import math
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from lgflight.control.pilot import Pilot
from lgflight.core.errors import LgflightError
from lgflight.core.parsing import MIN_HEIGHT_SPAN_M
from lgflight.core.reasons import Fault, Reason
from lgflight.core.records import Leg, State
from lgflight.mission.plan import GeodeticOrigin
from lgflight.mission.waypoint_sequencer import detect_home_shift
from lgflight.perception.vision.target_tracker import Wanted
from lgflight.safety.standoff import DEFAULT_STANDOFF_M, compute_min_horizontal_distance_m
from lgflight.vehicle.config import FlightEnvelope

_FENCE_MARGIN_M = 1.0  # from the fence to the start position and to the flight level
_ALTITUDE_TOLERANCE_M = 0.5  # within it of the flight level, no vertical leg is needed
_VERTICAL_LEG_MARGIN_M = 2.5  # from a vertical leg to its fence


@dataclass(frozen=True, slots=True)
class TrackOptions:
    """The settings of a `TrackPilot`. The field names are stored in a log's header.

    Raises `LgflightError` for an invalid field, and converts numbers to built-in types.
    """

    wanted: Wanted = field(default_factory=Wanted)  # the target selector
    keep_away_m: float = DEFAULT_STANDOFF_M  # the stand-off distance

    def __post_init__(self) -> None:
        object.__setattr__(self, "wanted", _validate_target_selector(self.wanted))
        if not (_is_number(self.keep_away_m) and 0 < self.keep_away_m < math.inf):
            raise LgflightError(
                f"keep_away_m must be a positive, finite number, not {self.keep_away_m!r}"
            )
        object.__setattr__(self, "keep_away_m", float(self.keep_away_m))


@dataclass(frozen=True, slots=True, kw_only=True)
class Brief(TrackOptions):
    """A tracking request: all that the operator specifies for `track`."""

    detector: str  # a marker family, an ONNX model, or a udp:// URL
    heights_m: tuple[float, float]  # the minimum and maximum above home
    seconds: float = math.inf  # how long to follow the target

    def __post_init__(self) -> None:
        TrackOptions.__post_init__(self)
        if not (isinstance(self.detector, str) and self.detector.strip()):
            raise LgflightError(f"detector must be a non-empty string, not {self.detector!r}")
        min_height_m, max_height_m = heights_m = _validate_pair("heights_m", self.heights_m)
        if min_height_m <= 0 or max_height_m - min_height_m < MIN_HEIGHT_SPAN_M:
            raise LgflightError(
                f"heights_m must be a positive minimum and a maximum at least "
                f"{MIN_HEIGHT_SPAN_M:g} m above it, not ({min_height_m:g}, {max_height_m:g})"
            )
        if not (_is_number(self.seconds) and self.seconds > 0):
            raise LgflightError(f"seconds must be a positive number, not {self.seconds!r}")
        object.__setattr__(self, "heights_m", heights_m)
        object.__setattr__(self, "seconds", float(self.seconds))


class TrackMission:
    """Follows at the handover altitude, after a vertical leg if that is outside `heights_m`."""

    def __init__(
        self, brief: Brief, state: State, home: GeodeticOrigin | None, envelope: FlightEnvelope
    ) -> None:
        """Raise if `brief` cannot be flown from `state`. Assumes ground level with home."""
        if home is None:
            raise LgflightError("PX4 has no home position yet, which gives the ground's height")
        self._legs = _make_legs(brief, state, home, envelope)
        self._home = home
        self._duration_s = brief.seconds
        self._has_begun = False
        self._end_time_s = math.inf
        self._is_target_lost = False
        self.is_finished = False

    def drop_vertical_legs(self) -> Self:
        """Remove the climb or descent, whose end an operator in shadow mode never reaches."""
        self._legs = self._legs[-1:]
        return self

    def update(self, pilot: Pilot, state: State) -> None:
        """Give `pilot` its next leg if one is due. Call before each control step."""
        if self._legs and (pilot.arrived or not self._has_begun):
            pilot.begin(self._legs.pop(0))
            self._has_begun = True
            if not self._legs:
                self._end_time_s = state.time_s + self._duration_s
        self.is_finished = state.time_s >= self._end_time_s
        self._is_target_lost = not pilot.has_leg and pilot.idle_reason == Reason.TARGET_LOST

    def get_fault(self, state: State, home: GeodeticOrigin | None) -> str | None:
        """Return why the mission cannot continue, or None."""
        return Fault.TARGET_LOST if self._is_target_lost else detect_home_shift(self._home, home)


def _make_legs(
    brief: Brief, state: State, home: GeodeticOrigin, envelope: FlightEnvelope
) -> list[Leg]:
    """Return the tracking leg, preceded by a vertical leg if one is needed."""
    min_height_m, max_height_m = brief.heights_m
    if min_height_m < envelope.lowest_m or max_height_m > envelope.highest_m:
        raise LgflightError(
            f"heights of {min_height_m:g} to {max_height_m:g} m are outside bounds.lowest_m and "
            f"highest_m, which allow {envelope.lowest_m:g} to {envelope.highest_m:g}"
        )
    half_width_m = envelope.range_m / math.sqrt(2)  # so that the fence's corners are in range too
    position_m, ground_m = state.position_m, home.position_m[2]
    if np.abs(position_m - home.position_m)[:2].max() > half_width_m - _FENCE_MARGIN_M:
        raise LgflightError(f"the vehicle is outside the {half_width_m:.0f} m around home")
    fence_m = home.position_m + np.array(
        [[-half_width_m, -half_width_m, min_height_m], [half_width_m, half_width_m, max_height_m]]
    )
    altitude_m = np.clip(position_m[2], *fence_m[:, 2] + (_FENCE_MARGIN_M, -_FENCE_MARGIN_M))
    goal_m = np.array([*position_m[:2], altitude_m])
    tracking_leg = Leg(goal_m, fence_m, state.reset_count, ground_m=ground_m)
    if not abs(altitude_m - position_m[2]) > _ALTITUDE_TOLERANCE_M:
        return [tracking_leg]

    if brief.wanted.pixel:
        raise LgflightError(
            "to select a target by pixel, hand over within the heights of "
            f"{min_height_m:g} to {max_height_m:g} m"
        )
    is_descent = altitude_m < position_m[2]
    if is_descent and compute_min_horizontal_distance_m(altitude_m - ground_m, brief.keep_away_m):
        raise LgflightError(
            f"will not descend over the target: a height of {altitude_m - ground_m:g} m is within "
            f"the stand-off of {brief.keep_away_m:g} m"
        )
    margins_m = np.array([[-_VERTICAL_LEG_MARGIN_M], [_VERTICAL_LEG_MARGIN_M]])
    vertical_fence_m = np.sort([position_m, goal_m], axis=0) + margins_m
    return [replace(tracking_leg, fence_m=vertical_fence_m, vertical=True), tracking_leg]


def _validate_target_selector(selector: object) -> Wanted:
    if not isinstance(selector, Wanted):
        raise LgflightError(f"wanted must be a Wanted, not {selector!r}")
    label, marker, pixel = selector.label, selector.marker, selector.pixel
    if not isinstance(label, str | None):
        raise LgflightError(f"wanted.label must be a string, not {label!r}")
    if marker is not None and not (_is_number(marker, Integral) and marker >= 0):
        raise LgflightError(f"wanted.marker must be a non-negative integer, not {marker!r}")
    return Wanted(
        label,
        None if marker is None else int(marker),
        None if pixel is None else _validate_pair("wanted.pixel", pixel),
    )


def _validate_pair(name: str, pair: Any) -> tuple[float, float]:
    values = pair.tolist() if isinstance(pair, np.ndarray) else pair
    is_pair = isinstance(values, tuple | list) and len(values) == 2
    if not (is_pair and all(_is_number(value) and math.isfinite(value) for value in values)):
        raise LgflightError(f"{name} must be two finite numbers, not {values!r}")
    return float(values[0]), float(values[1])


def _is_number(value: object, number_type: type = Real) -> bool:
    return isinstance(value, number_type) and not isinstance(value, bool)
