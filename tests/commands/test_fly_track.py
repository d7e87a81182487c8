"""The commands of `track`, over real MAVLink and real detection datagrams."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from lgflight.core.enums import Backend
from lgflight.tasks.track.metrics import compute_track_metrics
from tests.support.helpers import (
    make_task_worlds,
    replay_log_file,
    requires_gazebo,
    requires_px4,
    run_cli,
    run_cli_json,
)
from tests.support.sitl_harness import start_lockstep_harness, start_test_harness

BACKENDS = [Backend.EMBEDDED, pytest.param(Backend.PX4, marks=requires_px4)]
HEIGHTS = "13,15"

COUNT_LATE_KERNELS = """
import gc, pathlib, sys
import numba
from tests.support.helpers import make_task_worlds
from tests.support.sitl_harness import start_lockstep_harness

def count_loaded_kernels():
    kernels = (x for x in gc.get_objects() if type(x) is numba.core.registry.CPUDispatcher)
    return sum(len(kernel.signatures) for kernel in kernels)

(world,) = make_task_worlds("track", 1, 0, heights="1.5,50")
with start_lockstep_harness(world, pathlib.Path(sys.argv[1]), task_name="track") as harness:
    initial_count = count_loaded_kernels()
    harness.take_off()
    harness.wait_sim_time(3)
print(len(harness.emulator.episode.path) > 20, count_loaded_kernels() - initial_count)
"""


@pytest.mark.parametrize("backend", BACKENDS)
def test_flight_follows_target_until_detector_stops(tmp_path, backend):
    (world,) = make_task_worlds("track", 1, 3, heights=HEIGHTS)
    with start_test_harness(
        backend, world, tmp_path, task_name="track", px4_real_time_factor=2.0
    ) as harness:
        episode = harness.emulator.episode
        flight = harness.start_flight(
            detector=harness.detector_url, heights=HEIGHTS, class_="Target"
        )
        harness.wait_until(lambda: episode.path or not flight.is_running, "the climb")
        assert flight.is_running, flight.wait_for_summary()
        harness.wait_sim_time(25)
        assert episode.errors_px[-80:].mean() < 60
        assert 13 < compute_track_metrics([episode])["mean_height_m"] < 15
        harness.emulator.is_camera_enabled = False
        harness.wait_for_event("holding: the camera is silent")
        assert "paused: the camera is silent" in harness.read_events()
        assert harness.ground_truth.speed_m_s < 0.3
        flight.terminate()
        assert flight.wait_for_summary().reason == "the camera is silent"
    comparison = replay_log_file(harness.log)
    assert comparison.ticks > 400
    assert comparison.differing_ticks == 0


def test_emulator_compiles_no_kernel_in_flight(tmp_path):
    """Its lidar would be silent meanwhile. A new process has loaded no kernel yet."""
    command = [sys.executable, "-c", COUNT_LATE_KERNELS, tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout.split() == ["True", "0"], result.stderr


def test_doctor_reports_silent_detector(tmp_path):
    (world,) = make_task_worlds("track", 1, 0)
    with start_lockstep_harness(world, tmp_path, task_name="track") as harness:
        harness.emulator.is_camera_enabled = False
        result = harness.run_cli("doctor", "--heights", "40,50", "--detector", harness.detector_url)
    failures = [check for check in json.loads(result.stdout)["checks"] if check["grade"] == "fail"]
    assert [check["detail"] for check in failures] == ["no detections arrived: no image"]


@pytest.mark.slow
def test_demo_writes_animation_and_replayable_log(tmp_path):
    (result,) = run_cli_json("demo", "track", "--out", tmp_path)
    assert result["outcome"] == "success"
    assert result["in_frame"] > 0.95
    with Image.open(result["picture"]) as animation:
        assert animation.n_frames > 50
    comparison = replay_log_file(Path(result["log"]))
    assert comparison.ticks > 590
    assert comparison.differing_ticks == 0


@requires_gazebo
def test_policy_follows_rendered_marker_in_gazebo():
    options = "--backend", "gazebo", "--episodes", 1, "--minutes", 0.5, "--heights", "20,22"
    (metrics,) = run_cli_json("eval", "track", *options)
    assert metrics["in_frame"] > 0.9
    assert metrics["lost"] == 0
    assert metrics["mean_error_px"] < 80


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("eval navigate --target random", "--target is for track"),
        ("eval track --goal 1,2,3", "--goal is for navigate"),
        ("eval track --heights 40", "two numbers"),
        ("fly track --vehicle x500-track", "needs --detector"),
        ("train track --backend gazebo --out unused", "trains on fast"),
    ],
)
def test_invalid_track_option_exits_1_with_one_line_error(arguments, cause):
    result = run_cli(*arguments.split())
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert cause in result.stderr
