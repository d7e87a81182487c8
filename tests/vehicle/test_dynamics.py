import math

import numpy as np
import pytest

from lgflight.core.records import Hold, Velocity
from lgflight.core.transforms import euler_to_matrix
from lgflight.vehicle.dynamics import (
    DYNAMICS_STEP_S,
    VEHICLE_STATE_DTYPE,
    compute_setpoint,
    model_state_to_state,
    state_to_model_state,
    step_dynamics,
)
from lgflight.vehicle.step_response import compute_step_response
from tests.support.helpers import make_state


def simulate_command(vehicle, command, duration_s, yaw_rad=0.0, wind_m_s=(0, 0, 0)):
    """Return the state after a constant `command` from a hover at the origin."""
    dynamics = vehicle.response.to_record()
    model_state = np.zeros(1, VEHICLE_STATE_DTYPE)[0]
    model_state["yaw"], model_state["wind"] = yaw_rad, wind_m_s
    for _ in range(round(duration_s / DYNAMICS_STEP_S)):
        setpoint = compute_setpoint(command, model_state)
        step_dynamics(model_state, dynamics, setpoint, DYNAMICS_STEP_S)
    return model_state_to_state(model_state, duration_s)


def test_forward_command_at_north_heading_moves_north(vehicle):
    state = simulate_command(vehicle, Velocity(1, 0, 0.5, 0), 10, yaw_rad=math.pi / 2)
    np.testing.assert_allclose(state.velocity_m_s, [0, 1, 0.5], atol=0.03)


def test_thrust_axis_tilts_towards_acceleration(vehicle):
    state = simulate_command(vehicle, Velocity(1, 1, 0, 0), 0.3, yaw_rad=0.7)
    thrust_axis, velocity = euler_to_matrix(*state.attitude_rad)[:2, 2], state.velocity_m_s[:2]
    np.testing.assert_allclose(
        thrust_axis / math.hypot(*thrust_axis), velocity / math.hypot(*velocity)
    )


def test_hold_converges_to_setpoint_in_wind(vehicle):
    state = simulate_command(vehicle, Hold(2, -1, 3, 1.0), 40, wind_m_s=(4, 0, 0))
    np.testing.assert_allclose([*state.position_m, state.yaw_rad], [2, -1, 3, 1], atol=0.02)


def test_attitude_round_trips_through_model_state():
    for attitude in np.random.default_rng(0).uniform(-0.7, 0.7, (50, 3)):
        (model_state,) = state_to_model_state(make_state(attitude=attitude))
        state = model_state_to_state(model_state, 0.0)
        np.testing.assert_allclose(state.attitude_rad, attitude, atol=1e-9)


def test_stopping_distance_matches_px4(vehicle):
    # PX4 travelled 3.3 m from 2 m/s, including 2 m before it began to brake.
    step_response = compute_step_response(vehicle.response.to_record())
    assert step_response.stopping_distance_m == pytest.approx(1.3, abs=0.15)
