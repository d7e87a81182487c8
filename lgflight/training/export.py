"""Exports a learner's networks as a policy bundle."""

import shlex
from pathlib import Path

from lgflight.core.enums import Backend
from lgflight.core.records import TICK_S
from lgflight.learn.learner import Learner
from lgflight.policy.bundle import Bundle, Manifest
from lgflight.sim.batch import BatchEnv
from lgflight.tasks.validation import Scores
from lgflight.training.preset import DEFAULT_PRESET
from lgflight.training.run_config import RunConfig


def make_bundle(
    learner: Learner, steps: int, config: RunConfig, env: BatchEnv, scores: Scores
) -> Bundle:
    """`env` is the run's environment with the widest domain randomization."""
    preset, domain = config.preset, config.spec.make_training_domain(config.vehicle, env)
    manifest = Manifest(
        task=preset.task,
        task_settings=preset.env.task.model_dump(),
        observation=env.layout,
        layer_norm=preset.learner_settings.layer_norm,
        rate_hz=1 / TICK_S if domain else None,
        veto_risk=preset.learner_settings.lifeguard.veto_risk,
        trained_for=domain,
        seed=config.seed,
        steps=steps,
        command=_format_train_command(config, steps),
        preset=preset.model_dump(mode="json"),
        scores=scores,
    )
    return Bundle(manifest, learner.flying_actor(), learner.lifeguard.export())


def _format_train_command(config: RunConfig, steps: int) -> str:
    """Return the shell command that reproduces the run."""
    task = config.preset.task
    arguments = ["lgflight", "train", task, "--steps", str(steps), "--seed", str(config.seed)]
    if config.preset_source != DEFAULT_PRESET:
        arguments += ["--preset", config.preset_source]
    if config.vehicle_source != config.spec.default_vehicle_name:
        arguments += ["--vehicle", config.vehicle_source]
    if config.origin:
        arguments += ["--from", config.origin]
    if config.world:
        arguments += ["--world", Path(config.world).name]
    if config.images:
        arguments += ["--images", Path(config.images).name]
    if config.level:
        arguments += ["--level", f"{config.level:g}"]
    if config.backend != Backend.FAST:
        arguments += ["--backend", config.backend, "--instances", str(config.instances)]
    return shlex.join([*arguments, "--out", "DIR"])
