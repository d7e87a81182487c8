"""Metrics of `track` episodes, from the target's true position in the image."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from lgflight.core.reasons import Reason
from lgflight.core.records import TICK_S
from lgflight.sim.episode import compute_intervention_rate, compute_outcome_rates
from lgflight.sim.world import Outcome
from lgflight.tasks.track.episode import TrackEpisode

_MIN_LOSS_S = 2.0  # continuously out of view, to count as a loss
_MIN_REACQUISITION_S = 3.0  # continuously in view, to end a loss
_REACQUISITION_TIMEOUT_S = 90.0
_NO_TARGET_REASONS = frozenset({Reason.NO_TARGET, Reason.SEARCHING, Reason.TARGET_LOST})


def compute_track_metrics(episodes: Sequence[TrackEpisode]) -> dict[str, float | None]:
    errors_px = np.concatenate([episode.errors_px for episode in episodes])
    reacquisitions = [
        reacquired
        for episode in episodes
        for reacquired in iter_reacquisitions(_compute_tracked_mask(episode))
    ]
    heights_m = [
        state.position_m[2] for episode in episodes for state in episode.ground_truth_states
    ]

    def compute_fraction(flags: Sequence[bool]) -> float:
        return round(float(np.mean(flags)), 4)

    return {
        "episodes": len(episodes),
        "mean_error_px": round(float(errors_px.mean()), 2),
        "error_share": round(
            float(errors_px.mean() / np.hypot(*episodes[0].camera.size_px / 2)), 4
        ),
        "in_frame": compute_fraction(
            [visible for episode in episodes for visible in episode.in_frame]
        ),
        "in_view": compute_fraction(
            [visible for episode in episodes for visible in episode.in_view]
        ),
        "lost": len(reacquisitions),
        "found_again": compute_fraction(reacquisitions) if reacquisitions else None,
        **compute_outcome_rates(episodes, Outcome.COLLISION, Outcome.OUT_OF_BOUNDS),
        "mean_height_m": round(float(np.mean(heights_m)), 1),
        "guarded_ticks": compute_intervention_rate(episodes),
    }


def _compute_tracked_mask(episode: TrackEpisode) -> list[bool]:
    """Return, for each tick, whether the target was in view and the pilot was tracking it.

    The pilot's last decision also applies to any later ticks.
    """
    has_target = [
        _NO_TARGET_REASONS.isdisjoint(decision.reasons) for decision in episode.decisions
    ] or [True]
    return [
        visible and has_target[min(tick, len(has_target) - 1)]
        for tick, visible in enumerate(episode.in_view)
    ]


def iter_reacquisitions(in_view: Sequence[bool]) -> Iterator[bool]:
    """Yield, for each loss of the target, whether it was reacquired within the timeout.

    A loss is omitted if the episode ends before both the reacquisition and the timeout.
    """
    lost_s: float | None = None
    for visible, ticks in groupby(in_view):
        duration_s = round(len(list(ticks)) * TICK_S, 6)
        if lost_s is None:
            lost_s = duration_s if not visible and duration_s >= _MIN_LOSS_S else None
        elif visible and duration_s >= _MIN_REACQUISITION_S:
            yield lost_s <= _REACQUISITION_TIMEOUT_S
            lost_s = None
        else:
            lost_s += duration_s
    if lost_s is not None and lost_s > _REACQUISITION_TIMEOUT_S:
        yield False
