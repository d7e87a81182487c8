"""Multilayer perceptron inference without torch."""

import math
from collections.abc import Mapping, Sequence
from itertools import count, pairwise, takewhile
from typing import Self

import numpy as np

from lgflight.core.array_types import Floats
from lgflight.core.jit import kernel

NORM_EPSILON = 1e-5  # added to the variance in layer normalisation


class NumbaMLP:
    """Linear layers separated by ReLUs. With `layer_norm`, a non-affine one precedes each ReLU."""

    def __init__(self, layers: Sequence[tuple[Floats, Floats]], layer_norm: bool = False) -> None:
        """Each layer is an (inputs, outputs) weight and an (outputs,) bias."""
        self.layer_norm = layer_norm
        self.layers = [
            (np.array(weight, np.float32, order="C"), np.array(bias, np.float32))
            for weight, bias in layers
        ]
        _validate_layers(self.layers)
        self.input_size = len(self.layers[0][0])
        self.output_size = len(self.layers[-1][1])

    def __call__(self, inputs: Floats) -> Floats:
        """Map (B, input_size) to (B, output_size)."""
        if inputs.shape[1:] != (self.input_size,):
            raise ValueError(f"inputs must have shape (B, {self.input_size}), not {inputs.shape}")
        activations: Floats = np.ascontiguousarray(inputs, np.float32)
        for depth, (weight, bias) in enumerate(self.layers, 1):
            is_hidden = depth < len(self.layers)
            activations = _apply_layer(activations, weight, bias, is_hidden, self.layer_norm)
        return activations

    def to_tensors(self, prefix: str) -> dict[str, Floats]:
        """Return the parameters, keyed `PREFIX.INDEX.weight` and `PREFIX.INDEX.bias`."""
        return {
            f"{prefix}.{index}.{name}": tensor
            for index, layer in enumerate(self.layers)
            for name, tensor in zip(("weight", "bias"), layer, strict=True)
        }

    @classmethod
    def from_tensors(cls, prefix: str, tensors: Mapping[str, Floats], layer_norm: bool) -> Self:
        indices = takewhile(lambda index: f"{prefix}.{index}.weight" in tensors, count())
        layers = [
            (tensors[f"{prefix}.{index}.weight"], tensors[f"{prefix}.{index}.bias"])
            for index in indices
        ]
        return cls(layers, layer_norm)


def _validate_layers(layers: Sequence[tuple[Floats, Floats]]) -> None:
    """Raise unless the shapes chain and all values are finite. The kernel checks no bounds."""
    if not layers:
        raise ValueError("the network has no layers")
    if any(weight.ndim != 2 or bias.shape != weight.shape[1:] for weight, bias in layers) or any(
        len(bias) != len(next_weight) for (_, bias), (next_weight, _) in pairwise(layers)
    ):
        shapes = [(weight.shape, bias.shape) for weight, bias in layers]
        raise ValueError(f"the network's weight and bias shapes do not fit together: {shapes}")
    if not all(np.isfinite(tensor).all() for layer in layers for tensor in layer):
        raise ValueError("the network's weights are not finite")


@kernel
def _apply_layer(
    inputs: Floats, weight: Floats, bias: Floats, is_hidden: bool, layer_norm: bool
) -> Floats:
    """Apply one layer without BLAS, whose worker threads add latency jitter on a busy computer."""
    outputs = np.empty((len(inputs), len(bias)), np.float32)
    for row in range(len(inputs)):
        output = outputs[row]
        for unit in range(len(bias)):
            output[unit] = bias[unit]
        for input_index in range(len(weight)):
            value = inputs[row, input_index]
            if value != 0:
                for unit in range(len(bias)):
                    output[unit] += value * weight[input_index, unit]
        if is_hidden:
            if layer_norm:
                _apply_layer_norm(output)
            for unit in range(len(bias)):
                output[unit] = 0.0 if output[unit] < 0 else output[unit]  # propagates NaN
    return outputs


@kernel
def _apply_layer_norm(values: Floats) -> None:
    """Normalise `values` in place to zero mean and unit variance."""
    total = sum_of_squares = 0.0
    for unit in range(len(values)):
        total += values[unit]
    mean = total / len(values)
    for unit in range(len(values)):
        sum_of_squares += (values[unit] - mean) ** 2
    scale = 1 / math.sqrt(sum_of_squares / len(values) + NORM_EPSILON)
    for unit in range(len(values)):
        values[unit] = (values[unit] - mean) * scale
