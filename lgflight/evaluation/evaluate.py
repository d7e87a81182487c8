"""Flies a policy, with its whole pilot, through many worlds."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from lgflight.control.pilot import Pilot
from lgflight.core.enums import Backend
from lgflight.core.errors import LgflightError
from lgflight.core.process_pool import parallel_map
from lgflight.evaluation.backends import EpisodeRunner
from lgflight.policy.bundle import Bundle
from lgflight.sim.episode import Episode
from lgflight.sim.world import World
from lgflight.tasks.options import PilotOptions
from lgflight.tasks.registry import get_task
from lgflight.vehicle.config import Vehicle


def evaluate_policy(
    worlds: Sequence[World],
    bundle: Bundle,
    runner: EpisodeRunner,
    *,
    use_safety_filter: bool = True,
    use_planner: bool = True,
    seed: int = 0,
    on_poll: Callable[[], None] | None = None,
) -> Iterator[Episode]:
    """Fly each world with a new pilot, and yield the episodes in order.

    `seed` determines the simulated sensor noise. With `on_poll`, episodes on the fast backend may
    run in worker processes; those report no status, and `on_poll` is called while they run.
    """
    options = PilotOptions(use_safety_filter, use_planner)

    def run_episode(indexed_world: tuple[int, World]) -> Episode:
        index, world = indexed_world
        make_pilot = partial(make_world_pilot, world, bundle, runner.vehicle, options)
        episode = runner.run_episode(world, make_pilot, (seed, index))
        for decision in episode.decisions:
            if decision.error:  # the pilot holds on an error, which would be scored as a timeout
                raise LgflightError(f"the pilot failed in {world.name}: {decision.error}")
        return episode

    # A subclass may carry state from one episode to the next, unless it declares otherwise itself.
    is_stateless = vars(type(bundle)).get("is_stateless", False)
    if on_poll and runner.backend_config.backend == Backend.FAST and is_stateless:
        return parallel_map(run_episode, [*enumerate(worlds)], on_poll)
    return map(run_episode, enumerate(worlds))


def make_world_pilot(
    world: World, bundle: Bundle, vehicle: Vehicle, options: PilotOptions
) -> Pilot:
    """Return the pilot of the bundle's task. Raise if it cannot fly `world`."""
    task = get_task(bundle.manifest.task)
    pilot = task.make_pilot(bundle, vehicle, options)
    task.evaluation.check_pilot(pilot, world)
    return pilot


def compute_runner_metrics(runner: EpisodeRunner) -> dict[str, float]:
    """Return the counts of retried and aborted episodes, and the telemetry age on a serial link."""
    metrics: dict[str, float] = {"reflown": runner.retry_count} if runner.retry_count else {}
    if runner.abort_count:
        metrics["aborted"] = runner.abort_count
    if ages_s := runner.state_ages_s:
        metrics["telemetry_age_ms"] = round(float(np.median(ages_s)) * 1000, 1)
        metrics["oldest_telemetry_ms"] = round(max(ages_s) * 1000, 1)
    return metrics
