"""The paper's observation: stacked frames of 32 sectors, z, h and g, and an optional ego state.

z is the height above the goal, h the angle from the yaw to the goal's bearing, and g the angle from
the velocity to that bearing. An action is a complete level-frame command.
"""

import math

import numpy as np

from lgflight.core.array_types import Bools, Floats, Struct
from lgflight.core.jit import kernel
from lgflight.core.transforms import compute_distance, rotate_2d, wrap_angle
from lgflight.perception.range.sectors import SECTOR_COUNT, SECTOR_RANGE_M
from lgflight.tasks.navigate import PoseErrors
from lgflight.tasks.navigate.config import NavigateConfig
from lgflight.tasks.navigate.encoder import OBSERVATION_BOUND, NavigateEncoder, NavigateInputs

ACTION_SIZE = 4  # forward, left, up, yaw rate
FRAME_SIZE = SECTOR_COUNT + 3  # the sectors, z, h and g
EGO_STATE_SIZE = 14
UNOBSERVED_VALUE = -0.2  # a clear sector reads 0, and a hit rises to 1 as its range falls to zero

# Divisors of the observation's parts.
_HEIGHT_SCALE_M = 2.5
_SPEED_SCALE_M_S = 2.0
_TILT_ACCELERATION_SCALE_M_S2 = 4.0
_YAW_RATE_SCALE_RAD_S = 2.0
_DISTANCE_SCALE_M = 5.0
_FENCE_RANGE_M = 2.5

_MIN_COURSE_SPEED_M_S = 0.1  # below this, the yaw is taken as the course

# Bundles store these labels.
_FRAME_LAYOUT = (
    ("sector_nearness", SECTOR_COUNT, SECTOR_RANGE_M),
    ("height_above_goal", 1, _HEIGHT_SCALE_M),
    ("heading_error", 1, math.pi),
    ("course_error", 1, math.pi),
)
_EGO_STATE_LAYOUT = (
    ("level_velocity", 3, _SPEED_SCALE_M_S),
    ("level_lean", 2, _TILT_ACCELERATION_SCALE_M_S2),
    ("yaw_rate", 1, _YAW_RATE_SCALE_RAD_S),
    ("distance_to_goal", 1, _DISTANCE_SCALE_M),
    ("level_fence_nearness", 3, _FENCE_RANGE_M),
    ("last_action", ACTION_SIZE, 1.0),
)


class SectorEncoder(NavigateEncoder):
    action_size = ACTION_SIZE
    frame_size = FRAME_SIZE

    def __init__(self, config: NavigateConfig, batch_size: int) -> None:
        self._config = config
        history_length = (config.frames - 1) * config.frame_gap_ticks + 1
        # The latest frame comes first.
        self.history = np.zeros((batch_size, history_length, FRAME_SIZE), np.float32)
        limits = config.limits
        vertical_m_s = max(limits.up_m_s, limits.down_m_s)
        self._action_scales = np.array(
            [limits.horizontal_m_s, limits.horizontal_m_s, vertical_m_s, limits.yaw_rate_rad_s]
        )
        self.layout = _FRAME_LAYOUT * config.frames
        if config.own_state:
            self.layout += _EGO_STATE_LAYOUT

    def __call__(
        self, is_first_tick: Bools, inputs: NavigateInputs, last_commands: Floats
    ) -> Floats:
        frames, ego_states = _encode_tick(
            inputs.sectors_m,
            inputs.vehicle_states,
            np.array(inputs.goals_m, float),
            np.array(inputs.fences_m, float),
            self.commands_to_actions(last_commands),
        )
        self.history[:, 1:] = self.history[:, :-1]
        self.history[:, 0] = frames
        self.history[is_first_tick] = frames[is_first_tick, None]
        stacked_frames = self.history[:, :: self._config.frame_gap_ticks].reshape(len(frames), -1)
        parts = (stacked_frames, ego_states) if self._config.own_state else (stacked_frames,)
        return np.concatenate(parts, axis=1).clip(-OBSERVATION_BOUND, OBSERVATION_BOUND)

    def actions_to_commands(self, actions: Floats) -> Floats:
        return self._config.limits.clip(actions * self._action_scales)

    def commands_to_actions(self, commands: Floats) -> Floats:
        return commands / self._action_scales

    def compute_pose_errors(self, observations: Floats) -> PoseErrors:
        z, h, g = np.abs(observations[:, SECTOR_COUNT:FRAME_SIZE]).T
        return PoseErrors(_HEIGHT_SCALE_M * z, h, g)


@kernel
def _encode_tick(
    sectors_m: Floats,
    vehicle_states: Struct,
    goals_m: Floats,
    fences_m: Floats,
    last_actions: Floats,
) -> tuple[Floats, Floats]:
    """Return this tick's (B, FRAME_SIZE) frames and (B, EGO_STATE_SIZE) ego states."""
    frames = np.empty((len(vehicle_states), FRAME_SIZE), np.float32)
    ego_states = np.empty((len(vehicle_states), EGO_STATE_SIZE), np.float32)
    for index in range(len(vehicle_states)):
        state, goal_m = vehicle_states[index], goals_m[index]
        _write_frame(frames[index], sectors_m[index], state, goal_m)
        _write_ego_state(ego_states[index], state, goal_m, fences_m[index], last_actions[index])
    return frames, ego_states


@kernel
def _write_frame(frame: Floats, sectors_m: Floats, state: Struct, goal_m: Floats) -> None:
    for sector in range(SECTOR_COUNT):
        range_m = sectors_m[sector]
        frame[sector] = UNOBSERVED_VALUE if math.isnan(range_m) else 1 - range_m / SECTOR_RANGE_M
    east_m_s, north_m_s = state.velocity[0], state.velocity[1]
    is_moving = math.hypot(east_m_s, north_m_s) > _MIN_COURSE_SPEED_M_S
    course_rad = math.atan2(north_m_s, east_m_s) if is_moving else state.yaw
    frame[SECTOR_COUNT] = (state.position[2] - goal_m[2]) / _HEIGHT_SCALE_M
    frame[SECTOR_COUNT + 1] = _compute_angle_to_goal(state, goal_m, state.yaw) / math.pi
    frame[SECTOR_COUNT + 2] = _compute_angle_to_goal(state, goal_m, course_rad) / math.pi


@kernel
def _write_ego_state(
    ego_state: Floats, state: Struct, goal_m: Floats, fence_m: Floats, last_action: Floats
) -> None:
    ego_state[0], ego_state[1] = rotate_2d(
        state.velocity[0] / _SPEED_SCALE_M_S, state.velocity[1] / _SPEED_SCALE_M_S, -state.yaw
    )
    ego_state[2] = state.velocity[2] / _SPEED_SCALE_M_S
    ego_state[3], ego_state[4] = rotate_2d(
        state.tilt_acceleration[0] / _TILT_ACCELERATION_SCALE_M_S2,
        state.tilt_acceleration[1] / _TILT_ACCELERATION_SCALE_M_S2,
        -state.yaw,
    )
    ego_state[5] = state.yaw_rate / _YAW_RATE_SCALE_RAD_S
    # Capped, so that a leg longer than any in training gives the same observation.
    ego_state[6] = min(compute_distance(state.position, goal_m) / _DISTANCE_SCALE_M, 1.0)
    for axis in range(3):  # a vector towards the sides of the fence that are in range
        to_min_side_m = min(state.position[axis] - fence_m[0, axis], _FENCE_RANGE_M)
        to_max_side_m = min(fence_m[1, axis] - state.position[axis], _FENCE_RANGE_M)
        ego_state[7 + axis] = (to_min_side_m - to_max_side_m) / _FENCE_RANGE_M
    ego_state[7], ego_state[8] = rotate_2d(ego_state[7], ego_state[8], -state.yaw)
    for axis in range(ACTION_SIZE):
        ego_state[10 + axis] = last_action[axis]


@kernel
def _compute_angle_to_goal(state: Struct, goal_m: Floats, direction_rad: float) -> float:
    bearing_rad = math.atan2(goal_m[1] - state.position[1], goal_m[0] - state.position[0])
    return wrap_angle(bearing_rad - direction_rad)
