"""Scores an actor in a training environment, with no exploration noise and no safety filter."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from statistics import fmean
from typing import NamedTuple

import numpy as np

from lgflight.core.array_types import Floats, Ints
from lgflight.sim.batch import BatchEnv

VALIDATION_SEED = 2**40  # distinct from every training seed, since those have 32 bits

type ActionFunction = Callable[[Floats], Floats | Ints]  # (B, size) observations to B actions
type Scores = dict[str, float]


class RolloutSummary(NamedTuple):
    """The mean of each entry of the environment's `info`, and of the flag `truncated`."""

    final_means: Scores  # over the last step of each episode
    step_means: Scores  # over all steps of all episodes

    @property
    def outcome_rates(self) -> Scores:
        return {
            "success": self.final_means["is_success"],
            "collision": self.final_means["collided"],
        }


def run_rollouts(env: BatchEnv, act: ActionFunction, seed: int = VALIDATION_SEED) -> RolloutSummary:
    """Run one episode in each environment of the batch, then close `env`."""
    final_values: dict[str, Floats] = defaultdict(lambda: np.zeros(env.num_envs))
    totals: Scores = defaultdict(float)
    step_count = 0
    with closing(env):
        observations, _ = env.reset(seed=seed)
        is_running, actions = np.ones(env.num_envs, bool), env.zero_actions.copy()
        while is_running.any():
            actions[is_running] = act(observations[is_running])
            observations, _, terminated, truncated, info = env.step(actions)
            for name, values in (info | {"truncated": truncated}).items():
                final_values[name][is_running] = values[is_running]
                totals[name] += values[is_running].sum().item()
            step_count += is_running.sum().item()
            is_running &= ~(terminated | truncated)
    return RolloutSummary(
        {name: fmean(values) for name, values in final_values.items()},
        {name: total / step_count for name, total in totals.items()},
    )
