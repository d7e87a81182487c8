"""Adapts any Gymnasium environment with continuous actions to `BatchEnv`."""

import math
from typing import Annotated, Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import FlattenObservation, TimeLimit
from pydantic import Field

from lgflight.core.array_types import Bools, Floats, Struct
from lgflight.core.errors import LgflightError
from lgflight.core.schema import Positive, Schema
from lgflight.sim.batch import BatchEnv, InfoDict

_DEFAULT_MAX_EPISODE_STEPS = 1000  # for an environment that is registered without a time limit
_MAX_OBSERVATION_SIZE = 10_000


class GymnasiumTaskConfig(Schema):
    id: str = ""  # for `gymnasium.make`
    arguments: dict[str, Any] = {}  # keyword arguments for `gymnasium.make`  # noqa: RUF012
    most_steps: Annotated[int, Field(ge=1)] | None = None  # max_episode_steps
    # A step is a collision if it meets any of these three criteria.
    collision_on_termination: bool = False
    collision_at_reward: float | None = None  # reward <= this threshold
    collision_info: str | None = None  # this key of the info is true
    # Minimum return of a successful episode. If unset, `is_success` in the info decides.
    success_return: float | None = None

    @property
    def has_collision_criterion(self) -> bool:
        has_reward_threshold = self.collision_at_reward is not None
        return self.collision_on_termination or has_reward_threshold or bool(self.collision_info)

    def is_collision(self, reward: float, terminated: bool, info: InfoDict) -> bool:
        return bool(
            (self.collision_on_termination and terminated)
            or (self.collision_at_reward is not None and reward <= self.collision_at_reward)
            or info.get(self.collision_info or "")
        )


class GymnasiumEnvSettings(Schema):
    task: GymnasiumTaskConfig = GymnasiumTaskConfig()
    reward_scale: Positive = 1.0
    collision_reward: float | None = None  # replaces the scaled reward of a collision step


class _StepResult(NamedTuple):
    observation: Floats
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    collided: bool = False
    is_success: bool = False


class GymnasiumVectorEnv(BatchEnv):
    """Steps `num_envs` copies of an environment in turn, with actions rescaled from [-1, 1].

    `settings` are the fields of `GymnasiumEnvSettings`. `return` in the info is the sum of the
    environment's own rewards, before scaling.

    Every episode is seeded from `np_random`, which a checkpoint stores. The autoreset of
    Gymnasium's `SyncVectorEnv` passes no seed, so a resumed run would repeat its first episodes.
    """

    def __init__(self, num_envs: int = 1, **settings: Any) -> None:
        self.settings = GymnasiumEnvSettings.parse(settings, "environment")
        self._envs = [_make_env(self.settings.task) for _ in range(num_envs)]
        first_env = self._envs[0]
        assert isinstance(first_env.action_space, spaces.Box)
        self._action_bounds = first_env.action_space.low, first_env.action_space.high
        layout = (("observation", spaces.flatdim(first_env.observation_space), 1.0),)
        super().__init__(num_envs, layout, math.inf, spaces.flatdim(first_env.action_space))
        self._returns = np.zeros(num_envs)

    def _step(
        self, actions: Floats, restart: Bools
    ) -> tuple[Floats, Floats, Bools, Bools, InfoDict]:
        low, high = self._action_bounds
        env_actions = low + (actions.reshape(-1, *low.shape) + 1) / 2 * (high - low)
        results = map(
            self._step_env, self._envs, env_actions.astype(low.dtype), restart, strict=True
        )
        observations, rewards, terminated, truncated, collided, is_success = map(
            np.array, zip(*results, strict=True)
        )
        settings = self.settings
        self._returns = np.where(restart, 0.0, self._returns + rewards)
        if settings.task.success_return is not None:
            is_success = ~collided & (self._returns >= settings.task.success_return)
        rewards *= settings.reward_scale
        if settings.collision_reward is not None:
            rewards[collided] = settings.collision_reward
        info = {"is_success": is_success, "collided": collided, "return": self._returns}
        return observations.astype(np.float32), rewards, terminated, truncated, info

    def _step_env(self, env: gymnasium.Env[Any, Any], action: Floats, restart: bool) -> _StepResult:
        if restart:
            observation, _ = env.reset(seed=int(self.np_random.integers(2**63)))
            return _StepResult(observation)
        observation, reward, terminated, truncated, info = env.step(action)
        return _StepResult(
            observation,
            float(reward),
            bool(terminated),
            bool(truncated),
            collided=self.settings.task.is_collision(float(reward), terminated, info),
            is_success=bool(info.get("is_success")),
        )

    def arrays(self) -> dict[str, Struct]:
        """Return no arrays: Gymnasium has no interface for saving an environment's state."""
        return {}

    def close_extras(self, **_: Any) -> None:
        for env in self._envs:
            env.close()


def _make_env(task: GymnasiumTaskConfig) -> gymnasium.Env[Any, Any]:
    """Create one environment, with a time limit and flat observations."""
    if not task.id:
        raise LgflightError(
            "env.task.id is empty; use a preset that sets it to the id of an environment"
        )
    try:
        env = gymnasium.make(task.id, max_episode_steps=task.most_steps, **task.arguments)
    except gymnasium.error.DependencyNotInstalled as error:
        raise LgflightError(f"{task.id}: {error}") from None
    except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
        raise LgflightError(f"env.task: cannot make {task.id}: {error}") from None
    _check_spaces(env, task.id)
    if not (env.spec and env.spec.max_episode_steps):
        env = TimeLimit(env, _DEFAULT_MAX_EPISODE_STEPS)
    return FlattenObservation(env)


def _check_spaces(env: gymnasium.Env[Any, Any], env_id: str) -> None:
    action_space, observation_space = env.action_space, env.observation_space
    if not (
        isinstance(action_space, spaces.Box)
        and action_space.is_bounded()
        and action_space.low.dtype.kind == "f"
    ):
        raise LgflightError(
            f"{env_id}: the action space must be continuous and bounded, not {action_space}"
        )
    if not observation_space.is_np_flattenable:
        raise LgflightError(f"{env_id}: the observation space does not flatten to a fixed size")
    if (observation_size := spaces.flatdim(observation_space)) > _MAX_OBSERVATION_SIZE:
        raise LgflightError(
            f"{env_id}: the observation size {observation_size:,} exceeds the limit of "
            f"{_MAX_OBSERVATION_SIZE:,}"
        )
