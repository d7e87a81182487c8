"""The interface that the observation encoders of `navigate` implement, and their inputs."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from lgflight.core.array_types import Bools, Floats, Struct, VectorLayout
from lgflight.core.symmetry import Symmetry
from lgflight.tasks.navigate import PoseErrors

OBSERVATION_BOUND = 3.0  # maximum magnitude of an observation's elements


class NavigateInputs(NamedTuple):
    """The estimates and measurements of B vehicles at one tick. Vectors are in the world frame."""

    vehicle_states: Struct  # (B,) VEHICLE_STATE_DTYPE
    goals_m: Floats  # (B, 3)
    fences_m: Floats  # (B, 2, 3) minimum and maximum corners
    delays_s: Floats  # (B,) from the scan until its command takes effect
    sectors_m: Floats  # (B, 32) ranges, NaN where unobserved; read only by `SectorEncoder`
    # (B, N, 4) as from `ObstacleTracker.get_relative_points`; read only by `RingEncoder`.
    points: Floats


class NavigateEncoder(ABC):
    """Encodes the observations of B vehicles tick by tick, and decodes their actions."""

    layout: VectorLayout
    action_size: int
    frame_size: int  # count of an observation's leading elements that describe this tick
    symmetry: Symmetry | None = None
    history: Struct  # all state that persists between ticks

    @abstractmethod
    def __call__(
        self, is_first_tick: Bools, inputs: NavigateInputs, last_commands: Floats
    ) -> Floats:
        """Update `history`, and return the (B, size) observations.

        `last_commands` is (B, 4), in the level frame. The history is discarded where (B,)
        `is_first_tick` is set.
        """

    @abstractmethod
    def actions_to_commands(self, actions: Floats) -> Floats:
        """Convert (B, A) actions for the latest observations to (B, 4) level-frame commands."""

    @abstractmethod
    def commands_to_actions(self, commands: Floats) -> Floats:
        """Invert `actions_to_commands`. If B is 1, any number of commands may be given."""

    def smooth_actions(self, actions: Floats) -> Floats:
        """Return the (B, A) actions to apply in flight, where the policy runs on every tick."""
        return actions

    def compute_pose_errors(self, observations: Floats) -> PoseErrors:
        return PoseErrors()
