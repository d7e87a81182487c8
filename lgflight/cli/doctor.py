"""lgflight doctor"""

import json
from dataclasses import asdict
from pathlib import Path

from typer import Exit

from lgflight.cli import options
from lgflight.cli.task_options import check_mission_options
from lgflight.tasks.options import MissionOptions
from lgflight.tasks.registry import get_task


def doctor(
    vehicle: options.RequiredVehicleOption,
    task_name: options.TaskArgument = "navigate",
    connect: options.ConnectOption = None,
    policy: options.PolicyOption = None,
    goal: options.GoalOption = None,
    goal_lat_lon: options.GeodeticGoalOption = None,
    plan: options.PlanOption = None,
    detector: options.DetectorOption = None,
    heights: options.HeightsOption = None,
    out: options.LogDirectoryOption = Path("runs/flights"),
    as_json: options.JsonOption = False,
) -> None:
    """Check the link, PX4's parameters, the sensors and this computer before a flight."""
    from lgflight.commands.doctor import run_preflight_checks

    task = get_task(task_name)
    mission_options = MissionOptions(goal, goal_lat_lon, plan, detector, heights)
    check_mission_options(task, mission_options)
    request = task.parse_request(mission_options)
    bundle, vehicle_config = options.load_policy_and_vehicle(task, policy, vehicle)
    checks = run_preflight_checks(task, bundle, vehicle_config.linked_to(connect), request, out)
    passed = not any(check.failed for check in checks)
    if as_json:
        print(json.dumps({"ok": passed, "checks": [asdict(check) for check in checks]}))
    else:
        width = max(len(check.name) for check in checks)
        for check in checks:
            print(f"{check.grade.upper():<4}  {check.name:<{width}}  {check.detail}")
    if not passed:
        raise Exit(1)
