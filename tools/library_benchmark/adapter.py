"""Adapts the batched simulator and its exploration noise to Stable-Baselines3."""

from typing import Any

import numpy as np
from stable_baselines3.common.noise import VectorizedActionNoise
from stable_baselines3.common.vec_env import VecEnv

from lgflight.core.array_types import Bools, Floats
from lgflight.sim.batch import BatchEnv, InfoDict


class BatchedVecEnv(VecEnv):  # type: ignore[misc]
    """Stable-Baselines3 expects same-step autoreset, and `BatchEnv` resets on the next step.

    That step is reported as an episode of its own, which `mask_reset_transitions` then hides.
    """

    def __init__(self, env: BatchEnv, seed: int, reward_scale: float) -> None:
        self._env, self._seed, self._reward_scale = env, seed, reward_scale
        self._ended = self._restarted = np.zeros(env.num_envs, bool)
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)

    def reset(self) -> Floats:
        return self._env.reset(seed=self._seed)[0]

    def step_async(self, actions: Floats) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Floats, Floats, Bools, list[InfoDict]]:
        observations, rewards, terminated, truncated, _ = self._env.step(self._actions)
        self._restarted, self._ended = self._ended, terminated | truncated
        infos: list[InfoDict] = [{}] * self.num_envs
        for index in np.flatnonzero(truncated):
            infos[index] = {
                "terminal_observation": observations[index],
                "TimeLimit.truncated": True,
            }
        return observations, self._reward_scale * rewards, self._ended | self._restarted, infos

    def mask_reset_transitions(self, model: Any) -> None:
        """Replace each reset in a replay buffer by a real step; give it no advantage in PPO."""
        is_replay = hasattr(model, "replay_buffer")
        buffer = model.replay_buffer if is_replay else model.rollout_buffer
        add = buffer.add

        def add_masked(*step: Any) -> None:
            row, reset_indices = buffer.pos, np.flatnonzero(self._restarted)
            add(*step)
            if not is_replay:
                buffer.rewards[row, reset_indices] = buffer.values[row, reset_indices]
            elif len(reset_indices):
                valid_indices = np.resize(np.flatnonzero(~self._restarted), len(reset_indices))
                for name in ("observations", "actions", "rewards", "next_observations"):
                    getattr(buffer, name)[row, reset_indices] = getattr(buffer, name)[
                        row, valid_indices
                    ]
                buffer.timeouts[row, reset_indices] = (
                    1 - buffer.dones[row, valid_indices] + buffer.timeouts[row, valid_indices]
                )

        buffer.add = add_masked

    def get_attr(self, *_: Any) -> list[None]:
        return [None] * self.num_envs

    def _do_nothing(self, *_: Any) -> None:
        """Stand in for the abstract methods that training never calls."""

    close = set_attr = env_method = env_is_wrapped = _do_nothing


class PerEnvNoise(VectorizedActionNoise):  # type: ignore[misc]
    """Gaussian noise with a level per environment. The library's class loops over them."""

    def __init__(self, levels: Floats, actions: int, seed: int) -> None:
        self._levels, self._actions = levels[:, None], actions
        self._rng = np.random.default_rng(seed)

    def __call__(self) -> Floats:
        return self._levels * self._rng.standard_normal((len(self._levels), self._actions))

    def reset(self, indices: object = None) -> None:
        """Do nothing, since the noise is uncorrelated."""
