"""Finds tasks by name: the built-in ones, and those in the entry-point group `lgflight.tasks`."""

from functools import cache
from importlib import metadata
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from lgflight.core.errors import LgflightError

if TYPE_CHECKING:
    from lgflight.tasks.spec import TaskSpec
    from lgflight.tasks.training_spec import TrainingSpec

_ENTRY_POINT_GROUP = "lgflight.tasks"
# Not entry points, since listing those reads the metadata of every installed package.
_BUILT_IN_TASKS = {
    "navigate": "lgflight.tasks.navigate.spec:NavigateTask",
    "track": "lgflight.tasks.track.spec:TrackTask",
    "corridor": "lgflight.tasks.corridor.spec:CorridorTask",
}
# These can be trained, but have no pilot.
_TRAINING_ONLY_TASKS = {"gymnasium": "lgflight.tasks.gymnasium.training:GymnasiumTraining"}


def list_task_names() -> list[str]:
    installed_names = metadata.entry_points(group=_ENTRY_POINT_GROUP).names
    return [*_BUILT_IN_TASKS, *sorted(installed_names.difference(_BUILT_IN_TASKS))]


def is_task_name(name: str) -> bool:
    return name in _BUILT_IN_TASKS or name in list_task_names()


@cache
def get_task(name: str) -> "TaskSpec[Any]":  # noqa: UP037
    """Import the task and return its spec."""
    if name in _BUILT_IN_TASKS:
        return resolve_name(_BUILT_IN_TASKS[name])()
    if not is_task_name(name):
        raise LgflightError(f"the task {name!r} is not one of {', '.join(list_task_names())}")
    entry_point = metadata.entry_points(group=_ENTRY_POINT_GROUP)[name]
    try:
        task = entry_point.load()()
    except (ImportError, AttributeError, TypeError) as error:
        raise LgflightError(f"cannot load the task {name!r}: {error}") from error
    if task.name != name:
        raise LgflightError(f"the entry point {name!r} loads a task named {task.name!r}")
    return task


def list_trainable_task_names() -> list[str]:
    return [*list_task_names(), *_TRAINING_ONLY_TASKS]


def resolve_trainable_task_name(text: str) -> str:
    """Return the name that matches `text`, as it is or in lower case. Import no task."""
    for name in (text, text.strip().lower()):
        if name in _TRAINING_ONLY_TASKS or is_task_name(name):
            return name
    raise LgflightError(f"{text!r} is not one of {', '.join(list_trainable_task_names())}")


@cache
def get_training_spec(name: str) -> "TrainingSpec[Any]":  # noqa: UP037
    """Import and return the training spec of a task. This imports torch."""
    name = resolve_trainable_task_name(name)
    if name in _TRAINING_ONLY_TASKS:
        return resolve_name(_TRAINING_ONLY_TASKS[name])()
    spec = get_task(name).training
    if spec.name != name:
        raise LgflightError(f"the preset of the task {name!r} has task = {spec.name!r}")
    return spec
