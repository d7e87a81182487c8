"""Step-response metrics of the dynamics model.

Very different parameters can give nearly the same response, so compare models by these metrics.
"""

from typing import NamedTuple

import numpy as np

from lgflight.core.array_types import Struct
from lgflight.core.jit import kernel
from lgflight.vehicle.dynamics import DYNAMICS_STEP_S, VEHICLE_STATE_DTYPE, step_dynamics

_STEP_SPEED_M_S = 2.0
_PHASE_DURATION_S = 3.0  # of the acceleration phase, and of the braking phase
_TILT_SATURATION_SPEED_M_S = 3.0  # braking from above this speed saturates the tilt
_MAX_DECELERATION_M_S2 = 4.0  # while the tilt is saturated


class StepResponse(NamedTuple):
    rise_time_s: float  # from a hover to 50% of a commanded 2 m/s
    stopping_distance_m: float  # when that command drops to zero after 3 s

    @property
    def braking_time_s(self) -> float:
        """The time for which zero velocity is commanded before a hold position is latched.

        After it, the only residual speed is the slow drift due to the velocity loop's integrator.
        """
        return 2.5 * self.rise_time_s

    def compute_braking_time_s(self, speed_m_s: float) -> float:
        """Return `braking_time_s` plus the time spent at the tilt limit from `speed_m_s`."""
        excess_speed_m_s = max(speed_m_s - _TILT_SATURATION_SPEED_M_S, 0.0)
        return self.braking_time_s + excess_speed_m_s / _MAX_DECELERATION_M_S2


def compute_step_response(dynamics: Struct) -> StepResponse:
    """Simulate a velocity step and a stop with `dynamics`, a `DYNAMICS_DTYPE` record."""
    return StepResponse(*_simulate_step_and_stop(np.zeros(1, VEHICLE_STATE_DTYPE)[0], dynamics))


@kernel
def _simulate_step_and_stop(model_state: Struct, dynamics: Struct) -> tuple[float, float]:
    step_count = round(_PHASE_DURATION_S / DYNAMICS_STEP_S)
    setpoint = np.zeros(4)
    setpoint[0] = _STEP_SPEED_M_S
    rise_time_s = 0.0
    for _ in range(step_count):
        step_dynamics(model_state, dynamics, setpoint, DYNAMICS_STEP_S)
        if model_state.velocity[0] < _STEP_SPEED_M_S / 2:
            rise_time_s += DYNAMICS_STEP_S

    setpoint[0] = 0.0
    braking_start_m = max_position_m = model_state.position[0]
    for _ in range(step_count):
        step_dynamics(model_state, dynamics, setpoint, DYNAMICS_STEP_S)
        max_position_m = max(max_position_m, model_state.position[0])
    return rise_time_s, max_position_m - braking_start_m
