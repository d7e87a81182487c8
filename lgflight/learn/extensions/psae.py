"""ABR+'s clustering: k-means on the features of an all-positive Siamese autoencoder (PSAE)."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from lgflight.learn.extensions.kmeans import search_cluster_count

_HIDDEN_SIZE = 128
_BATCH_SIZE = 250
_LEARNING_RATE = 1e-3


def compute_psae_loss(
    states: Tensor, reconstructions: Tensor, features: Tensor, reconstruction_weight: float
) -> Tensor:
    """Return the batch mean of equation 9.

    Each tensor has shape (3, B, ...): the previous state, the anchor and the next state.
    """
    squared_errors = (states - reconstructions).square().sum((0, 2))
    similarities = functional.cosine_similarity(features[1], features[::2], dim=2).sum(0)
    losses = reconstruction_weight * squared_errors - (1 - reconstruction_weight) * similarities
    return losses.mean()


class Psae(nn.Module):
    def __init__(self, state_size: int, feature_size: int, candidate_counts: Sequence[int]) -> None:
        """`candidate_counts` are the ascending cluster counts among which `fit` selects."""
        super().__init__()
        self._candidate_counts = candidate_counts
        self.encoder = _make_mlp(state_size, feature_size)
        self.decoder = _make_mlp(feature_size, state_size)
        self.centroids = nn.Buffer(torch.zeros(candidate_counts[-1], feature_size))
        self.cluster_count = nn.Buffer(torch.zeros((), dtype=torch.int64))
        self.inertias = nn.Buffer(torch.zeros(len(candidate_counts), dtype=torch.float64))

    @property
    def is_fitted(self) -> bool:
        return bool(self.cluster_count)

    @torch.no_grad()
    def forward(self, states: Tensor) -> Tensor:
        """Map (B, state_size) states to the (B,) indices of their nearest centroids."""
        centroids = self.centroids[: int(self.cluster_count)]
        # As a linear classifier: argmin |x - c|^2 = argmax (x . c - |c|^2 / 2).
        scores = functional.linear(self.encoder(states), centroids, -centroids.square().sum(1) / 2)
        return torch.from_numpy(scores.numpy().argmax(1))  # several times faster than torch.argmax

    def fit(
        self, triplets: Tensor, epochs: int, reconstruction_weight: float, rng: np.random.Generator
    ) -> Iterator[None]:
        """Train the autoencoder and cluster its features, yielding every few seconds.

        `triplets` holds consecutive states, with shape (3, N, state_size).
        """
        optimiser = torch.optim.Adam(self.parameters(), _LEARNING_RATE, fused=True)
        for _ in range(epochs):
            for indices in torch.from_numpy(rng.permutation(triplets.shape[1])).split(_BATCH_SIZE):
                states = triplets[:, indices].float()
                features = self.encoder(states)
                reconstructions = self.decoder(features)
                loss = compute_psae_loss(states, reconstructions, features, reconstruction_weight)
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
            yield
        features = self.encoder(triplets[1].float()).numpy(force=True)
        centroids, inertias = yield from search_cluster_count(features, self._candidate_counts, rng)
        self.centroids[: len(centroids)] = torch.from_numpy(centroids)
        self.inertias[:] = torch.tensor(inertias)
        self.cluster_count.fill_(len(centroids))

    def get_elbow_curve(self) -> list[tuple[int, float]]:
        """Return the (cluster count, inertia) pairs that `fit` measured."""
        return list(zip(self._candidate_counts, self.inertias.tolist(), strict=True))


def _make_mlp(input_size: int, output_size: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(input_size, _HIDDEN_SIZE), nn.ReLU(), nn.Linear(_HIDDEN_SIZE, output_size)
    )
