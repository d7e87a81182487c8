"""Factories and utilities shared by several test modules."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from lgflight.autopilot.mavlink.ground_truth import DEFAULT_HOME_POSITION
from lgflight.commands.replay import replay_log
from lgflight.core.records import State
from lgflight.logs.reader import LogReader
from lgflight.policy.mlp import NumbaMLP
from lgflight.sim.scenario import Scenario
from lgflight.tasks.navigate.config import NavigateConfig
from lgflight.tasks.navigate.sector_observation import SectorEncoder
from lgflight.tasks.options import WorldOptions
from lgflight.tasks.registry import get_task

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
SHARED_DIRECTORY = Path(__file__).parents[3] / "shared"

requires_px4 = pytest.mark.skipif(
    not os.environ.get("LGFLIGHT_PX4"), reason="LGFLIGHT_PX4 does not name a PX4 SITL build"
)
requires_gazebo = pytest.mark.skipif(
    not (os.environ.get("LGFLIGHT_PX4") and shutil.which("gz")),
    reason="needs LGFLIGHT_PX4, and Gazebo's `gz` on the PATH",
)


def require_shared_path(relative_path):
    """Return a path under `SHARED_DIRECTORY`, or skip the test if it does not exist."""
    path = SHARED_DIRECTORY / relative_path
    if not path.exists():
        pytest.skip(f"../shared/{relative_path} does not exist")
    return path


def make_state(position=(0, 0, 3.5), attitude=(0, 0, 0), velocity=(0, 0, 0), time_s=0.0):
    return State(time_s, *(np.array(vector, float) for vector in (position, velocity, attitude)))


def make_scenario(*obstacles, **changes):
    return {
        "id": "test",
        "time_limit_s": 20,
        "bounds": {"min": [-15, -15, 1], "max": [15, 15, 6]},
        "start": [0, 0, 3.5],
        "yaw_deg": 0,
        "goal": [12, 0, 3.5],
        "obstacles": list(obstacles),
    } | changes


def make_world(*obstacles, **changes):
    return Scenario.parse(make_scenario(*obstacles, **changes), "test").world()


def make_task_worlds(task_name, count, seed, **options):
    return get_task(task_name).evaluation.make_worlds(WorldOptions(**options), count, seed)


def make_box(center, size, **attributes):
    return {"shape": "box", "center": center, "size": size, **attributes}


def make_cylinder(east, north, radius, **attributes):
    dimensions = {"center": [east, north, 4], "radius": radius, "height": 8}
    return {"shape": "cylinder", **dimensions, **attributes}


def make_constant_policy(bundle, action, risk_per_forward=0.0):
    """Return a navigate `bundle` whose actor always outputs the level-frame `action`.

    Its LifeGuard's logit is -10 plus `risk_per_forward` times the forward action.
    """
    config = NavigateConfig(
        kind="paper", limits={"up_m_s": 0.5, "down_m_s": 0.5, "yaw_rate_rad_s": 1.5}
    )
    layout = SectorEncoder(config, 1).layout
    changes = {"task_settings": config.model_dump(), "observation": layout}
    bundle = replace(bundle, manifest=bundle.manifest.model_copy(update=changes))
    observation_size = sum(count for _, count, _ in layout)
    bias = np.arctanh(np.clip(action, -0.999999, 0.999999))
    actor = NumbaMLP([(np.zeros((observation_size, 4)), bias)])
    weights = np.zeros((observation_size + 4, 1))
    weights[observation_size] = risk_per_forward
    return replace(bundle, actor=actor, lifeguard=NumbaMLP([(weights, np.array([-10.0]))]))


def run_cli(*arguments, **options):
    command = [sys.executable, "-m", "lgflight", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def run_cli_json(*arguments, **options):
    result = run_cli(*arguments, "--json", **options)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def replay_log_file(log_path, bundle=None):
    """Replay a log with `bundle`, or with the policy stored in it."""
    return replay_log(LogReader(log_path), bundle, lambda _: None)


def enu_to_lat_lon(east_m, north_m):
    """Return the latitude and longitude of a small offset from the simulators' home position."""
    latitude_deg, longitude_deg = DEFAULT_HOME_POSITION[:2]
    metres_per_degree = np.radians(6_371_000)
    return [
        latitude_deg + north_m / metres_per_degree,
        longitude_deg + east_m / metres_per_degree / np.cos(np.radians(latitude_deg)),
    ]


def make_plan_item(command, east_m=0, north_m=0, up_m=0, frame=3, command_params=(0, 0, 0, None)):
    params = [*command_params, *enu_to_lat_lon(east_m, north_m), up_m]
    return {"type": "SimpleItem", "command": command, "frame": frame, "params": params}


def make_plan_json(items, polygons=(), circles=()):
    fence = {"polygons": polygons, "circles": circles}
    return json.dumps({"fileType": "Plan", "mission": {"items": items}, "geoFence": fence})
