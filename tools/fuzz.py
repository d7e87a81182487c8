"""Corrupt a valid file of each type at random. Its reader may raise only an input error.

python -m tools.fuzz SECONDS_FOR_EACH
"""

import json
import random
import re
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from traceback import extract_tb

import numpy as np

from lgflight.autopilot.identification_data import read_flight_data
from lgflight.autopilot.mavlink.ground_truth import DEFAULT_HOME_POSITION
from lgflight.autopilot.mavlink.qgc_plan import read_plan
from lgflight.commands.demo import run_demo
from lgflight.commands.replay import replay_log
from lgflight.commands.report import read_report_set
from lgflight.core.errors import LgflightError
from lgflight.core.files import find_config
from lgflight.core.records import State
from lgflight.evaluation.backends import BackendConfig
from lgflight.logs.reader import LogReader
from lgflight.mission.plan import GeodeticOrigin
from lgflight.mission.waypoint_sequencer import WaypointSequencer
from lgflight.policy.bundle import get_shipped_bundle_path, load_bundle
from lgflight.runtime.log_setup import LogOptions
from lgflight.sensors.lidar.mid360 import Mid360ScanAssembler
from lgflight.sensors.lidar.vlp16 import Vlp16ScanAssembler
from lgflight.sim.scenario import read_worlds
from lgflight.sim.world_generator import ObstacleCounts, generate_worlds
from lgflight.sitl.vlp16_emulator import Vlp16Emulator
from lgflight.tasks.navigate.pilot import NavigatePilot
from lgflight.training.preset import load_preset
from lgflight.training.study.config import load_trials
from lgflight.vehicle.camera_intrinsics import read_calibration
from lgflight.vehicle.config import FlightEnvelope, load_vehicle

_VALUE_PATTERN = re.compile(rb'"[^"\n]*"|\[[^\[\]]*\]|\{[^{}]*\}|-?\d[\d.e]*|true|false|null')
_EDGE_CASE_VALUES = (
    *(b"0", b"-1", b"1e-300", b"1e308", b"-1e999", b"9" * 30, b"9" * 5000, b"nan", b"NaN", b"inf"),
    *(
        b'""',
        b'"\\u0000"',
        b'"\\ud800"',
        b'"~no-one/x"',
        b'"' + b"x" * 300 + b'"',
        b"true",
        b"null",
    ),
    *(b"[]", b"{}", b"[[]]", b"[0]", b"[0, 0, 0]", b'["a"]', b"[" * 2000, b"1979-05-27"),
)
_HOVER = State(0.0, np.array([0.0, 0.0, 3.0]), np.zeros(3), np.zeros(3))
_VLP16_BYTES, _MID360_BYTES = 1206, 36 + 96 * 14

Reader = Callable[[Path], object]


def corrupt_bytes(original: bytes, rng: random.Random) -> bytes:
    data = bytearray(original)
    for _ in range(rng.choice((1, 1, 2, 5))):
        index, values = rng.randrange(len(data) + 1), [*_VALUE_PATTERN.finditer(data[:100_000])]
        if original[:200].isascii() and values and rng.random() < 0.7:
            start, end = rng.choice(values).span()
            data[start:end] = rng.choice((*_EDGE_CASE_VALUES, rng.choice(values)[0]))
        elif rng.random() < 0.7:
            data[index : index + 4] = rng.choice((rng.randbytes(4), b"\xff" * 4, bytes(4)))
        else:
            del data[index : index + rng.choice((1, 20, len(data)))]
    return bytes(data)


def find_failure(name: str, seed: int) -> Exception | None:
    original, read = _make_cases()[name]
    with TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        (path := Path(directory, name)).write_bytes(corrupt_bytes(original, random.Random(seed)))
        try:
            with suppress(LgflightError, OSError):
                read(path)
        except Exception as error:
            return error
    return None


def list_file_types() -> list[str]:
    return [*_make_cases()]


@cache
def _make_cases() -> dict[str, tuple[bytes, Reader]]:
    vehicle, policy = load_vehicle(), load_bundle(get_shipped_bundle_path("navigate"))
    with TemporaryDirectory() as directory:
        demo = run_demo(
            policy,
            vehicle,
            BackendConfig(),
            LogOptions(Path(directory)),
            0,
            lambda _: None,
        )
        log = demo.log_path.read_bytes()
    emulator = Vlp16Emulator(
        vehicle.required_lidar,
        generate_worlds(1, 0, ObstacleCounts())[0].obstacles,
        np.random.default_rng(0),
    )
    states = (State(index / 50, _HOVER.position_m, np.zeros(3), np.zeros(3)) for index in range(8))
    packets = b"".join(
        packet for state in states for packet in emulator.generate_packets(state, 0.0)
    )
    livox = bytes([0, 0, 0, 200, 18, 96, 0, 0, 0, 0, 1]).ljust(_MID360_BYTES, b"\1") * 3
    csv = b"".join(Path("tests/data/x500_flight.csv").read_bytes().splitlines(True)[:400])
    study = b'task = "navigate"\npresets = ["sac"]\nseeds = [0]\nsteps = 9\nvehicle = "sih"\n'
    study += b'rival = "sac"\norigin = "shipped"\n[score]\nsuites = ["static"]\nepisodes = 1'
    extra_tables = b'[mqtt]\nca_file = "a"\n[camera.lens]\nfocal_px = [9, 9]\ncentre_px = [9, 9]\n'
    return {
        "vehicle.toml": (
            find_config("vehicle", "x500").read_bytes() + extra_tables,
            lambda path: NavigatePilot(policy, load_vehicle(path)),
        ),
        "preset.toml": (
            b'base = "sac"\nlearner = "td3"\n'
            + find_config("preset", "paper", "navigate").read_bytes(),
            lambda path: load_preset("navigate", path),
        ),
        "study.toml": (study, load_trials),
        "scenarios.jsonl": (json.dumps(_SCENARIO).encode(), read_worlds),
        "field.plan": (json.dumps(_PLAN).encode(), _load_mission),
        "camera.yaml": (_CALIBRATION, lambda path: read_calibration(path, 640, 480)),
        "flight.csv": (csv, read_flight_data),
        "policy.lgb": (policy.to_bytes(), lambda path: NavigatePilot(load_bundle(path), vehicle)),
        "flight.mcap": (log, _report_and_replay),
        "vlp16.packets": (
            packets,
            lambda path: _assemble_scans(Vlp16ScanAssembler(), path, _VLP16_BYTES),
        ),
        "mid360.packets": (
            livox,
            lambda path: _assemble_scans(Mid360ScanAssembler(), path, _MID360_BYTES),
        ),
    }


def _load_mission(path: Path) -> None:
    WaypointSequencer.from_plan(
        read_plan(path),
        _HOVER,
        GeodeticOrigin(np.zeros(3), *DEFAULT_HOME_POSITION),
        FlightEnvelope(),
    )


def _report_and_replay(path: Path) -> None:
    read_report_set([path], (), lambda *_: None).write_html(path.with_suffix(".html"))
    replay_log(LogReader(path), None, lambda _: None)


def _assemble_scans(
    assembler: Vlp16ScanAssembler | Mid360ScanAssembler, path: Path, size: int
) -> None:
    data = path.read_bytes()
    for start in range(0, len(data), size):
        with suppress(ValueError):  # the assembler rejected the packet
            assembler.add_packet(start / size / 750, data[start : start + size])
    with suppress(ValueError):
        assembler.flush()


def _offset_from_home(east: float, north: float) -> list[float]:
    return [DEFAULT_HOME_POSITION[0] + north / 1e5, DEFAULT_HOME_POSITION[1] + east / 1e5]


_SCENARIO = {
    **{"id": "a", "time_limit_s": 9, "start": [0, 0, 3], "yaw_deg": 0, "goal": [9, 0, 3]},
    "bounds": {"min": [-9, -9, 1], "max": [20, 9, 6]},
    "obstacles": [
        {"shape": "box", "center": [5, 0, 3], "size": [1, 2, 3], "yaw_deg": 5},
        {
            "shape": "sphere",
            "center": [5, 4, 3],
            "radius": 1,
            "velocity": [0, 1, 0],
            "turn_after_s": 2,
        },
    ],
}
_ITEM = {"type": "SimpleItem", "frame": 3, "autoContinue": True}
_PLAN = {
    "fileType": "Plan",
    "mission": {
        "items": [
            _ITEM | {"command": command, "params": [0, 1.5, 0, None, *_offset_from_home(30, 0), 4]}
            for command in (22, 178, 16, 19, 21)
        ]
    },
    "geoFence": {
        "polygons": [
            {
                "inclusion": True,
                "polygon": [
                    _offset_from_home(-40, -40),
                    _offset_from_home(90, 0),
                    _offset_from_home(-40, 40),
                ],
            }
        ],
        "circles": [
            {"inclusion": False, "circle": {"center": _offset_from_home(15, 0), "radius": 3}}
        ],
    },
}
_CALIBRATION = b"""image_width: 640
image_height: 480
camera_matrix: {rows: 3, cols: 3, data: [500, 0, 320, 0, 500, 240, 0, 0, 1]}
distortion_model: "plumb_bob"
distortion_coefficients: {rows: 1, cols: 5, data: [-0.1, 0.01, 0, 0, 0]}
"""


def main(seconds: float) -> None:
    for name in list_file_types():
        deadline_s, attempt_count, locations = time.monotonic() + seconds, 0, set()
        while time.monotonic() < deadline_s:
            if error := find_failure(name, attempt_count := attempt_count + 1):
                *_, last_frame = (
                    frame
                    for frame in extract_tb(error.__traceback__)
                    if "lgflight/" in frame.filename
                )
                if (
                    location := f"{last_frame.filename}:{last_frame.lineno} {type(error).__name__}"
                ) not in locations:
                    locations.add(location)
                    print(f"  seed {attempt_count}: {location}: {str(error)[:150]}")
        print(f"{name}: {attempt_count:,} tried, {len(locations)} kinds of failure", flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]))
