"""Offline system identification: fits the dynamics model to a recorded flight."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lgflight.core.array_types import Bools, Floats, Struct
from lgflight.core.errors import LgflightError
from lgflight.core.jit import kernel
from lgflight.vehicle.dynamics import (
    DYNAMICS_DTYPE,
    DYNAMICS_STEP_S,
    VEHICLE_STATE_DTYPE,
    DynamicsParams,
    command_to_setpoint,
    step_dynamics,
)
from lgflight.vehicle.least_squares import solve_least_squares

_REGULARIZATION_WEIGHT = 2.0  # keeps poorly excited parameters near their defaults
_SETTLING_TIME_S = 1.0  # excluded from the fit: the model starts at rest, and the flight may not
_MIN_COMMAND_STD_M_S = 0.1
_MAX_RELATIVE_ERROR = 0.45  # RMS velocity error over RMS speed


@dataclass(frozen=True, slots=True)
class FlightData:
    """The commands and the measured motion of one continuous flight."""

    source: str  # names the flight in error messages
    time_s: Floats  # (N,)
    commands: Floats  # (N, 4) level frame: forward, left, up, yaw rate
    velocity_m_s: Floats  # (N, 3) world frame
    yaw_rad: Floats  # (N,) unwrapped
    yaw_rate_rad_s: Floats  # (N,)
    # The period at which an unchanged command was resent, and so rotated into the world frame.
    command_period_s: float


@dataclass(frozen=True, slots=True)
class IdentificationResult:
    dynamics: DynamicsParams
    velocity_rms_m_s: float  # error on the validation flight, or else on the fitted flight
    fitted_rms_m_s: float  # error on the fitted flight

    def to_toml(self) -> str:
        """Return the `[response]` table for a vehicle file."""
        lines = (f"{name} = {value}" for name, value in self.dynamics.model_dump().items())
        return "\n".join(("[response]", *lines))


class _ResampledFlight(NamedTuple):
    """A flight with one row per `DYNAMICS_STEP_S`."""

    commands: Floats  # (N, 4) level frame
    sent_mask: Bools  # (N,) true for the steps on which the command was sent
    yaw_rad: Floats  # (N,)
    motion: Floats  # (N, 4) world-frame velocity and yaw rate, which the model must predict


def fit_dynamics(
    flight: FlightData, validation_flight: FlightData | None = None
) -> IdentificationResult:
    """Fit the model to `flight`, and measure its error on `validation_flight`.

    Raises LgflightError if `flight` has too little excitation or the model cannot reproduce it.
    """
    samples = _resample_flight(flight)
    command_std_m_s = samples.commands[:, :2].std(axis=0).max()
    if command_std_m_s < _MIN_COMMAND_STD_M_S:
        raise LgflightError(
            f"{flight.source}: the standard deviation of the horizontal command is "
            f"{command_std_m_s:.3f} m/s; a fit needs at least {_MIN_COMMAND_STD_M_S} m/s"
        )
    dynamics = _fit_parameters(samples)
    fitted_rms_m_s = _compute_velocity_rms_error(dynamics, samples)
    speed_rms_m_s = _compute_rms_norm(samples.motion[:, :3])
    if fitted_rms_m_s > _MAX_RELATIVE_ERROR * speed_rms_m_s:
        raise LgflightError(
            f"{flight.source}: the fit's RMS error of {fitted_rms_m_s:.2f} m/s exceeds "
            f"{_MAX_RELATIVE_ERROR:.0%} of the RMS speed of {speed_rms_m_s:.2f} m/s; "
            "check that the flight is in north-east-down and SI units"
        )
    validation_samples = _resample_flight(validation_flight) if validation_flight else samples
    validation_rms_m_s = _compute_velocity_rms_error(dynamics, validation_samples)
    return IdentificationResult(dynamics, validation_rms_m_s, fitted_rms_m_s)


def _resample_flight(flight: FlightData) -> _ResampledFlight:
    time_s = np.arange(flight.time_s[0], flight.time_s[-1] + DYNAMICS_STEP_S / 2, DYNAMICS_STEP_S)
    commands = flight.commands[np.searchsorted(flight.time_s, time_s + DYNAMICS_STEP_S / 2) - 1]

    # A command is sent when it changes, and every `command_period_s` after that.
    step_indices = np.arange(len(time_s))
    changed_mask = np.diff(commands, axis=0, prepend=np.nan).any(axis=1)
    last_change_indices = np.maximum.accumulate(np.where(changed_mask, step_indices, 0))
    period_steps = max(round(flight.command_period_s / DYNAMICS_STEP_S), 1)
    sent_mask = (step_indices - last_change_indices) % period_steps == 0

    measurements = (flight.yaw_rad, *flight.velocity_m_s.T, flight.yaw_rate_rad_s)
    yaw_rad, *motion = (np.interp(time_s, flight.time_s, series) for series in measurements)
    return _ResampledFlight(commands, sent_mask, yaw_rad, np.column_stack(motion))


def _fit_parameters(samples: _ResampledFlight) -> DynamicsParams:
    defaults = np.array(DynamicsParams().to_record().item())
    fields = DynamicsParams.model_json_schema()["properties"].values()
    bounds = np.array([(field["minimum"], field["maximum"]) for field in fields]).T
    settling_steps = round(_SETTLING_TIME_S / DYNAMICS_STEP_S)

    def compute_residuals(values: Floats) -> Floats:
        errors = _compute_prediction_errors(values.copy().view(DYNAMICS_DTYPE)[0], samples)
        regularization = _REGULARIZATION_WEIGHT * (values - defaults) / defaults
        return np.concatenate((errors[settling_steps:].ravel(), regularization))

    solution = solve_least_squares(compute_residuals, defaults, *bounds)
    return DynamicsParams(**dict(zip(DynamicsParams.model_fields, solution.round(3), strict=True)))


def _compute_velocity_rms_error(dynamics: DynamicsParams, samples: _ResampledFlight) -> float:
    return _compute_rms_norm(_compute_prediction_errors(dynamics.to_record(), samples)[:, :3])


def _compute_rms_norm(vectors: Floats) -> float:
    return float(np.sqrt(np.square(vectors).sum(axis=1).mean()))


def _compute_prediction_errors(dynamics: Struct, samples: _ResampledFlight) -> Floats:
    """Return the (N, 4) errors of one open-loop simulation that starts in a hover."""
    model_state = np.zeros(1, VEHICLE_STATE_DTYPE)[0]
    predicted_motion = _simulate_flight(
        model_state, dynamics, samples.commands, samples.sent_mask, samples.yaw_rad
    )
    return predicted_motion - samples.motion


@kernel
def _simulate_flight(
    model_state: Struct, dynamics: Struct, commands: Floats, sent_mask: Bools, yaw_rad: Floats
) -> Floats:
    """Return the (N, 4) world-frame velocity and yaw rate at the start of each step."""
    motion, setpoint = np.empty((len(commands), 4)), np.zeros(4)
    for step in range(len(commands)):
        for axis in range(3):
            motion[step, axis] = model_state.velocity[axis]
        motion[step, 3] = model_state.yaw_rate
        if sent_mask[step]:
            command_to_setpoint(setpoint, commands[step], yaw_rad[step])
        step_dynamics(model_state, dynamics, setpoint, DYNAMICS_STEP_S)
    return motion
