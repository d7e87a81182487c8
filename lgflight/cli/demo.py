"""lgflight demo"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from lgflight.cli import options
from lgflight.cli.output import open_progress, print_result
from lgflight.core.enums import Backend
from lgflight.tasks.registry import get_task

if TYPE_CHECKING:
    from lgflight.core.step_record import Status


def demo(
    task_name: options.TaskArgument = "navigate",
    out: Annotated[
        Path, Option(metavar="DIR", help="The directory for the plot and the log.")
    ] = Path("runs/demo"),
    backend: options.BackendOption = Backend.EMBEDDED,
    connect: options.ConnectOption = None,
    gui: options.GuiOption = False,
    seed: options.SeedOption = 0,
    vehicle: options.VehicleOption = None,
    policy: options.PolicyOption = None,
    notes: options.NoteOption = None,
    full: options.FullLogOption = False,
    mqtt: options.MqttOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Fly a policy over MAVLink in a generated world, and plot the flight."""
    with open_progress("starting; the first run also compiles", show_bar=False) as report_progress:
        from lgflight.commands.demo import run_demo
        from lgflight.evaluation.backends import BackendConfig
        from lgflight.runtime.log_setup import LogOptions

        task = get_task(task_name)
        bundle, vehicle_config = options.load_policy_and_vehicle(task, policy, vehicle, backend)
        real_time_factor = 1.0 if gui else task.evaluation.demo_real_time_factor
        episode, plot_path, log_path = run_demo(
            bundle,
            vehicle_config.linked_to(None, mqtt),
            BackendConfig(backend, real_time_factor, connect, gui=gui),
            LogOptions(out, notes or (), full),
            seed,
            lambda status: report_progress(_format_status(status), 0.0),
        )
    outcome, metrics = episode.outcome_name, task.evaluation.compute_metrics([episode])
    result = {
        "outcome": outcome,
        "seconds": round(episode.end_time_s, 2),
        "picture": str(plot_path),
        "log": str(log_path),
    }
    print_result(
        result | {name: metrics[name] for name in task.evaluation.demo_metric_names}, as_json
    )
    if outcome != "success":
        raise Exit(1)


def _format_status(status: Status) -> str:
    east, north, up = status.state.position_m
    line = f"{status.phase:<10} E {east:5.1f}  N {north:5.1f}  U {up:4.1f} m"
    line += f"  {status.state.speed_m_s:3.1f} m/s"
    if status.decision and status.decision.risk is not None:
        line += f"  risk {status.decision.risk:4.0%}  {' '.join(status.decision.reasons)}"
    return line
