"""Detects a runaway: a vehicle whose velocity does not follow its commands."""

import math

import numpy as np

from lgflight.core.records import Command, Hold, State
from lgflight.core.transforms import rotate_2d

_VERTICAL_TIME_CONSTANT_S = 0.25
_PEAK_SPEED_DECAY_S = 10.0
_ERROR_TIME_CONSTANT_S = 2.0  # long enough to filter out a gust or a hard turn
_MAX_HORIZONTAL_ERROR_M_S = 0.8
_MAX_VERTICAL_ERROR_M_S = 0.5
# Of the recent peak speed: drag slows a fast vehicle until its integrator has wound up.
_MAX_RELATIVE_ERROR = 0.35


class VelocityErrorMonitor:
    """Low-pass filters the error between the velocity and a first-order lag of the commands."""

    def __init__(self, state: State, rise_time_s: float) -> None:
        self._time_constants_s = np.array([rise_time_s, rise_time_s, _VERTICAL_TIME_CONSTANT_S])
        self._time_s = state.time_s
        self._expected_velocity_m_s = state.velocity_m_s.copy()
        self._filtered_error_m_s = np.zeros(3)
        self._peak_speed_m_s = 0.0

    @property
    def is_error_exceeded(self) -> bool:
        east, north, up = self._filtered_error_m_s.tolist()
        limit_m_s = max(_MAX_HORIZONTAL_ERROR_M_S, _MAX_RELATIVE_ERROR * self._peak_speed_m_s)
        return math.hypot(east, north) > limit_m_s or abs(up) > _MAX_VERTICAL_ERROR_M_S

    def update(self, command: Command, state: State) -> None:
        commanded_m_s = np.zeros(3)
        if not isinstance(command, Hold):
            commanded_m_s[:2] = rotate_2d(command.forward_m_s, command.left_m_s, state.yaw_rad)
            commanded_m_s[2] = command.up_m_s
        step_s, self._time_s = state.time_s - self._time_s, state.time_s

        lag_m_s = commanded_m_s - self._expected_velocity_m_s
        self._expected_velocity_m_s += lag_m_s * step_s / (self._time_constants_s + step_s)
        decayed_peak_m_s = self._peak_speed_m_s * math.exp(-step_s / _PEAK_SPEED_DECAY_S)
        self._peak_speed_m_s = max(math.hypot(*self._expected_velocity_m_s[:2]), decayed_peak_m_s)

        error_m_s = state.velocity_m_s - self._expected_velocity_m_s
        change_m_s = error_m_s - self._filtered_error_m_s
        self._filtered_error_m_s += change_m_s * step_s / (_ERROR_TIME_CONSTANT_S + step_s)
