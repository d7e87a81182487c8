"""Reacquires a lost target by flying an expanding spiral around its predicted position."""

import math

import numpy as np

from lgflight.core.array_types import Floats, Struct
from lgflight.perception.vision.kalman_filter import NOMINAL_Q, predict_position

_INITIAL_RADIUS_M = 6.0
_RADIUS_GROWTH_M_S = 1.0
_MAX_CENTRIPETAL_ACCELERATION_M_S2 = 2.0  # more tilt would move the camera's view off the spiral
_RADIAL_GAIN_1_S = 0.5
_MAX_VELOCITY_CHANGE_M_S = 1.5  # between the current and the commanded velocity


def compute_search_velocity_m_s(
    track: Struct, time_s: float, boresight_m: Floats, velocity_m_s: Floats, max_speed_m_s: float
) -> Floats:
    """Return the velocity that moves the camera's boresight point on the ground along the spiral.

    `track` is a `TRACK_STATE_DTYPE` record. All vectors are (2,), east and north.
    """
    desired_radius_m = _INITIAL_RADIUS_M + _RADIUS_GROWTH_M_S * (time_s - track["time"])
    offset_m = complex(*(boresight_m - predict_position(track, NOMINAL_Q, time_s)))
    radius_m = abs(offset_m)
    radial_direction = offset_m / radius_m if offset_m else 1.0
    radial_m_s = _RADIAL_GAIN_1_S * (desired_radius_m - radius_m)
    tangential_m_s = min(math.sqrt(_MAX_CENTRIPETAL_ACCELERATION_M_S2 * radius_m), max_speed_m_s)
    desired_m_s = radial_direction * complex(radial_m_s, tangential_m_s)
    change_m_s = np.array([desired_m_s.real, desired_m_s.imag]) - velocity_m_s
    return velocity_m_s + change_m_s / max(math.hypot(*change_m_s) / _MAX_VELOCITY_CHANGE_M_S, 1.0)
