"""The base classes of a task's preset, which holds every setting of a training run.

Checkpoints, bundles and study fingerprints store the fields in the order of their declaration.
"""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import model_validator

from lgflight.core.schema import Schema
from lgflight.learn.experience import LoopSettings
from lgflight.learn.extensions.abr import AbrSettings
from lgflight.learn.sac import SACSettings
from lgflight.learn.td3 import TD3Settings
from lgflight.learn.trainer import AlgorithmSettings, FineTuningSettings


class Preset(Schema):
    """A subclass declares the fields `task`, `learner` and `env`, each with a default.

    `task` is the task's name. `env` holds the environment's settings; its table `env.task` is the
    part that a pilot needs too, and is stored in the bundle's manifest.
    """

    version: Literal[1] = 1
    loop: LoopSettings = LoopSettings()
    fine_tuning: FineTuningSettings = FineTuningSettings()

    if TYPE_CHECKING:  # not at run time, so that each subclass determines their stored order
        task: str = ""
        learner: str = ""
        env: Any = None

    @property
    @abstractmethod
    def learner_settings(self) -> AlgorithmSettings:
        """The table that `learner` selects."""

    @property
    def abr_settings(self) -> AbrSettings | None:
        return None

    @property
    def inactive_learner(self) -> str | None:
        """The name of the learner table that `learner` does not select, if there is one."""
        return None


class ActorCriticPreset(Preset):
    """The preset of a task with continuous actions."""

    learner: Literal["td3", "sac"] = "td3"
    td3: TD3Settings = TD3Settings()
    sac: SACSettings = SACSettings()
    backward: AbrSettings = AbrSettings()  # ABR reward shaping

    @model_validator(mode="after")
    def _check_cluster_count(self) -> Self:
        state_count = min(self.loop.replay, self.backward.fit_after_steps)
        max_cluster_count = self.backward.clusters[1]
        if self.backward.kind == "abr+" and state_count <= max_cluster_count:
            raise ValueError(
                f"loop.replay ({self.loop.replay}) and backward.fit_after_steps "
                f"({self.backward.fit_after_steps}) must exceed the maximum of "
                f"backward.clusters ({max_cluster_count})"
            )
        return self

    @property
    def learner_settings(self) -> TD3Settings | SACSettings:
        return self.sac if self.learner == "sac" else self.td3

    @property
    def abr_settings(self) -> AbrSettings:
        return self.backward

    @property
    def inactive_learner(self) -> str:
        return "td3" if self.learner == "sac" else "sac"
