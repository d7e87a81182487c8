"""Base classes of every task's Gymnasium environments."""

from abc import ABC, abstractmethod
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from lgflight.core.array_types import Bools, Floats, Struct, VectorLayout
from lgflight.core.symmetry import Symmetry

InfoDict = dict[str, Any]


class BatchEnv(VectorEnv[Floats, Floats, Any], ABC):
    """A vector environment that steps all of its B sub-environments in one call.

    An episode that ends restarts on the next step, which ignores its action and gives no reward.
    """

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP, "render_modes": []}  # noqa: RUF012
    symmetry: Symmetry | None = None
    # (channels, rows, columns), if an observation begins with images.
    image_shape: tuple[int, int, int] | None = None

    def __init__(
        self, num_envs: int, layout: VectorLayout, bound: float, actions: int | Discrete
    ) -> None:
        """Define the spaces.

        `layout` describes an observation, whose elements lie in [-bound, bound]. `actions` is a
        discrete space, or the size of a continuous action with elements in [-1, 1].
        """
        observation_size = sum(count for _, count, _ in layout)
        self.layout = layout
        self.frame_size = observation_size  # count of leading elements that describe this tick
        self.num_envs = num_envs
        self.single_observation_space = Box(-bound, bound, (observation_size,), np.float32)
        self.single_action_space = (
            Box(-1.0, 1.0, (actions,), np.float32) if isinstance(actions, int) else actions
        )
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.zero_actions = np.zeros(
            self.action_space.shape or (), float if isinstance(actions, int) else int
        )
        self._ended = np.ones(num_envs, bool)

    def reset(
        self, *, seed: int | None = None, options: InfoDict | None = None
    ) -> tuple[Floats, InfoDict]:
        super().reset(seed=seed)
        self._ended[:] = True
        return self.step(self.zero_actions)[0], {}

    def step(self, actions: Floats) -> tuple[Floats, Floats, Bools, Bools, InfoDict]:
        self._check_actions(actions)
        restart = self._ended
        actions = np.array(actions, self.zero_actions.dtype)
        actions[restart] = 0
        observations, rewards, terminated, truncated, info = self._step(actions, restart)
        rewards[restart] = 0.0
        self._ended = terminated | truncated
        return observations, rewards, terminated, truncated, info

    def _check_actions(self, actions: Floats) -> None:
        shape, expected_shape = np.shape(actions), self.zero_actions.shape
        if shape != expected_shape:
            raise ValueError(f"actions must have shape {expected_shape}, not {shape}")
        if not np.isfinite(actions).all():
            raise ValueError("actions must be finite, but contain NaN or infinity")
        is_discrete = self.zero_actions.ndim == 1
        if is_discrete and not self.action_space.contains(actions):
            raise ValueError(f"each action must be in {self.single_action_space}")

    @abstractmethod
    def _step(
        self, actions: Floats, restart: Bools
    ) -> tuple[Floats, Floats, Bools, Bools, InfoDict]:
        """Apply (B, A) `actions`, or start a new episode where (B,) `restart` is set."""

    @abstractmethod
    def arrays(self) -> dict[str, Struct]:
        """Return all state but `np_random`, by checkpoint key. Writing into it restores it."""


class SingleEnv(gymnasium.Env[Floats, Floats]):
    """Presents a `BatchEnv` of size 1 as a plain Gymnasium environment."""

    def __init__(self, batch: BatchEnv) -> None:
        self._batch = batch
        self.observation_space = batch.single_observation_space
        self.action_space = batch.single_action_space

    def close(self) -> None:
        self._batch.close()

    def reset(
        self, *, seed: int | None = None, options: InfoDict | None = None
    ) -> tuple[Floats, InfoDict]:
        super().reset(seed=seed)
        self._batch.np_random = self.np_random
        observations, info = self._batch.reset()
        return observations[0], info

    def step(self, action: Floats) -> tuple[Floats, float, bool, bool, InfoDict]:
        observations, rewards, terminated, truncated, infos = self._batch.step(np.array([action]))
        info = {key: values[0].item() for key, values in infos.items()}
        return observations[0], float(rewards[0]), bool(terminated[0]), bool(truncated[0]), info
