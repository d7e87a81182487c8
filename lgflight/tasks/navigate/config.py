"""The configuration of `navigate` that a bundle stores: its observation type and limits."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from lgflight.core.schema import Schema
from lgflight.vehicle.config import VelocityLimits

NAME = "navigate"
_PAPER_ONLY_KEYS = ("frames", "frame_gap_ticks", "own_state")


class NavigateConfig(Schema):
    """What a policy observes, and what it may command."""

    kind: Literal["ring", "paper"] = "ring"  # selects `RingEncoder` or `SectorEncoder`
    limits: VelocityLimits = VelocityLimits(up_m_s=0.5, down_m_s=0.5, yaw_rate_rad_s=1.0)

    # The remaining keys apply only to the `paper` kind.
    frames: Annotated[int, Field(ge=1, le=16)] = 3  # size of the frame stack
    # Stride between stacked frames. It is long so that a beam is still in an old frame after it has
    # left the lidar's vertical field of view.
    frame_gap_ticks: Annotated[int, Field(ge=1, le=50)] = 8
    own_state: bool = True  # whether the ego state follows the frames

    @model_validator(mode="after")
    def _check_paper_only_keys(self) -> Self:
        if self.kind != "paper":
            for key in _PAPER_ONLY_KEYS:
                if getattr(self, key) != NavigateConfig.model_fields[key].default:
                    raise ValueError(f'{key} needs kind = "paper", not "{self.kind}"')
        return self
