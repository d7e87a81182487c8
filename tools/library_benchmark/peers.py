"""Trains Stable-Baselines3 and SBX models."""

import os
import tomllib
from importlib import import_module
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback

from lgflight.core.array_types import Floats
from lgflight.tasks.navigate.env import NavigateVectorEnv
from lgflight.tasks.track.env import TrackVectorEnv
from tools.library_benchmark.adapter import BatchedVecEnv, PerEnvNoise
from tools.library_benchmark.stopping_criterion import StoppingCriterion

_UNLIMITED_STEPS = 10**10  # steps
_SETTINGS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())


class NormalisedReLU(torch.nn.Module):
    """Layer normalisation and ReLU, as lgflight's networks use."""

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.layer_norm(values, values.shape[-1:]).relu()


def train_peer(task: str, runner: str, seed: int, criterion: StoppingCriterion) -> None:
    model = (
        _make_default_model(task, seed)
        if runner == "sb3-defaults"
        else _make_tuned_model(task, runner, seed)
    )

    def act(observations: Floats) -> Floats:
        # JAX recompiles for each shape.
        padded = np.resize(
            observations, (2 ** len(observations).bit_length(), observations.shape[1])
        )
        return model.predict(padded, deterministic=True)[0][: len(observations)]

    class ValidationCallback(BaseCallback):  # type: ignore[misc]
        def _on_step(self) -> bool:
            return not (criterion.is_validation_due and criterion.should_stop(act))

    model.learn(_UNLIMITED_STEPS, ValidationCallback(), log_interval=None)


def _make_default_model(task: str, seed: int) -> Any:
    algorithm = getattr(import_module("stable_baselines3"), _SETTINGS[task]["sb3"]["algorithm"])
    return algorithm("MlpPolicy", gymnasium.make(f"lgflight/{task.title()}-v0"), seed=seed)


def _make_tuned_model(task: str, runner: str, seed: int) -> Any:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(gettempdir(), f"lgflight-jax-{os.getuid()}"))
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    settings = _SETTINGS[task][runner]
    torch.set_num_threads(settings.pop("threads", 1))
    library = import_module("sbx" if runner.startswith("sbx") else "stable_baselines3")
    algorithm, env_count = getattr(library, settings.pop("algorithm")), settings.pop("envs")
    simulator = (TrackVectorEnv if task == "track" else NavigateVectorEnv)(env_count)
    env = BatchedVecEnv(simulator, seed, settings.pop("reward_scale", 1.0))
    if levels := settings.pop("noise", None):
        settings["action_noise"] = PerEnvNoise(
            np.linspace(levels[0], levels[1], env_count), 2, seed
        )
    if half_life_steps := settings.pop("rate_halves_after", None):  # steps
        rate = settings["learning_rate"]
        settings["learning_rate"] = lambda remaining_fraction: (
            rate / (1 + (1 - remaining_fraction) * _UNLIMITED_STEPS / half_life_steps)
        )
    if name := settings["policy_kwargs"].get("activation_fn"):
        settings["policy_kwargs"]["activation_fn"] = getattr(torch.nn, name, NormalisedReLU)
    model = algorithm("MlpPolicy", env, seed=seed, **settings)
    env.mask_reset_transitions(model)
    return model
