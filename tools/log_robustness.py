"""Measure what the log and the telemetry survive, with `fly` on the embedded autopilot.

Usage: python -m tools.log_robustness kills [COUNT] | full-disk DIRECTORY | broker | long [MINUTES]
"""

import json
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from lgflight.core.enums import Backend
from lgflight.logs.messages import HealthEntry, TickEntry
from lgflight.logs.reader import LogReader, find_logs
from lgflight.sim.world_generator import ObstacleCounts, generate_worlds
from lgflight.telemetry.mqtt import open_mqtt_subscriber
from lgflight.vehicle.config import MqttConfig
from tests.support.broker import find_free_tcp_port, start_mosquitto
from tests.support.sitl_harness import SitlHarness, start_sitl_harness, wait_until
from tools.soak_test import write_shuttle_plan

DISTANT_GOAL = "--goal", "900,0,3.5"
FLYING_EVENT = "flying: on the route"


@contextmanager
def start_harness(real_time_factor: float = 1.0) -> Iterator[SitlHarness]:
    (world,) = generate_worlds(1, 0, ObstacleCounts())
    with (
        TemporaryDirectory() as directory,
        start_sitl_harness(Backend.EMBEDDED, world, Path(directory), real_time_factor) as harness,
    ):
        yield harness


def run_timed_command(*arguments: object) -> tuple[Any, float]:
    """Return a command's JSON output, and its wall time."""
    command = [sys.executable, "-m", "lgflight", *map(str, arguments), "--json"]
    start_s = time.monotonic()
    return json.loads(subprocess.check_output(command)), time.monotonic() - start_s


def measure_kills(count: str = "20") -> None:
    losses_s = []
    for wait_s in np.random.default_rng(0).uniform(0, 6, int(count)):
        with start_harness() as harness:
            process = harness.fly(*DISTANT_GOAL)
            wait_until(lambda: FLYING_EVENT in harness.read_events(), "the flight")
            time.sleep(wait_s)
            process.kill()
            killed_s = harness.ground_truth.time_s
            process.wait()
            comparison, report = (
                run_timed_command("replay", harness.log)[0],
                run_timed_command("report", harness.log)[0]["flights"][0],
            )
            assert (comparison["differing_ticks"], report["cut_short"]) == (0, True)
            losses_s.append(killed_s - harness.read_entries(TickEntry)[-1].time_s)
    print(f"{count} logs opened and comparison; lost {min(losses_s):.2f} to {max(losses_s):.2f} s")


def measure_full_disk(directory: str) -> None:
    """`directory` is on a file system of about 100 MB, which this fills."""
    with start_harness() as harness:
        process = harness.fly(
            "--goal", ",".join(map(str, harness.emulator.goal_m)), "--out", directory
        )
        wait_until(lambda: np.hypot(*harness.ground_truth.velocity_m_s[:2]) > 1, "the flight")
        harness.wait_sim_time(2)
        with (
            Path("/dev/zero").open("rb") as zeros,
            (filler := Path(directory) / "filler").open("wb", 0) as file,
        ):
            try:
                shutil.copyfileobj(zeros, file)
            except OSError as error:
                print("filled:", error.strerror)
        result, messages = process.communicate()
        filler.unlink()
    print(messages, result, run_timed_command("replay", find_logs(Path(directory))[-1])[0], sep="")


def measure_broker_outage() -> None:
    port, topics, interval_starts_s = find_free_tcp_port(), [], []
    url = f"mqtt://127.0.0.1:{port}"

    def fly_for_one_minute() -> None:
        interval_starts_s.append(harness.ground_truth.time_s)
        harness.wait_sim_time(60)

    with (
        start_harness() as harness,
        open_mqtt_subscriber(MqttConfig(url=url), lambda *message: topics.append(message[1])),
    ):
        with start_mosquitto(harness.output_directory, port):
            harness.fly("--plan", write_shuttle_plan(harness), "--mqtt", url)
            wait_until(
                lambda: FLYING_EVENT in harness.read_events() and "tick" in topics, "telemetry"
            )
            fly_for_one_minute()
        fly_for_one_minute()
        topics.clear()
        with start_mosquitto(harness.output_directory, port):
            start_s = time.monotonic()
            wait_until(lambda: "tick" in topics, "telemetry again")
            print(f"telemetry was back {time.monotonic() - start_s:.1f} s after the broker")
            fly_for_one_minute()
        ticks = harness.read_entries(TickEntry)
        print(harness.read_entries(HealthEntry)[-1].counters)
    for name, interval_start_s in zip(
        ("connected", "broker down", "connected again"), interval_starts_s, strict=True
    ):
        tick_times_ms = [
            tick.tick_ms
            for tick in ticks
            if tick.tick_ms and 0 <= tick.time_s - interval_start_s < 60
        ]
        print(
            f"{name}: {len(tick_times_ms)} ticks; median and 99th",
            np.percentile(tick_times_ms, (50, 99)),
        )


def measure_long_flight(minutes: str = "30") -> None:
    """Fly at six times real time, and time the log's replay and report."""
    with start_harness(6.0) as harness:
        process = harness.fly("--plan", write_shuttle_plan(harness))
        wait_until(lambda: FLYING_EVENT in harness.read_events(), "the flight")
        harness.wait_sim_time(60 * float(minutes))
        process.terminate()
        process.wait()
        log = Path(shutil.copy(str(harness.log), Path.cwd()))
    ticks = [tick for tick in LogReader(log).read([TickEntry]) if isinstance(tick, TickEntry)]
    print(
        f"{log}: {log.stat().st_size / 1e6:.1f} MB; ticks:", Counter(tick.phase for tick in ticks)
    )
    (comparison, replay_s), (report, report_s) = (
        run_timed_command("replay", log),
        run_timed_command("report", log),
    )
    print(
        f"replay: {replay_s:.1f} s, "
        f"{comparison['differing_ticks']} of {comparison['ticks']:,} differ"
    )
    print(f"report: {report_s:.1f} s, {Path(report['report']).stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    trials: dict[str, Any] = {
        "kills": measure_kills,
        "full-disk": measure_full_disk,
        "broker": measure_broker_outage,
        "long": measure_long_flight,
    }
    trials[sys.argv[1]](*sys.argv[2:])
