"""Score suites under each disturbance, and with parts of the pilot removed.

python -m tools.suites DIRECTORY ABLATION...

DIRECTORY holds a scenario file for each kind of world, and the `judge.py` that scores them.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, override

import numpy as np

from lgflight.core.array_types import Floats
from lgflight.evaluation.backends import run_fast_episode
from lgflight.evaluation.trajectory_file import collect_trajectories
from lgflight.policy.bundle import get_shipped_bundle_path, load_bundle
from lgflight.safety.safety_filter import CommandSelector, RiskFunction, SafetyFilter, get_zero_risk
from lgflight.sim.disturbances import DISTURBANCES, NO_DISTURBANCE, Disturbance
from lgflight.sim.episode import compute_goal_metrics
from lgflight.sim.scenario import read_worlds
from lgflight.sim.world_generator import OBSTACLE_COUNTS_BY_WORLD_TYPE
from lgflight.tasks.navigate.baselines import make_straight_baseline
from lgflight.tasks.navigate.compatibility import load_navigate_config
from lgflight.tasks.navigate.pilot import NavigatePilot
from lgflight.vehicle.config import load_vehicle


class LifeGuardOnlyFilter(SafetyFilter):
    """The safety filter without its geometric checks."""

    @override
    def _make_threat_function(self, *_: Any) -> RiskFunction:
        return get_zero_risk

    @override
    def _make_command_selector(self, *_: Any) -> CommandSelector:
        def select_cheapest(commands: Floats, costs: Floats) -> tuple[int, Floats]:
            return int(costs.argmin()), np.zeros((len(commands), 3))

        self._context["nearest_obstacle_distance"] = np.inf
        return select_cheapest


@dataclass(frozen=True)
class AblationConfig:
    vehicle: str = "x500"
    disturbance: Disturbance = NO_DISTURBANCE
    filter_class: type[SafetyFilter] | None = SafetyFilter
    use_planner: bool = True
    use_straight_baseline: bool = False
    delay_s: float = 0.1  # in the vehicle file

    def make_pilot_factory(self) -> Callable[[], NavigatePilot]:
        vehicle = load_vehicle(self.vehicle).model_copy(update={"delay_s": self.delay_s})
        shipped = load_bundle(get_shipped_bundle_path("navigate"))
        bundle = make_straight_baseline(vehicle) if self.use_straight_baseline else shipped

        def make_pilot() -> NavigatePilot:
            pilot = NavigatePilot(
                bundle,
                vehicle,
                use_safety_filter=bool(self.filter_class),
                use_planner=self.use_planner,
            )
            if self.filter_class:
                limits = load_navigate_config(bundle).limits
                pilot._safety_filter = self.filter_class(vehicle, limits, bundle.manifest.veto_risk)
            return pilot

        return make_pilot


ABLATIONS = {
    "whole": AblationConfig(),
    "policy": AblationConfig(filter_class=None),
    "lifeguard": AblationConfig(filter_class=LifeGuardOnlyFilter, use_planner=False),
    "guard": AblationConfig(use_planner=False),
    "straight": AblationConfig(use_straight_baseline=True),
    **{name.value: AblationConfig(disturbance=value) for name, value in DISTURBANCES.items()},
    "stated-delay": AblationConfig(delay_s=0.3),
    **{lidar: AblationConfig(vehicle=f"x500-{lidar}") for lidar in ("mid360", "os0")},
}


def evaluate_ablation(ablation: AblationConfig, scenarios: Path) -> dict[str, Any]:
    make_pilot, start_time_s = ablation.make_pilot_factory(), time.monotonic()
    with TemporaryDirectory() as directory:
        with collect_trajectories(path := Path(directory, "flights.jsonl")) as episodes:
            for index, world in enumerate(read_worlds(scenarios)):
                episodes.append(
                    run_fast_episode(
                        world, make_pilot(), (0, index), disturbance=ablation.disturbance
                    )
                )
        seconds = round(time.monotonic() - start_time_s)
        command = [sys.executable, str(scenarios.with_name("judge.py")), str(scenarios), str(path)]
        judge_metrics = json.loads(subprocess.check_output(command))
    errors = sum(bool(decision.error) for episode in episodes for decision in episode.decisions)
    return judge_metrics | {
        "guarded": compute_goal_metrics(episodes)["guarded_ticks"],
        "errors": errors,
        "s": seconds,
    }


def main() -> None:
    directory, *names = sys.argv[1:]
    for name in names or ABLATIONS:
        for world_type in OBSTACLE_COUNTS_BY_WORLD_TYPE:
            print(
                name,
                world_type,
                evaluate_ablation(ABLATIONS[name], Path(directory, f"{world_type}.jsonl")),
                flush=True,
            )


if __name__ == "__main__":
    main()
