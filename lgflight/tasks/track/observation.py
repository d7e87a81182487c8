"""Observation encoders and action mappings of `track`.

A multirotor tilts to accelerate, which first moves the target the wrong way in the image. With the
target held at the image centre, the horizontal offset diverges like an inverted pendulum. The
*capture point* is that unstable mode of the offset and the relative velocity; a controller must
regulate it to zero.
"""

import math
from abc import ABC, abstractmethod

import numpy as np

from lgflight.core.array_types import Bools, Floats, Struct, VectorLayout
from lgflight.core.jit import kernel
from lgflight.core.records import TICK_S
from lgflight.core.symmetry import Reflection, Symmetry
from lgflight.core.transforms import GRAVITY_M_S2, euler_to_matrix, rotate_2d
from lgflight.perception.range.preprocessing import rotate_3d
from lgflight.perception.vision.camera_model import CameraModel, project_to_normalized
from lgflight.perception.vision.kalman_filter import HIGH_Q, LOW_Q, NOMINAL_Q, predict_position
from lgflight.tasks.track.config import (
    HALF_FRAME_PX,
    OBSERVATION_BOUND,
    TRAINING_CAMERA,
    TrackConfig,
)
from lgflight.vehicle.dynamics import compute_roll_pitch

_TRIM_TIME_CONSTANT_S = 1.5
_MEAN_CHANGE_TIME_CONSTANT_S = 2.0
_NOMINAL_HEIGHT_M = 45.0
# An action maps to a velocity change of scale * sinh(gain * action), which has a fine resolution
# near zero and reaches 3 m/s along each axis.
_ACTION_SCALE_M_S = 0.3
_ACTION_SINH_GAIN = 3.0
_CLIMB_GAIN_1_S = 0.5

# Vectors are (east, north).
_HISTORY_DTYPE = np.dtype(
    [
        ("velocity", float, 2),  # m/s, at the previous tick
        ("tilt_acceleration", float, 2),  # m/s2, at the previous tick
        ("trim", float, 2),  # m/s2: the tilt acceleration that balances drag and wind
        ("velocity_changes", float, (3, 2)),  # m/s, requested: latest, previous, moving average
        ("course", float),  # rad, of the target
        ("attitude", float, 2),  # rad: roll and pitch at the previous tick
        ("origin", float, 2),  # m: position at the first tick
        ("yaw", float),  # rad
        ("height", float),  # m
    ],
    align=True,
)


class TrackEncoder(ABC):
    """Builds the observations of a batch of vehicles, tick by tick."""

    layout: VectorLayout
    action_size: int
    symmetry: Symmetry | None = None

    def __init__(self, task: TrackConfig, batch_size: int) -> None:
        self._task = task
        self.history = np.zeros(batch_size, _HISTORY_DTYPE)
        self._divisors = np.array(
            [divisor for _, count, divisor in self.layout for _ in range(count)]
        )
        self.size = len(self._divisors)

    def __call__(
        self,
        is_first: Bools,
        times_s: Floats,
        states: Struct,
        tracks: Struct,
        last_commands: Floats,
    ) -> Floats:
        """Return (B, size) observations.

        `is_first` marks the first tick of an episode. `states` is (B,) VEHICLE_STATE_DTYPE, with
        the position of the training camera and the ground at z = 0. `tracks` is (B,)
        TRACK_STATE_DTYPE. `last_commands` is (B, 4), in the level frame.
        """
        features = self._compute_features(is_first, times_s, states, tracks, last_commands)
        scaled = (features / self._divisors).astype(np.float32)
        return scaled.clip(-OBSERVATION_BOUND, OBSERVATION_BOUND)

    @abstractmethod
    def _compute_features(
        self,
        is_first: Bools,
        times_s: Floats,
        states: Struct,
        tracks: Struct,
        last_commands: Floats,
    ) -> Floats:
        """Return the (B, size) unscaled features, and update `history`."""

    @abstractmethod
    def actions_to_commands(self, actions: Floats) -> Floats:
        """Map (B, A) actions in [-1, 1] at the latest observation to (B, 4) level commands."""

    @abstractmethod
    def commands_to_actions(self, commands: Floats) -> Floats:
        """Invert `actions_to_commands`. With a batch size of 1, accept any number of commands."""


class CapturePointEncoder(TrackEncoder):
    """The "default" observation, which is invariant to heading.

    Vectors are (along the target's course, to its left). The layout labels are stored in bundles;
    in them, "lean" is tilt acceleration, "quick" and "calm" are the HIGH_Q and LOW_Q filters, "gap"
    is the difference from the NOMINAL_Q filter, and "fix" is a measurement.
    """

    action_size = 2
    layout = (
        ("picture_offset", 2, 0.125),  # normalized image coordinates
        ("capture_point", 2, 0.0625),  # divided by the height
        ("relative_velocity", 2, 1.5),
        ("lean_beyond_trim", 2, 1.0),
        ("lean_change", 2, 0.3),
        ("trim", 2, 1.0),
        ("velocity", 2, 4.0),
        ("quick_capture_point_gap", 2, 0.05),
        ("quick_velocity_gap", 2, 1.0),
        ("calm_capture_point_gap", 2, 0.05),
        ("calm_velocity_gap", 2, 1.0),
        ("last_change", 2, 0.6),
        ("change_before", 2, 0.6),
        ("mean_change", 2, 0.4),
        ("target_speed", 1, 3.0),
        ("log_height", 1, 1.0),
        ("fix_age", 1, 0.5),
    )
    symmetry = Symmetry(
        Reflection.make_planar(14) | Reflection.make_identity(3), Reflection.make_planar(1)
    )

    def _compute_features(
        self,
        is_first: Bools,
        times_s: Floats,
        states: Struct,
        tracks: Struct,
        last_commands: Floats,
    ) -> Floats:
        features = np.empty((len(states), self.size))
        _compute_capture_point_features(
            features, self.history, is_first, times_s, states, tracks, last_commands
        )
        return features

    def actions_to_commands(self, actions: Floats) -> Floats:
        changes = _ACTION_SCALE_M_S * np.sinh(_ACTION_SINH_GAIN * np.clip(actions, -1, 1))
        velocity, course, heading = self._get_frame_vectors()
        level_velocity = (velocity + course * (changes @ (1, 1j))) / heading
        commands = np.zeros((len(level_velocity), 4))
        commands[:, 0], commands[:, 1] = level_velocity.real, level_velocity.imag
        return self._task.limits.clip(commands)

    def commands_to_actions(self, commands: Floats) -> Floats:
        velocity, course, heading = self._get_frame_vectors()
        changes = (commands[:, :2] @ (1, 1j) * heading - velocity) / course
        return velocity_changes_to_actions(np.column_stack((changes.real, changes.imag)))

    def _get_frame_vectors(self) -> tuple[Struct, Struct, Struct]:
        """Return the velocity and the target course and yaw unit vectors, each (B,) complex."""
        history = self.history
        return (
            history["velocity"] @ (1, 1j),
            np.exp(1j * history["course"]),
            np.exp(1j * history["yaw"]),
        )


def velocity_changes_to_actions(changes_m_s: Floats) -> Floats:
    """Return the CapturePointEncoder actions that request `changes_m_s`."""
    return (np.arcsinh(changes_m_s / _ACTION_SCALE_M_S) / _ACTION_SINH_GAIN).clip(-1, 1)


class PixelStateEncoder(TrackEncoder):
    """The paper's equations 1 and 2, in our axes. Position is relative to the episode's start."""

    action_size = 4  # forward, left, height, yaw rate
    layout = (
        ("picture_column", 1, HALF_FRAME_PX[0].item() / 4),
        ("picture_row", 1, HALF_FRAME_PX[1].item() / 4),
        ("place", 2, 1000.0),
        ("height", 1, 50.0),
        ("body_velocity", 3, 3.0),
        ("body_rates", 3, 0.5),
        ("tilt", 2, 0.1),
        ("yaw", 1, math.pi),
    )

    def __init__(self, task: TrackConfig, batch_size: int) -> None:
        super().__init__(task, batch_size)
        self._camera = CameraModel(TRAINING_CAMERA)
        limits = task.limits
        self._action_scale = np.array([*[limits.horizontal_m_s] * 2, 1.0, limits.yaw_rate_rad_s])
        self._mid_height_m = np.mean(task.heights_m)
        self._half_height_range_m = np.ptp(task.heights_m) / 2

    def _compute_features(
        self,
        is_first: Bools,
        times_s: Floats,
        states: Struct,
        tracks: Struct,
        last_commands: Floats,
    ) -> Floats:
        features = np.empty((len(states), self.size))
        camera_to_body = self._camera.camera_to_body
        _compute_pixel_state_features(
            features, self.history, is_first, times_s, states, tracks, camera_to_body
        )
        features[:, :2] *= self._camera.focal_px
        return features

    def actions_to_commands(self, actions: Floats) -> Floats:
        commands = np.clip(actions, -1, 1) * self._action_scale
        heights_m = self._mid_height_m + self._half_height_range_m * commands[:, 2]
        commands[:, 2] = _CLIMB_GAIN_1_S * (heights_m - self.history["height"])
        return self._task.limits.clip(commands)

    def commands_to_actions(self, commands: Floats) -> Floats:
        actions = commands / self._action_scale
        heights_m = self.history["height"] + commands[:, 2] / _CLIMB_GAIN_1_S
        actions[:, 2] = (heights_m - self._mid_height_m) / self._half_height_range_m
        return actions.clip(-1, 1)


def make_encoder(task: TrackConfig, batch_size: int) -> TrackEncoder:
    return (PixelStateEncoder if task.kind == "paper" else CapturePointEncoder)(task, batch_size)


@kernel
def _compute_capture_point_features(
    features: Floats,
    histories: Struct,
    is_first: Bools,
    times_s: Floats,
    states: Struct,
    tracks: Struct,
    last_commands: Floats,
) -> None:
    for index in range(len(states)):
        history, state = histories[index], states[index]
        track, row = tracks[index], features[index]
        height_m = state.position[2]
        requested_m_s = rotate_2d(last_commands[index, 0], last_commands[index, 1], state.yaw)
        time_constant_s = math.sqrt(height_m / GRAVITY_M_S2)  # of the unstable mode
        nominal_m = predict_position(track, NOMINAL_Q, times_s[index])
        high_q_m = predict_position(track, HIGH_Q, times_s[index])
        low_q_m = predict_position(track, LOW_Q, times_s[index])
        for axis in range(2):
            tilt_change = _update_history(
                history, state, axis, requested_m_s[axis], is_first[index]
            )
            offset = (nominal_m[axis] - state.position[axis]) / height_m
            relative_m_s = track.velocity[NOMINAL_Q, axis] - state.velocity[axis]
            high_q_delta_m_s = track.velocity[HIGH_Q, axis] - track.velocity[NOMINAL_Q, axis]
            low_q_delta_m_s = track.velocity[LOW_Q, axis] - track.velocity[NOMINAL_Q, axis]
            pairs = (
                offset + state.tilt_acceleration[axis] / GRAVITY_M_S2,
                offset
                + history.trim[axis] / GRAVITY_M_S2
                + relative_m_s * time_constant_s / height_m,
                relative_m_s,
                state.tilt_acceleration[axis] - history.trim[axis],
                tilt_change,
                history.trim[axis],
                state.velocity[axis],
                (high_q_m[axis] - nominal_m[axis] + high_q_delta_m_s * time_constant_s) / height_m,
                high_q_delta_m_s,
                (low_q_m[axis] - nominal_m[axis] + low_q_delta_m_s * time_constant_s) / height_m,
                low_q_delta_m_s,
                history.velocity_changes[0, axis],
                history.velocity_changes[1, axis],
                history.velocity_changes[2, axis],
            )
            for pair in range(len(pairs)):
                row[2 * pair + axis] = pairs[pair]

        east_m_s, north_m_s = track.velocity[NOMINAL_Q, 0], track.velocity[NOMINAL_Q, 1]
        history.course, history.yaw = math.atan2(north_m_s, east_m_s), state.yaw
        for column in range(0, len(row) - 3, 2):
            row[column], row[column + 1] = rotate_2d(row[column], row[column + 1], -history.course)
        row[-3] = math.hypot(east_m_s, north_m_s)
        row[-2] = math.log(height_m / _NOMINAL_HEIGHT_M)
        row[-1] = times_s[index] - track.time


@kernel
def _update_history(
    history: Struct, state: Struct, axis: int, requested_m_s: float, is_first: bool
) -> float:
    """Update `history` along `axis`; return the change of tilt acceleration over the last tick."""
    if is_first:
        history.velocity[axis] = requested_m_s = state.velocity[axis]
        history.tilt_acceleration[axis] = history.trim[axis] = state.tilt_acceleration[axis]
        history.velocity_changes[:, axis] = 0.0
    tilt_change = state.tilt_acceleration[axis] - history.tilt_acceleration[axis]
    acceleration = (state.velocity[axis] - history.velocity[axis]) / TICK_S
    trim_sample = state.tilt_acceleration[axis] - tilt_change / 2 - acceleration
    history.trim[axis] += (trim_sample - history.trim[axis]) * TICK_S / _TRIM_TIME_CONSTANT_S
    changes = history.velocity_changes[:, axis]
    changes[0], changes[1] = requested_m_s - history.velocity[axis], changes[0]
    changes[2] += (changes[0] - changes[2]) * TICK_S / _MEAN_CHANGE_TIME_CONSTANT_S
    history.velocity[axis] = state.velocity[axis]
    history.tilt_acceleration[axis] = state.tilt_acceleration[axis]
    return tilt_change


@kernel
def _compute_pixel_state_features(
    features: Floats,
    histories: Struct,
    is_first: Bools,
    times_s: Floats,
    states: Struct,
    tracks: Struct,
    camera_to_body: Floats,
) -> None:
    for index in range(len(states)):
        history, state = histories[index], states[index]
        track, row = tracks[index], features[index]
        roll, pitch = compute_roll_pitch(state)
        east, north, up = state.position[0], state.position[1], state.position[2]
        if is_first[index]:
            history.origin[0], history.origin[1] = east, north
            history.attitude[0], history.attitude[1] = roll, pitch
        age_s = times_s[index] - track.time
        to_east = track.last_measurement[0] + track.velocity[NOMINAL_Q, 0] * age_s - east
        to_north = track.last_measurement[1] + track.velocity[NOMINAL_Q, 1] * age_s - north
        row[0], row[1] = project_to_normalized(
            camera_to_body, (roll, pitch, state.yaw), to_east, to_north, -up
        )
        row[2], row[3], row[4] = east - history.origin[0], north - history.origin[1], up
        velocity, world_to_body = state.velocity, euler_to_matrix(roll, pitch, state.yaw).T
        row[5], row[6], row[7] = rotate_3d(world_to_body, velocity[0], velocity[1], velocity[2])
        roll_rate = (roll - history.attitude[0]) / TICK_S
        pitch_rate = (pitch - history.attitude[1]) / TICK_S
        row[8] = roll_rate - state.yaw_rate * math.sin(pitch)
        row[9], row[10] = rotate_2d(pitch_rate, state.yaw_rate * math.cos(pitch), -roll)
        row[11], row[12], row[13] = roll, pitch, state.yaw
        history.attitude[0], history.attitude[1], history.height = roll, pitch, up
