"""k-means clustering, with k selected by the elbow method."""

import warnings
from collections.abc import Generator, Sequence
from typing import NamedTuple

import numpy as np

from lgflight.core.array_types import Floats

# Iterations of Lloyd's algorithm.
_WARM_START_ITERATIONS = 1
_FULL_ITERATIONS = 10  # for the first candidate k and for the selected one


class KMeansResult(NamedTuple):
    centroids: Floats  # (k, feature_size), for the selected k
    inertias: list[float]  # sum of squared distances (equation 10) for each candidate k


def find_elbow_index(cluster_counts: Sequence[int], inertias: Sequence[float]) -> int:
    """Return the index at which the inertia curve is farthest below the chord between its ends."""
    chord = np.interp(
        cluster_counts, (cluster_counts[0], cluster_counts[-1]), (inertias[0], inertias[-1])
    )
    return int(np.argmax(chord - inertias))


def search_cluster_count(
    features: Floats, candidate_counts: Sequence[int], rng: np.random.Generator
) -> Generator[None, None, KMeansResult]:
    """Cluster (N, feature_size) `features` for each of the ascending `candidate_counts`.

    Each run is warm-started from the centroids of the previous one. Yields after each run, and
    returns the clustering at the elbow.
    """
    centroids: Floats = features[:0]
    squared_distances: Floats = np.ones(len(features))
    candidate_centroids: list[Floats] = []
    inertias = []
    for cluster_count in candidate_counts:
        # Sample the new centroids in proportion to the squared distance, as k-means++ does.
        priorities = squared_distances / rng.exponential(size=len(features))
        new_indices = np.argsort(-priorities)[: cluster_count - len(centroids)]
        iterations = _WARM_START_ITERATIONS if candidate_centroids else _FULL_ITERATIONS
        centroids, squared_distances = _refine_centroids(
            features, np.vstack((centroids, features[new_indices])), iterations
        )
        candidate_centroids.append(centroids)
        inertias.append(float(squared_distances.sum(dtype=float)))
        yield
    elbow_centroids = candidate_centroids[find_elbow_index(candidate_counts, inertias)]
    centroids, _ = _refine_centroids(features, elbow_centroids, _FULL_ITERATIONS)
    return KMeansResult(centroids, inertias)


def _refine_centroids(
    features: Floats, initial_centroids: Floats, iterations: int
) -> tuple[Floats, Floats]:
    """Return the refined centroids, and the (N,) squared distance of each point to its centroid."""
    from sklearn.cluster import KMeans  # slow to import
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

    with (
        threadpool_limits(1),  # fixes the summation order, for reproducibility
        # It warns about duplicate centroids, which are harmless.
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        model = KMeans(len(initial_centroids), init=initial_centroids, max_iter=iterations)
        model.fit(features)
    centroids = model.cluster_centers_
    return centroids, np.square(features - centroids[model.labels_]).sum(axis=1)
