"""lgflight fly"""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from lgflight.cli import options
from lgflight.cli.output import print_result, print_warning
from lgflight.cli.task_options import check_mission_options
from lgflight.core.errors import LgflightError
from lgflight.core.signals import capture_stop_signals
from lgflight.runtime.console import open_nonblocking_output
from lgflight.tasks.options import MissionOptions
from lgflight.tasks.registry import get_task


def fly(
    task_name: options.TaskArgument,
    vehicle: options.RequiredVehicleOption,
    goal: options.GoalOption = None,
    goal_lat_lon: options.GeodeticGoalOption = None,
    plan: options.PlanOption = None,
    detector: options.DetectorOption = None,
    heights: options.HeightsOption = None,
    label: options.ClassOption = None,
    marker: options.MarkerOption = None,
    pixel: options.PixelOption = None,
    keep_away: Annotated[
        float | None,
        Option(
            metavar="METRES", show_default="10", help="track: the minimum distance to the target."
        ),
    ] = None,
    minutes: Annotated[
        float | None, Option(show_default="no end", help="track: follow for this long, then hold.")
    ] = None,
    shadow: Annotated[
        bool, Option("--shadow", help="Run everything, and send no command.")
    ] = False,
    wait: Annotated[
        bool, Option("--wait", help="Wait for the operator even if the vehicle is simulated.")
    ] = False,
    connect: options.ConnectOption = None,
    policy: options.PolicyOption = None,
    out: options.LogDirectoryOption = Path("runs/flights"),
    notes: options.NoteOption = None,
    full: options.FullLogOption = False,
    mqtt: options.MqttOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Fly a goal or a plan, or follow a target, once the operator selects Offboard, and log it."""
    mission_options = MissionOptions(
        goal=goal,
        goal_lat_lon=goal_lat_lon,
        plan=plan,
        detector=detector,
        heights=heights,
        class_=label,
        marker=marker,
        pixel=pixel,
        keep_away=keep_away,
        minutes=minutes,
    )
    with capture_stop_signals() as stop_event, open_nonblocking_output(print_warning) as notify:
        import asyncio

        from lgflight.commands.fly import FlyOptions, run_flight
        from lgflight.runtime.log_setup import LogOptions

        task = get_task(task_name)
        check_mission_options(task, mission_options)
        request = task.parse_request(mission_options)
        if request is None:
            raise LgflightError("give --goal, --goal-lat-lon or --plan")
        bundle, vehicle_config = options.load_policy_and_vehicle(task, policy, vehicle)
        flight = run_flight(
            task,
            bundle,
            vehicle_config.linked_to(connect, mqtt),
            request,
            LogOptions(out, notes or (), full),
            FlyOptions(shadow, wait, stop_event, notify),
        )
        result = asyncio.run(flight)
    print_result(
        {"arrived": result.arrived, "ended": result.reason, "log": str(result.log)}, as_json
    )
    if not (result.arrived or shadow):
        raise Exit(1)
