"""Observation encoders of `corridor`. Their world frame has east along the vehicle's course."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lgflight.core.array_types import Bools, Floats, Struct, VectorLayout
from lgflight.core.jit import inline_kernel, kernel
from lgflight.core.symmetry import Reflection, Symmetry
from lgflight.perception.vision.ground_contact import BEARING_TANGENTS
from lgflight.perception.vision.segmentation import THUMBNAIL_SIZE, SemanticClass
from lgflight.tasks.corridor.config import (
    MAX_FORWARD_SPEED_M_S,
    OBSERVATION_BOUND,
    Action,
    CorridorConfig,
)

LANE_RANGE_M = 16.0
_LANE_COUNT = 41  # parallel strips, with the vehicle in the middle one
_LANE_WIDTH_M = 0.2
_ALONGSIDE_RANGE_M = -1.4, 0.8  # forward distances at which a pillar's face counts as alongside
# A ground contact point leaves the image about 2.5 m ahead. Points are therefore stored in a ring
# buffer indexed by distance flown, and reused within the blind range.
_HISTORY_SLOT_COUNT = 12
_HISTORY_SPACING_M = 0.5
_HISTORY_RANGE_M = 6.5  # points farther ahead are not stored
_BLIND_RANGE_M = 3.5
_EGO_STATE_SCALE = 2.0
_MIRRORED_ACTIONS = np.array(
    [Action.STRAIGHT, Action.RIGHT, Action.LEFT, Action.FASTER, Action.SLOWER]
)


class LaneEncoder:
    """The proximity of the nearest obstacle in each lane, ahead and alongside; and the ego state.

    The layout labels are stored in bundles; in them, "lean" is the tilt acceleration and "intent"
    is the velocity setpoint.
    """

    layout: VectorLayout = (
        ("nearness_ahead", _LANE_COUNT, 1.0),
        ("beside", _LANE_COUNT, 1.0),
        ("velocity_m_s", 2, _EGO_STATE_SCALE),
        ("lean_m_s2", 2, _EGO_STATE_SCALE),
        ("intent_m_s", 2, _EGO_STATE_SCALE),
    )
    image_shape = None

    def __init__(self, task: CorridorConfig, batch_size: int) -> None:
        # Ground contact points in m, world frame.
        self.history = np.full(
            (batch_size, _HISTORY_SLOT_COUNT, len(BEARING_TANGENTS), 2), np.nan, np.float32
        )
        lanes = Reflection.make_reversal(_LANE_COUNT)
        actions = Reflection(_MIRRORED_ACTIONS[: task.action_count], np.ones(task.action_count))
        self.symmetry: Symmetry | None = Symmetry(
            lanes | lanes | Reflection.make_planar(3), actions
        )

    def __call__(
        self, is_first: Bools, states: Struct, setpoints_m_s: Floats, measurements: NDArray[Any]
    ) -> Floats:
        """Return (B, size) observations.

        `measurements` is (B, 72, 2): the ground contact points in m, (forward, left) of the
        vehicle. `is_first` marks the first step of an episode.
        """
        expected_shape = len(self.history), len(BEARING_TANGENTS), 2
        if measurements.shape != expected_shape:  # the kernel does not check bounds
            raise ValueError(
                f"ground contacts have shape {measurements.shape}, expected {expected_shape}"
            )
        self.history[is_first] = np.nan
        ego_state = (
            np.hstack((states["velocity"][:, :2], states["tilt_acceleration"], setpoints_m_s))
            / _EGO_STATE_SCALE
        )
        lanes = _compute_lane_features(self.history, states, measurements)
        return np.hstack(
            (lanes, ego_state.clip(-OBSERVATION_BOUND, OBSERVATION_BOUND)), dtype=np.float32
        )


class FrameStackEncoder:
    """The paper's observation: the latest image, the previous one, and the speed setpoint."""

    symmetry: Symmetry | None = None

    def __init__(self, task: CorridorConfig, batch_size: int) -> None:
        channels, self._mid_value = (
            (3, 127.5) if task.sees == "pixels" else (1, max(SemanticClass) / 2)
        )
        size = channels * math.prod(THUMBNAIL_SIZE)
        self.layout: VectorLayout = (
            (task.sees, size, self._mid_value),
            (f"earlier_{task.sees}", size, self._mid_value),
            ("intent_m_s", 1, MAX_FORWARD_SPEED_M_S),
        )
        self.image_shape = 2 * channels, THUMBNAIL_SIZE[1], THUMBNAIL_SIZE[0]
        self.history = np.zeros((batch_size, size), np.float32)

    def __call__(
        self, is_first: Bools, states: Struct, setpoints_m_s: Floats, measurements: NDArray[Any]
    ) -> Floats:
        """Return (B, size) observations for (B, rows, columns) labels or (B, ..., 3) RGB images."""
        planes = np.moveaxis(measurements, 3, 1) if measurements.ndim == 4 else measurements
        latest = planes.reshape(self.history.shape) / np.float32(self._mid_value) - 1
        self.history[is_first] = latest[is_first]
        speeds = setpoints_m_s[:, :1] / MAX_FORWARD_SPEED_M_S
        observations = np.hstack((latest, self.history, speeds), dtype=np.float32)
        self.history[:] = latest
        return observations


def make_encoder(task: CorridorConfig, batch_size: int) -> LaneEncoder | FrameStackEncoder:
    return (LaneEncoder if task.sees == "lanes" else FrameStackEncoder)(task, batch_size)


def compute_ground_contacts_m(distances_m: Floats, mount_m: Floats) -> Floats:
    """Convert (..., 72) distances ahead of the camera to (..., 72, 2) points from the vehicle."""
    return np.stack((distances_m, distances_m * BEARING_TANGENTS), axis=-1) + mount_m[:2]


@kernel
def _compute_lane_features(histories: Floats, states: Struct, contacts_m: Floats) -> Floats:
    """Return the (B, 2 * _LANE_COUNT) lane features, and store `contacts_m` in `histories`."""
    all_features = np.zeros((len(states), 2 * _LANE_COUNT), np.float32)
    for index in range(len(states)):
        east, north = states[index].position[0], states[index].position[1]
        history, features = histories[index], all_features[index]
        for slot in range(_HISTORY_SLOT_COUNT):
            for bearing in range(len(BEARING_TANGENTS)):
                if history[slot, bearing, 0] - east < _BLIND_RANGE_M:
                    _mark_obstacle(
                        features,
                        history[slot, bearing, 0] - east,
                        history[slot, bearing, 1] - north,
                    )
        slot = math.floor(east / _HISTORY_SPACING_M) % _HISTORY_SLOT_COUNT
        for bearing in range(len(BEARING_TANGENTS)):
            forward, left = contacts_m[index, bearing, 0], contacts_m[index, bearing, 1]
            if forward < LANE_RANGE_M:
                _mark_obstacle(features, forward, left)
            history[slot, bearing, 0] = east + forward if forward < _HISTORY_RANGE_M else np.nan
            history[slot, bearing, 1] = north + left
    return all_features


@inline_kernel
def _mark_obstacle(features: Floats, forward_m: float, left_m: float) -> None:
    """Raise the features of the two lanes on either side of an obstacle point."""
    if forward_m > _ALONGSIDE_RANGE_M[1]:
        start, value = 0, (1 - forward_m / LANE_RANGE_M) ** 2
    else:
        start, value = (
            _LANE_COUNT,
            (forward_m - _ALONGSIDE_RANGE_M[0]) / (_ALONGSIDE_RANGE_M[1] - _ALONGSIDE_RANGE_M[0]),
        )
    right_lane = math.floor(left_m / _LANE_WIDTH_M) + _LANE_COUNT // 2
    for lane in range(max(right_lane, 0), min(right_lane + 2, _LANE_COUNT)):
        features[start + lane] = max(features[start + lane], value)
