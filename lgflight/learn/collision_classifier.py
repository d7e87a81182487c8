"""LifeGuard: a binary classifier that predicts whether an action leads to a collision."""

from abc import ABC, abstractmethod
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from lgflight.core.schema import NonNegative, PositiveFraction, Schema
from lgflight.core.symmetry import Symmetry
from lgflight.learn.adam import Adam
from lgflight.learn.networks import EnsembleMLP, LayerWidth, PrecisionConfig
from lgflight.learn.replay_buffer import Batch
from lgflight.policy.mlp import NumbaMLP

# The linear classifier's learning rate decays with its sample count. Loaded weights get this
# count, so that they are only fine-tuned.
_PRETRAINED_SAMPLE_COUNT = 1e7


class LifeGuardSettings(Schema):
    kind: Literal["network", "linear"] = "network"
    # A transition is labelled positive if a collision follows within this many steps.
    horizon_steps: Annotated[int, Field(ge=1, le=100)] = 2
    weight: NonNegative = 1.5  # of the penalty in the actor loss
    # "score" is the logit, as in equations 11 and 15 of the LifeGuard paper. Unlike that of the
    # probability, its gradient does not vanish far from obstacles.
    penalty: Literal["probability", "score"] = "probability"
    wait_updates: Annotated[int, Field(ge=0)] = 0  # updates before the penalty is enabled
    learns_every: Annotated[int, Field(ge=1)] = 1  # actor updates per classifier update
    veto_risk: PositiveFraction = 0.5  # collision probability that vetoes a command in flight
    hidden: tuple[LayerWidth, ...] = (64, 64)  # hidden layer widths, for kind = "network"
    learning_rate: PositiveFraction = 4e-3  # for kind = "network"


class LifeGuard(nn.Module, ABC):
    @abstractmethod
    def train_step(self, batch: Batch, rate_scale: float) -> Tensor:
        """Take one gradient step and return the binary cross entropy before it."""

    @abstractmethod
    def compute_logits(self, observations: Tensor, actions: Tensor) -> Tensor:
        """Return (B,) collision logits, differentiable with respect to `actions`."""

    @abstractmethod
    def export(self) -> NumbaMLP:
        """Return a network from the concatenated observation and action to the collision logit."""

    @abstractmethod
    def load_weights(self, network: NumbaMLP) -> None:
        """Load the weights of a network that `export` returned."""


class NetworkLifeGuard(LifeGuard):
    def __init__(
        self,
        settings: LifeGuardSettings,
        input_size: int,
        precision: PrecisionConfig,
        rng: torch.Generator,
        symmetry: Symmetry | None,
    ) -> None:
        super().__init__()
        self._learning_rate = settings.learning_rate
        layer_sizes = (input_size, *settings.hidden, 1)
        self.network = EnsembleMLP(layer_sizes, precision, rng, symmetry=symmetry)
        self.optimiser = Adam(self.network)

    def train_step(self, batch: Batch, rate_scale: float) -> Tensor:
        # No class weights: the safety filter relies on calibrated probabilities.
        logits = self.network(batch.observations, batch.actions).flatten()
        loss = functional.binary_cross_entropy_with_logits(logits, batch.collision_labels)
        self.optimiser.step(loss, self._learning_rate * rate_scale)
        return loss

    def compute_logits(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self.network.forward_frozen(observations, actions).flatten()

    def export(self) -> NumbaMLP:
        return self.network.export()

    def load_weights(self, network: NumbaMLP) -> None:
        self.network.load_weights(network)


class LinearLifeGuard(LifeGuard):
    """The paper's classifier: logistic regression by SGD on the latest frame and the action.

    As in the paper, the inputs are rescaled from about [-1, 1] to [0, 1].
    """

    def __init__(self, input_size: int, action_size: int, frame_size: int) -> None:
        from sklearn.linear_model import SGDClassifier  # slow to import

        super().__init__()
        self._feature_indices = [*range(frame_size), *range(input_size - action_size, input_size)]
        self._classifier = SGDClassifier("log_loss", shuffle=False, random_state=0)
        # These buffers hold the classifier's complete state, so that checkpoints include it.
        self.weights = nn.Buffer(torch.zeros(input_size))
        self.intercept = nn.Buffer(torch.zeros(1))
        self.sample_count = nn.Buffer(torch.ones((), dtype=torch.float64))

    def train_step(self, batch: Batch, rate_scale: float) -> Tensor:
        logits = self.compute_logits(batch.observations, batch.actions)
        features = _rescale_inputs(batch.observations, batch.actions)[:, self._feature_indices]
        classifier = self._classifier
        classifier.coef_ = self.weights[None, self._feature_indices].numpy(force=True)
        classifier.intercept_ = self.intercept.numpy(force=True).copy()
        classifier.t_ = self.sample_count.item()
        classifier.partial_fit(
            features.numpy(force=True),
            batch.collision_labels.numpy(force=True),
            classes=np.array([0.0, 1.0]),
        )
        self.weights[self._feature_indices] = self.weights.new_tensor(classifier.coef_[0])
        self.intercept.fill_(classifier.intercept_[0])
        self.sample_count.fill_(classifier.t_)
        return functional.binary_cross_entropy_with_logits(logits, batch.collision_labels)

    def compute_logits(self, observations: Tensor, actions: Tensor) -> Tensor:
        return _rescale_inputs(observations, actions) @ self.weights + self.intercept

    def export(self) -> NumbaMLP:
        # Fold the input rescaling into the layer: w (x + 1) / 2 + b = (w / 2) x + sum(w / 2) + b.
        half_weights = self.weights.numpy(force=True) / 2
        bias = self.intercept.numpy(force=True) + half_weights.sum()
        return NumbaMLP([(half_weights[:, None], bias)])

    def load_weights(self, network: NumbaMLP) -> None:
        ((half_weights, bias),) = network.layers
        self.weights[:] = torch.from_numpy(2 * half_weights[:, 0])
        self.intercept[:] = torch.from_numpy(bias - half_weights.sum())
        self.sample_count.fill_(_PRETRAINED_SAMPLE_COUNT)


def _rescale_inputs(observations: Tensor, actions: Tensor) -> Tensor:
    return (torch.cat((observations, actions), 1) + 1) / 2
