"""Twin Delayed DDPG (TD3), with the LifeGuard penalty in the actor loss."""

from copy import deepcopy

import torch
from torch import Tensor

from lgflight.core.schema import NonNegative
from lgflight.learn.actor_critic import ActorCritic, ActorCriticSettings
from lgflight.learn.learner import SpaceSpec
from lgflight.learn.polyak import polyak_update
from lgflight.policy.bundle import Actor
from lgflight.policy.mlp import NumbaMLP

_TARGET_NOISE_CLIP = 2.5  # standard deviations


class TD3Settings(ActorCriticSettings):
    target_noise: NonNegative = 0.1  # standard deviation of the target policy smoothing
    # L2 penalty on the actor's pre-tanh outputs, which keeps tanh from saturating.
    saturation_cost: NonNegative = 0.003


class TD3(ActorCritic):
    settings: TD3Settings

    def __init__(
        self,
        settings: TD3Settings,
        spaces: SpaceSpec,
        rng: torch.Generator,
        anchor_weight: float = 0.0,
    ) -> None:
        super().__init__(settings, spaces, rng, anchor_weight)
        self.target_actor = deepcopy(self.actor)

    @torch.no_grad()
    def act(self, observations: Tensor) -> Tensor:
        return torch.tanh(self.actor(observations)[0])

    def load_weights(self, actor: Actor, lifeguard: NumbaMLP) -> None:
        super().load_weights(actor, lifeguard)
        self.target_actor.load_weights(actor)

    def _compute_target_values(self, observations: Tensor) -> Tensor:
        actions = self.target_actor(observations)[0].tanh()
        noise = self._sample_noise_like(actions).clamp(-_TARGET_NOISE_CLIP, _TARGET_NOISE_CLIP)
        actions = (actions + self.settings.target_noise * noise).clamp(-1, 1)
        return self._compute_min_target_q(observations, actions)

    def _update_actor(self, observations: Tensor, learning_rate: float) -> Tensor:
        pre_tanh: Tensor = self.actor(observations)[0]
        loss = self._compute_actor_loss(observations, pre_tanh.tanh())
        loss = loss + self.settings.saturation_cost * pre_tanh.square().mean()
        self.actor_optimiser.step(loss, learning_rate)
        polyak_update(self.target_actor, self.actor, self.settings.target_rate)
        return loss
