"""The `navigate` task: fly to a goal among obstacles, using a lidar.

Its reward is defined here, since users subclass it as `lgflight.tasks.navigate.Reward`.
"""

from typing import NamedTuple

import numpy as np

from lgflight.core.array_types import Bools, Floats
from lgflight.core.schema import NonNegative, Positive, Schema


class PoseErrors(NamedTuple):
    """Absolute errors. Each is (B,), or zero if the policy does not control it."""

    off_level_m: Floats | float = 0.0  # altitude error
    off_heading: Floats | float = 0.0  # angle from the yaw to the goal's bearing, over pi
    off_course: Floats | float = 0.0  # angle from the velocity to the goal's bearing, over pi


class Reward(Schema):
    """The weights of a step's reward. The paper's equation 8 is a special case."""

    progress: NonNegative = 1.0  # per metre towards the goal
    bonus: NonNegative = 0.0  # on every step
    # About what flying on would earn, so that a state's value does not depend on the distance left.
    arrival: NonNegative = 10.0
    crash: NonNegative = 12.0  # penalty for a collision or for leaving the fence
    crash_alone: bool = False  # whether the crash penalty replaces every other term of its step
    # Proximity penalty at contact. It falls quadratically to zero at a clearance of `nearness_m`.
    nearness: NonNegative = 1.5
    nearness_m: Positive = 0.35
    heading: NonNegative = 0.02  # penalty per unit of `PoseErrors.off_heading`
    course: NonNegative = 0.0  # penalty per unit of `PoseErrors.off_course`
    height: NonNegative = 0.01  # penalty per metre of altitude error
    roughness: NonNegative = 0.05  # action rate penalty, per squared change of the action

    def __call__(
        self,
        *,
        progress_m: Floats,
        gap_m: Floats,
        posture: PoseErrors,
        action_changes: Floats,
        arrived: Bools,
        crashed: Bools,
    ) -> Floats:
        """Return the (B,) rewards.

        `gap_m` is the step's minimum clearance between the vehicle's surface and any obstacle.
        `action_changes` is (B, A), and the other arrays are (B,).
        """
        penalties = (
            self.crash * crashed
            + self.nearness * np.maximum(1 - gap_m / self.nearness_m, 0) ** 2
            + self.height * posture.off_level_m
            + self.heading * posture.off_heading
            + self.course * posture.off_course
            + self.roughness * np.square(action_changes).sum(axis=1)
        )
        rewards = self.progress * progress_m + self.bonus + self.arrival * arrived - penalties
        return np.where(crashed & self.crash_alone, -self.crash, rewards)
