"""Closed-loop model of a multirotor under PX4's velocity controller.

A PID controller computes an acceleration setpoint. The horizontal acceleration comes from tilt,
which follows with a second-order lag and is also rotated by the commanded yaw rate. Thrust follows
with a first-order lag and saturates.

In this module, `model_state` is a `VEHICLE_STATE_DTYPE` record and `dynamics` is a
`DYNAMICS_DTYPE` record.
"""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from lgflight.core.array_types import Floats, Struct
from lgflight.core.jit import inline_kernel, kernel
from lgflight.core.records import Command, Hold, State
from lgflight.core.schema import Schema
from lgflight.core.transforms import GRAVITY_M_S2, rotate_2d, wrap_angle

DYNAMICS_STEP_S = 0.02

# PX4's defaults for the named parameters.
_MAX_TILT_ACCELERATION_M_S2 = GRAVITY_M_S2 * math.tan(math.radians(45))  # MPC_TILTMAX_AIR
_ACCELERATION_FILTER_LAG_S = 1 / (math.tau * 5)  # MPC_VELD_LP
_POSITION_GAIN = 0.95  # MPC_XY_P
_YAW_GAIN = 2.8  # MC_YAW_P

# Limits of lift, the vertical component of the thrust per unit mass.
_MIN_LIFT_M_S2 = 2.0
_MAX_LIFT_FRACTION = 0.95  # of the maximum thrust


class DynamicsParams(Schema):
    """The `[response]` table. The defaults are PX4's default gains on a typical quadrotor."""

    horizontal_p: Annotated[float, Field(ge=0.2, le=8)] = 1.8
    horizontal_i: Annotated[float, Field(ge=0, le=5)] = 0.4
    horizontal_d: Annotated[float, Field(ge=0, le=2)] = 0.2
    horizontal_drag_1_s: Annotated[float, Field(ge=0, le=3)] = 0.2
    tilt_frequency_rad_s: Annotated[float, Field(ge=1, le=20)] = 5.0  # natural frequency
    tilt_damping: Annotated[float, Field(ge=0.3, le=2)] = 0.8  # damping ratio
    # Yaw-tilt coupling: the tilt vector rotates at this fraction of the commanded yaw rate.
    tilt_carry: Annotated[float, Field(ge=0, le=2)] = 1.0
    vertical_p: Annotated[float, Field(ge=0.5, le=12)] = 4.0
    vertical_i: Annotated[float, Field(ge=0, le=8)] = 2.0
    vertical_drag_1_s: Annotated[float, Field(ge=0, le=3)] = 0.3
    thrust_lag_s: Annotated[float, Field(ge=0.01, le=0.5)] = 0.05  # time constant
    thrust_to_weight: Annotated[float, Field(ge=1.15, le=6)] = 1.6
    yaw_lag_s: Annotated[float, Field(ge=0.02, le=2)] = 0.2  # time constant
    yaw_acceleration_rad_s2: Annotated[float, Field(ge=0.5, le=50)] = 6.0  # maximum

    def to_record(self) -> Struct:
        """Return the parameters as a `DYNAMICS_DTYPE` record, for use in kernels."""
        return np.array([tuple(self.model_dump().values())], DYNAMICS_DTYPE)[0]


DYNAMICS_DTYPE = np.dtype([(name, float) for name in DynamicsParams.model_fields], align=True)

# The state of the model. Vectors are in the world frame.
VEHICLE_STATE_DTYPE = np.dtype(
    [
        ("position", float, 3),  # m
        ("velocity", float, 3),  # m/s
        ("yaw", float),  # rad
        ("yaw_rate", float),  # rad/s
        ("tilt_acceleration", float, 2),  # m/s2: tilt, as its horizontal acceleration in a hover
        ("tilt_acceleration_rate", float, 2),  # m/s3
        ("excess_thrust", float),  # m/s2: thrust minus weight, per unit mass
        ("integral", float, 3),  # m/s2: the velocity controller's I term
        ("filtered_acceleration", float, 2),  # m/s2: low-pass filtered input of the D term
        ("wind", float, 3),  # m/s
    ],
    align=True,
)


@kernel
def step_dynamics(model_state: Struct, dynamics: Struct, setpoint: Floats, step_s: float) -> None:
    """Integrate `model_state` in place over one short step.

    `setpoint` has shape (4,): world-frame velocity and yaw rate.
    """
    desired_east = _update_horizontal_pid(model_state, dynamics, setpoint, 0, step_s)
    desired_north = _update_horizontal_pid(model_state, dynamics, setpoint, 1, step_s)
    vertical_error = setpoint[2] - model_state.velocity[2]
    model_state.integral[2] += dynamics.vertical_i * vertical_error * step_s
    lift = GRAVITY_M_S2 + dynamics.vertical_p * vertical_error + model_state.integral[2]

    # Lift has priority: tilt is limited to what the remaining thrust can sustain.
    max_thrust = dynamics.thrust_to_weight * GRAVITY_M_S2
    lift = min(max(lift, _MIN_LIFT_M_S2), _MAX_LIFT_FRACTION * max_thrust)
    max_tilt_acceleration = min(
        math.sqrt(max_thrust**2 - lift**2) / lift * GRAVITY_M_S2, _MAX_TILT_ACCELERATION_M_S2
    )
    desired_magnitude = math.sqrt(desired_east**2 + desired_north**2)
    scale = max_tilt_acceleration / max(desired_magnitude, max_tilt_acceleration)
    desired_east, desired_north = desired_east * scale, desired_north * scale

    desired_excess_thrust = lift * _compute_tilt_secant(desired_east, desired_north) - GRAVITY_M_S2
    thrust_error = desired_excess_thrust - model_state.excess_thrust
    model_state.excess_thrust += thrust_error * _compute_lag_gain(step_s, dynamics.thrust_lag_s)

    tilt_rotation_rad = dynamics.tilt_carry * setpoint[3] * step_s
    model_state.tilt_acceleration[0], model_state.tilt_acceleration[1] = rotate_2d(
        model_state.tilt_acceleration[0], model_state.tilt_acceleration[1], tilt_rotation_rad
    )
    _step_tilt(model_state, dynamics, 0, desired_east, step_s)
    _step_tilt(model_state, dynamics, 1, desired_north, step_s)
    _step_translation(model_state, dynamics, step_s)
    step_yaw_dynamics(model_state, dynamics, setpoint[3], step_s)


@kernel
def step_yaw_dynamics(
    model_state: Struct, dynamics: Struct, yaw_rate_rad_s: float, step_s: float
) -> None:
    """Integrate yaw in place. Its rate follows the setpoint with a lag and a slew limit."""
    change = (yaw_rate_rad_s - model_state.yaw_rate) * _compute_lag_gain(step_s, dynamics.yaw_lag_s)
    max_change = dynamics.yaw_acceleration_rad_s2 * step_s
    model_state.yaw_rate += min(max(change, -max_change), max_change)
    model_state.yaw = wrap_angle(model_state.yaw + model_state.yaw_rate * step_s)


@inline_kernel
def _update_horizontal_pid(
    model_state: Struct, dynamics: Struct, setpoint: Floats, axis: int, step_s: float
) -> float:
    """Update the integrator of `axis`, and return the desired acceleration along it."""
    error = setpoint[axis] - model_state.velocity[axis]
    model_state.integral[axis] += dynamics.horizontal_i * error * step_s
    damping = dynamics.horizontal_d * model_state.filtered_acceleration[axis]
    return float(dynamics.horizontal_p * error + model_state.integral[axis] - damping)


@inline_kernel
def _step_tilt(
    model_state: Struct, dynamics: Struct, axis: int, desired_acceleration: float, step_s: float
) -> None:
    """Integrate the second-order tilt response along `axis`, with implicit damping."""
    frequency = dynamics.tilt_frequency_rad_s
    error = desired_acceleration - model_state.tilt_acceleration[axis]
    undamped_rate = model_state.tilt_acceleration_rate[axis] + frequency**2 * error * step_s
    rate = undamped_rate / (1 + 2 * dynamics.tilt_damping * frequency * step_s)
    model_state.tilt_acceleration_rate[axis] = rate
    model_state.tilt_acceleration[axis] += rate * step_s


@inline_kernel
def _step_translation(model_state: Struct, dynamics: Struct, step_s: float) -> None:
    """Integrate position and velocity under thrust, gravity and linear drag."""
    lift = (GRAVITY_M_S2 + model_state.excess_thrust) / _compute_tilt_secant(
        model_state.tilt_acceleration[0], model_state.tilt_acceleration[1]
    )
    for axis in range(3):
        airspeed = model_state.velocity[axis] - model_state.wind[axis]
        if axis == 2:
            acceleration = lift - GRAVITY_M_S2 - dynamics.vertical_drag_1_s * airspeed
        else:
            drag = dynamics.horizontal_drag_1_s * airspeed
            acceleration = model_state.tilt_acceleration[axis] * lift / GRAVITY_M_S2 - drag
            filter_error = acceleration - model_state.filtered_acceleration[axis]
            filter_gain = _compute_lag_gain(step_s, _ACCELERATION_FILTER_LAG_S)
            model_state.filtered_acceleration[axis] += filter_error * filter_gain
        mean_velocity = model_state.velocity[axis] + acceleration * step_s / 2
        model_state.position[axis] += mean_velocity * step_s
        model_state.velocity[axis] += acceleration * step_s


@inline_kernel
def _compute_tilt_secant(acceleration_east: float, acceleration_north: float) -> float:
    """Return 1 / cos(tilt angle), the ratio of thrust to lift, for a tilt acceleration."""
    return math.sqrt(1 + (acceleration_east**2 + acceleration_north**2) / GRAVITY_M_S2**2)


@inline_kernel
def _compute_lag_gain(step_s: float, time_constant_s: float) -> float:
    """Return the backward-Euler gain of a first-order lag, which is stable for any `step_s`."""
    return step_s / (time_constant_s + step_s)


@kernel
def command_to_setpoint(setpoint: Floats, command: Floats, yaw_rad: float) -> None:
    """Rotate the (4,) level-frame `command` into the world frame, and write it to `setpoint`.

    PX4 does this once, when it receives the command, and so should the caller.
    """
    setpoint[0], setpoint[1] = rotate_2d(command[0], command[1], yaw_rad)
    setpoint[2], setpoint[3] = command[2], command[3]


@kernel
def compute_roll_pitch(model_state: Struct) -> tuple[float, float]:
    """Return roll and pitch in radians. Positive pitch is nose down."""
    forward, left = rotate_2d(
        model_state.tilt_acceleration[0], model_state.tilt_acceleration[1], -model_state.yaw
    )
    pitch = math.atan(forward / GRAVITY_M_S2)
    return -math.atan(left * math.cos(pitch) / GRAVITY_M_S2), pitch


def compute_setpoint(command: Command, model_state: Struct) -> Floats:
    """Return the (4,) setpoint for `step_dynamics`. A `Hold` passes through PX4's position loop."""
    setpoint = np.empty(4)
    if isinstance(command, Hold):
        setpoint[:3] = _POSITION_GAIN * (command[:3] - model_state["position"])
        setpoint[3] = _YAW_GAIN * wrap_angle(command.yaw_rad - model_state["yaw"])
    else:
        command_to_setpoint(setpoint, np.array(command, float), model_state["yaw"])
    return setpoint


def model_state_to_state(model_state: Struct, time_s: float) -> State:
    """Return the `State` that an error-free estimator would report."""
    attitude = np.array([*compute_roll_pitch(model_state), model_state["yaw"]])
    position, velocity = model_state["position"].copy(), model_state["velocity"].copy()
    return State(time_s, position, velocity, attitude, float(model_state["yaw_rate"]))


def state_to_model_state(state: State, previous_state: State | None = None) -> Struct:
    """Return a (1,) `VEHICLE_STATE_DTYPE` array with the fields that `state` makes observable.

    The tilt rate is the finite difference from `previous_state`. The other fields are zero.
    """
    model_states = np.zeros(1, VEHICLE_STATE_DTYPE)
    model_states["position"], model_states["velocity"] = state.position_m, state.velocity_m_s
    model_states["yaw"], model_states["yaw_rate"] = state.yaw_rad, state.yaw_rate_rad_s
    tilt_acceleration = _compute_tilt_acceleration(state)
    model_states["tilt_acceleration"] = model_states["filtered_acceleration"] = tilt_acceleration
    if previous_state is not None and state.time_s > previous_state.time_s:
        change = tilt_acceleration - _compute_tilt_acceleration(previous_state)
        model_states["tilt_acceleration_rate"] = change / (state.time_s - previous_state.time_s)
    return model_states


def _compute_tilt_acceleration(state: State) -> Floats:
    roll, pitch, yaw = state.attitude_rad
    return GRAVITY_M_S2 * np.array(
        rotate_2d(math.tan(pitch), -math.tan(roll) / math.cos(pitch), yaw)
    )
