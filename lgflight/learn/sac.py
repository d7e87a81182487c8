"""Soft Actor-Critic (SAC), with the LifeGuard penalty in the actor loss."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from lgflight.core.schema import Positive
from lgflight.learn.actor_critic import ActorCritic, ActorCriticSettings
from lgflight.learn.learner import SpaceSpec

_MIN_LOG_STD = -5.0
_MAX_LOG_STD = 1.0


class SACSettings(ActorCriticSettings):
    entropy: float = -1.0  # target entropy per action dimension, which the temperature maintains
    first_temperature: Positive = 0.05  # initial entropy coefficient (alpha)


class SAC(ActorCritic):
    """The actor outputs the means of a Gaussian, then its unbounded log standard deviations.

    Only the means are exported.
    """

    settings: SACSettings
    outputs_per_action = 2

    def __init__(
        self,
        settings: SACSettings,
        spaces: SpaceSpec,
        rng: torch.Generator,
        anchor_weight: float = 0.0,
    ) -> None:
        super().__init__(settings, spaces, rng, anchor_weight)
        self.temperature = nn.Buffer(torch.tensor(settings.first_temperature))

    @torch.no_grad()
    def act(self, observations: Tensor) -> Tensor:
        return self.sample_actions(observations)[0]

    def sample_actions(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Return (B, action_size) tanh-squashed Gaussian samples and their (B,) log densities."""
        means, raw_log_stds = self.actor(observations)[0].chunk(2, 1)
        log_stds = _MIN_LOG_STD + (_MAX_LOG_STD - _MIN_LOG_STD) * raw_log_stds.sigmoid()
        noise = self._sample_noise_like(means)
        pre_tanh = means + log_stds.exp() * noise
        gaussian_log_probs = -(noise.square() + math.log(math.tau)) / 2 - log_stds
        # log(1 - tanh(x)^2), in a numerically stable form.
        log_jacobians = 2 * (math.log(2) - pre_tanh - functional.softplus(-2 * pre_tanh))
        return pre_tanh.tanh(), (gaussian_log_probs - log_jacobians).sum(1)

    def _compute_target_values(self, observations: Tensor) -> Tensor:
        actions, log_probs = self.sample_actions(observations)
        return self._compute_min_target_q(observations, actions) - self.temperature * log_probs

    def _update_actor(self, observations: Tensor, learning_rate: float) -> Tensor:
        actions, log_probs = self.sample_actions(observations)
        entropy = -log_probs.mean()
        loss = self._compute_actor_loss(observations, actions) - self.temperature * entropy
        self.actor_optimiser.step(loss, learning_rate)
        entropy_error = self.settings.entropy * self._spaces.action_size - entropy.detach()
        self.temperature.mul_(torch.exp(learning_rate * entropy_error.clamp(-1, 1)))
        return loss
