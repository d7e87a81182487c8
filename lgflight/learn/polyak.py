"""Polyak averaging: exponential moving averages (EMAs) of network weights."""

import torch
from torch import Tensor, foreach, nn

from lgflight.learn.networks import EnsembleMLP

_WARM_UP_UPDATES = 20  # update count at which the averaging rate has decayed to 0.5


@torch.no_grad()
def polyak_update(target: nn.Module, source: nn.Module, rate: float) -> None:
    """Set target += rate * (source - target), for parameters and batch normalisation statistics."""
    foreach.lerp_(_get_averaged_tensors(target), _get_averaged_tensors(source), rate)


def compute_averaging_rate(final_rate: float, update_count: int) -> float:
    """Return a rate that decays from 1, so that the initial weights do not dominate the EMA."""
    return max(final_rate, _WARM_UP_UPDATES / (_WARM_UP_UPDATES + update_count))


def _get_averaged_tensors(network: nn.Module) -> list[Tensor]:
    if isinstance(network, EnsembleMLP):  # fast path: traversing the module has a measurable cost
        return [network.weights]
    statistics = (buffer for name, buffer in network.named_buffers() if "running" in name)
    return [*network.parameters(), *statistics]
