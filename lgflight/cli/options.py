"""Options that several commands share, and what they load."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from lgflight.cli.task_options import parse_task_name
from lgflight.core.enums import Backend, TargetMotion

if TYPE_CHECKING:
    from lgflight.policy.bundle import Bundle
    from lgflight.tasks.spec import TaskSpec
    from lgflight.vehicle.config import Vehicle

TaskArgument = Annotated[
    str,
    Argument(
        metavar="TASK",
        callback=parse_task_name,
        help="navigate, track, corridor, or an installed task.",
    ),
]
BackendOption = Annotated[Backend, Option(case_sensitive=False, help="The simulator.")]
ConnectOption = Annotated[
    str | None,
    Option(
        metavar="URL",
        help="The address of a running PX4: udpin://HOST:PORT, udpout://HOST:PORT or "
        "serial://DEVICE:BAUD.",
    ),
]
GuiOption = Annotated[bool, Option("--gui", help="Open Gazebo's window.")]
WorldOption = Annotated[
    Path | None, Option(metavar="SDF", help="A Gazebo world of your own, instead of open ground.")
]
AltitudeOption = Annotated[
    float | None,
    Option(
        min=1, max=500, metavar="METRES", show_default="3.5", help="The flight altitude in a site."
    ),
]
VehicleOption = Annotated[
    str | None,
    Option(
        metavar="FILE_OR_NAME",
        show_default="x500, or sih on px4; with -track or -corridor for those tasks",
        help="A vehicle file, or a shipped one.",
    ),
]
RequiredVehicleOption = Annotated[str, Option(metavar="FILE_OR_NAME", help="The vehicle's file.")]
PlanOption = Annotated[Path | None, Option(metavar="FILE", help="A QGroundControl .plan.")]
GoalOption = Annotated[str | None, Option(metavar="E,N,U", help="Metres, in PX4's local frame.")]
GeodeticGoalOption = Annotated[
    str | None, Option(metavar="LAT,LON,UP", help="Degrees, and metres above home.")
]
LogDirectoryOption = Annotated[Path, Option(metavar="DIR", help="The directory for flight logs.")]
PolicyOption = Annotated[
    Path | None,
    Option(
        metavar="FILE_OR_DIR",
        show_default="the shipped one",
        help="A bundle, a run directory, or `straight`, `random`, `classical` or `ahead`.",
    ),
]
TargetOption = Annotated[
    TargetMotion | None,
    Option(case_sensitive=False, show_default="random", help="track: how the target moves."),
]
OcclusionsOption = Annotated[
    bool, Option("--occlusions", help="track: add buildings that occlude the target.")
]
HeightsOption = Annotated[
    str | None, Option(metavar="LOW,HIGH", help="track: the altitude range, in metres.")
]
DetectorOption = Annotated[
    str | None,
    Option(
        metavar="WHICH",
        help="track: a family of markers, such as 4x4_50 or apriltag_36h11; an .onnx file; "
        "hf://OWNER/MODEL/FILE.onnx; or udp://127.0.0.1:PORT, for your own program.",
    ),
]
ClassOption = Annotated[
    str | None, Option("--class", metavar="NAME", help="track: follow only this class.")
]
MarkerOption = Annotated[
    int | None, Option(min=0, metavar="ID", help="track: follow only this marker.")
]
PixelOption = Annotated[
    str | None,
    Option(metavar="COLUMN,ROW", help="track: follow the first detection at this pixel."),
]
NoteOption = Annotated[
    list[str] | None, Option("--note", metavar="TEXT", help="A note for the log. May be repeated.")
]
FullLogOption = Annotated[
    bool, Option("--full-log", help="Record every tick's whole point cloud and image.")
]
MqttOption = Annotated[
    str | None, Option("--mqtt", metavar="URL", help="A broker: mqtt://HOST:PORT or mqtts://.")
]
SeedOption = Annotated[int, Option(min=0, max=2**63 - 1, help="Seeds the worlds and the noise.")]
JsonOption = Annotated[bool, Option("--json", help="Print only JSON on standard output.")]


def load_policy_and_vehicle(
    task: TaskSpec[Any],
    policy: Path | None,
    vehicle_name: str | None,
    backend: Backend = Backend.FAST,
    seed: int = 0,
) -> tuple[Bundle, Vehicle]:
    vehicle = load_vehicle_option(vehicle_name, backend, task)
    return task.load_policy(policy or "shipped", vehicle, seed), vehicle


def load_vehicle_option(name: str | None, backend: Backend, task: TaskSpec[Any]) -> Vehicle:
    from lgflight.vehicle.config import load_vehicle

    return load_vehicle(name or task.get_default_vehicle_name(backend))
