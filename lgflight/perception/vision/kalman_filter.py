"""Estimates a ground target's position and velocity from delayed, noisy measurements.

A bank of three constant-velocity Kalman filters differs only in process noise, Q. `LOW_Q` is the
most accurate for a target that holds its course, and `HIGH_Q` is the first to respond to a turn.
"""

import numpy as np

from lgflight.core.array_types import Struct
from lgflight.core.jit import kernel

_FILTER_COUNT = 3
LOW_Q, NOMINAL_Q, HIGH_Q = range(_FILTER_COUNT)
_PROCESS_NOISE_M2_S3 = (0.02, 0.3, 5.0)  # growth rate of the velocity variance, by filter
_INITIAL_VELOCITY_STD_M_S = 3.0
_BEARING_STD_RAD = 2 / 320  # of a detection
_MAX_PREDICTION_S = 4.0

# Vectors are east and north. The two axes are independent, and share one covariance.
TRACK_STATE_DTYPE = np.dtype(
    [
        ("measurement_count", np.int64),
        ("time", float),  # s, of the last measurement
        ("last_measurement", float, 2),  # m
        ("position", float, (_FILTER_COUNT, 2)),  # m
        ("velocity", float, (_FILTER_COUNT, 2)),  # m/s
        # The position variance, the position-velocity covariance and the velocity variance.
        ("covariance", float, (_FILTER_COUNT, 3)),
    ],
    align=True,
)


@kernel
def compute_measurement_std_m(range_m: float, height_m: float) -> float:
    """Return the standard deviation of a ground position, which grows with the ray's obliquity."""
    return _BEARING_STD_RAD * range_m * max(range_m / height_m, 1.0) ** 0.5


@kernel
def update_filters(track: Struct, time_s: float, east: float, north: float, std_m: float) -> None:
    """Run the predict and update steps of a `TRACK_STATE_DTYPE` record for one measurement."""
    elapsed_s = time_s - track.time
    measurement_variance = std_m**2
    track.last_measurement[0], track.last_measurement[1] = east, north
    for filter_index in range(_FILTER_COUNT):
        position = track.position[filter_index]
        velocity = track.velocity[filter_index]
        covariance = track.covariance[filter_index]
        if track.measurement_count == 0:
            position[0], position[1] = east, north
            velocity[0], velocity[1] = 0.0, 0.0
            covariance[0] = measurement_variance
            covariance[1] = 0.0
            covariance[2] = _INITIAL_VELOCITY_STD_M_S**2
            continue

        process_noise = _PROCESS_NOISE_M2_S3[filter_index] * elapsed_s
        position_variance = covariance[0] + elapsed_s * (
            2 * covariance[1] + elapsed_s * (covariance[2] + process_noise / 3)
        )
        cross_covariance = covariance[1] + elapsed_s * (covariance[2] + process_noise / 2)
        velocity_variance = covariance[2] + process_noise

        innovation_variance = position_variance + measurement_variance
        position_gain = position_variance / innovation_variance
        velocity_gain = cross_covariance / innovation_variance
        for axis in range(2):
            position[axis] += velocity[axis] * elapsed_s
            innovation = track.last_measurement[axis] - position[axis]
            position[axis] += position_gain * innovation
            velocity[axis] += velocity_gain * innovation
        covariance[0] = position_variance * (1 - position_gain)
        covariance[1] = cross_covariance * (1 - position_gain)
        covariance[2] = velocity_variance - velocity_gain * cross_covariance
    track.time = time_s
    track.measurement_count += 1


@kernel
def predict_position(track: Struct, filter_index: int, time_s: float) -> tuple[float, float]:
    """Extrapolate one filter's position to `time_s`, by at most `_MAX_PREDICTION_S`."""
    horizon_s = min(time_s - track.time, _MAX_PREDICTION_S)
    position, velocity = track.position[filter_index], track.velocity[filter_index]
    return position[0] + velocity[0] * horizon_s, position[1] + velocity[1] * horizon_s
