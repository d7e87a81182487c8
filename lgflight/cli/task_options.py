"""Validates the task argument, and rejects options that the task would ignore."""

from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from typer import BadParameter

from lgflight.core.errors import LgflightError
from lgflight.tasks.options import MissionOptions, WorldOptions
from lgflight.tasks.registry import get_task, is_task_name, list_task_names

if TYPE_CHECKING:
    from lgflight.tasks.spec import TaskSpec


def parse_task_name(text: str) -> str:
    for name in (text, text.lower()):
        if is_task_name(name):
            return name
    raise BadParameter(f"{text!r} is not one of {', '.join(map(repr, list_task_names()))}.")


def check_world_options(task: TaskSpec[Any], options: WorldOptions) -> None:
    _check_accepted(task, options, lambda spec: spec.evaluation.world_option_names)


def check_mission_options(task: TaskSpec[Any], options: MissionOptions) -> None:
    _check_accepted(task, options, lambda spec: spec.mission_option_names)


def _check_accepted(
    task: TaskSpec[Any],
    options: WorldOptions | MissionOptions,
    get_accepted_names: Callable[[TaskSpec[Any]], frozenset[str]],
) -> None:
    for name, value in asdict(options).items():
        if value is not None and value is not False and name not in get_accepted_names(task):
            flag = "--" + name.strip("_").replace("_", "-")
            specs = map(get_task, list_task_names())
            owners = [spec.name for spec in specs if name in get_accepted_names(spec)]
            raise LgflightError(f"{flag} is for {' and '.join(owners)}, not for {task.name}")
