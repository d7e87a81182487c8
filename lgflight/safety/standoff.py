"""The minimum distance to a tracked target, which may be a person or an animal."""

import math

import numpy as np

from lgflight.core.array_types import Floats
from lgflight.core.records import State
from lgflight.core.transforms import rotate_2d

DEFAULT_STANDOFF_M = 10.0
_ESTIMATE_MARGIN_M = 1.0  # for the error in the target's estimated position
_TARGET_HEIGHT_M = 2.0  # assumed
_REACTION_TIME_S = 1.3  # to detect that the target has turned, and to reverse
_GAIN_1_S = 0.8  # allowed closing speed per metre of clearance


def compute_min_horizontal_distance_m(height_m: float, standoff_m: float) -> float:
    """Return the horizontal distance to keep from a target, at `height_m` above its ground."""
    vertical_distance_m = max(height_m - _TARGET_HEIGHT_M, 0.0)
    return math.sqrt(max((standoff_m + _ESTIMATE_MARGIN_M) ** 2 - vertical_distance_m**2, 0.0))


def enforce_standoff(
    command: Floats,
    state: State,
    target_m: Floats,
    target_velocity_m_s: Floats,
    standoff_m: float,
) -> Floats:
    """Limit a (4,) level-frame command's closing speed, so that it can stop outside `standoff_m`.

    `target_m` is (3,) and `target_velocity_m_s` (2,), in the world frame. Returns the same array
    object if no change is needed.
    """
    east_m, north_m, up_m = target_m - state.position_m
    min_distance_m = compute_min_horizontal_distance_m(-up_m, standoff_m)
    if not min_distance_m:
        return command
    bearing_rad = math.atan2(north_m, east_m)
    world_direction = rotate_2d(1.0, 0.0, bearing_rad)
    receding_speed_m_s = target_velocity_m_s @ world_direction
    # In the worst case, the target turns towards the vehicle at its current speed.
    target_speed_m_s = math.hypot(*target_velocity_m_s)
    closing_speed_m_s = float(state.velocity_m_s[:2] @ world_direction) + target_speed_m_s
    reaction_distance_m = _REACTION_TIME_S * max(closing_speed_m_s, 0.0)
    clearance_m = math.hypot(east_m, north_m) - min_distance_m - reaction_distance_m
    level_direction = np.array([*rotate_2d(1.0, 0.0, bearing_rad - state.yaw_rad), 0.0, 0.0])
    excess_speed_m_s = command @ level_direction - receding_speed_m_s - _GAIN_1_S * clearance_m
    return command - excess_speed_m_s * level_direction if excess_speed_m_s > 0 else command
