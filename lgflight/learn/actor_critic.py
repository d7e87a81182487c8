"""The base of TD3 and SAC: twin critics, the LifeGuard penalty and the EMA of the actor."""

from abc import abstractmethod
from copy import deepcopy
from functools import partial
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from lgflight.core.schema import NonNegative, PositiveFraction
from lgflight.core.symmetry import Reflection, Symmetry
from lgflight.learn.adam import Adam
from lgflight.learn.extensions.factory import make_learner_extensions
from lgflight.learn.extensions.fork import ForkSettings
from lgflight.learn.learner import Learner, LearnerSettings, SpaceSpec
from lgflight.learn.networks import EnsembleMLP
from lgflight.learn.polyak import compute_averaging_rate, polyak_update
from lgflight.learn.replay_buffer import Batch
from lgflight.policy.bundle import Actor
from lgflight.policy.mlp import NumbaMLP

_MAX_HUBER_DOUBLINGS = 8  # after these, delta exceeds every error and the loss equals the MSE


class ActorCriticSettings(LearnerSettings):
    actor_rate: PositiveFraction = 3e-3  # learning rate
    critic_rate: PositiveFraction = 8e-3  # learning rate
    huber_width: NonNegative = 1.0  # initial delta of the critics' Huber loss; 0 selects the MSE
    # Updates per doubling of delta; 0 keeps it constant. A small delta fits the common case
    # sooner, but if it stayed small the critics would underweight rare crashes.
    huber_doubles_after: Annotated[int, Field(ge=0)] = 1500
    actor_every: Annotated[int, Field(ge=1)] = 2  # policy delay: critic updates per actor update
    fork: ForkSettings = ForkSettings()


class ActorCritic(Learner):
    settings: ActorCriticSettings
    # Actor outputs per action dimension. The first `action_size` outputs are the exported policy.
    outputs_per_action = 1

    def __init__(
        self,
        settings: ActorCriticSettings,
        spaces: SpaceSpec,
        rng: torch.Generator,
        anchor_weight: float = 0.0,
    ) -> None:
        """`anchor_weight` scales a penalty on the squared distance between the actions of the
        actor and those of the reference actor, a frozen copy that `load_weights` sets.
        """
        super().__init__(settings, spaces, rng)
        observation_size, action_size = spaces.observation_size, spaces.action_size
        actor_sizes = (observation_size, *settings.hidden, self.outputs_per_action * action_size)
        critic_sizes = (observation_size + action_size, *settings.hidden, 1)
        self.actor = EnsembleMLP(actor_sizes, settings, rng, symmetry=self._make_actor_symmetry())
        self.critics = EnsembleMLP(
            critic_sizes, settings, rng, ensemble_size=2, symmetry=self._make_critic_symmetry()
        )
        self.target_critics = deepcopy(self.critics)
        self.ema_actor = deepcopy(self.actor)
        self.reference_actor = deepcopy(self.actor).requires_grad_(False) if anchor_weight else None
        self._anchor_weight = anchor_weight
        self.actor_optimiser = Adam(self.actor)
        self.critic_optimiser = Adam(self.critics)
        self.lifeguard = self._make_lifeguard()
        self._add_extensions(make_learner_extensions(settings.fork, spaces, settings, rng))

    @abstractmethod
    def _compute_target_values(self, observations: Tensor) -> Tensor:
        """Return the (B,) state values from which the critics' targets bootstrap."""

    @abstractmethod
    def _update_actor(self, observations: Tensor, learning_rate: float) -> Tensor:
        """Take one gradient step and return the loss before it."""

    def update(self, batch: Batch, actor_rate_scale: float = 1.0) -> dict[str, Tensor]:
        settings = self.settings
        update_count = int(self.update_count.add_(1))
        rate_scale = 1 / (1 + update_count / settings.rates_halve_after)

        with torch.no_grad():
            next_values = self._compute_target_values(batch.next_observations)
            targets = batch.returns + batch.discounts * next_values
        q_values: Tensor = self.critics(batch.observations, batch.actions)
        losses = {"critic": self._compute_critic_loss(q_values.squeeze(2) - targets, update_count)}
        self.critic_optimiser.step(losses["critic"], settings.critic_rate * rate_scale)

        for extension in self._extensions:
            losses |= extension.train_step(batch, rate_scale)

        if update_count % settings.actor_every == 0:
            rate_scale *= actor_rate_scale
            if update_count % (settings.actor_every * settings.lifeguard.learns_every) == 0:
                losses["lifeguard"] = self.lifeguard.train_step(batch, rate_scale)
            actor_rate = settings.actor_rate * rate_scale
            losses["actor"] = self._update_actor(batch.observations, actor_rate)
            polyak_update(self.target_critics, self.critics, settings.target_rate)
            averaging_rate = compute_averaging_rate(settings.averaging_rate, update_count)
            polyak_update(self.ema_actor, self.actor, averaging_rate)
        return losses

    def flying_actor(self) -> NumbaMLP:
        return self.ema_actor.export(self._spaces.action_size)

    def load_weights(self, actor: Actor, lifeguard: NumbaMLP) -> None:
        for network in (self.actor, self.ema_actor, self.reference_actor):
            if network is not None:
                network.load_weights(actor)
        self.lifeguard.load_weights(lifeguard)

    def _make_actor_symmetry(self) -> Symmetry | None:
        """Return the actor's symmetry. Standard deviations are permuted but keep their sign."""
        if self._symmetry is None:
            return None
        observation_reflection, action_reflection = self._symmetry
        output_reflection = action_reflection
        for _ in range(self.outputs_per_action - 1):
            output_reflection |= Reflection(
                action_reflection.source_indices, abs(action_reflection.signs)
            )
        return Symmetry(observation_reflection, output_reflection)

    def _sample_noise_like(self, actions: Tensor) -> Tensor:
        """Sample standard normal noise on the CPU, so that a run can resume on another device."""
        return torch.randn(actions.shape, generator=self._rng).to(actions.device)

    def _compute_critic_loss(self, td_errors: Tensor, update_count: int) -> Tensor:
        delta = self.settings.huber_width
        doubling_interval = self.settings.huber_doubles_after
        if not delta or update_count > _MAX_HUBER_DOUBLINGS * doubling_interval > 0:
            return td_errors.square().mean()
        if doubling_interval:
            delta *= 2 ** (update_count / doubling_interval)
        return 2 * functional.huber_loss(td_errors, torch.zeros_like(td_errors), delta=delta)

    def _compute_actor_loss(self, observations: Tensor, actions: Tensor) -> Tensor:
        """Return the loss common to TD3 and SAC: -Q1, plus the LifeGuard and anchor penalties."""
        settings = self.settings
        q_function = self.critics.forward_frozen
        loss = -q_function(observations, actions).mean()

        if settings.lifeguard.weight and self.update_count >= settings.lifeguard.wait_updates:
            logits = self.lifeguard.compute_logits(observations, actions)
            penalties = logits if settings.lifeguard.penalty == "score" else logits.sigmoid()
            loss = loss + settings.lifeguard.weight * penalties.mean()

        for extension in self._extensions:
            loss = loss + extension.compute_actor_loss(
                observations,
                actions,
                partial(self._compute_deterministic_actions, self.actor),
                q_function,
                discount=settings.discount**settings.return_steps,
            )

        if self.reference_actor is not None:
            reference = self._compute_deterministic_actions(self.reference_actor, observations)
            loss = loss + self._anchor_weight * (actions - reference).square().sum(1).mean()
        return loss

    def _compute_deterministic_actions(self, actor: EnsembleMLP, observations: Tensor) -> Tensor:
        return torch.tanh(actor(observations)[0, :, : self._spaces.action_size])

    def _compute_min_target_q(self, observations: Tensor, actions: Tensor) -> Tensor:
        """Return the (B,) minimum over the two target critics (clipped double Q-learning)."""
        q_values: Tensor = self.target_critics(observations, actions)
        return q_values.amin(0).flatten()
