"""Settings for collecting experience and replaying it."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from lgflight.core.schema import NonNegative, Schema

MIN_REPLAY_ROWS = 256  # exceeds the maximum return_steps and horizon_steps


class LoopSettings(Schema):
    envs: Annotated[int, Field(ge=1, le=4096)] = 128  # number of parallel environments
    batch: Annotated[int, Field(ge=1, le=65_536)] = 512  # batch size
    updates_per_step: Annotated[int, Field(ge=1, le=256)] = 1  # gradient updates per vector step
    replay: Annotated[int, Field(le=20_000_000)] = 1_000_000  # replay capacity, in transitions
    warm_up_steps: Annotated[int, Field(ge=0)] = 2000  # transitions before the first update
    # Range of the exploration noise's standard deviation, spaced evenly over the environments.
    noise: tuple[NonNegative, NonNegative] = (0.05, 0.4)
    # Lag-1 autocorrelation of the Ornstein-Uhlenbeck noise. A vehicle filters out white noise.
    noise_memory: Annotated[float, Field(ge=0, lt=1)] = 0.3
    # If nonzero, a successful episode is replayed with probability 0.5, and at most one for this
    # many collisions.
    collisions_per_success: Annotated[int, Field(ge=0, le=1000)] = 0
    # One thread simulates while the others train. 0 means one thread per core.
    threads: Annotated[int, Field(ge=0, le=256)] = 0

    @model_validator(mode="after")
    def _check_replay_capacity(self) -> Self:
        if self.replay < MIN_REPLAY_ROWS * self.envs:
            raise ValueError(
                f"replay must be at least {MIN_REPLAY_ROWS} times envs={self.envs}, "
                f"not {self.replay}"
            )
        return self
