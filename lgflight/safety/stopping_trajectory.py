"""Rolls out a command followed by a stop, and checks that trajectory for violations.

`context` is a `FILTER_CONTEXT_DTYPE` record and `dynamics` a `DYNAMICS_DTYPE` record. The keyframe
arrays are those of `LocalPointMap`. A trajectory is (n, 3) world positions.
"""

import math

import numpy as np

from lgflight.core.array_types import Floats, Ints, Struct
from lgflight.core.jit import kernel
from lgflight.core.transforms import rotate_2d
from lgflight.mapping.point_map import is_known_free
from lgflight.vehicle.dynamics import command_to_setpoint, step_dynamics

# Longer than a tick, so that the filter steers early instead of braking late.
COMMAND_HOLD_S = 0.3
_INTEGRATION_STEP_S = 0.05
_STEPS_PER_SAMPLE = 2
SAMPLE_INTERVAL_S = _STEPS_PER_SAMPLE * _INTEGRATION_STEP_S
_COMMAND_SAMPLE_COUNT = round(COMMAND_HOLD_S / SAMPLE_INTERVAL_S)
# A command's base cost is in m/s. Any violation outweighs it, and a deeper one costs more.
_VIOLATION_COST = 1e4
_VIOLATION_COST_PER_M = 1e3
# Within this radius, a lidar with a narrow vertical field of view observes nothing above or below
# the vehicle. So a change of height requires that disc to have been observed free from elsewhere.
_BLIND_DISC_RADIUS_M = 1.5
_DISC_BEARING_COUNT = 8
_HOVER_JITTER_M = 0.01

FILTER_CONTEXT_DTYPE = np.dtype(
    [
        ("previous_command", float, 4),  # level frame; in effect until the delay has passed
        ("delay", float),  # s
        ("braking_time", float),  # s
        ("radius", float),  # m, of the vehicle
        ("safety_radius", float),  # m, the minimum from the vehicle's centre to any obstacle
        ("nearest_obstacle_distance", float),  # m, from the vehicle's current centre
        ("fence", float, (2, 3)),  # m, world frame: the bounds of the vehicle's centre
        ("trim", float),  # m/s, the climb rate that holds the altitude
        ("allows_unknown_space", bool),
    ],
    align=True,
)
# Column indices of a `violations` array.
OBSTACLE_VIOLATION = 0
FENCE_VIOLATION = 1
UNKNOWN_SPACE_VIOLATION = 2


@kernel
def select_command(
    commands: Floats,
    costs: Floats,
    order: Ints,
    model_states: Struct,
    dynamics: Struct,
    context: Struct,
    points_m: Floats,
    keyframe_poses: Floats,
    keyframe_ranges_m: Floats,
    violations: Floats,
) -> int:
    """Return the index of the best of (K, 4) level-frame commands, or -1 if none is admissible.

    Commands are tried in `order`, which sorts `costs` ascending. One without a violation beats any
    with one. If all have one, the smallest violation wins, which backs the vehicle away. A command
    that enters unknown space is never admissible.

    Fills the (K, 3) `violations` of the commands that were tried. `model_states` is (1,) of
    `VEHICLE_STATE_DTYPE`, and `points_m` is (3, N) obstacles in the world frame.
    """
    best_index, best_cost = -1, math.inf
    sample_count = _COMMAND_SAMPLE_COUNT + math.ceil(context.braking_time / SAMPLE_INTERVAL_S)
    trajectory_m = np.empty((sample_count, 3))
    for index in order:
        if costs[index] >= best_cost:
            break
        command, violation = commands[index], violations[index]
        predict_trajectory(
            model_states.copy()[0], dynamics, context, command, _COMMAND_SAMPLE_COUNT, trajectory_m
        )
        violation[FENCE_VIOLATION] = _compute_fence_violation_m(trajectory_m, context.fence)
        cutoff_m = max(best_cost - costs[index] - _VIOLATION_COST, 0.0) / _VIOLATION_COST_PER_M
        violation[OBSTACLE_VIOLATION] = _compute_obstacle_violation_m(
            trajectory_m, points_m, context, cutoff_m
        )
        violation_m = violation[OBSTACLE_VIOLATION] + violation[FENCE_VIOLATION]
        penalty = _VIOLATION_COST + _VIOLATION_COST_PER_M * violation_m if violation_m else 0.0
        cost = costs[index] + penalty
        if not cost < best_cost:  # also true for NaN
            continue
        enters_unknown_space = not context.allows_unknown_space and _enters_unknown_space(
            trajectory_m, command, model_states[0].yaw, context, keyframe_poses, keyframe_ranges_m
        )
        violation[UNKNOWN_SPACE_VIOLATION] = enters_unknown_space
        if not enters_unknown_space:
            best_index, best_cost = index, cost
    return best_index


@kernel
def predict_trajectory(
    model_state: Struct,
    dynamics: Struct,
    context: Struct,
    command: Floats,
    command_sample_count: int,
    trajectory_m: Floats,
) -> None:
    """Simulate the delay, then `command` for `command_sample_count` samples, then a stop.

    Fills `trajectory_m` from the end of the delay, and advances `model_state` in place.
    """
    for axis in range(3):  # the velocity integrator has wound up to cancel drag, and stays so
        drag_1_s = dynamics.vertical_drag_1_s if axis == 2 else dynamics.horizontal_drag_1_s
        model_state.integral[axis] = drag_1_s * model_state.velocity[axis]
    setpoint = np.zeros(4)
    command_to_setpoint(setpoint, context.previous_command, model_state.yaw)
    delay_step_count = math.ceil(context.delay / _INTEGRATION_STEP_S - 1e-6)
    for _ in range(delay_step_count):
        step_dynamics(model_state, dynamics, setpoint, context.delay / delay_step_count)

    for sample in range(len(trajectory_m)):
        if sample < command_sample_count:
            command_to_setpoint(setpoint, command, model_state.yaw)
        else:
            setpoint[:] = 0.0
        for _ in range(_STEPS_PER_SAMPLE):
            step_dynamics(model_state, dynamics, setpoint, _INTEGRATION_STEP_S)
        for axis in range(3):
            trajectory_m[sample, axis] = model_state.position[axis]


@kernel
def _compute_fence_violation_m(trajectory_m: Floats, fence_m: Floats) -> float:
    """Return the distance outside the (2, 3) fence, summed over samples and axes."""
    total_m = 0.0
    for sample in range(len(trajectory_m)):
        for axis in range(3):
            coordinate_m = trajectory_m[sample, axis]
            total_m += max(fence_m[0, axis] - coordinate_m, coordinate_m - fence_m[1, axis], 0.0)
    return total_m


@kernel
def _compute_obstacle_violation_m(
    trajectory_m: Floats, points_m: Floats, context: Struct, cutoff_m: float
) -> float:
    """Return the depth inside the safety radius, summed over samples until it exceeds `cutoff_m`.

    For a vehicle that is already inside, the required clearance ramps back up to the safety radius
    along the trajectory, so that it leaves slowly.
    """
    total_m = 0.0
    initial_depth_m = max(
        context.safety_radius - context.nearest_obstacle_distance + _HOVER_JITTER_M, 0.0
    )
    squared_distances = np.empty(points_m.shape[1])
    for sample in range(len(trajectory_m) - 1, -1, -1):  # the last is the likeliest to violate
        east, north, up = trajectory_m[sample, 0], trajectory_m[sample, 1], trajectory_m[sample, 2]
        tolerated_fraction = min(2 - 2 * (sample + 1) / len(trajectory_m), 1.0)
        clearance_m = context.safety_radius - initial_depth_m * tolerated_fraction
        violation_count = 0
        for index in range(len(squared_distances)):
            x, y, z = points_m[0, index] - east, points_m[1, index] - north, points_m[2, index] - up
            squared_distances[index] = x * x + y * y + z * z
            violation_count += squared_distances[index] < clearance_m**2
        if violation_count:
            total_m += clearance_m - math.sqrt(squared_distances.min())
            if total_m > cutoff_m:
                break
    return total_m


@kernel
def _enters_unknown_space(
    trajectory_m: Floats,
    command: Floats,
    yaw_rad: float,
    context: Struct,
    keyframe_poses: Floats,
    keyframe_ranges_m: Floats,
) -> bool:
    """Return whether the vehicle's leading side would enter space that was never observed free."""
    climb_rate_m_s = command[2] - context.trim
    if climb_rate_m_s:
        vertical_offset_m = math.copysign(context.safety_radius, climb_rate_m_s)
        for sample in (len(trajectory_m) - 1, 0):
            east, north = trajectory_m[sample, 0], trajectory_m[sample, 1]
            up = trajectory_m[sample, 2] + vertical_offset_m
            if not _is_disc_known_free(keyframe_poses, keyframe_ranges_m, east, north, up):
                return True
    speed_m_s = math.sqrt(command[0] ** 2 + command[1] ** 2)
    if speed_m_s == 0:
        return False
    forward_m = command[0] * context.radius / speed_m_s
    left_m = command[1] * context.radius / speed_m_s
    for sample in range(len(trajectory_m) - 1, -1, -3):
        up = trajectory_m[sample, 2]
        for side in range(-1, 2):  # the leading point, and 45 degrees to each side of it
            east, north = rotate_2d(forward_m, left_m, yaw_rad + side * math.pi / 4)
            east, north = east + trajectory_m[sample, 0], north + trajectory_m[sample, 1]
            if not is_known_free(keyframe_poses, keyframe_ranges_m, east, north, up, False):
                return True
    return False


@kernel
def _is_disc_known_free(
    keyframe_poses: Floats, keyframe_ranges_m: Floats, east: float, north: float, up: float
) -> bool:
    """Test the centre and two staggered rings of a horizontal disc of `_BLIND_DISC_RADIUS_M`."""
    for radius_fraction in (1.0, 0.5):
        for bearing_index in range(_DISC_BEARING_COUNT):
            bearing_rad = (bearing_index + radius_fraction) * math.tau / _DISC_BEARING_COUNT
            x, y = rotate_2d(radius_fraction * _BLIND_DISC_RADIUS_M, 0.0, bearing_rad)
            if not is_known_free(keyframe_poses, keyframe_ranges_m, east + x, north + y, up, True):
                return False
    return is_known_free(keyframe_poses, keyframe_ranges_m, east, north, up, True)
