"""Rollout collection: step a vector environment with exploration noise and store transitions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Discrete, flatdim
from gymnasium.vector import VectorEnv
from torch import Tensor

from lgflight.core.array_types import Bools, Floats, Struct
from lgflight.core.errors import LgflightError
from lgflight.learn.experience import MIN_REPLAY_ROWS, LoopSettings
from lgflight.learn.replay_buffer import ReplayBuffer
from lgflight.learn.stored_names import prefix_keys

_SUCCESS_KEEP_PROBABILITY = 0.5  # when `collisions_per_success` is set

# Observations, rewards, terminated, truncated and info.
EnvStepResult = tuple[Floats, Floats, Bools, Bools, dict[str, Any]]


class EpisodeResult(NamedTuple):
    env_index: int
    episode_return: float
    is_success: bool
    collided: bool


class RolloutCollector:
    """Fills a replay buffer from one vector environment.

    The environment must use next-step autoreset, take discrete actions or actions in [-1, 1], and
    report `collided` and `is_success` in its info. An optional `return` in the info replaces the
    sum of the rewards as the episode return.
    """

    def __init__(self, env: VectorEnv[Floats, Any, Any], loop: LoopSettings, seed: int) -> None:
        self._env = env
        self._loop = loop
        env_count = env.num_envs
        self._observations, _ = env.reset(seed=seed)
        self._initial_observations = self._observations.copy()
        self.observation_size = self._observations.shape[1]
        self.action_size = flatdim(env.single_action_space)
        self._is_discrete = isinstance(env.single_action_space, Discrete)
        capacity = max(loop.replay, MIN_REPLAY_ROWS * env_count)
        self.replay = ReplayBuffer(capacity, env_count, self.observation_size, self.action_size)

        noise_stds = np.linspace(*loop.noise, env_count) if env_count > 1 else [np.mean(loop.noise)]
        self._noise_stds = np.reshape(noise_stds, (env_count, 1))
        self._ou_noise = np.zeros((env_count, self.action_size))  # unit variance
        self._episode_returns = np.zeros(env_count)
        # A collision adds 1, and a replayed success subtracts `collisions_per_success`.
        self._success_quota = np.zeros(1)

    @property
    def steps(self) -> int:
        """The number of steps collected, summed over the environments."""
        return self.replay.rows_added * self._env.num_envs

    def select_actions(
        self, policy: Callable[[Tensor], Tensor], rng: np.random.Generator
    ) -> Floats:
        """Return the policy's (env_count, action_size) actions, with Ornstein-Uhlenbeck noise."""
        actions = policy(torch.from_numpy(self._observations)).numpy()
        if self._is_discrete:  # the policy is epsilon-greedy
            return actions
        correlation = self._loop.noise_memory
        self._ou_noise *= correlation
        self._ou_noise += np.sqrt(1 - correlation**2) * rng.standard_normal(actions.shape)
        return (actions + self._noise_stds * self._ou_noise).clip(-1, 1)

    def step_env(self, actions: Floats) -> EnvStepResult:
        return self._env.step(actions.argmax(axis=1) if self._is_discrete else actions)

    def store_transitions(
        self, actions: Floats, step_result: EnvStepResult, rng: np.random.Generator
    ) -> list[EpisodeResult]:
        """Add one vector step to the replay buffer and return the episodes that it ended."""
        observations, rewards, terminated, truncated, info = step_result
        if not np.isfinite(rewards).all():
            invalid_reward = rewards[~np.isfinite(rewards)][0]
            raise LgflightError(f"the environment's reward {invalid_reward} is not a finite number")
        self.replay.add(
            self._observations,
            actions,
            rewards,
            terminated=terminated,
            truncated=truncated,
            collided=info["collided"],
        )
        self._observations = observations
        self._episode_returns += rewards

        done_indices = np.flatnonzero(terminated | truncated)
        returns = info.get("return", self._episode_returns)
        episodes = [
            EpisodeResult(index, returns[index], info["is_success"][index], info["collided"][index])
            for index in done_indices.tolist()
        ]
        self._episode_returns[done_indices] = 0.0

        self._success_quota += np.count_nonzero(info["collided"])
        if self._loop.collisions_per_success:
            for episode in episodes:
                if episode.is_success:
                    self._subsample_success(episode.env_index, rng)
        return episodes

    def truncate_episodes(self) -> None:
        """End the episodes in the replay buffer and continue from the environment's first reset."""
        self.replay.truncate_episodes(self._observations)
        self._observations = self._initial_observations
        self._episode_returns[:] = 0.0

    def get_counters(self) -> dict[str, Any]:
        """Return the JSON-serialisable part of the state."""
        return {"rows": self.replay.rows_added, "env_rng": self._env.np_random.bit_generator.state}

    def restore_counters(self, counters: dict[str, Any]) -> None:
        self.replay.rows_added = counters["rows"]
        self._env.np_random.bit_generator.state = counters["env_rng"]

    def arrays(self) -> dict[str, Struct]:
        """Return the state arrays by checkpoint key. Writing into them restores the state."""
        return {
            "observations": self._observations,
            "returns": self._episode_returns,
            "wander": self._ou_noise,
            "credit": self._success_quota,
            **prefix_keys("replay", self.replay.arrays()),
        }

    def _subsample_success(self, env_index: int, rng: np.random.Generator) -> None:
        """Charge the episode that has just succeeded to the quota, or exclude it from sampling."""
        if self._success_quota > 0 and rng.random() < _SUCCESS_KEEP_PROBABILITY:
            self._success_quota -= self._loop.collisions_per_success
        else:
            self.replay.steps["excluded"][self.replay.get_last_episode_index(env_index)] = True
