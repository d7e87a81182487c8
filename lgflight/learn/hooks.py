"""The interfaces through which `learn.extensions` acts on the learner and the training loop."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from torch import Tensor, nn

from lgflight.learn.replay_buffer import Batch, ReplayBuffer
from lgflight.learn.rollout import EpisodeResult

PolicyFunction = Callable[[Tensor], Tensor]  # (B, observation_size) -> (B, action_size)
QFunction = Callable[[Tensor, Tensor], Tensor]  # observations, actions -> (B, 1)


class LearnerExtension(nn.Module, ABC):
    """Trains its own networks beside an actor-critic learner and adds a term to the actor loss."""

    @abstractmethod
    def train_step(self, batch: Batch, rate_scale: float) -> dict[str, Tensor]:
        """Take one gradient step at `rate_scale` times the learning rate. Return the losses."""

    @abstractmethod
    def compute_actor_loss(
        self,
        observations: Tensor,
        actions: Tensor,
        policy: PolicyFunction,
        q_function: QFunction,
        discount: float,
    ) -> Tensor | float:
        """Return the term to add to the actor loss. `discount` applies to one transition."""

    @abstractmethod
    def record_episode_return(self, episode_return: float) -> None: ...


class TrainerExtension(nn.Module, ABC):
    """Edits the replay buffer between the steps of the training loop."""

    @abstractmethod
    def run_pending_work(self, replay: ReplayBuffer, step_count: int) -> bool:
        """Run at most a few seconds of pending work. Return True if it replaces this loop step."""

    @abstractmethod
    def handle_episode_end(self, episode: EpisodeResult, replay: ReplayBuffer) -> None:
        """Process an episode whose last transition has just been added to `replay`."""
