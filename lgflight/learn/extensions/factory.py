"""Construction of the enabled extensions. Each name is the prefix of its checkpoint keys."""

import torch

from lgflight.learn.extensions.abr import AbrRewardShaper, AbrSettings
from lgflight.learn.extensions.fork import Fork, ForkSettings
from lgflight.learn.hooks import LearnerExtension, TrainerExtension
from lgflight.learn.learner import SpaceSpec
from lgflight.learn.networks import PrecisionConfig


def make_learner_extensions(
    fork: ForkSettings, spaces: SpaceSpec, precision: PrecisionConfig, rng: torch.Generator
) -> dict[str, LearnerExtension]:
    if not fork.weight:
        return {}
    return {"fork": Fork(fork, spaces.observation_size, spaces.action_size, precision, rng)}


def make_trainer_extensions(
    abr: AbrSettings | None, spaces: SpaceSpec, seed: int
) -> dict[str, TrainerExtension]:
    if abr is None or abr.kind == "none":
        return {}
    return {"backward": AbrRewardShaper(abr, spaces.observation_size, spaces.frame_size, seed)}
