"""Writes the true trajectories of evaluated episodes, one JSON line each."""

import json
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path

from lgflight.core.errors import LgflightError
from lgflight.core.files import make_unique_path, open_atomic_write
from lgflight.sim.episode import GOAL_RADIUS_M, Episode

_CUTOFF_RADIUS_M = 1.5 * GOAL_RADIUS_M  # so that no segment between two points enters the goal


@contextmanager
def collect_trajectories(path: Path | None) -> Iterator[list[Episode]]:
    """Yield a list for the caller to fill with episodes, then write their trajectories to `path`.

    After an exception, the finished ones go to a file named `*-unfinished` instead, so that they
    cannot be mistaken for a complete run.
    """
    episodes: list[Episode] = []
    if path:
        _check_replaceable(path)
    try:
        yield episodes
    except BaseException:
        if path and episodes:
            _write_trajectories(
                make_unique_path(path.with_stem(f"{path.stem}-unfinished")), episodes
            )
        raise
    if path:
        _write_trajectories(path, episodes)


def _check_replaceable(path: Path) -> None:
    """Raise before any episode runs if `path` is not writable, or is some other kind of file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise LgflightError(f"{path.parent}: cannot be written to")
    if path.exists() and not (path.is_file() and _is_trajectory_file(path)):
        raise LgflightError(f"{path}: exists and holds something other than flights")


def _is_trajectory_file(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(1000)
    return not head or b'"path": [[' in head


def _get_scored_path(episode: Episode) -> list[tuple[float, ...]]:
    """Cut an aborted episode's path short of the goal, so that no reader scores a success."""
    if episode.abort_reason is None or episode.has_target:
        return episode.path
    goal_m = episode.world.episode_spec["goal"]
    return [*takewhile(lambda point: math.dist(point[1:], goal_m) > _CUTOFF_RADIUS_M, episode.path)]


def _write_trajectories(path: Path, episodes: Sequence[Episode]) -> None:
    lines = (
        json.dumps({"id": episode.world.name, "path": _get_scored_path(episode)}) + "\n"
        for episode in episodes
    )
    with open_atomic_write(path) as temporary_path:
        temporary_path.write_text("".join(lines), encoding="utf-8")
