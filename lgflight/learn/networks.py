"""A trainable ensemble of multilayer perceptrons (MLPs), optimised for small sizes on a CPU."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from lgflight.core.errors import LgflightError
from lgflight.core.schema import Schema
from lgflight.core.symmetry import Reflection, Symmetry
from lgflight.policy.bundle import Actor
from lgflight.policy.mlp import NORM_EPSILON, NumbaMLP

NETWORK_TYPE_MISMATCH_MESSAGE = (
    "the policy to fine-tune has a different network architecture than the preset"
)
_OUTPUT_LAYER_INIT_SCALE = 0.1  # starts every action, Q-value and logit near zero

LayerWidth = Annotated[int, Field(ge=1, le=2048)]
# The (ensemble_size, inputs, outputs) weight and the (ensemble_size, 1, outputs) bias.
LayerParameters = tuple[Tensor, Tensor]


class PrecisionConfig(Schema):
    layer_norm: bool = False
    # Multiply in bfloat16 if the CPU supports it. The weights stay in float32.
    bfloat16: bool = True


def has_bfloat16() -> bool:
    return torch.cpu.get_capabilities().get("avx512_bf16", False)


class EnsembleMLP(nn.Module):
    """ReLU MLPs of one shape that take the same input and run as batched matrix products.

    All parameters are one flat vector, so that an Adam step or a Polyak update is one operation.
    """

    def __init__(
        self,
        layer_sizes: Sequence[int],
        precision: PrecisionConfig,
        rng: torch.Generator,
        ensemble_size: int = 1,
        symmetry: Symmetry | None = None,
    ) -> None:
        """`layer_sizes` is (input size, *hidden widths, output size).

        A `symmetry` makes the network equivariant by weight tying: each hidden unit is paired with
        one that responds to the mirrored input. That equals mirror augmentation at no extra cost.
        """
        super().__init__()
        self.uses_layer_norm = precision.layer_norm
        self.uses_bfloat16 = precision.bfloat16 and has_bfloat16()
        self._is_symmetric = symmetry is not None
        self._parameter_shapes = [
            (ensemble_size, rows, output_size)
            for input_size, output_size in pairwise(layer_sizes)
            for rows in (input_size, 1)  # the weight, then the bias
        ]
        self._parameter_sizes = [math.prod(shape) for shape in self._parameter_shapes]
        if symmetry:
            hidden_reflections = map(Reflection.make_reversal, layer_sizes[1:-1])
            self._tie_weights([symmetry.inputs, *hidden_reflections, symmetry.outputs])

        weights = torch.empty(sum(self._parameter_sizes)).uniform_(-1, 1, generator=rng)
        layers = self.split_layers(weights)
        for depth, (weight, bias) in enumerate(layers, 1):
            scale = _OUTPUT_LAYER_INIT_SCALE if depth == len(layers) else 1.0
            bound = weight.shape[1] ** -0.5 * scale
            weight *= bound
            bias *= bound
        # Symmetrizing sums two independent samples, which doubles the variance.
        self.weights = nn.Parameter(self.symmetrize(weights) / (2**0.5 if symmetry else 1))

    def forward(self, observations: Tensor, actions: Tensor | None = None) -> Tensor:
        """Map (B, inputs) to (ensemble_size, B, outputs). `actions` is appended to the input."""
        return _apply_mlp(self, False, self.weights, observations, actions)

    def forward_frozen(self, observations: Tensor, actions: Tensor) -> Tensor:
        """Return the first member's (B, outputs). Gradients flow to `actions` only."""
        return _apply_mlp(self, True, self.weights.detach(), observations, actions)[0]

    def split_layers(self, vector: Tensor) -> list[LayerParameters]:
        """Return per-layer views of a vector that has the layout of `weights`."""
        chunks = vector.split_with_sizes(self._parameter_sizes)
        views = map(Tensor.view, chunks, self._parameter_shapes, strict=True)
        return list(zip(views, views, strict=True))  # consecutive pairs

    def symmetrize(self, vector: Tensor) -> Tensor:
        """If the weights are tied, add its mirror image to a vector with their layout."""
        if not self._is_symmetric:
            return vector
        return vector.addcmul(vector.index_select(0, self.mirror_indices), self.mirror_signs)

    def export(self, output_size: int | None = None) -> NumbaMLP:
        """Export the first member, with only its first `output_size` outputs if that is given."""
        *hidden_layers, (output_weight, output_bias) = (
            (weight[0].numpy(), bias[0, 0].numpy())
            for weight, bias in self.split_layers(self.weights.data.cpu())
        )
        output_layer = (output_weight[:, :output_size], output_bias[:output_size])
        return NumbaMLP([*hidden_layers, output_layer], self.uses_layer_norm)

    def load_weights(self, network: Actor) -> None:
        """Load the weights that `export` returned for a network of the same shape."""
        if not isinstance(network, NumbaMLP):
            raise LgflightError(NETWORK_TYPE_MISMATCH_MESSAGE)
        for layer, arrays in zip(self.split_layers(self.weights.data), network.layers, strict=True):
            for tensor, array in zip(layer, arrays, strict=True):
                tensor[..., : array.shape[-1]].copy_(torch.from_numpy(array))
        if self._is_symmetric:
            is_equivariant = self.symmetrize(self.weights).allclose(2 * self.weights, atol=0.01)
            if not is_equivariant:
                self.mirror_signs.zero_()  # untie the weights

    def _tie_weights(self, reflections: Sequence[Reflection]) -> None:
        """Store each parameter's mirror index and sign. `reflections` has one per layer size."""
        index_layers = self.split_layers(torch.arange(sum(self._parameter_sizes)))
        bias_reflection = Reflection.make_identity(1)
        mirror_indices, mirror_signs = [], []
        for layer, (inputs, outputs) in zip(index_layers, pairwise(reflections), strict=True):
            for indices, rows in zip(layer, (inputs, bias_reflection), strict=True):
                mirrored = indices.numpy()[:, rows.source_indices][..., outputs.source_indices]
                signs = np.broadcast_to(np.outer(rows.signs, outputs.signs), indices.shape)
                mirror_indices.append(mirrored.ravel())
                mirror_signs.append(signs.ravel())
        self.mirror_indices = nn.Buffer(
            torch.from_numpy(np.hstack(mirror_indices)).int(), persistent=False
        )
        self.mirror_signs = nn.Buffer(torch.from_numpy(np.hstack(mirror_signs)).float())


class _MLPFunction(torch.autograd.Function):
    """A complete `EnsembleMLP` as one autograd node.

    At this size, autograd's overhead for one node per operation is comparable to the arithmetic.
    """

    @staticmethod
    def forward(
        ctx: Any,
        network: EnsembleMLP,
        first_member_only: bool,
        weights: Tensor,
        observations: Tensor,
        actions: Tensor | None,
    ) -> Tensor:
        dtype = torch.bfloat16 if network.uses_bfloat16 and weights.is_cpu else torch.float32
        layers = network.split_layers(weights.to(dtype))
        member_count = len(layers[0][0])
        if first_member_only and member_count > 1:
            layers = [(weight[:1], bias[:1]) for weight, bias in layers]
            member_count = 1
        activations = observations.to(dtype)
        if actions is not None:
            activations = torch.cat((activations, actions.to(dtype)), 1)
        activations = activations.expand(member_count, -1, -1)

        ctx.network, ctx.dtype, ctx.observation_size = network, dtype, observations.shape[1]
        ctx.saved_layers = []
        for depth, (weight, bias) in enumerate(layers):
            norm_arguments = None
            if depth and network.uses_layer_norm:
                norm_input, norm_shape = activations, activations.shape[2:]
                activations, mean, inverse_std = torch.native_layer_norm(
                    norm_input, norm_shape, None, None, NORM_EPSILON
                )
                norm_arguments = (norm_input, norm_shape, mean, inverse_std)
            if depth:
                activations = activations.relu_()
            ctx.saved_layers.append((activations, weight, norm_arguments))
            activations = torch.baddbmm(bias, activations, weight)
        return activations.float()

    @staticmethod
    def backward(ctx: Any, output_grad: Tensor) -> tuple[Tensor | None, ...]:
        _, _, needs_weight_grad, _, needs_action_grad = ctx.needs_input_grad
        grad = output_grad.to(ctx.dtype)
        parameter_grads = []  # in reverse order
        for depth, (inputs, weight, norm_arguments) in reversed([*enumerate(ctx.saved_layers)]):
            if needs_weight_grad:
                parameter_grads += [grad.sum(1).flatten(), inputs.mT.bmm(grad).flatten()]
            if depth:  # through the linear layer and the ReLU
                grad = torch.ops.aten.threshold_backward.default(grad.bmm(weight.mT), inputs, 0)
            if norm_arguments:
                grad, *_ = torch.ops.aten.native_layer_norm_backward.default(
                    grad, *norm_arguments, None, None, (True, False, False)
                )
        weight_grad = action_grad = None
        if needs_weight_grad:
            weight_grad = ctx.network.symmetrize(torch.cat(parameter_grads[::-1]).float())
        if needs_action_grad:  # `weight` is that of the first layer
            action_grad = grad.bmm(weight[:, ctx.observation_size :].mT).sum(0).float()
        return None, None, weight_grad, None, action_grad


_apply_mlp: Callable[..., Tensor] = _MLPFunction.apply
