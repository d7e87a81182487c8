"""The default observation: a horizontal ring of directions, the first of which points at the goal.

It is the same for any lidar, and includes the motion of obstacles. Observations and actions are in
the goal frame, whose x axis points horizontally at the goal and whose y axis points to its left. An
action is a horizontal velocity; proportional controllers set the climb rate and the yaw rate.
"""

import math

import numpy as np

from lgflight.core.array_types import Bools, Floats, Struct
from lgflight.core.jit import inline_kernel, kernel
from lgflight.core.symmetry import Reflection, Symmetry
from lgflight.core.transforms import compute_distance, rotate_2d
from lgflight.perception.range.range_image import approximate_atan2
from lgflight.tasks.navigate.config import NavigateConfig
from lgflight.tasks.navigate.encoder import OBSERVATION_BOUND, NavigateEncoder, NavigateInputs

Float32 = np.float32
Vector2 = tuple[float, float]

DIRECTION_COUNT = 32
RING_RANGE_M = 8.0  # points beyond this are ignored
_PROXIMITY_RANGE_M = 4.0  # proximity falls linearly from 1 at the vehicle's centre to 0 here
_PREDICTION_TIME_S = 0.8  # look-ahead of the predicted proximity of dynamic obstacles
_CONTACT_HORIZON_S = 3.0  # imminence falls linearly from 1 for immediate contact to 0 here
_CONTACT_RADIUS_M = Float32(0.55)
_TURN_LAG_S = 0.3  # for which a vehicle keeps its velocity after a command has taken effect
_FENCE_OFFSET_M = 0.25  # a fence bounds the vehicle's centre, so its virtual wall is outside it
_MIN_FENCE_DISTANCE_M = 0.01

# Divisors of the ego state.
_SPEED_SCALE_M_S = 2.0
_TILT_ACCELERATION_SCALE_M_S2 = 4.0
_DISTANCE_SCALE_M = 5.0
_DELAY_SCALE_S = 0.2

_ACTION_GAIN = 1.25  # so that full speed does not need a saturated tanh
_SMOOTHING_FRACTION = 0.4  # weight of the last command in the next
_ALTITUDE_DEADBAND_M = 0.15
_CLIMB_GAIN_1_S = 1.0
_YAW_GAIN_1_S = 1.5

# Index at which each part of an observation begins.
_PROXIMITY_OFFSET = 0
_IMMINENCE_OFFSET = DIRECTION_COUNT
_PREDICTED_PROXIMITY_OFFSET = 2 * DIRECTION_COUNT
_EGO_STATE_OFFSET = 3 * DIRECTION_COUNT
_OBSERVATION_SIZE = _EGO_STATE_OFFSET + 8

_RING_REFLECTION = Reflection.make_ring(DIRECTION_COUNT)
_DIRECTION_ANGLES_RAD = np.arange(DIRECTION_COUNT) * math.tau / DIRECTION_COUNT
_DIRECTION_X = np.cos(_DIRECTION_ANGLES_RAD).astype(Float32)
_DIRECTION_Y = np.sin(_DIRECTION_ANGLES_RAD).astype(Float32)

_HISTORY_DTYPE = np.dtype(
    [
        ("last_command", float, 2),  # m/s, world frame
        ("yaw", float),  # rad, predicted for when a command takes effect
        ("bearing", float),  # rad, of the goal relative to that yaw
        ("velocity", float, 2),  # m/s, level frame
        ("climb_rate", float),  # m/s, to command
    ],
    align=True,
)


class RingEncoder(NavigateEncoder):
    action_size = 2
    frame_size = _OBSERVATION_SIZE
    # Bundles store these labels.
    layout = (
        ("nearness", DIRECTION_COUNT, _PROXIMITY_RANGE_M),
        ("imminence_of_contact", DIRECTION_COUNT, _CONTACT_HORIZON_S),
        ("coming_nearness_of_movers", DIRECTION_COUNT, _PROXIMITY_RANGE_M),
        ("velocity", 2, _SPEED_SCALE_M_S),
        ("lean", 2, _TILT_ACCELERATION_SCALE_M_S2),
        ("distance_to_goal", 1, _DISTANCE_SCALE_M),
        ("delay", 1, _DELAY_SCALE_S),
        ("last_command", 2, _SPEED_SCALE_M_S),
    )
    symmetry = Symmetry(
        _RING_REFLECTION
        | _RING_REFLECTION
        | _RING_REFLECTION
        | Reflection.make_planar(2)
        | Reflection.make_identity(2)
        | Reflection.make_planar(1),
        Reflection.make_planar(1),
    )

    def __init__(self, config: NavigateConfig, batch_size: int) -> None:
        self._limits = config.limits
        self._action_scale_m_s = _ACTION_GAIN * config.limits.horizontal_m_s
        self.history = np.zeros(batch_size, _HISTORY_DTYPE)

    def __call__(
        self, is_first_tick: Bools, inputs: NavigateInputs, last_commands: Floats
    ) -> Floats:
        states, delays_s = inputs.vehicle_states, inputs.delays_s
        goals_m, fences_m = np.array(inputs.goals_m, float), np.array(inputs.fences_m, float)
        _update_history(self.history, is_first_tick, last_commands, states, goals_m, delays_s)
        max_speed_m_s = Float32(self._limits.horizontal_m_s)
        return _encode_observations(
            self.history, states, goals_m, fences_m, delays_s, inputs.points, max_speed_m_s
        )

    def actions_to_commands(self, actions: Floats) -> Floats:
        velocities_m_s = np.asarray(actions, float) * self._action_scale_m_s
        return self._limits.clip(_compute_commands(self.history, velocities_m_s))

    def commands_to_actions(self, commands: Floats) -> Floats:
        return self._velocities_to_actions(commands, self.history["bearing"])

    def smooth_actions(self, actions: Floats) -> Floats:
        """Limit the actions to full speed, and low-pass filter them.

        Training holds each action for several ticks, so a policy that runs on every tick jitters.
        """
        world_bearings_rad = self.history["yaw"] + self.history["bearing"]
        last_actions = self._velocities_to_actions(self.history["last_command"], world_bearings_rad)
        limited = actions / np.maximum(_ACTION_GAIN * np.hypot(*actions.T), 1.0)[:, None]
        return limited + _SMOOTHING_FRACTION * (last_actions - limited)

    def _velocities_to_actions(self, velocities_m_s: Floats, bearings_rad: Floats) -> Floats:
        """Convert horizontal velocities from a frame in which the goal is at `bearings_rad`."""
        rotated = (velocities_m_s[:, 0] + 1j * velocities_m_s[:, 1]) * np.exp(-1j * bearings_rad)
        return rotated.view(float).reshape(-1, 2) / self._action_scale_m_s


@kernel
def _update_history(
    histories: Struct,
    is_first_tick: Bools,
    last_commands: Floats,
    vehicle_states: Struct,
    goals_m: Floats,
    delays_s: Floats,
) -> None:
    for index in range(len(vehicle_states)):
        history, state = histories[index], vehicle_states[index]
        last_yaw_rad = state.yaw if is_first_tick[index] else history.yaw
        history.last_command[0], history.last_command[1] = rotate_2d(
            last_commands[index, 0], last_commands[index, 1], last_yaw_rad
        )
        history.yaw = state.yaw + state.yaw_rate * delays_s[index]
        goal_east_m = goals_m[index, 0] - state.position[0]
        goal_north_m = goals_m[index, 1] - state.position[1]
        goal_up_m = goals_m[index, 2] - state.position[2]
        history.bearing = math.atan2(goal_north_m, goal_east_m) - history.yaw
        history.velocity[0], history.velocity[1] = rotate_2d(
            state.velocity[0], state.velocity[1], -history.yaw
        )
        needs_climb = abs(goal_up_m) > _ALTITUDE_DEADBAND_M
        history.climb_rate = _CLIMB_GAIN_1_S * goal_up_m if needs_climb else 0.0


@kernel
def _compute_commands(histories: Struct, velocities_m_s: Floats) -> Floats:
    """Return the (B, 4) level-frame commands for (B, 2) goal-frame `velocities_m_s`."""
    commands = np.empty((len(histories), 4))
    for index in range(len(histories)):
        history, command = histories[index], commands[index]
        command[0], command[1] = rotate_2d(
            velocities_m_s[index, 0], velocities_m_s[index, 1], history.bearing
        )
        command[2] = history.climb_rate
        # Yaw towards the sum of the commanded and the actual velocity, which leads into a turn.
        # The gain falls with the speed, so that the yaw is constant in a hover.
        forward, left = command[0] + history.velocity[0], command[1] + history.velocity[1]
        gain_scale = min(math.hypot(forward, left) / _SPEED_SCALE_M_S, 1.0)
        command[3] = _YAW_GAIN_1_S * gain_scale * math.atan2(left, forward)
    return commands


@kernel
def _encode_observations(
    histories: Struct,
    vehicle_states: Struct,
    goals_m: Floats,
    fences_m: Floats,
    delays_s: Floats,
    points: Floats,
    max_speed_m_s: Float32,
) -> Floats:
    observations = np.zeros((len(vehicle_states), _OBSERVATION_SIZE), Float32)
    contact_times_s = np.empty(DIRECTION_COUNT, Float32)
    for index in range(len(vehicle_states)):
        history, state, observation = histories[index], vehicle_states[index], observations[index]
        goal_axis = rotate_2d(1.0, 0.0, history.yaw + history.bearing)
        ego_velocity = _rotate_to_frame(goal_axis, state.velocity[0], state.velocity[1])
        lag_s = delays_s[index] + _TURN_LAG_S
        contact_times_s[:] = _CONTACT_HORIZON_S
        # A negative index stands for the point on the fence in that direction of the ring.
        for point in range(-DIRECTION_COUNT, points.shape[1]):
            if point < 0:
                x, y = _intersect_fence(state, fences_m[index], point, goal_axis)
                vx, vy = 0.0, 0.0
            else:
                x, y = _rotate_to_frame(goal_axis, points[index, point, 0], points[index, point, 1])
                vx, vy = _rotate_to_frame(
                    goal_axis, points[index, point, 2], points[index, point, 3]
                )
            if x * x + y * y < RING_RANGE_M**2:
                _update_proximity(observation, _PROXIMITY_OFFSET, x, y)
                if vx or vy:
                    next_x, next_y = x + vx * _PREDICTION_TIME_S, y + vy * _PREDICTION_TIME_S
                    _update_proximity(observation, _PREDICTED_PROXIMITY_OFFSET, next_x, next_y)
                lagged_m = x + (vx - ego_velocity[0]) * lag_s, y + (vy - ego_velocity[1]) * lag_s
                _update_contact_times(contact_times_s, lagged_m, (vx, vy), max_speed_m_s)
        for direction in range(DIRECTION_COUNT):
            imminence = 1 - contact_times_s[direction] / _CONTACT_HORIZON_S
            observation[_IMMINENCE_OFFSET + direction] = imminence
        ego_state = observation[_EGO_STATE_OFFSET:]
        _write_ego_state(ego_state, history, state, goal_axis, goals_m[index], delays_s[index])
    return observations


@inline_kernel
def _write_ego_state(
    ego_state: Floats,
    history: Struct,
    state: Struct,
    goal_axis: Vector2,
    goal_m: Floats,
    delay_s: float,
) -> None:
    ego_state[0], ego_state[1] = _rotate_to_frame(
        goal_axis, state.velocity[0] / _SPEED_SCALE_M_S, state.velocity[1] / _SPEED_SCALE_M_S
    )
    ego_state[2], ego_state[3] = _rotate_to_frame(
        goal_axis,
        state.tilt_acceleration[0] / _TILT_ACCELERATION_SCALE_M_S2,
        state.tilt_acceleration[1] / _TILT_ACCELERATION_SCALE_M_S2,
    )
    # Capped, so that a leg longer than any in training gives the same observation.
    ego_state[4] = min(compute_distance(state.position, goal_m) / _DISTANCE_SCALE_M, 1.0)
    ego_state[5] = delay_s / _DELAY_SCALE_S
    ego_state[6], ego_state[7] = _rotate_to_frame(
        goal_axis,
        history.last_command[0] / _SPEED_SCALE_M_S,
        history.last_command[1] / _SPEED_SCALE_M_S,
    )
    for index in range(len(ego_state)):
        ego_state[index] = min(max(ego_state[index], -OBSERVATION_BOUND), OBSERVATION_BOUND)


@inline_kernel
def _rotate_to_frame(x_axis: Vector2, x: float, y: float) -> Vector2:
    """Return the vector (x, y) in the frame whose x axis is the unit vector `x_axis`."""
    return x_axis[0] * x + x_axis[1] * y, x_axis[0] * y - x_axis[1] * x


@inline_kernel
def _intersect_fence(state: Struct, fence_m: Floats, direction: int, goal_axis: Vector2) -> Vector2:
    """Return the goal-frame point at which the ring's `direction` meets the fence's wall."""
    east_axis = goal_axis[0], -goal_axis[1]  # in the goal frame
    world_ray = _rotate_to_frame(east_axis, _DIRECTION_X[direction], _DIRECTION_Y[direction])
    range_m = math.inf
    for axis in range(2):
        offset_m = fence_m[int(world_ray[axis] > 0), axis] - state.position[axis]
        distance_m = (offset_m if world_ray[axis] > 0 else -offset_m) + _FENCE_OFFSET_M
        range_m = min(range_m, max(distance_m, _MIN_FENCE_DISTANCE_M) / abs(world_ray[axis]))
    return range_m * _DIRECTION_X[direction], range_m * _DIRECTION_Y[direction]


@inline_kernel
def _update_proximity(observation: Floats, ring_offset: int, x: float, y: float) -> None:
    """Raise the ring at `ring_offset` to the proximity of (x, y), in that point's direction."""
    range_squared = x * x + y * y
    if range_squared < _PROXIMITY_RANGE_M**2:
        direction = (
            int(approximate_atan2(y, x) * DIRECTION_COUNT / math.tau + DIRECTION_COUNT + 0.5)
            % DIRECTION_COUNT
        )
        proximity = 1 - math.sqrt(range_squared) / _PROXIMITY_RANGE_M
        observation[ring_offset + direction] = max(observation[ring_offset + direction], proximity)


@inline_kernel
def _update_contact_times(
    contact_times_s: Floats, point_m: Vector2, point_velocity_m_s: Vector2, speed_m_s: Float32
) -> None:
    """Lower (DIRECTION_COUNT,) `contact_times_s` to the times to contact with one moving point.

    The vehicle is assumed to fly at `speed_m_s` in each direction. Each time is the smaller root
    of |point - relative velocity * t| = _CONTACT_RADIUS_M.
    """
    x, y, zero = Float32(point_m[0]), Float32(point_m[1]), Float32(0)
    c = max(x * x + y * y - _CONTACT_RADIUS_M * _CONTACT_RADIUS_M, zero)
    for direction in range(DIRECTION_COUNT):
        vx = speed_m_s * _DIRECTION_X[direction] - Float32(point_velocity_m_s[0])
        vy = speed_m_s * _DIRECTION_Y[direction] - Float32(point_velocity_m_s[1])
        closing = vx * x + vy * y
        discriminant = closing * closing - (vx * vx + vy * vy) * c
        time_s = c / (closing + np.sqrt(max(discriminant, zero)))
        is_sooner = (closing > zero) & (discriminant > zero) & (time_s < contact_times_s[direction])
        contact_times_s[direction] = time_s if is_sooner else contact_times_s[direction]
