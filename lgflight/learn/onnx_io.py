"""Export of torch networks to ONNX, and import of their weights."""

import warnings
from io import BytesIO

import torch
from torch import Tensor, nn

from lgflight.core.errors import LgflightError
from lgflight.learn.networks import NETWORK_TYPE_MISMATCH_MESSAGE
from lgflight.policy.bundle import Actor
from lgflight.policy.onnx_network import OnnxNetwork


def export_onnx(network: nn.Module, example_input: Tensor) -> OnnxNetwork:
    """Export `network` with a dynamic batch size.

    The weights are named by their `state_dict` keys, which `load_onnx_weights` relies on.
    """
    buffer = BytesIO()
    # The TorchScript exporter warns that it is deprecated, but the dynamo one is 20 times slower.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network,
            (example_input,),
            buffer,  # type: ignore[arg-type]
            dynamo=False,
            do_constant_folding=False,
            input_names=["inputs"],
            output_names=["outputs"],
            dynamic_axes={"inputs": {0: "batch"}, "outputs": {0: "batch"}},
        )
    return OnnxNetwork(buffer.getvalue())


def load_onnx_weights(network: nn.Module, exported: Actor) -> None:
    """Load into `network` the weights that `export_onnx` wrote for the same architecture."""
    from onnx import load_from_string, numpy_helper  # slow to import

    if not isinstance(exported, OnnxNetwork):
        raise LgflightError(NETWORK_TYPE_MISMATCH_MESSAGE)
    graph = load_from_string(exported.model).graph
    weights = {
        initializer.name: torch.tensor(numpy_helper.to_array(initializer))
        for initializer in graph.initializer
    }
    for node in graph.node:  # the exporter stores equal tensors once and aliases the others
        if node.op_type == "Identity" and node.input[0] in weights:
            weights[node.output[0]] = weights[node.input[0]]
    # Batch normalisation counters are not exported.
    batch_counters = {
        key: tensor for key, tensor in network.state_dict().items() if "num_batches_tracked" in key
    }
    try:
        network.load_state_dict(batch_counters | weights)
    except RuntimeError:
        raise LgflightError(NETWORK_TYPE_MISMATCH_MESSAGE) from None
