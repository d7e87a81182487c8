"""Measure how well a bundle's LifeGuard predicts collisions.

python -m tools.lifeguard_report [BUNDLE]

The actor flies new worlds without the safety filter, so that collisions occur.
"""

import sys
from itertools import pairwise
from pathlib import Path

import numpy as np

from lgflight.core.array_types import Bools, Floats
from lgflight.core.enums import WorldType
from lgflight.policy.bundle import Bundle, get_shipped_bundle_path, load_bundle
from lgflight.sim.world_generator import OBSTACLE_COUNTS_BY_WORLD_TYPE, ObstacleCounts
from lgflight.tasks.navigate.compatibility import load_navigate_config
from lgflight.tasks.navigate.env import NavigateVectorEnv

ENV_COUNT = 256
STEP_COUNT = 4000
SEED = 2**41
RISK_BIN_EDGES = (0.0, 0.01, 0.05, 0.2, 0.5, 1.01)


def collect_predictions(bundle: Bundle, obstacle_counts: ObstacleCounts) -> tuple[Floats, Bools]:
    """Return (N,) predicted risks, and whether a collision followed within the horizon."""
    horizon = bundle.manifest.preset["td3"]["lifeguard"]["horizon_steps"]
    ticks = bundle.manifest.preset["env"]["ticks_per_step"]
    vehicle = bundle.training_domain.vehicle
    env = NavigateVectorEnv(
        ENV_COUNT,
        vehicle,
        task=load_navigate_config(bundle),
        clutter=obstacle_counts,
        ticks_per_step=ticks,
        retry=0.0,
    )
    observations, _ = env.reset(seed=SEED)
    logits, ended, collided = (
        np.zeros((STEP_COUNT, ENV_COUNT)),
        *np.zeros((2, STEP_COUNT, ENV_COUNT), bool),
    )
    for step in range(STEP_COUNT):
        actions = bundle.act(observations)
        logits[step] = bundle.lifeguard(np.hstack((observations, actions)))[:, 0]
        observations, _, terminated, truncated, info = env.step(actions)
        ended[step], collided[step] = terminated | truncated, info["collided"]

    steps_to_collision, collides = (
        np.full(ENV_COUNT, np.inf),
        np.zeros((STEP_COUNT, ENV_COUNT), bool),
    )
    for step in reversed(range(STEP_COUNT)):
        steps_to_collision = np.where(
            ended[step], np.where(collided[step], 0, np.inf), steps_to_collision + 1
        )
        collides[step] = steps_to_collision < horizon
    is_transition = ~np.roll(ended, 1, axis=0)  # the step after a termination only resets
    is_transition[-horizon:] = False
    return 1 / (1 + np.exp(-logits[is_transition])), collides[is_transition]


def main() -> None:
    bundle = load_bundle(Path(sys.argv[1]) if sys.argv[1:] else get_shipped_bundle_path("navigate"))
    for name in ("dense", "dynamic"):
        risks, collides = collect_predictions(
            bundle, OBSTACLE_COUNTS_BY_WORLD_TYPE[WorldType(name)]
        )
        print(f"\n{name}: {len(risks):,} steps, {collides.mean():.2%} before a collision")
        for threshold in (bundle.manifest.veto_risk, 0.1):
            vetoed = risks > threshold
            precision, recall = collides[vetoed].mean(), vetoed[collides].mean()
            print(f"above {threshold}: precision {precision:.0%}, recall {recall:.0%}")
        for low, high in pairwise(RISK_BIN_EDGES):
            in_bin = (low <= risks) & (risks < high)
            predicted, observed = risks[in_bin].mean(), collides[in_bin].mean()
            print(
                f"{low} to {high:.2g}: {in_bin.sum():,} steps, "
                f"predicted {predicted:.2%}, observed {observed:.2%}"
            )


if __name__ == "__main__":
    main()
