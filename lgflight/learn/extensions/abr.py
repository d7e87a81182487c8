"""ABR and ABR+: backward reward shaping of successful episodes.

After a success, each step gets a bonus proportional to the rank of its recent return among those
seen in its state cluster. ABR clusters states by cosine similarity. ABR+ starts as ABR, and
switches to PSAE clusters once it has enough states to fit them.
"""

from collections.abc import Iterator
from copy import deepcopy
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from lgflight.core.array_types import Bools, Floats, Ints
from lgflight.core.errors import LgflightError
from lgflight.core.jit import kernel
from lgflight.core.schema import NonNegative, PositiveFraction, Schema
from lgflight.learn.extensions.cosine_clustering import CosineClusterer
from lgflight.learn.extensions.psae import Psae
from lgflight.learn.hooks import TrainerExtension
from lgflight.learn.replay_buffer import ReplayBuffer
from lgflight.learn.rollout import EpisodeResult
from lgflight.learn.stored_names import pin_stored_names

_RETURN_LEVEL_COUNT = 256  # returns are floored to integer levels, and clipped to the last one
_STATISTICS_BATCH_SIZE = 1000  # states that are assigned to clusters at once

ClusterCount = Annotated[int, Field(ge=1, le=20_000)]
Clusterer = CosineClusterer | Psae


class AbrSettings(Schema):
    kind: Literal["none", "abr", "abr+"] = "none"
    per_rank: NonNegative = 0.2  # reward bonus per rank
    trajectory_steps: Annotated[int, Field(ge=1, le=100)] = 3  # window of the recent return
    features: Annotated[int, Field(ge=1, le=256)] = 20  # embedding size
    clusters: tuple[ClusterCount, ClusterCount] = (100, 6000)  # minimum and maximum count
    likeness: Annotated[float, Field(gt=0, le=0.9999)] = 0.95  # cosine similarity threshold
    # The remaining settings apply to ABR+ only.
    fit_after_steps: Annotated[int, Field(ge=1)] = 400_000  # step count at which PSAE is fitted
    states: Annotated[int, Field(ge=1, le=2_000_000)] = 200_000  # training set size
    epochs: Annotated[int, Field(ge=1, le=100)] = 3
    rebuilding_share: PositiveFraction = 0.7  # weight of the reconstruction loss
    cluster_step: ClusterCount = 100  # spacing of the candidate cluster counts

    @model_validator(mode="after")
    def _check_cluster_range(self) -> Self:
        if not self.clusters[0] <= self.clusters[1] <= self.states:
            raise ValueError(
                f"clusters={list(self.clusters)} must be in the order [fewest, most] "
                f"and not exceed states={self.states}"
            )
        return self


class ClusterDiagnostics(NamedTuple):
    size_statistics: dict[str, dict[str, float]]  # by clustering method
    elbow_curve: list[tuple[int, float]]  # (cluster count, inertia); empty until PSAE is fitted


class AbrRewardShaper(TrainerExtension):
    def __init__(self, settings: AbrSettings, state_size: int, frame_size: int, seed: int) -> None:
        super().__init__()
        pin_stored_names(self)
        self._settings = settings
        self._seed = seed
        min_clusters, max_clusters = settings.clusters
        with torch.random.fork_rng(devices=()):
            torch.default_generator.manual_seed(seed)
            frame_count = state_size // frame_size
            self.cosine_clusterer = CosineClusterer(
                frame_count, frame_size, settings.features, settings.likeness, max_clusters
            )
            candidate_counts = range(min_clusters, max_clusters + 1, settings.cluster_step)
            self.psae = (
                Psae(state_size, settings.features, candidate_counts)
                if settings.kind == "abr+"
                else None
            )
        # The paper's "stacks": for each cluster, which return levels have occurred.
        self.seen_return_levels = nn.Buffer(
            torch.zeros((max_clusters, _RETURN_LEVEL_COUNT), dtype=torch.bool)
        )
        self._fit_stages: Iterator[None] | None = None

    def run_pending_work(self, replay: ReplayBuffer, step_count: int) -> bool:
        """Run the next stage of the PSAE fit, if the fit is due."""
        if self.psae is None or self.psae.is_fitted or step_count < self._settings.fit_after_steps:
            return False
        if self._fit_stages is None:
            self._fit_stages = self._fit_psae(self.psae, replay)
        next(self._fit_stages, None)
        return True

    def handle_episode_end(self, episode: EpisodeResult, replay: ReplayBuffer) -> None:
        """Add the rank bonuses to the stored rewards of a successful episode (equation 7)."""
        if not episode.is_success:
            return
        settings = self._settings
        episode_index = replay.get_last_episode_index(episode.env_index)
        rewards = replay.steps["reward"][episode_index]
        recent_returns = np.convolve(rewards, np.ones(settings.trajectory_steps))[: len(rewards)]
        clusterer = self._fitted_psae or self.cosine_clusterer
        clusters = clusterer(replay.observations[episode_index].float()).numpy()
        ranks = _rank_returns(self.seen_return_levels.numpy(), clusters, recent_returns)
        replay.steps["reward"][episode_index] = rewards + settings.per_rank * ranks

    def compute_cluster_diagnostics(self, replay: ReplayBuffer) -> ClusterDiagnostics:
        """Measure how evenly each available clusterer partitions one sample of stored states."""
        states = replay.sample_triplets(np.random.default_rng(self._seed), self._settings.states)[1]
        # Copied, because assigning states can add clusters.
        clusterers: dict[str, Clusterer] = {"one-shot": deepcopy(self.cosine_clusterer)}
        if psae := self._fitted_psae:
            clusterers["psae"] = psae
        size_statistics = {
            name: _compute_size_statistics(clusterer, states)
            for name, clusterer in clusterers.items()
            if len(states)
        }
        return ClusterDiagnostics(size_statistics, psae.get_elbow_curve() if psae else [])

    @property
    def _fitted_psae(self) -> Psae | None:
        return self.psae if self.psae is not None and self.psae.is_fitted else None

    def _fit_psae(self, psae: Psae, replay: ReplayBuffer) -> Iterator[None]:
        """Fit `psae`, yielding between stages.

        The stages work on a copy until the last one, so a checkpoint between them is consistent.
        """
        settings = self._settings
        rng = np.random.default_rng(self._seed)
        triplets = replay.sample_triplets(rng, settings.states)
        state_count, max_clusters = triplets.shape[1], settings.clusters[1]
        if state_count < max_clusters:
            raise LgflightError(
                f"backward: the replay buffer holds {state_count:,} states, fewer than the "
                f"{max_clusters:,} clusters; restart with a larger fit_after_steps or loop.replay"
            )
        working_copy = deepcopy(psae)
        yield from working_copy.fit(triplets, settings.epochs, settings.rebuilding_share, rng)
        psae.load_state_dict(working_copy.state_dict())
        self.seen_return_levels.zero_()  # its rows belonged to the cosine clusters


def _compute_size_statistics(clusterer: Clusterer, states: Tensor) -> dict[str, float]:
    batches = states.split(_STATISTICS_BATCH_SIZE)
    clusters = torch.cat([clusterer(batch.float()) for batch in batches])
    sizes = np.sort(np.bincount(clusters, minlength=int(clusterer.cluster_count)))
    return {
        "clusters": len(sizes),
        "size_deviation": sizes.std(),
        "deviation_over_mean": sizes.std() / sizes.mean(),
        "share_in_largest_four": sizes[-4:].sum() / sizes.sum(),
    }


@kernel
def _rank_returns(seen_return_levels: Bools, clusters: Ints, returns: Floats) -> Ints:
    """Mark the level of each positive return in its cluster, and return the level's rank there.

    The lowest marked level has rank 1. A return that is not positive has rank 0.
    """
    ranks = np.zeros(len(returns), np.int64)
    for step in range(len(returns)):
        if returns[step] > 0:
            seen_levels = seen_return_levels[clusters[step]]
            level = int(min(returns[step], _RETURN_LEVEL_COUNT - 1))
            seen_levels[level] = True
            ranks[step] = seen_levels[: level + 1].sum()
    return ranks
