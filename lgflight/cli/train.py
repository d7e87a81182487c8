"""lgflight train"""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Exit, Option

from lgflight.cli import options
from lgflight.cli.gc_freeze import freeze_gc_after_imports
from lgflight.cli.output import open_progress, print_result, print_warning
from lgflight.core.enums import Backend, Device
from lgflight.core.errors import LgflightError, require_extra
from lgflight.tasks.registry import resolve_trainable_task_name

if TYPE_CHECKING:
    from lgflight.training.run import TrainingProgress

_INTERRUPTED_EXIT_STATUS = 130


def _parse_task_name(text: str) -> str:
    try:
        return resolve_trainable_task_name(text)
    except LgflightError as error:
        raise BadParameter(str(error)) from None


def train(
    task: Annotated[
        str,
        Argument(
            metavar="TASK",
            callback=_parse_task_name,
            help="navigate, track, corridor, gymnasium, or an installed task.",
        ),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="A new directory for the run and its bundle.")],
    preset: Annotated[
        str | None, Option(metavar="NAME_OR_FILE", show_default="default", help="The settings.")
    ] = None,
    minutes: Annotated[
        float | None,
        Option(show_default="5; 15 with a new segmenter", help="Wall time, start-up included."),
    ] = None,
    steps: Annotated[
        int | None, Option(min=1, help="Stop at this many steps. The result is reproducible.")
    ] = None,
    seed: Annotated[int | None, Option(min=0, max=2**63 - 1, show_default="0")] = None,
    backend: Annotated[
        Backend | None, Option(case_sensitive=False, show_default="fast", help="fast or gazebo.")
    ] = None,
    origin: Annotated[
        Path | None,
        Option("--from", metavar="FILE_OR_DIR", help="A bundle to fine-tune, or `shipped`."),
    ] = None,
    world: Annotated[
        Path | None,
        Option(metavar="FILE", help="Your own site to train in: a mesh, a scan, or scenarios."),
    ] = None,
    level: options.AltitudeOption = None,
    images: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="corridor: labelled images. With --from, only the segmenter is trained.",
        ),
    ] = None,
    instances: Annotated[
        int | None, Option(min=1, show_default="1", help="Parallel Gazebo instances.")
    ] = None,
    gui: options.GuiOption = False,
    device: Annotated[
        Device | None,
        Option(
            case_sensitive=False,
            show_default="cpu; any GPU for a segmenter",
            help="Where the networks train. The simulator runs on the CPU.",
        ),
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Continue the run in DIR.")] = False,
    vehicle: options.VehicleOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Train a policy. Ctrl-C saves the run, and --resume continues it."""
    started_at = time.monotonic()
    with require_extra("train"), open_progress("starting; the first run also compiles") as report:
        with freeze_gc_after_imports():
            from lgflight.policy.bundle import resolve_bundle_path
            from lgflight.training.prepare import prepare_run

        run = prepare_run(
            out,
            task=task,
            preset=preset,
            vehicle=vehicle,
            seed=seed,
            minutes=minutes,
            steps=steps,
            resume=resume,
            origin=origin and resolve_bundle_path(origin, task),
            backend=backend,
            world=world,
            level_m=level,
            images=images,
            instances=instances,
            gui=gui,
            device=device,
            started_at=started_at,
        )
        report("ready", 0.0)  # raises KeyboardInterrupt after a Ctrl-C during start-up
        result = run.train(
            lambda progress: report(_format_progress(progress), progress.budget_fraction)
        )
    summary = {
        "bundle": str(result.bundle),
        "steps": result.steps,
        "seconds": round(result.seconds, 1),
        "steps_per_s": round(result.steps / result.seconds, 1),
    }
    scores = {f"validation_{name}": score for name, score in result.scores.items()}
    print_result(summary | scores, as_json)
    if not result.is_model_updated:
        print_warning(
            "the run ended before the actor's first update, so it is "
            f"{'unchanged' if origin else 'untrained'}"
        )
    if result.was_finished:
        print_warning("the run had used up its budget; give --minutes or --steps for more")
    if result.interrupted:
        print_warning("stopped and saved; add --resume to continue")
        raise Exit(_INTERRUPTED_EXIT_STATUS)


def _format_progress(progress: TrainingProgress) -> str:
    line = f"{progress.budget_fraction:4.0%}  {progress.steps:,} steps"
    if (success_rate := progress.mean_metrics.get("episode/success")) is not None:
        line += f"  {success_rate:.0%} succeed while exploring"
    return line
