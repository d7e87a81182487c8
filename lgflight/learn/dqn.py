"""Deep Q-learning (DQN). LifeGuard is trained on the same batches but is not part of the loss."""

import math
from copy import deepcopy
from itertools import pairwise
from typing import Annotated, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional

from lgflight.core.schema import NonNegative, Positive, PositiveFraction, Probability
from lgflight.learn.adam import Adam
from lgflight.learn.collision_classifier import LifeGuardSettings
from lgflight.learn.learner import Learner, LearnerSettings, SpaceSpec
from lgflight.learn.networks import EnsembleMLP
from lgflight.learn.onnx_io import export_onnx, load_onnx_weights
from lgflight.learn.polyak import compute_averaging_rate, polyak_update
from lgflight.learn.replay_buffer import Batch
from lgflight.learn.stored_names import pin_stored_names
from lgflight.policy.bundle import Actor
from lgflight.policy.mlp import NumbaMLP

_CONV_CHANNELS = (16, 32, 32)


class DQNSettings(LearnerSettings):
    learning_rate: PositiveFraction = 2e-3
    weight_decay: NonNegative = 0.0
    # Double DQN: the online network selects the next action and the target network evaluates it.
    double: bool = True
    # Initial and final probability of a random action.
    epsilon: tuple[Probability, Probability] = (0.5, 0.03)
    epsilon_updates: Annotated[int, Field(ge=1)] = 4000  # length of the linear epsilon decay
    # The network outputs (Q - value_offset) / value_scale, since it is most precise near zero.
    value_offset: float = 0.0
    value_scale: Positive = 1.0
    # Delta of the Huber loss, in units of value_scale. A small delta underweights rare crashes.
    huber_width: Positive = 1.0
    lifeguard: LifeGuardSettings = LifeGuardSettings(weight=0.0)

    @model_validator(mode="after")
    def _check_lifeguard_weight(self) -> Self:
        if self.lifeguard.weight:
            raise ValueError(
                f"lifeguard.weight must be 0, not {self.lifeguard.weight:g}: DQN has no actor loss"
            )
        return self


class DQN(Learner):
    settings: DQNSettings

    def __init__(self, settings: DQNSettings, spaces: SpaceSpec, rng: torch.Generator) -> None:
        super().__init__(settings, spaces, rng)
        layer_sizes = (spaces.observation_size, *settings.hidden, spaces.action_size)
        self.q_network: nn.Module = (
            ConvQNetwork(spaces.image_shape, layer_sizes, rng)
            if spaces.image_shape
            else EnsembleMLP(layer_sizes, settings, rng, symmetry=self._symmetry)
        )
        self.target_q_network = deepcopy(self.q_network)
        self.ema_q_network = deepcopy(self.q_network)
        self.optimiser = Adam(self.q_network, settings.weight_decay)
        self.lifeguard = self._make_lifeguard()

    @torch.no_grad()
    def act(self, observations: Tensor) -> Tensor:
        """Return one-hot epsilon-greedy actions."""
        initial_epsilon, final_epsilon = self.settings.epsilon
        decay_fraction = min(int(self.update_count) / self.settings.epsilon_updates, 1)
        epsilon = initial_epsilon + (final_epsilon - initial_epsilon) * decay_fraction
        batch_size, action_count = len(observations), self._spaces.action_size
        random_actions = torch.randint(action_count, (batch_size,), generator=self._rng)
        is_random = torch.rand(batch_size, generator=self._rng) < epsilon
        greedy_actions = _compute_q_values(self.q_network, observations).argmax(1).cpu()
        actions = random_actions.where(is_random, greedy_actions)
        return functional.one_hot(actions, action_count).float()

    def update(self, batch: Batch, actor_rate_scale: float = 1.0) -> dict[str, Tensor]:
        settings = self.settings
        update_count = int(self.update_count.add_(1))
        rate_scale = actor_rate_scale / (1 + update_count / settings.rates_halve_after)

        targets = self._compute_targets(batch)
        q_values = (_compute_q_values(self.q_network, batch.observations) * batch.actions).sum(1)
        losses = {"critic": functional.huber_loss(q_values, targets, delta=settings.huber_width)}
        self.optimiser.step(losses["critic"], settings.learning_rate * rate_scale)

        if update_count % settings.lifeguard.learns_every == 0:
            losses["lifeguard"] = self.lifeguard.train_step(batch, rate_scale)
        polyak_update(self.target_q_network, self.q_network, settings.target_rate)
        averaging_rate = compute_averaging_rate(settings.averaging_rate, update_count)
        polyak_update(self.ema_q_network, self.q_network, averaging_rate)
        return losses

    def flying_actor(self) -> Actor:
        """Export the EMA of the Q-network, which outputs one normalised Q-value per action."""
        if isinstance(self.ema_q_network, EnsembleMLP):
            return self.ema_q_network.export()
        device = self.optimiser.step_count.device
        example_input = torch.zeros(1, self._spaces.observation_size, device=device)
        return export_onnx(self.ema_q_network, example_input)

    def load_weights(self, actor: Actor, lifeguard: NumbaMLP) -> None:
        for network in (self.q_network, self.target_q_network, self.ema_q_network):
            if isinstance(network, EnsembleMLP):
                network.load_weights(actor)
            else:
                load_onnx_weights(network, actor)
        self.lifeguard.load_weights(lifeguard)

    @torch.no_grad()
    def _compute_targets(self, batch: Batch) -> Tensor:
        """Return the (B,) TD targets, normalised like the network's outputs."""
        offset, scale = self.settings.value_offset, self.settings.value_scale
        target_q_values = _compute_q_values(self.target_q_network, batch.next_observations)
        selection_q_values = (
            _compute_q_values(self.q_network, batch.next_observations)
            if self.settings.double
            else target_q_values
        )
        next_actions = selection_q_values.argmax(1, keepdim=True)
        next_values = offset + scale * target_q_values.gather(1, next_actions)[:, 0]
        return (batch.returns + batch.discounts * next_values - offset) / scale


class ConvQNetwork(nn.Module):
    """The Q-network of the corridor paper.

    Convolution and pooling layers encode the images. Dense layers take the encoding and the rest
    of the observation, such as the speed.
    """

    def __init__(
        self, image_shape: tuple[int, int, int], layer_sizes: tuple[int, ...], rng: torch.Generator
    ) -> None:
        """`layer_sizes` is (observation size including the images, *hidden, action count)."""
        super().__init__()
        pin_stored_names(self)
        channels, rows, columns = image_shape
        self._image_shape = image_shape
        self._image_size = math.prod(image_shape)

        self.conv_layers = nn.Sequential()
        for in_channels, out_channels in pairwise((channels, *_CONV_CHANNELS)):
            self.conv_layers += nn.Sequential(
                nn.Conv2d(in_channels, out_channels, 3, padding=1), nn.MaxPool2d(2), nn.SELU()
            )
            rows, columns = rows // 2, columns // 2

        feature_count = _CONV_CHANNELS[-1] * rows * columns + layer_sizes[0] - self._image_size
        self.dense_layers = nn.Sequential()
        for in_features, out_features in pairwise((feature_count, *layer_sizes[1:])):
            self.dense_layers += nn.Sequential(nn.SELU(), nn.Linear(in_features, out_features))
        del self.dense_layers[0]  # no activation before the first layer

        # LeCun normal initialisation, which SELU needs to preserve the activations' variance.
        for parameter in self.parameters():
            std = parameter[0].numel() ** -0.5 if parameter.dim() > 1 else 0.0
            parameter.data.normal_(0.0, std, generator=rng)

    def forward(self, observations: Tensor) -> Tensor:
        images = observations[:, : self._image_size].reshape(-1, *self._image_shape)
        features = self.conv_layers(images.contiguous(memory_format=torch.channels_last)).flatten(1)
        return self.dense_layers(torch.cat((features, observations[:, self._image_size :]), 1))


def _compute_q_values(network: nn.Module, observations: Tensor) -> Tensor:
    """Return (B, action count) outputs, without the ensemble axis of an `EnsembleMLP`."""
    return network(observations).reshape(len(observations), -1)
