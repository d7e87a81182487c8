"""The public Python interface. What docs/python.md shows of it is stable across releases."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

from lgflight.control.pilot import Pilot
from lgflight.core.errors import LgflightError, require_extra
from lgflight.core.records import (
    Decision,
    Detection,
    Frame,
    Hold,
    Leg,
    Scan,
    Sighting,
    State,
    Velocity,
)
from lgflight.core.step_record import Status
from lgflight.perception.vision.target_tracker import Wanted
from lgflight.policy import bundle
from lgflight.policy.bundle import Bundle
from lgflight.tasks.options import PilotOptions, WorldOptions
from lgflight.tasks.registry import get_task, is_task_name
from lgflight.tasks.track.mission import Brief
from lgflight.vehicle.config import Vehicle, load_vehicle

if TYPE_CHECKING:  # slow to import; their names are quoted, so that `inspect.signature` works
    from lgflight.commands.fly import FlightResult
    from lgflight.training.run import TrainingResult

__all__ = [
    "Brief",
    "Bundle",
    "Decision",
    "Detection",
    "Frame",
    "Hold",
    "Leg",
    "LgflightError",
    "Pilot",
    "Scan",
    "Sighting",
    "State",
    "Status",
    "Vehicle",
    "Velocity",
    "Wanted",
    "evaluate",
    "fly",
    "load_bundle",
    "load_vehicle",
    "pilot_for",
    "train",
]

PathArgument = str | PathLike[str]
_TRAINING_OPTIONS = (
    "preset",
    "vehicle",
    "seed",
    "minutes",
    "steps",
    "resume",
    "origin",
    "world",
    "images",
    "device",
)


def load_bundle(task_or_path: Bundle | PathArgument) -> Bundle:
    """Load a task's shipped policy, a bundle file, or the bundle in a run directory."""
    if isinstance(task_or_path, Bundle):
        return task_or_path
    is_task = isinstance(task_or_path, str) and is_task_name(task_or_path)
    path = bundle.get_shipped_bundle_path(str(task_or_path)) if is_task else Path(task_or_path)
    return bundle.load_bundle(path)


def pilot_for(policy: Bundle | PathArgument, vehicle: Vehicle | str | Path) -> Pilot:
    """Return a pilot with its safety filter. Its kernels are compiled, so no step is slow."""
    policy = load_bundle(policy)
    pilot = get_task(policy.manifest.task).make_pilot(policy, load_vehicle(vehicle), PilotOptions())
    pilot.warm_up()
    return pilot


def train(task: str, out: PathArgument, **options: Any) -> "TrainingResult":  # noqa: UP037
    """Train a policy into the directory `out`, as `lgflight train` does."""
    if unknown := options.keys() - _TRAINING_OPTIONS:
        raise LgflightError(
            f"the option {min(unknown)!r} is not one of {', '.join(_TRAINING_OPTIONS)}"
        )
    with require_extra("train"):
        from lgflight.training.prepare import prepare_run
    options = {name: value for name, value in options.items() if value is not None}
    if "origin" in options:
        options["origin"] = bundle.resolve_bundle_path(options["origin"], task)
    options |= {name: Path(options[name]) for name in ("world", "images") if name in options}
    return prepare_run(Path(out), task=task, **options).train()


def evaluate(
    policy: Bundle | PathArgument,
    vehicle: Vehicle | str | Path | None = None,
    *,
    episodes: int | None = None,
    seed: int = 0,
) -> dict[str, float | None]:
    """Return the metrics of `lgflight eval` on the fast backend.

    `vehicle` defaults to the one that the policy was trained for.
    """
    from lgflight.evaluation.backends import BackendConfig, EpisodeRunner
    from lgflight.evaluation.evaluate import evaluate_policy

    policy = load_bundle(policy)
    vehicle = load_vehicle(vehicle or policy.training_domain.vehicle)
    evaluation = get_task(policy.manifest.task).evaluation
    worlds = evaluation.make_worlds(WorldOptions(), episodes, seed)
    with EpisodeRunner(BackendConfig(), vehicle) as runner:
        results = evaluate_policy(worlds, policy, runner, seed=seed, on_poll=lambda: None)
        return evaluation.compute_metrics([*results])


async def fly(
    policy: Bundle | PathArgument,
    vehicle: Vehicle | str | Path,
    job: tuple[float, float, float] | PathArgument | Brief,
    *,
    out: PathArgument = "runs/flights",
    shadow: bool = False,
    wait: bool = False,
    on_tick: Callable[[Status], None] = lambda _: None,
    say: Callable[[str], None] = lambda _: None,
) -> "FlightResult":  # noqa: UP037
    """Fly as `lgflight fly` does. `job` is a goal (east, north, up), a plan file, or a `Brief`.

    Cancelling the task, or blocking the event loop for 0.25 s, stops and releases the vehicle.
    """
    from lgflight.commands.fly import FlyOptions, run_flight
    from lgflight.runtime.log_setup import LogOptions

    policy, vehicle = load_bundle(policy), load_vehicle(vehicle)
    task = get_task(policy.manifest.task)
    request, options = task.convert_job(job), FlyOptions(shadow, wait, Event(), say, on_tick)
    return await run_flight(task, policy, vehicle, request, LogOptions(Path(out)), options)
