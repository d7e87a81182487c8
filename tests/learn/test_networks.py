from copy import deepcopy

import numpy as np
import pytest
import torch

from lgflight.core.symmetry import Reflection, Symmetry
from lgflight.learn.adam import Adam
from lgflight.learn.networks import EnsembleMLP, PrecisionConfig

SYMMETRY = Symmetry(Reflection.make_ring(5) | Reflection.make_planar(1), Reflection.make_planar(1))
FLOAT32 = PrecisionConfig(bfloat16=False)


def make_rng():
    return torch.Generator().manual_seed(0)


def run_reference_mlp(network, inputs):
    """Evaluate `network` with standard torch operations, and so with standard autograd."""
    activations = inputs
    for depth, (weight, bias) in enumerate(network.split_layers(network.weights)):
        if depth and network.uses_layer_norm:
            activations = torch.nn.functional.layer_norm(activations, activations.shape[-1:])
        if depth:
            activations = activations.relu()
        activations = activations @ weight + bias
    return activations


def compute_squared_error(outputs, targets):
    return (outputs - targets).square().sum()


@pytest.mark.parametrize("layer_norm", [False, True])
@pytest.mark.parametrize(("bfloat16", "tolerance"), [(False, 1e-6), (True, 3e-3)])
def test_exported_network_matches_torch_outputs(layer_norm, bfloat16, tolerance):
    precision = PrecisionConfig(layer_norm=layer_norm, bfloat16=bfloat16)
    network = EnsembleMLP((9, 33, 16, 4), precision, make_rng(), ensemble_size=2)
    inputs = torch.randn(20, 9, generator=make_rng())
    expected = network(inputs)[0].detach()
    np.testing.assert_allclose(network.export()(inputs.numpy()), expected, atol=tolerance)


@pytest.mark.parametrize("layer_norm", [False, True])
@pytest.mark.parametrize("hidden", [(), (33, 16)])
def test_custom_backward_matches_autograd(layer_norm, hidden):
    rng = make_rng()
    precision = PrecisionConfig(layer_norm=layer_norm, bfloat16=False)
    network = EnsembleMLP((9, *hidden, 4), precision, rng, ensemble_size=2)
    observations, actions = torch.randn(20, 9, generator=rng).split((7, 2), 1)
    actions.requires_grad_()
    reference = run_reference_mlp(network, torch.cat((observations, actions), 1))
    for actual, expected, variables in (
        (network(observations, actions), reference, (network.weights, actions)),
        (network.forward_frozen(observations, actions), reference[0], actions),
    ):
        torch.testing.assert_close(
            torch.autograd.grad(actual.sin().sum(), variables),
            torch.autograd.grad(expected.sin().sum(), variables, retain_graph=True),
        )


def test_weight_tying_equals_mirror_augmentation():
    rng = make_rng()
    network = EnsembleMLP((7, 9, 8, 2), FLOAT32, rng, ensemble_size=2, symmetry=SYMMETRY)
    inputs, targets = torch.randn(30, 9, generator=rng).split((7, 2), 1)
    mirrored_inputs = torch.tensor(SYMMETRY.inputs(inputs.numpy())).float()
    mirrored_targets = torch.tensor(SYMMETRY.outputs(targets.numpy())).float()
    optimiser = Adam(network)
    for _ in range(10):
        optimiser.step(compute_squared_error(network(inputs), targets), 0.01)

    original_loss = compute_squared_error(run_reference_mlp(network, inputs), targets)
    mirrored_loss = compute_squared_error(
        run_reference_mlp(network, mirrored_inputs), mirrored_targets
    )
    torch.testing.assert_close(
        torch.autograd.grad(compute_squared_error(network(inputs), targets), network.weights),
        torch.autograd.grad(original_loss + mirrored_loss, network.weights),
        atol=1e-4,
        rtol=1e-4,
    )
    exported = network.export()
    np.testing.assert_allclose(
        exported(mirrored_inputs.numpy()), SYMMETRY.outputs(exported(inputs.numpy())), atol=1e-5
    )


@pytest.mark.parametrize("source_symmetry", [None, SYMMETRY])
def test_loaded_network_has_same_gradients_as_source(source_symmetry):
    source = EnsembleMLP((7, 8, 2), PrecisionConfig(), make_rng(), symmetry=source_symmetry)
    loaded = EnsembleMLP((7, 8, 2), PrecisionConfig(), torch.Generator(), symmetry=SYMMETRY)
    loaded.load_weights(source.export())
    inputs = torch.randn(30, 7, generator=make_rng())
    torch.testing.assert_close(
        torch.autograd.grad(loaded(inputs).sum(), loaded.weights),
        torch.autograd.grad(source(inputs).sum(), source.weights),
    )


@pytest.mark.parametrize("has_several_parameters", [False, True])
def test_adam_matches_torch_optimiser(has_several_parameters):
    network = EnsembleMLP((3, 8, 1), FLOAT32, make_rng())
    if has_several_parameters:
        network = torch.nn.Sequential(network, torch.nn.PReLU())
    reference_network = deepcopy(network)
    inputs = torch.randn(16, 3, generator=make_rng())
    optimiser = Adam(network)
    reference_optimiser = torch.optim.Adam(reference_network.parameters(), 0.01)
    for _ in range(20):
        optimiser.step((network(inputs) - 1).square().mean(), 0.01)
        reference_optimiser.zero_grad()
        (reference_network(inputs) - 1).square().mean().backward()
        reference_optimiser.step()
    assert optimiser.step_count == 20
    torch.testing.assert_close(
        list(network.parameters()), list(reference_network.parameters()), atol=1e-4, rtol=0
    )
