"""Configuration and rewards of `track`: keep a ground target centred in a body-fixed camera."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from lgflight.core.array_types import Bools, Floats
from lgflight.core.records import TICK_S
from lgflight.core.schema import NonNegative, Positive, Schema
from lgflight.vehicle.config import CameraConfig, VelocityLimits

NAME = "track"
# Every policy is trained with this camera model; a vehicle's own camera is mapped onto it.
TRAINING_CAMERA = CameraConfig(
    width=640, height=480, field_of_view_deg=90, roll_pitch_yaw_deg=(0, 90, 0)
)
HALF_FRAME_PX = np.array([TRAINING_CAMERA.width, TRAINING_CAMERA.height]) / 2
OBSERVATION_BOUND = 20.0  # maximum absolute value of an observation element

Height = Annotated[float, Field(ge=3, le=500)]


class TrackConfig(Schema):
    """The observation type and the command limits of a policy."""

    kind: Literal["default", "paper"] = "default"
    command_hz: Literal[1, 2, 5, 10] = 10  # with a zero-order hold between commands
    heights_m: tuple[Height, Height] = (5.0, 100.0)  # valid range, above the ground
    limits: VelocityLimits = VelocityLimits(
        horizontal_m_s=10.0, up_m_s=1.5, down_m_s=1.5, yaw_rate_rad_s=1.0
    )

    @property
    def ticks_per_command(self) -> int:
        return round(1 / TICK_S / self.command_hz)

    @model_validator(mode="after")
    def _check_height_range(self) -> Self:
        if self.heights_m[0] >= self.heights_m[1]:
            raise ValueError(f"heights_m={list(self.heights_m)} must be [min, max] with min < max")
        return self


class Reward(Schema):
    """The reward per tick: 1 with the target at the image centre, minus these penalties."""

    kind: Literal["default", "paper"] = "default"  # "paper" ignores the other fields
    error_px: Positive = 40.0  # pixel error at which the linear penalty is 1
    steep_px: Positive = 400.0  # pixel error at which the penalty per pixel has doubled
    # Capture point weight. Tilting increases the pixel error before it reduces it, so its effect on
    # the capture point is rewarded immediately, which permits a short discount horizon.
    foresight: NonNegative = 1.6
    foresight_px: Positive = 30.0  # that term fades out for a capture point within this radius
    roughness: NonNegative = 0.2  # action rate penalty, per squared change of action

    def __call__(
        self,
        errors_px: Floats,
        capture_points_px: Floats,
        capture_offsets_px: Floats,
        action_changes: Floats,
    ) -> Floats:
        """Return (B,) rewards for (B,) true pixel errors and (B, 2) true capture points.

        `capture_offsets_px`, (B, 2), is each capture point minus the target's offset in the image.
        The capture point's velocity is proportional to it.
        """
        errors_px = np.minimum(errors_px, np.hypot(*HALF_FRAME_PX))
        soft_norms_px = np.hypot(np.hypot(*capture_points_px.T), self.foresight_px)
        growth_px = (capture_points_px * capture_offsets_px).sum(axis=1) / soft_norms_px
        costs_px = errors_px * (1 + errors_px / self.steep_px) + self.foresight * growth_px
        return 1 - costs_px / self.error_px - self.roughness * np.square(action_changes).sum(axis=1)


def compute_paper_reward(offsets_px: Floats, occluded: Bools) -> Floats:
    """Return the paper's equation 3 divided by 40, (B,), for (B, 2) true offsets from centre."""
    frame_fractions = np.where(occluded, np.inf, np.abs(offsets_px / HALF_FRAME_PX).max(axis=1))
    graded_rewards = 20 * (1 - np.hypot(*offsets_px.T) / np.hypot(*HALF_FRAME_PX))
    return (
        np.select(
            [frame_fractions < 0.15, frame_fractions < 0.8, frame_fractions < 1],
            [40.0, graded_rewards, -40.0],
            -80.0,
        )
        / 40
    )
