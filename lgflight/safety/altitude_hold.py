"""A proportional altitude controller: under a zero vertical setpoint, a vehicle slowly drifts."""

from lgflight.core.array_types import Struct
from lgflight.vehicle.config import VelocityLimits

_GAIN_1_S = 1.0
_MAX_TRIM_M_S = 0.15
_COAST_TIME_S = 0.25  # how long a climb continues after its command ends


class AltitudeHold:
    """Holds the altitude at which the last commanded climb or descent ended."""

    def __init__(self, limits: VelocityLimits) -> None:
        self._min_trim_m_s = -min(_MAX_TRIM_M_S, limits.down_m_s)
        self._max_trim_m_s = min(_MAX_TRIM_M_S, limits.up_m_s)
        self._setpoint_m = 0.0
        self._trim_m_s: float | None = None

    def update_trim_m_s(self, model_state: Struct, previous_climb_rate_m_s: float) -> float:
        """Return the climb rate that restores the altitude setpoint.

        `model_state` is a `VEHICLE_STATE_DTYPE` record. If `previous_climb_rate_m_s`, the last one
        sent, was not the trim, it was a commanded change of altitude and moves the setpoint.
        """
        altitude_m = float(model_state["position"][2])
        settled_altitude_m = altitude_m + _COAST_TIME_S * float(model_state["velocity"][2])
        if self._trim_m_s is None:
            self._setpoint_m = settled_altitude_m
        # The setpoint moves only in the commanded direction, so drift is never adopted.
        elif previous_climb_rate_m_s > self._trim_m_s:
            self._setpoint_m = max(self._setpoint_m, settled_altitude_m)
        elif previous_climb_rate_m_s < self._trim_m_s:
            self._setpoint_m = min(self._setpoint_m, settled_altitude_m)
        correction_m_s = _GAIN_1_S * (self._setpoint_m - altitude_m)
        self._trim_m_s = min(max(correction_m_s, self._min_trim_m_s), self._max_trim_m_s)
        return self._trim_m_s
