"""Validates the arguments of `Pilot.step` and converts them to their canonical types.

Kernels check no bounds and are compiled for one array layout, and the flight log has a fixed
schema, so no argument reaches either unchecked.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lgflight.core.array_types import Floats
from lgflight.core.records import SWEEP_WEDGE_COUNT, TICK_S, Detection, Frame, Scan, Sighting, State

# Magnitudes that no multirotor reaches. Larger ones would overflow in the kernels, or make a
# stopping trajectory arbitrarily long.
_MAX_POSITION_M = 1e8
_MAX_VELOCITY_M_S = 1e3
_MAX_ANGLE_RAD = 1e6  # yaw need not be wrapped
_MAX_YAW_RATE_RAD_S = 50.0
_MAX_POINT_OFFSET_S = 2 * TICK_S


class StepInputs(NamedTuple):
    now_s: float
    state: State
    scan: Scan | None
    sighting: Sighting | None
    error: ValueError | None  # describes the first malformed argument


def normalize_step_inputs(
    now_s: float, state: State, scan: Scan | None, sighting: Sighting | None
) -> StepInputs:
    """Return the arguments in canonical form. Never raises.

    A malformed time or state becomes NaN. If any argument is malformed, both the scan and the
    sighting are dropped, so that replaying the logged step also gives a hold.
    """
    errors: list[ValueError] = []

    def try_normalize[Value](
        name: str, normalize: Callable[[Any], Value], value: object
    ) -> Value | None:
        try:
            return normalize(value)
        except Exception as error:  # converting an arbitrary object can raise anything
            errors.append(ValueError(f"malformed {name}: {error}"))
            return None

    time_s = try_normalize("now_s", float, now_s)
    now_s = math.nan if time_s is None else time_s
    state = try_normalize("state", _normalize_state, state) or _make_nan_state(now_s)
    if scan is not None:
        scan = try_normalize("scan", _normalize_scan, scan)
    if sighting is not None:
        sighting = try_normalize("sighting", _normalize_sighting, sighting)
    if errors:
        return StepInputs(now_s, state, None, None, errors[0])
    return StepInputs(now_s, state, scan, sighting, None)


def _make_nan_state(time_s: float) -> State:
    position_m, velocity_m_s, attitude_rad = np.full((3, 3), np.nan)
    return State(time_s, position_m, velocity_m_s, attitude_rad, math.nan)


def _normalize_state(state: State) -> State:
    """Non-finite values are kept: they mean an invalid estimate, not a malformed one."""
    yaw_rate_rad_s = float(state.yaw_rate_rad_s)
    _check_magnitude("yaw_rate_rad_s", yaw_rate_rad_s, _MAX_YAW_RATE_RAD_S)
    return State(
        float(state.time_s),
        _normalize_vector("position_m", state.position_m, _MAX_POSITION_M),
        _normalize_vector("velocity_m_s", state.velocity_m_s, _MAX_VELOCITY_M_S),
        _normalize_vector("attitude_rad", state.attitude_rad, _MAX_ANGLE_RAD),
        yaw_rate_rad_s,
        operator.index(state.reset_count),
    )


def _normalize_vector(name: str, values: Floats, max_magnitude: float) -> Floats:
    vector = np.array(values, float)
    if vector.shape != (3,):
        raise ValueError(f"{name} must have shape (3,), not {vector.shape}")
    for value in vector.tolist():
        _check_magnitude(name, value, max_magnitude)
    return vector


def _check_magnitude(name: str, value: float, max_magnitude: float) -> None:
    if max_magnitude < abs(value) < math.inf:
        raise ValueError(f"{name} has the value {value:g}, beyond the limit of {max_magnitude:g}")


def _normalize_scan(scan: Scan) -> Scan:
    points_m = np.asarray(scan.points_m, np.float32)
    if points_m.shape[1:] != (3,):
        raise ValueError(f"points_m must have shape (N, 3), not {points_m.shape}")
    mask = np.asarray(scan.wedge_received_mask, bool)
    if mask.shape != (SWEEP_WEDGE_COUNT,):
        raise ValueError(
            f"wedge_received_mask must have shape ({SWEEP_WEDGE_COUNT},), not {mask.shape}"
        )
    offsets_s = None
    if scan.offsets_s is not None:
        offsets_s = np.asarray(scan.offsets_s, np.float32)
        if offsets_s.shape not in ((0,), (len(points_m),)):
            raise ValueError(f"offsets_s must have shape ({len(points_m)},), not {offsets_s.shape}")
        if not (max_offset_s := np.abs(offsets_s).max(initial=0.0)) <= _MAX_POINT_OFFSET_S:
            raise ValueError(
                f"offsets_s reaches {max_offset_s:g}, beyond the limit of {_MAX_POINT_OFFSET_S:g}"
            )
    return Scan(float(scan.time_s), points_m, mask, offsets_s, scan.stamp_s)


def _normalize_sighting(sighting: Sighting) -> Sighting:
    """`processed_image` is dropped, since the pilot derives it from the frame."""
    return Sighting(
        _normalize_state(sighting.state),
        tuple(map(_normalize_detection, sighting.detections)),
        None if sighting.frame is None else _normalize_frame(sighting.frame),
    )


def _normalize_detection(detection: Detection) -> Detection:
    if not isinstance(detection.label, str):
        raise ValueError(f"a detection's label must be a string, not {detection.label!r}")
    return Detection(
        float(detection.column_px),
        float(detection.row_px),
        float(detection.width_px),
        float(detection.height_px),
        detection.label.encode(errors="replace").decode(),  # the log is UTF-8
        None if detection.marker is None else operator.index(detection.marker),
        float(detection.score),
    )


def _normalize_frame(frame: Frame) -> Frame:
    pixels = np.asarray(frame.pixels)
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
        raise ValueError(
            f"pixels must be uint8 of shape (rows, columns, 3), not {pixels.dtype} {pixels.shape}"
        )
    return Frame(float(frame.time_s), pixels)
