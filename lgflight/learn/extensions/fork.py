"""FORK (forward-looking actor): the actor loss includes a two-step rollout of a learned model."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from lgflight.core.schema import NonNegative, Positive, PositiveFraction, Schema
from lgflight.learn.adam import Adam
from lgflight.learn.hooks import LearnerExtension, PolicyFunction, QFunction
from lgflight.learn.networks import EnsembleMLP, LayerWidth, PrecisionConfig
from lgflight.learn.replay_buffer import Batch

_RECENT_EPISODE_COUNT = 100  # window of the mean return that is compared with `goal_return`


class ForkSettings(Schema):
    weight: NonNegative = 0.0  # of the lookahead terms in the actor loss; 0 disables FORK
    # Lookahead terms: two rewards and a Q-value (equation 5), or two Q-values (for BipedalWalker).
    foresees: Literal["rewards", "values"] = "rewards"
    hidden: tuple[LayerWidth, ...] = (128, 128)  # hidden layer widths of both models
    learning_rate: PositiveFraction = 3e-4
    trusted_below: Positive | None = None  # the weight is 0 unless the dynamics MSE is below this
    goal_return: Positive | None = None  # the weight decays to 0 as the mean return approaches this


class Fork(LearnerExtension):
    """The dynamics model (the paper's "system network") and the reward model.

    One model step is one replay transition, which spans `return_steps` environment steps.
    """

    def __init__(
        self,
        settings: ForkSettings,
        observation_size: int,
        action_size: int,
        precision: PrecisionConfig,
        rng: torch.Generator,
    ) -> None:
        super().__init__()
        self._settings = settings
        layer_sizes = (observation_size + action_size, *settings.hidden)
        # Predicts the change of the observation.
        self.dynamics_model = EnsembleMLP((*layer_sizes, observation_size), precision, rng)
        self.reward_model = EnsembleMLP((*layer_sizes, 1), precision, rng)
        self.dynamics_optimiser = Adam(self.dynamics_model)
        self.reward_optimiser = Adam(self.reward_model)
        self.dynamics_loss = nn.Buffer(torch.tensor(torch.inf))  # on the latest batch
        self.recent_returns = nn.Buffer(torch.full((_RECENT_EPISODE_COUNT,), torch.nan))

    def train_step(self, batch: Batch, rate_scale: float) -> dict[str, Tensor]:
        learning_rate = self._settings.learning_rate * rate_scale
        changes = batch.next_observations - batch.observations
        predicted_changes = self.dynamics_model(batch.observations, batch.actions)[0]
        losses = {"system": functional.mse_loss(predicted_changes, changes)}
        self.dynamics_optimiser.step(losses["system"], learning_rate)
        self.dynamics_loss.copy_(losses["system"].detach())
        if self._settings.foresees == "rewards":
            predicted_returns = self.reward_model(batch.observations, batch.actions).flatten()
            losses["reward"] = functional.mse_loss(predicted_returns, batch.returns)
            self.reward_optimiser.step(losses["reward"], learning_rate)
        return losses

    def compute_actor_loss(
        self,
        observations: Tensor,
        actions: Tensor,
        policy: PolicyFunction,
        q_function: QFunction,
        discount: float,
    ) -> Tensor | float:
        """Return the negated lookahead value. No gradient flows through the dynamics model."""
        if not (weight := self._compute_weight()):
            return 0.0
        observations_1 = self.predict_next_observations(observations, actions)
        actions_1 = policy(observations_1)
        observations_2 = self.predict_next_observations(observations_1, actions_1)
        actions_2 = policy(observations_2)
        if self._settings.foresees == "values":
            q_values_1 = q_function(observations_1, actions_1)
            values = q_values_1 + q_function(observations_2, actions_2) / 2
        else:
            rewards_0 = self.reward_model.forward_frozen(observations, actions)
            rewards_1 = self.reward_model.forward_frozen(observations_1, actions_1)
            returns = rewards_0 + discount * rewards_1
            values = returns + discount**2 * q_function(observations_2, actions_2)
        return -weight * values.mean()

    def record_episode_return(self, episode_return: float) -> None:
        self.recent_returns.copy_(self.recent_returns.roll(1))
        self.recent_returns[0] = episode_return

    @torch.no_grad()
    def predict_next_observations(self, observations: Tensor, actions: Tensor) -> Tensor:
        return observations + self.dynamics_model.forward_frozen(observations, actions)

    def _compute_weight(self) -> float:
        settings = self._settings
        if settings.trusted_below and self.dynamics_loss >= settings.trusted_below:
            return 0.0
        if not settings.goal_return:
            return settings.weight
        goal_fraction = self.recent_returns.nanmean().nan_to_num() / settings.goal_return
        return settings.weight * (1 - goal_fraction.clamp(0, 1).item())
