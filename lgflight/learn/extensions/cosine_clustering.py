"""ABR's one-shot clustering: one prototype per cluster, matched by cosine similarity."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_FILTER_COUNT = 8
_KERNEL_SIZE = 5


class CosineClusterer(nn.Module):
    """Online leader clustering on the features of a random convolutional network, never trained.

    A state whose similarity to every prototype is below `similarity_threshold` becomes the
    prototype of a new cluster, until there are `max_clusters`.
    """

    def __init__(
        self,
        frame_count: int,
        frame_size: int,
        feature_size: int,
        similarity_threshold: float,
        max_clusters: int,
    ) -> None:
        super().__init__()
        self._frame_count = frame_count
        self._frame_size = frame_size
        self._similarity_threshold = similarity_threshold
        self.filters = nn.Sequential(
            nn.Conv1d(frame_count, _FILTER_COUNT, _KERNEL_SIZE, padding="same"),
            nn.ReLU(),
            nn.Conv1d(_FILTER_COUNT, feature_size, frame_size),
            nn.Flatten(),
        )
        self.prototypes = nn.Buffer(torch.zeros(max_clusters, feature_size))  # unit vectors
        self.cluster_count = nn.Buffer(torch.zeros((), dtype=torch.int64))

    @torch.no_grad()
    def forward(self, states: Tensor) -> Tensor:
        """Map (B, state_size) states to (B,) cluster indices, adding clusters as needed."""
        frames = states[:, : self._frame_count * self._frame_size]
        frames = frames.unflatten(1, (self._frame_count, self._frame_size))
        return self.assign_clusters(self.filters(frames))

    def assign_clusters(self, features: Tensor) -> Tensor:
        """Map (B, feature_size) features to (B,) cluster indices, adding clusters as needed."""
        directions = functional.normalize(features)
        cluster_count = int(self.cluster_count)
        similarities, clusters = (directions @ self.prototypes[: max(cluster_count, 1)].T).max(1)
        while cluster_count < len(self.prototypes):
            is_unmatched = similarities < self._similarity_threshold
            if not is_unmatched.any():
                break
            self.prototypes[cluster_count] = directions[is_unmatched][0]
            new_similarities = directions @ self.prototypes[cluster_count]
            clusters[new_similarities > similarities] = cluster_count
            similarities = similarities.maximum(new_similarities)
            cluster_count += 1
        self.cluster_count.fill_(cluster_count)
        return clusters
