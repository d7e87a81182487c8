"""A fast surrogate, for training, of what `mapping.obstacle_tracker` derives from full scans."""

import math

import numpy as np

from lgflight.core.array_types import Floats, Struct
from lgflight.core.jit import kernel
from lgflight.perception.range.preprocessing import NO_RETURN_RANGE_M
from lgflight.sim.sensors.lidar import intersect_obstacle
from lgflight.sim.world import compute_obstacle_offset, compute_travel_time_s

PLANAR_RAY_COUNT = 128
_BEARINGS_RAD = np.arange(PLANAR_RAY_COUNT) * math.tau / PLANAR_RAY_COUNT
_RAY_SLOPE = 1e-9  # an exactly level ray would intersect a level face at 0 / 0
# (3, PLANAR_RAY_COUNT), world frame.
_RAYS = np.array(
    [np.cos(_BEARINGS_RAD), np.sin(_BEARINGS_RAD), [_RAY_SLOPE] * PLANAR_RAY_COUNT], np.float32
)

# Error model of `perception.range.velocity_estimation`.
_VELOCITY_WINDOW_S = 0.4  # velocity is the mean over this interval, and so lags
_VELOCITY_NOISE_M_S = 0.12
_MISS_PROBABILITY = 0.05  # per tick, that a dynamic obstacle reads as static
_FALSE_POSITIVE_PROBABILITY = 0.004  # per tick, that a static obstacle reads as dynamic
_FALSE_POSITIVE_NOISE_M_S = 0.6


@kernel
def cast_planar_rays(
    rng: np.random.Generator,
    obstacles: Struct,
    position_m: Floats,
    time_s: float,
    max_range_m: float,
    height_band_m: float,
    range_bias_m: float,
    points: Floats,
) -> None:
    """Fill (PLANAR_RAY_COUNT, 4) `points` with each hit's world-frame offset and velocity.

    The rays hit whatever is within `height_band_m` of the vehicle's height. Obstacles beyond
    `max_range_m` may be skipped. Ranges read `range_bias_m` too short.
    """
    ranges_m = np.full(PLANAR_RAY_COUNT, NO_RETURN_RANGE_M, np.float32)
    previous_ranges_m = np.empty(PLANAR_RAY_COUNT, np.float32)
    velocities_m_s = np.zeros((2, PLANAR_RAY_COUNT), np.float32)
    # Static obstacles come first, so that their hits have no velocity to overwrite.
    for is_dynamic in (False, True):
        for index in range(len(obstacles)):
            obstacle = obstacles[index]
            if (obstacle.reversal_interval > 0) != is_dynamic:
                continue
            x, y, z = compute_obstacle_offset(obstacle, position_m, time_s)
            half_width_m = max(obstacle.half_size[0], obstacle.half_size[1])
            if x * x + y * y > (max_range_m + half_width_m) ** 2:
                continue
            # Cast from the height in the band that is nearest to the obstacle's centre.
            offset_m = x, y, math.copysign(max(abs(z) - height_band_m, 0.0), z)
            east_m_s, north_m_s = _sample_measured_velocity(rng, obstacle, time_s)
            if not (is_dynamic or east_m_s):
                intersect_obstacle(obstacle, offset_m, 0.0, _RAYS, ranges_m)
                continue
            for ray in range(PLANAR_RAY_COUNT):
                previous_ranges_m[ray] = ranges_m[ray]
            intersect_obstacle(obstacle, offset_m, 0.0, _RAYS, ranges_m)
            for ray in range(PLANAR_RAY_COUNT):
                if ranges_m[ray] < previous_ranges_m[ray]:
                    velocities_m_s[0, ray], velocities_m_s[1, ray] = east_m_s, north_m_s
    for ray in range(PLANAR_RAY_COUNT):
        for axis in range(2):
            points[ray, axis] = _RAYS[axis, ray] * (ranges_m[ray] - range_bias_m)
            points[ray, 2 + axis] = velocities_m_s[axis, ray]


@kernel
def _sample_measured_velocity(
    rng: np.random.Generator, obstacle: Struct, time_s: float
) -> tuple[float, float]:
    """Return the obstacle's east and north velocity as the estimator would report it."""
    is_static = obstacle.reversal_interval == 0
    zero_probability = 1 - _FALSE_POSITIVE_PROBABILITY if is_static else _MISS_PROBABILITY
    if time_s < _VELOCITY_WINDOW_S / 2 or rng.random() < zero_probability:
        return 0.0, 0.0
    window_s = min(_VELOCITY_WINDOW_S, time_s)
    noise_m_s = _FALSE_POSITIVE_NOISE_M_S if is_static else _VELOCITY_NOISE_M_S
    velocity_scale = (
        compute_travel_time_s(obstacle, time_s) - compute_travel_time_s(obstacle, time_s - window_s)
    ) / window_s
    return (
        velocity_scale * obstacle.velocity[0] + noise_m_s * rng.standard_normal(),
        velocity_scale * obstacle.velocity[1] + noise_m_s * rng.standard_normal(),
    )
