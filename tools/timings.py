"""Time each command and the Python API, on a nominal input and on ten times that.

python -m tools.timings [NAME...]
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import dpkt
import numpy as np

from lgflight import api
from lgflight.autopilot.mavlink.ground_truth import DEFAULT_HOME_POSITION
from lgflight.core.enums import Backend
from lgflight.evaluation.backends import BackendConfig, EpisodeRunner, run_fast_episode
from lgflight.evaluation.evaluate import evaluate_policy
from lgflight.runtime.log_setup import LogOptions, open_flight_logger
from lgflight.sim.scenario import make_empty_world
from lgflight.sim.world_generator import ObstacleCounts, generate_worlds
from lgflight.sitl.vlp16_emulator import Vlp16Emulator
from lgflight.tasks.corridor.world import generate_corridor_worlds
from tests.support.sitl_harness import start_sitl_harness

Case = Callable[
    [Path, int], float
]  # returns seconds, for a scratch directory and a scale of 1 or 10


def time_command(*arguments: object) -> float:
    start_time_s = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "lgflight", *map(str, arguments)], capture_output=True, check=True
    )
    return time.perf_counter() - start_time_s


def _time_study(directory: Path, scale: int) -> float:
    text = f'task = "navigate"\npresets = ["default"]\nseeds = {[*range(scale)]}\nsteps = 20000\n'
    (directory / "study.toml").write_text(text + "curve_points = 1\nscore.episodes = 5")
    return time_command("study", directory / "study.toml", "--out", directory / "study")


def _time_observe(directory: Path, scale: int) -> float:
    obstacles, rng = generate_worlds(1, 0, ObstacleCounts())[0].obstacles, np.random.default_rng(0)
    emulator = Vlp16Emulator(api.load_vehicle().required_lidar, obstacles, rng)
    with (directory / "scans.pcap").open("wb") as file:
        writer = dpkt.pcap.Writer(file)
        for time_s in np.arange(0, 10 * scale, 0.02):
            state = api.State(time_s, np.array([0.0, 0.0, 3.0]), np.zeros(3), np.zeros(3))
            for packet in emulator.generate_packets(state, time_s):
                ip = dpkt.ip.IP(p=17, data=dpkt.udp.UDP(dport=2368, ulen=1214, data=packet))
                writer.writepkt(dpkt.ethernet.Ethernet(data=ip), time_s)
    return time_command("observe", directory / "scans.pcap", "--json")


def _time_calibrate(directory: Path, scale: int) -> float:
    header, *lines = Path("tests/data/x500_flight.csv").read_text().splitlines()
    rows = (
        f"{index / 50:.2f},{line.partition(',')[2]}" for index, line in enumerate(lines * scale)
    )
    (directory / "flight.csv").write_text("\n".join((header, *rows)))
    return time_command("calibrate", directory / "flight.csv")


def _record_log(directory: Path, scale: int) -> Path:
    """Record `10 * scale` legs among obstacles, each of about 15 s, and return the log's path."""
    policy, vehicle = api.load_bundle("navigate"), api.load_vehicle()
    with open_flight_logger(LogOptions(directory), policy, vehicle) as logger:

        def record_status(status: api.Status) -> None:
            logger.record_tick(status)
            logger.recorder.wait_until_drained()

        worlds = generate_worlds(10 * scale, 0, ObstacleCounts())
        list(
            evaluate_policy(worlds, policy, EpisodeRunner(BackendConfig(), vehicle, record_status))
        )
    return logger.recorder.path


def _time_doctor(directory: Path, scale: int) -> float:
    coordinates = (
        [DEFAULT_HOME_POSITION[0] + index % 2 / 1e4, DEFAULT_HOME_POSITION[1] + index / 1e6, 5]
        for index in range(100 * scale)
    )
    items = [
        {"type": "SimpleItem", "command": 16, "frame": 3, "params": [0] * 4 + point}
        for point in coordinates
    ]
    (directory / "field.plan").write_text(
        json.dumps({"fileType": "Plan", "mission": {"items": items}})
    )
    world = make_empty_world("open", np.array([0.0, 0.0, 3.0]), np.array([9.0, 0.0, 3.0]))
    with start_sitl_harness(Backend.EMBEDDED, world, directory) as harness:
        return time_command(
            "doctor",
            "--vehicle",
            harness.vehicle_file,
            "--plan",
            directory / "field.plan",
            "--out",
            directory,
        )


def _time_navigate_steps(_: Path, scale: int) -> float:
    pilot, rng = (
        api.pilot_for(api.load_bundle("navigate"), api.load_vehicle()),
        np.random.default_rng(0),
    )
    pilot.begin(api.Leg(np.array([30.0, 0.0, 3.0]), np.array([[-99.0] * 3, [99.0] * 3])))
    rays = pilot.vehicle.required_lidar.rays(16, 1875 * scale).T
    points_m, start_time_s = (
        (rays * rng.normal(9, 0.03, (len(rays), 1))).astype(np.float32),
        time.perf_counter(),
    )
    for time_s in np.arange(100) / 10:
        state = api.State(time_s, np.array([0.0, 0.0, 3.0]), np.zeros(3), np.zeros(3))
        pilot.step(time_s, state, api.Scan.whole(time_s, points_m))
    return time.perf_counter() - start_time_s


def _time_corridor_steps(_: Path, scale: int) -> float:
    """Time 100 steps with a camera that has `scale` times the pixels."""
    nominal, side = api.load_vehicle("x500-corridor"), scale**0.5
    size = {"width": round(320 * side), "height": round(240 * side)}
    vehicle = nominal.model_copy(update={"camera": nominal.required_camera.model_copy(update=size)})
    pilot, step_times_s = api.pilot_for("corridor", vehicle), []
    run_fast_episode(
        generate_corridor_worlds(1, 1)[0],
        pilot,
        0,
        lambda status: step_times_s.append(status.compute_time_s),
    )
    return 100 * float(np.mean(step_times_s))


def _time_call(function: Callable[[], object]) -> float:
    start_time_s = time.perf_counter()
    function()
    return time.perf_counter() - start_time_s


# By name: a description of the nominal input, and the function that times it.
CASES: dict[str, tuple[str, Case]] = {
    "--help": ("", lambda _, scale: time_command("--help")),
    "demo": ("", lambda directory, scale: time_command("demo", "--out", directory)),
    "train navigate": (
        "50,000 steps",
        lambda directory, scale: time_command(
            "train", "navigate", "--steps", 50_000 * scale, "--out", directory
        ),
    ),
    "train corridor": (
        "10,000 steps",
        lambda directory, scale: time_command(
            "train", "corridor", "--steps", 10_000 * scale, "--out", directory
        ),
    ),
    "study": ("1 run", _time_study),
    "dataset": (
        "50 maps",
        lambda directory, scale: time_command("dataset", "--maps", 50 * scale, "--out", directory),
    ),
    "eval navigate": (
        "10 flights",
        lambda _, scale: time_command("eval", "navigate", "--episodes", 10 * scale),
    ),
    "eval track": (
        "1 episode of 2 minutes",
        lambda _, scale: time_command("eval", "track", "--minutes", 2, "--episodes", scale),
    ),
    "eval corridor": (
        "2 flights",
        lambda _, scale: time_command("eval", "corridor", "--episodes", 2 * scale),
    ),
    "observe": ("100 scans", _time_observe),
    "calibrate": ("90 s of flight", _time_calibrate),
    "doctor": ("100 waypoints", _time_doctor),
    "replay": (
        "10 legs",
        lambda directory, scale: time_command("replay", _record_log(directory, scale)),
    ),
    "report": (
        "10 legs",
        lambda directory, scale: time_command("report", _record_log(directory, scale)),
    ),
    "gazebo-world": (
        "",
        lambda directory, scale: time_command("gazebo-world", directory / "world.sdf"),
    ),
    "Pilot.step": ("100 scans of 30,000 points", _time_navigate_steps),
    "Pilot.step, corridor": ("100 frames of 320 by 240", _time_corridor_steps),
    "api.evaluate": (
        "10 flights",
        lambda _, scale: _time_call(
            lambda: api.evaluate(api.load_bundle("navigate"), episodes=10 * scale)
        ),
    ),
    "api.train": (
        "50,000 steps",
        lambda directory, scale: _time_call(
            lambda: api.train("navigate", directory, steps=50_000 * scale)
        ),
    ),
}


def main(names: list[str]) -> None:
    print("| | Nominal input | Seconds | On ten times that |\n|---|---|---|---|")
    for name in names or CASES:
        (nominal, case), seconds = CASES[name], []
        for scale in (1, 10) if nominal else (1,):
            with TemporaryDirectory() as directory:
                seconds.append(f"{case(Path(directory), scale):.2f}")
        print(f"| `{name}` | {nominal} | {' | '.join((*seconds, '')[:2])} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
