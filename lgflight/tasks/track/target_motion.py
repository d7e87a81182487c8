"""The tracking paper's three target motion models: ground points with unlimited acceleration."""

import math

import numpy as np

from lgflight.core.array_types import Floats, Struct
from lgflight.core.enums import TargetMotion
from lgflight.core.jit import kernel
from lgflight.core.records import TICK_S
from lgflight.core.transforms import compute_distance, rotate_2d
from lgflight.sim.sampling import sample_uniform
from lgflight.tasks.track.buildings import find_building_index, is_occluded

# Kernels and checkpoints identify a motion type by its index in this tuple.
TARGET_MOTIONS: tuple[str, ...] = tuple(TargetMotion)
_SINUSOIDAL = TARGET_MOTIONS.index(TargetMotion.SINUSOIDAL)
_EVASIVE = TARGET_MOTIONS.index(TargetMotion.EVASIVE)

# (mean time between stops, min stop duration, max stop duration). The paper gives no mean.
PAPER_STOP_TIMING_S = (120.0, 30.0, 60.0)
_SPEED_RANGE_M_S = (1.0, 2.0)
_MAX_INITIAL_HEADING_RAD = math.radians(80)  # to either side of north
_MAX_TURN_RAD = math.radians(20)
_TURN_INTERVAL_TICKS = round(1.5 / TICK_S)
_WAVELENGTH_M = 25.0
_INITIAL_AMPLITUDE_M = 5.0
_AMPLITUDE_GROWTH_M = 17.5  # per period
_WAVE_SUBSTEPS = 10  # per tick, since the curvature at a crest grows with the amplitude
_VISUAL_RANGE_M = 100.0  # an evasive target detects the vehicle with a line of sight
_AUDIBLE_RANGE_M = 75.0  # and without one
_WALL_CLEARANCE_M = 1.0

TARGET_DTYPE = np.dtype(
    [
        ("motion_type", np.int64),  # index into TARGET_MOTIONS
        ("position", float, 3),  # m, world frame
        ("velocity", float, 2),  # m/s, over the last tick
        ("heading", float),  # rad: the desired direction, or the axis of the sinusoid
        ("speed", float),  # m/s, when not evading
        ("ticks", np.int64),
        ("stop_remaining", float),  # s
        ("wave_distance", float),  # m, along the axis of the sinusoid
        ("wall_follow_direction", float, 2),  # per axis: -1 or 1, or 0 when not following a wall
    ],
    align=True,
)


@kernel
def reset_target(
    rng: np.random.Generator, target: Struct, motion_type: int, east: float, north: float
) -> None:
    target.motion_type, target.ticks = motion_type, 0
    target.stop_remaining = target.wave_distance = 0.0
    target.position[0], target.position[1], target.position[2] = east, north, 0.0
    target.heading = math.pi / 2 + sample_uniform(
        rng, -_MAX_INITIAL_HEADING_RAD, _MAX_INITIAL_HEADING_RAD
    )
    target.speed = sample_uniform(rng, *_SPEED_RANGE_M_S)
    target.wall_follow_direction[:] = target.velocity[:] = 0.0


@kernel
def is_valid_target_start(buildings: Struct, target: Struct, vehicle_m: Floats) -> bool:
    """Return whether `target` is clear of all buildings and visible from `vehicle_m`."""
    is_free = (
        find_building_index(buildings, target.position[0], target.position[1], _WALL_CLEARANCE_M)
        < 0
    )
    return is_free and not is_occluded(buildings, vehicle_m, target.position)


@kernel
def step_target(
    rng: np.random.Generator,
    target: Struct,
    stop_timing_s: tuple[float, float, float],
    buildings: Struct,
    vehicle_m: Floats,
) -> None:
    """Advance `target` by one tick. `stop_timing_s` is laid out like PAPER_STOP_TIMING_S."""
    target.ticks += 1
    if target.stop_remaining <= 0 and rng.random() < TICK_S / stop_timing_s[0]:
        target.stop_remaining = sample_uniform(rng, stop_timing_s[1], stop_timing_s[2])
    if target.stop_remaining > 0:
        target.stop_remaining -= TICK_S
        target.velocity[:] = 0.0
        return
    step_length_m = target.speed * TICK_S
    if target.motion_type == _EVASIVE:
        step_length_m *= _compute_evasion_speed_factor(target, buildings, vehicle_m)
    if target.motion_type != _SINUSOIDAL and target.ticks % _TURN_INTERVAL_TICKS == 0:
        target.heading += sample_uniform(rng, -_MAX_TURN_RAD, _MAX_TURN_RAD)
    forward_m, left_m = (
        _step_sinusoid(target, step_length_m)
        if target.motion_type == _SINUSOIDAL
        else (step_length_m, 0.0)
    )
    east, north = rotate_2d(forward_m, left_m, target.heading)
    for axis, step_m in enumerate(_deflect_along_wall(target, buildings, east, north)):
        target.position[axis] += step_m
        target.velocity[axis] = step_m / TICK_S


@kernel
def _compute_evasion_speed_factor(target: Struct, buildings: Struct, vehicle_m: Floats) -> float:
    range_m = compute_distance(vehicle_m, target.position)
    is_visible = range_m < _VISUAL_RANGE_M and not is_occluded(
        buildings, vehicle_m, target.position
    )
    return 4 - 2 * range_m / _VISUAL_RANGE_M if is_visible or range_m < _AUDIBLE_RANGE_M else 1.0


@kernel
def _step_sinusoid(target: Struct, step_length_m: float) -> tuple[float, float]:
    """Advance `step_length_m` along the sinusoid; return the (axial, leftward) displacement."""
    start_m, left_m = target.wave_distance, 0.0
    for _ in range(_WAVE_SUBSTEPS):
        periods = target.wave_distance / _WAVELENGTH_M
        amplitude_m, phase = (
            _INITIAL_AMPLITUDE_M + _AMPLITUDE_GROWTH_M * periods,
            math.tau * periods,
        )
        rise_m = _AMPLITUDE_GROWTH_M * math.sin(phase) + math.tau * amplitude_m * math.cos(phase)
        forward, left = rotate_2d(
            step_length_m / _WAVE_SUBSTEPS, 0.0, math.atan2(rise_m, _WAVELENGTH_M)
        )
        target.wave_distance += forward
        left_m += left
    return target.wave_distance - start_m, left_m


@kernel
def _deflect_along_wall(
    target: Struct, buildings: Struct, east: float, north: float
) -> tuple[float, float]:
    """Return the step (east, north), or one of equal length along a wall that blocks it.

    The direction along the wall is latched until the target has passed the building.
    """
    position, step_m = target.position, (east, north)
    index = find_building_index(
        buildings, position[0] + east, position[1] + north, _WALL_CLEARANCE_M
    )
    if index < 0:
        target.wall_follow_direction[:] = 0.0
        return step_m
    building = buildings[index]
    wall_axis = int(
        abs(position[0] - building.centre[0]) >= building.half_size[0] + _WALL_CLEARANCE_M
    )
    if target.wall_follow_direction[wall_axis] == 0:
        target.wall_follow_direction[wall_axis] = math.copysign(1.0, step_m[wall_axis])
    step_length_m = target.wall_follow_direction[wall_axis] * math.hypot(east, north)
    return (0.0, step_length_m) if wall_axis else (step_length_m, 0.0)
