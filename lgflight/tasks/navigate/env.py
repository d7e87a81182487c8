"""The Gymnasium environments of `navigate` on the fast simulator."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Protocol, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from lgflight.core.array_types import Bools, Floats, Struct
from lgflight.core.records import ARRIVAL_RADIUS_M
from lgflight.core.schema import Positive, PositiveFraction, Schema
from lgflight.sim.batch import BatchEnv, InfoDict, SingleEnv
from lgflight.sim.world import Outcome, World
from lgflight.sim.world_generator import ObstacleCounts
from lgflight.tasks.navigate import Reward
from lgflight.tasks.navigate.batch_sim import NavigateBatchSim
from lgflight.tasks.navigate.config import NavigateConfig
from lgflight.tasks.navigate.encoder import OBSERVATION_BOUND, NavigateInputs
from lgflight.tasks.navigate.observation import make_encoder
from lgflight.tasks.navigate.randomization import NavigateRandomization
from lgflight.vehicle.config import DEFAULT_VEHICLE, Vehicle, load_vehicle

_POSE_REWARD_KEYS = ("heading", "course", "height")  # the weights of `PoseErrors`


class BatchSimulator(Protocol):
    """What the environment needs of its simulator. `NavigateBatchSim` describes each member."""

    estimates: Struct
    episodes: Struct
    episode_specs: Struct
    dynamics_samples: Struct
    sectors_m: Floats
    points: Floats
    delay_range_s: tuple[float, float]

    def step(self, rng: np.random.Generator, commands: Floats, restart: Bools) -> None: ...

    def arrays(self) -> dict[str, Struct]: ...


class NavigateEnvSettings(Schema):
    """The `env` table of a preset."""

    task: NavigateConfig = NavigateConfig()
    reward: Reward = Reward()
    # Obstacle counts. Each generated world uses one entry, chosen uniformly.
    clutter: Annotated[tuple[ObstacleCounts, ...], Field(min_length=1, max_length=100)] = (
        ObstacleCounts(fixed=(10, 50), pillars=(0, 110)),
        ObstacleCounts(fixed=(10, 40), moving=(8, 20)),
        ObstacleCounts(fixed=(10, 40), moving=(8, 20)),
    )
    # Action repeat. An action held for one tick has too small an effect for a critic to resolve.
    ticks_per_step: Annotated[int, Field(ge=1, le=10)] = 5
    arrival_m: Positive = ARRIVAL_RADIUS_M  # goal radius, on the fast simulator
    fence_collides: bool = False  # whether leaving the fence is labelled a collision for LifeGuard
    retry: Annotated[float, Field(ge=0, lt=1)] = 0.3  # probability that a failed world is repeated
    given_share: PositiveFraction = 0.6  # fraction of new episodes in custom worlds, if any
    variation: NavigateRandomization = NavigateRandomization()  # domain randomization

    @field_validator("clutter", mode="before")
    @classmethod
    def _wrap_single_entry(cls, value: Any) -> Any:
        return [value] if isinstance(value, dict | ObstacleCounts) else value

    @model_validator(mode="after")
    def _check_frame_stride(self) -> Self:
        task = self.task
        if task.kind == "paper" and task.frames > 1 and task.frame_gap_ticks % self.ticks_per_step:
            raise ValueError(
                f"frame_gap_ticks must be a multiple of ticks_per_step = {self.ticks_per_step}, "
                f"not {task.frame_gap_ticks}"
            )
        return self

    @model_validator(mode="after")
    def _check_pose_rewards(self) -> Self:
        if self.task.kind != "paper":
            for key in _POSE_REWARD_KEYS:
                if (weight := getattr(self.reward, key)) != Reward.model_fields[key].default:
                    raise ValueError(
                        f'reward.{key} = {weight:g} has no effect unless task.kind = "paper"'
                    )
        return self


class NavigateVectorEnv(BatchEnv):
    def __init__(
        self,
        num_envs: int = 1,
        vehicle: Vehicle | str | Path = DEFAULT_VEHICLE,
        worlds: Sequence[World] = (),
        **settings: Any,
    ) -> None:
        """Create `num_envs` environments that mix any custom `worlds` with generated ones.

        `settings` are the fields of `NavigateEnvSettings`; a table may be an object or a dict.
        """
        self._worlds = worlds
        self.settings = NavigateEnvSettings.parse(settings, "environment")
        self.vehicle = load_vehicle(vehicle)
        # The encoder is called once a step here, so its frame stride is counted in steps.
        config = self.settings.task
        stride_steps = max(config.frame_gap_ticks // self.settings.ticks_per_step, 1)
        encoder = make_encoder(
            config.model_copy(update={"frame_gap_ticks": stride_steps}), num_envs
        )
        super().__init__(num_envs, encoder.layout, OBSERVATION_BOUND, encoder.action_size)
        self.encoder = encoder
        self.frame_size = encoder.frame_size
        self.symmetry = encoder.symmetry
        self.batch_sim = self._make_batch_sim()
        self._last_actions: Floats = np.zeros((num_envs, encoder.action_size))

    def reset(
        self, *, seed: int | None = None, options: InfoDict | None = None
    ) -> tuple[Floats, InfoDict]:
        self.batch_sim.episodes["outcome"] = Outcome.FLYING  # so that no failed world is repeated
        return super().reset(seed=seed, options=options)

    def _step(
        self, actions: Floats, restart: Bools
    ) -> tuple[Floats, Floats, Bools, Bools, InfoDict]:
        encoder, batch_sim = self.encoder, self.batch_sim
        commands = np.where(restart[:, None], 0.0, encoder.actions_to_commands(actions))
        applied_actions = encoder.commands_to_actions(commands)
        batch_sim.step(self.np_random, commands, restart)
        inputs = NavigateInputs(
            batch_sim.estimates,
            batch_sim.episode_specs["goal"],
            batch_sim.episode_specs["fence"],
            batch_sim.episodes["assumed_delay"].copy(),
            batch_sim.sectors_m,
            batch_sim.points,
        )
        observations = encoder(restart, inputs, commands)

        outcomes = batch_sim.episodes["outcome"]
        arrived = outcomes == Outcome.SUCCESS.value
        collided = outcomes == Outcome.COLLISION.value
        crashed = collided | (outcomes == Outcome.OUT_OF_BOUNDS.value)
        truncated = outcomes == Outcome.TIMEOUT.value
        rewards = self.settings.reward(
            progress_m=batch_sim.episodes["progress"],
            gap_m=batch_sim.episodes["clearance"],
            posture=encoder.compute_pose_errors(observations),
            action_changes=applied_actions - self._last_actions,
            arrived=arrived,
            crashed=crashed,
        )
        self._last_actions = applied_actions
        info = {
            "is_success": arrived,
            "collided": crashed if self.settings.fence_collides else collided,
        }
        return observations, rewards, arrived | crashed, truncated, info

    def arrays(self) -> dict[str, Struct]:
        return {
            "history": self.encoder.history,
            "last_actions": self._last_actions,
            "ended": self._ended,
            **self.batch_sim.arrays(),
        }

    def _make_batch_sim(self) -> BatchSimulator:
        settings = self.settings
        return NavigateBatchSim(
            self.num_envs,
            self.vehicle,
            settings.clutter,
            settings.variation,
            use_sectors=settings.task.kind == "paper",
            ticks_per_step=settings.ticks_per_step,
            arrival_radius_m=settings.arrival_m,
            retry_probability=settings.retry,
            custom_worlds=self._worlds,
            custom_world_fraction=settings.given_share,
        )


class NavigateEnv(SingleEnv):
    """One vehicle. It takes the arguments of `NavigateVectorEnv`, except `num_envs`."""

    def __init__(self, render_mode: None = None, **arguments: Any) -> None:
        super().__init__(NavigateVectorEnv(1, **arguments))
