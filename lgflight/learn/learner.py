"""The base class and the common settings of all learners."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Annotated, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from lgflight.core.schema import PositiveFraction
from lgflight.core.symmetry import Reflection, Symmetry
from lgflight.learn.collision_classifier import (
    LifeGuard,
    LifeGuardSettings,
    LinearLifeGuard,
    NetworkLifeGuard,
)
from lgflight.learn.hooks import LearnerExtension
from lgflight.learn.networks import LayerWidth, PrecisionConfig
from lgflight.learn.replay_buffer import Batch
from lgflight.learn.stored_names import pin_stored_names
from lgflight.policy.bundle import Actor
from lgflight.policy.mlp import NumbaMLP


class LearnerSettings(PrecisionConfig):
    hidden: tuple[LayerWidth, ...] = (128, 128)  # hidden layer widths
    mirror: bool = True  # enforce left-right equivariance, if the environment has a `symmetry`
    # Learning rates decay as 1 / (1 + updates / rates_halve_after). The schedule counts updates,
    # not time, so that a run is reproducible.
    rates_halve_after: Annotated[int, Field(ge=1)] = 4000
    discount: PositiveFraction = 0.94
    return_steps: Annotated[int, Field(ge=1, le=100)] = 2  # n of the n-step returns
    target_rate: PositiveFraction = 0.04  # Polyak rate of the target networks
    averaging_rate: PositiveFraction = 0.001  # Polyak rate of the exported EMA policy
    lifeguard: LifeGuardSettings = LifeGuardSettings()


class SpaceSpec(NamedTuple):
    """The dimensions and the structure of an environment's observations and actions."""

    observation_size: int
    action_size: int  # for a discrete action space, the number of actions
    frame_size: int  # number of leading observation values that hold the latest frame
    symmetry: Symmetry | None = None
    # (channels, rows, columns), if the observation starts with flattened images.
    image_shape: tuple[int, int, int] | None = None


class Learner(nn.Module, ABC):
    """An off-policy algorithm. Its `state_dict` holds all networks and optimiser states."""

    lifeguard: LifeGuard

    def __init__(self, settings: LearnerSettings, spaces: SpaceSpec, rng: torch.Generator) -> None:
        super().__init__()
        pin_stored_names(self)
        self.settings = settings
        self._spaces = spaces
        self._rng = rng
        self._symmetry = spaces.symmetry if settings.mirror else None
        self._extensions: list[LearnerExtension] = []
        self.update_count = nn.Buffer(torch.zeros((), dtype=torch.int64))

    def move_to(self, device: torch.device) -> None:
        # `update_count` stays on the CPU: reading it on every step would synchronise a GPU.
        update_count = self.update_count
        self.to(device)
        self.update_count = update_count

    @abstractmethod
    def act(self, observations: Tensor) -> Tensor:
        """Return (B, action_size) exploration actions: in [-1, 1], or one-hot if discrete."""

    @abstractmethod
    def update(self, batch: Batch, actor_rate_scale: float = 1.0) -> dict[str, Tensor]:
        """Take one gradient step and return the losses by name.

        `actor_rate_scale` multiplies the learning rates of the actor and of LifeGuard.
        """

    @abstractmethod
    def flying_actor(self) -> Actor:
        """Export the exponential moving average (EMA) of the policy for inference without torch."""

    @abstractmethod
    def load_weights(self, actor: Actor, lifeguard: NumbaMLP) -> None:
        """Initialise the policy and LifeGuard from exported networks."""

    def record_episode_return(self, episode_return: float) -> None:
        for extension in self._extensions:
            extension.record_episode_return(episode_return)

    def _add_extensions(self, extensions: Mapping[str, LearnerExtension]) -> None:
        """Register each extension as a submodule. Its name prefixes its checkpoint keys."""
        for name, extension in extensions.items():
            self.add_module(name, extension)
            self._extensions.append(extension)

    def _make_critic_symmetry(self) -> Symmetry | None:
        """Return the symmetry of a network that maps an observation and an action to a scalar."""
        if self._symmetry is None:
            return None
        return Symmetry(self._symmetry.inputs | self._symmetry.outputs, Reflection.make_identity(1))

    def _make_lifeguard(self) -> LifeGuard:
        settings, spaces = self.settings, self._spaces
        input_size = spaces.observation_size + spaces.action_size
        if settings.lifeguard.kind == "linear":
            return LinearLifeGuard(input_size, spaces.action_size, spaces.frame_size)
        return NetworkLifeGuard(
            settings.lifeguard, input_size, settings, self._rng, self._make_critic_symmetry()
        )
