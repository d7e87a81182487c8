"""Fly a baseline behind the safety filter through many generated worlds.

python -m tools.safety_filter_benchmark straight|random WORLDS [FIRST_SEED]
"""

import sys
from collections import Counter

import numpy as np

from lgflight.evaluation.backends import run_fast_episode
from lgflight.sim.episode import Episode
from lgflight.sim.world import Outcome, compute_clearance
from lgflight.sim.world_generator import ObstacleCounts, generate_worlds
from lgflight.tasks.navigate.pilot import NavigatePilot
from lgflight.tasks.registry import get_task
from lgflight.vehicle.config import load_vehicle

OBSTACLE_COUNTS = ObstacleCounts(fixed=(30, 130))


def run_episode(name: str, seed: int) -> Episode:
    vehicle, (world,) = load_vehicle(), generate_worlds(1, seed, OBSTACLE_COUNTS)
    return run_fast_episode(
        world, NavigatePilot(get_task("navigate").load_policy(name, vehicle, seed), vehicle), seed
    )


def compute_min_clearance_m(episode: Episode) -> float:
    obstacles, path = episode.world.obstacles, np.array(episode.path)
    return (
        min(compute_clearance(obstacles, point[1:], 0.0, 1.0) for point in path) - episode.radius_m
    )


def main() -> None:
    name, count, first_seed = sys.argv[1], int(sys.argv[2]), int([*sys.argv, "0"][3])
    outcomes: Counter[str] = Counter()
    clearances_m = []
    for seed in range(first_seed, first_seed + count):
        episode = run_episode(name, seed)
        outcomes[episode.outcome.name.lower()] += 1
        outcomes["error"] += any(decision.error for decision in episode.decisions)
        clearances_m.append(compute_min_clearance_m(episode))
        if episode.outcome in (Outcome.COLLISION, Outcome.OUT_OF_BOUNDS):
            print(f"seed {seed}: {episode.outcome.name} at {episode.end_time_s:.1f} s", flush=True)
        if len(clearances_m) % 250 == 0 or len(clearances_m) == count:
            worst_seed = first_seed + np.argmin(clearances_m)
            minimum = f"minimum clearance {min(clearances_m):.3f} m (seed {worst_seed})"
            print(f"{name}, {len(clearances_m)} worlds: {dict(outcomes)}; {minimum}", flush=True)


if __name__ == "__main__":
    main()
