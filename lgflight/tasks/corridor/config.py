"""Configuration, actions and rewards of `corridor`: fly along a corridor using only a camera."""

from enum import IntEnum
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from lgflight.core.array_types import Bools, Floats, Ints
from lgflight.core.errors import LgflightError
from lgflight.core.schema import NonNegative, Schema
from lgflight.perception.vision.camera_model import CameraModel
from lgflight.vehicle.config import Vehicle, VelocityLimits

NAME = "corridor"
MIN_FORWARD_SPEED_M_S = 0.5
MAX_FORWARD_SPEED_M_S = 4.0
SPEED_STEP_M_S = 0.5
LATERAL_SPEED_M_S = 1.25
LIMITS = VelocityLimits(horizontal_m_s=4.2, up_m_s=0.5, down_m_s=0.5, yaw_rate_rad_s=0.5)
HEIGHT_RANGE_M = 1.1, 2.1  # valid range of a policy, above the ground
MAX_FOV_RATIO = 1.15  # between a camera's field of view and the training camera's, either way
OBSERVATION_BOUND = 20.0  # maximum absolute value of an observation element
_PAPER_SPEED_SCALE_M_S = 5.0  # the paper normalizes speeds by this
_ALTITUDE_GAIN_1_S = 1.5
_MAX_MOUNT_ANGLE_DEG = 10.0


class Action(IntEnum):
    STRAIGHT = 0
    LEFT = 1
    RIGHT = 2
    FASTER = 3
    SLOWER = 4


# Indexed by Action.
_LATERAL_SETPOINTS_M_S = np.array([0.0, LATERAL_SPEED_M_S, -LATERAL_SPEED_M_S, np.nan, np.nan])
_SPEED_CHANGES_M_S = np.array([0.0, 0.0, 0.0, SPEED_STEP_M_S, -SPEED_STEP_M_S])


class CorridorConfig(Schema):
    """The observation type and the action space of a policy."""

    # Observation type. "lanes" holds distances computed from the segmentation; "labels" and
    # "pixels" are the paper's image inputs.
    sees: Literal["lanes", "labels", "pixels"] = "lanes"
    fixed_speed_m_s: (
        Annotated[float, Field(ge=MIN_FORWARD_SPEED_M_S, le=MAX_FORWARD_SPEED_M_S)] | None
    ) = None
    ticks_per_action: Annotated[int, Field(ge=1, le=5)] = 2

    @property
    def action_count(self) -> int:
        return Action.FASTER.value if self.fixed_speed_m_s else len(Action)

    @property
    def initial_setpoint_m_s(self) -> Floats:
        """The (forward, left) velocity setpoint before the first action."""
        return np.array([self.fixed_speed_m_s or MIN_FORWARD_SPEED_M_S, 0.0])


def compute_next_setpoints(setpoints_m_s: Floats, actions: Ints) -> Floats:
    """Return (B, 2) (forward, left) setpoints. An action changes only one of the components."""
    forward_m_s = (setpoints_m_s[:, 0] + _SPEED_CHANGES_M_S[actions]).clip(
        MIN_FORWARD_SPEED_M_S, MAX_FORWARD_SPEED_M_S
    )
    left_m_s = np.where(
        actions < Action.FASTER, _LATERAL_SETPOINTS_M_S[actions], setpoints_m_s[:, 1]
    )
    return np.stack((forward_m_s, left_m_s), axis=1)


def compute_climb_rate_m_s(altitude_error_m: Floats) -> Floats:
    """Return the P controller's climb rate; the policy does not control the altitude."""
    return (_ALTITUDE_GAIN_1_S * altitude_error_m).clip(-LIMITS.down_m_s, LIMITS.up_m_s)


class Reward(Schema):
    """The reward per action. The defaults are the paper's variable-speed values."""

    speed: NonNegative = 10.0  # per 5 m/s of the forward setpoint
    base: float = -1.6
    action_cost: NonNegative = 2.6  # of any action but STRAIGHT
    collision_cost: NonNegative = 75.0

    def __call__(self, setpoints_m_s: Floats, actions: Ints, collided: Bools) -> Floats:
        """Return (B,) rewards for (B, 2) setpoints and (B,) actions."""
        rewards = self.base + self.speed * setpoints_m_s[:, 0] / _PAPER_SPEED_SCALE_M_S
        rewards -= self.action_cost * (actions != Action.STRAIGHT)
        return np.where(collided, -self.collision_cost, rewards)


def make_forward_camera(vehicle: Vehicle) -> CameraModel:
    angles_deg = vehicle.required_camera.roll_pitch_yaw_deg
    if max(map(abs, angles_deg)) > _MAX_MOUNT_ANGLE_DEG:
        raise LgflightError(
            f"the camera of {vehicle.name!r} must be upright and look ahead: "
            f"roll_pitch_yaw_deg={list(angles_deg)} exceeds {_MAX_MOUNT_ANGLE_DEG:g} degrees"
        )
    return CameraModel(vehicle.required_camera)
