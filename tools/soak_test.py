"""Time the start-up of `fly`, and track its memory use.

Usage: python -m tools.soak_test MINUTES SPEED [PYTHON]

MINUTES is on the vehicle's clock. PYTHON is an interpreter with another install of lgflight.
"""

import json
import sys
import time
from collections import Counter
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from lgflight.autopilot.mavlink.ground_truth import DEFAULT_HOME_POSITION
from lgflight.core.enums import Backend
from lgflight.logs.messages import TickEntry
from lgflight.mission.plan import EARTH_RADIUS_M
from lgflight.sim.world_generator import ObstacleCounts, generate_worlds
from tests.support.sitl_harness import SitlHarness, start_sitl_harness, wait_until

TIMED_START_COUNT = 5


def write_shuttle_plan(harness: SitlHarness) -> Path:
    """Write a plan that alternates between home and the world's goal for hours."""
    goal_m = harness.emulator.goal_m
    north_deg, east_deg = np.degrees(goal_m[1::-1] / EARTH_RADIUS_M)
    endpoints_deg = (
        (
            DEFAULT_HOME_POSITION[0] + north_deg,
            DEFAULT_HOME_POSITION[1] + east_deg / np.cos(np.radians(DEFAULT_HOME_POSITION[0])),
        ),
        DEFAULT_HOME_POSITION[:2],
    )
    items = [
        {
            "type": "SimpleItem",
            "command": 16,
            "frame": 3,
            "params": [0] * 4 + [*endpoints_deg[leg % 2], 3.3],
        }
        for leg in range(1000)
    ]
    (path := harness.output_directory / "shuttle.plan").write_text(
        json.dumps({"fileType": "Plan", "mission": {"items": items}})
    )
    return path


def main() -> None:
    minutes, real_time_factor, python = (
        float(sys.argv[1]),
        float(sys.argv[2]),
        [*sys.argv, sys.executable][3],
    )
    (world,) = generate_worlds(1, 0, ObstacleCounts())
    with (
        TemporaryDirectory() as directory,
        start_sitl_harness(Backend.EMBEDDED, world, Path(directory)) as harness,
    ):
        harness.take_off()
        for attempt in range(TIMED_START_COUNT + 1):  # the first may compile
            start_s, process = time.monotonic(), harness.fly("--goal", "9,0,3", python=python)
            wait_until(partial(harness.link.get_setpoints, start_s), "a setpoint")
            print(f"start {attempt}: ready for Offboard after {time.monotonic() - start_s:.1f} s")
            process.terminate()
            process.wait()

    with (
        TemporaryDirectory() as directory,
        start_sitl_harness(Backend.EMBEDDED, world, Path(directory), real_time_factor) as harness,
    ):
        process = harness.fly("--plan", write_shuttle_plan(harness), python=python)
        for minute in range(1, round(minutes) + 1):
            harness.wait_sim_time(60)
            harness.link.sent_messages.clear()
            if minute == 1 or minute % 10 == 0:
                megabytes = psutil.Process(process.pid).memory_info().rss / 1e6
                print(f"minute {minute}: {megabytes:.0f} MB", flush=True)
        clearance_m = harness.emulator.min_clearance_m
        process.terminate()
        process.wait()  # reading the log sooner would starve the simulator in this process
        print(
            f"{len(harness.read_entries(TickEntry)):,} ticks; minimum clearance {clearance_m:.2f} m"
        )
        print(Counter(harness.read_events()))


if __name__ == "__main__":
    main()
