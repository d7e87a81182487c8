"""Draw one generated world as flown on three backends: python tools/compare_backends.py OUT.png"""

import sys
from pathlib import Path

from lgflight.core.enums import Backend
from lgflight.evaluation.backends import BackendConfig, EpisodeRunner
from lgflight.evaluation.evaluate import evaluate_policy
from lgflight.policy.bundle import get_shipped_bundle_path, load_bundle
from lgflight.sim.world_generator import ObstacleCounts, generate_worlds
from lgflight.vehicle.config import load_vehicle
from lgflight.visualization.trajectory_plot import plot_trajectories

VEHICLES = {Backend.FAST: "x500", Backend.PX4: "sih", Backend.GAZEBO: "x500"}
SEED = 0  # the demo's


def main() -> None:
    bundle = load_bundle(get_shipped_bundle_path("navigate"))
    worlds, episodes = generate_worlds(1, SEED, ObstacleCounts(fixed=(60, 60))), {}
    for backend, vehicle in VEHICLES.items():
        with EpisodeRunner(BackendConfig(backend), load_vehicle(vehicle)) as runner:
            (episodes[f"{backend} ({vehicle})"],) = evaluate_policy(worlds, bundle, runner)
    plot_trajectories(episodes, Path(sys.argv[1]))


if __name__ == "__main__":
    main()
