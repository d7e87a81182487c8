"""lgflight sim"""

import sys
import time
from pathlib import Path
from typing import Annotated

from typer import Option

from lgflight.cli import options
from lgflight.cli.output import print_result, print_warning
from lgflight.cli.task_options import check_world_options
from lgflight.core.enums import Backend
from lgflight.core.signals import capture_stop_signals
from lgflight.tasks.options import WorldOptions
from lgflight.tasks.registry import get_task

_GROUND_STATION_ADDRESS = ("127.0.0.1", 14550)
_POLL_PERIOD_S = 0.1


def sim(
    task_name: options.TaskArgument = "navigate",
    backend: Annotated[
        Backend, Option(case_sensitive=False, metavar="embedded|px4", help="The autopilot.")
    ] = Backend.EMBEDDED,
    scenarios_path: Annotated[
        Path | None,
        Option(
            "--scenarios",
            metavar="FILE",
            show_default="a generated world",
            help="Use the first scenario of this JSONL file.",
        ),
    ] = None,
    target: options.TargetOption = None,
    occlusions: options.OcclusionsOption = False,
    heights: options.HeightsOption = None,
    seed: options.SeedOption = 0,
    host: Annotated[
        str, Option("--to", metavar="HOST", help="The computer that runs `fly`.")
    ] = "127.0.0.1",
    use_ground_station: Annotated[
        bool, Option("--ground-station", help="Also link to a QGroundControl on this computer.")
    ] = False,
    real_time_factor: Annotated[
        float, Option("--speed", min=0.5, max=20, help="The real-time factor.")
    ] = 1.0,
    vehicle: options.VehicleOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Start a simulated vehicle with its sensors, for `fly` and `doctor`. Ctrl-C ends it."""
    with capture_stop_signals() as stop_event:
        from lgflight.autopilot.mavlink.ground_truth import DEFAULT_HOME_POSITION
        from lgflight.sitl.vehicle_emulator import (
            DETECTIONS_PORT,
            VehicleEmulator,
            resolve_emulator_addresses,
            start_real_time_autopilot,
        )

        task = get_task(task_name)
        world_options = WorldOptions(
            scenarios_path, target=target, occlusions=occlusions, heights=heights
        )
        check_world_options(task, world_options)
        vehicle_config = options.load_vehicle_option(vehicle, backend, task)
        (world,) = task.evaluation.make_worlds(world_options, 1, seed)
        link_address, lidar_address = resolve_emulator_addresses(vehicle_config, host)
        episode = task.evaluation.make_episode(world, vehicle_config, seed)
        emulator = VehicleEmulator(episode, vehicle_config, lidar_address, seed)

        endpoints: dict[str, object] = {"mavlink_port": link_address[1]}
        if vehicle_config.lidar:
            endpoints["lidar_port"] = lidar_address[1]
        endpoints["home"] = "{},{}".format(*DEFAULT_HOME_POSITION)
        if episode.has_target:
            endpoints["detector"] = f"udp://127.0.0.1:{DETECTIONS_PORT}"
        else:
            endpoints["goal"] = ",".join(f"{value:.2f}" for value in emulator.goal_m)

        links = [link_address, _GROUND_STATION_ADDRESS] if use_ground_station else [link_address]
        with (
            start_real_time_autopilot(backend, vehicle_config, real_time_factor, links) as url,
            emulator.attach_autopilot(url) as autopilot,
        ):
            print_result(endpoints, as_json)
            sys.stdout.flush()
            has_collided = False
            while not stop_event.is_set():
                time.sleep(_POLL_PERIOD_S)
                autopilot.check_alive()
                if emulator.min_clearance_m < 0 and not has_collided:
                    has_collided = True
                    print_warning("the vehicle has hit an obstacle")

    clearance_m = emulator.min_clearance_m
    result: dict[str, object] = {"collided": clearance_m < 0, "least_gap_m": round(clearance_m, 2)}
    if episode.has_target and episode.path:
        result |= task.evaluation.compute_metrics([episode])
    print_result(result, as_json)
