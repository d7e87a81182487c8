"""Time the fast simulator on one core, and measure the memory of a full replay buffer.

python -m tools.simulator_speed
"""

import os
import time

import gymnasium
import numpy as np
import psutil
import torch

from lgflight.learn.experience import LoopSettings
from lgflight.learn.networks import EnsembleMLP, PrecisionConfig
from lgflight.learn.rollout import RolloutCollector
from lgflight.policy.bundle import get_shipped_bundle_path, load_bundle

ENV_ID = "lgflight.sim:lgflight/Navigate-v0"
DURATION_S = 2.0
BUNDLE = load_bundle(get_shipped_bundle_path("navigate"))  # to visit realistic states


def measure_gymnasium_rate(env_count: int, obstacle_count: int) -> float:
    """Return steps per second, excluding the policy's time."""
    env = gymnasium.make_vec(ENV_ID, env_count, clutter={"fixed": (obstacle_count, obstacle_count)})
    observations, _ = env.reset(seed=0)
    steps, elapsed_s = 0, 0.0
    while elapsed_s < DURATION_S:
        actions = BUNDLE.act(observations)
        start_time_s = time.perf_counter()
        observations, *_ = env.step(actions)
        steps, elapsed_s = steps + env_count, elapsed_s + time.perf_counter() - start_time_s
    return steps / elapsed_s


def measure_rollout_rate(
    env_count: int, obstacle_count: int, min_steps: int = 0
) -> tuple[float, RolloutCollector]:
    """Return steps per second, with the policy, noise and replay buffer, but no learning."""
    env = gymnasium.make_vec(ENV_ID, env_count, clutter={"fixed": (obstacle_count, obstacle_count)})
    collector, rng = (
        RolloutCollector(env, LoopSettings(envs=env_count), 0),
        np.random.default_rng(0),
    )
    sizes = (BUNDLE.actor.input_size, *BUNDLE.manifest.preset["td3"]["hidden"])
    actor = EnsembleMLP(sizes, PrecisionConfig(), torch.Generator()).requires_grad_(False)
    actor.load_weights(BUNDLE.actor)
    start_time_s = time.perf_counter()
    while (
        elapsed_s := time.perf_counter() - start_time_s
    ) < DURATION_S or collector.steps < min_steps:
        actions = collector.select_actions(lambda observations: actor(observations)[0].tanh(), rng)
        collector.store_transitions(actions, env.step(actions), rng)
    return collector.steps / elapsed_s, collector


def main() -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    measure_rollout_rate(1, 45)
    initial_rss = psutil.Process().memory_info().rss
    _, collector = measure_rollout_rate(128, 45, LoopSettings().replay)
    growth_mb = (psutil.Process().memory_info().rss - initial_rss) / 1e6
    print(f"{collector.steps:,} transitions took {growth_mb:.0f} MB\n")

    print("| Environments | Obstacles | Our loop | Gymnasium |\n|---|---|---|---|")
    for case in ((1, 45), (16, 45), (128, 45), (1280, 45), (128, 150), (128, 450), (1280, 450)):
        rollout_rate, gymnasium_rate = measure_rollout_rate(*case)[0], measure_gymnasium_rate(*case)
        print(f"| {case[0]:,} | {case[1]} | {rollout_rate:,.0f} | {gymnasium_rate:,.0f} |")


if __name__ == "__main__":
    main()
