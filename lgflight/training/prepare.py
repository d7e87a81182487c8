"""Validates the arguments of `train`, and creates a new or resumed run from them."""

import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from lgflight.core.enums import Backend
from lgflight.core.errors import LgflightError
from lgflight.core.files import require_empty_directory
from lgflight.tasks.preset import Preset
from lgflight.tasks.registry import resolve_trainable_task_name
from lgflight.training.checkpoint import (
    CHECKPOINT_FILE_NAME,
    CheckpointHeader,
    TrainingBudget,
    read_checkpoint_header,
)
from lgflight.training.preset import DEFAULT_PRESET, load_preset
from lgflight.training.run import TrainingRun
from lgflight.training.run_config import (
    PYTHON_PRESET_SOURCE,
    check_backend,
    describe_python_preset,
    make_run_config,
)
from lgflight.vehicle.config import Vehicle, load_vehicle


def prepare_run(
    output_directory: Path,
    *,
    task: str,
    preset: str | Path | Preset | None = None,
    vehicle: Vehicle | str | Path | None = None,
    seed: int | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    resume: bool = False,
    origin: Path | None = None,
    backend: Backend | None = None,
    world: Path | None = None,
    level_m: float | None = None,
    images: Path | None = None,
    instances: int | None = None,
    gui: bool = False,
    device: str | None = None,
    started_at: float | None = None,
) -> TrainingRun:
    """Return a run that is ready to train.

    An omitted argument takes its value from the checkpoint when resuming, else from the bundle
    `origin` that is to be fine-tuned, else from the defaults. `minutes` counts from `started_at`
    on the monotonic clock, or from now. `steps` is the total, including those before a resume.
    """
    started_at = started_at or time.monotonic()
    if minutes is not None and not 0 < minutes * 60 < math.inf:
        raise LgflightError(f"--minutes must be a positive number, not {minutes}")
    if steps is not None and steps < 1:
        raise LgflightError(f"--steps must be a positive number, not {steps}")
    task = resolve_trainable_task_name(task)
    if resume and origin:
        raise LgflightError("--from starts a new run; leave it out to resume")

    preset_source = DEFAULT_PRESET
    if isinstance(preset, str | Path):
        preset_source, preset = Path(preset).name, load_preset(task, preset)
    elif preset:
        preset_source = describe_python_preset(preset)
    fields = {
        "seed": seed,
        "backend": backend,
        "instances": instances,
        "level": level_m,
        "world": str(world.resolve()) if world else None,
        "images": str(images.resolve()) if images else None,
        "preset": preset,
        "vehicle": load_vehicle(vehicle) if vehicle else None,
    }
    overrides = {name: value for name, value in fields.items() if value is not None}

    if resume:
        header = _read_resumable_header(output_directory, task, overrides, preset_source, steps)
        check_backend(header.recipe, gui)
        budget = _make_budget(minutes, steps, header.spent_s) or header.budget
        # The values are equal, but only the overrides can hold a user's custom classes.
        config = header.recipe.model_copy(update=overrides)
        return TrainingRun(output_directory, config, budget, header, started_at, gui, device)

    vehicle_source = vehicle.name if isinstance(vehicle, Vehicle) else str(vehicle or "")
    config, bundle = make_run_config(task, overrides, preset_source, vehicle_source, origin, gui)
    if (output_directory / CHECKPOINT_FILE_NAME).exists():
        raise LgflightError(
            f"{output_directory}: already exists; add --resume, or choose another --out"
        )
    require_empty_directory(output_directory)
    default_minutes = config.spec.get_default_minutes(config.preset, config.make_options(gui))
    default_budget = TrainingBudget(seconds=default_minutes * 60, steps=None)
    budget = _make_budget(minutes, steps, 0.0) or default_budget
    return TrainingRun(output_directory, config, budget, bundle, started_at, gui, device)


def _make_budget(
    minutes: float | None, steps: int | None, elapsed_s: float
) -> TrainingBudget | None:
    if minutes is None and steps is None:
        return None
    seconds = None if minutes is None else elapsed_s + minutes * 60
    return TrainingBudget(seconds=seconds, steps=steps)


def _read_resumable_header(
    directory: Path, task: str, overrides: Mapping[str, Any], preset_source: str, steps: int | None
) -> CheckpointHeader:
    """Return the header of the checkpoint in `directory`. Raise if the arguments contradict it."""
    path = directory / CHECKPOINT_FILE_NAME
    if not path.is_file():
        raise LgflightError(f"{directory}: holds no checkpoint to resume")
    header = read_checkpoint_header(path)
    config = header.recipe
    if config.preset.task != task:
        raise LgflightError(f"{directory}: is a run of {config.preset.task}, not of {task}")
    stored_source = config.preset_source
    if stored_source.startswith(PYTHON_PRESET_SOURCE) and stored_source != preset_source:
        raise LgflightError(
            f"{directory}: resume it as it was started, with the preset {stored_source}"
        )
    for name, value in overrides.items():
        if to_jsonable_python(value) != to_jsonable_python(getattr(config, name)):
            raise LgflightError(
                f"{directory}: was started with another --{name}; leave it out to resume"
            )
    # A run overshoots its step count by less than one step of all the environments.
    if steps is not None and steps < header.steps - config.preset.loop.envs:
        raise LgflightError(
            f"{directory}: is already at {header.steps:,} steps, and --steps is the total"
        )
    return header
