"""The commands of `corridor`, over real MAVLink and a real MJPEG stream."""

import json

import pytest
from PIL import Image

from lgflight.core.enums import Backend
from tests.support.helpers import (
    make_task_worlds,
    replay_log_file,
    requires_gazebo,
    requires_px4,
    run_cli_json,
)
from tests.support.sitl_harness import start_lockstep_harness, start_test_harness

BACKENDS = [Backend.EMBEDDED, pytest.param(Backend.PX4, marks=requires_px4)]


@pytest.mark.parametrize("backend", BACKENDS)
def test_flight_on_streamed_camera_pauses_when_it_stops(tmp_path, backend):
    (world,) = make_task_worlds("corridor", 1, 2)
    with start_test_harness(
        backend, world, tmp_path, task_name="corridor", px4_real_time_factor=1.5
    ) as harness:
        flight = harness.start_flight(goal="140,0,1.4")
        harness.wait_until(
            lambda: harness.ground_truth.position_m[0] > 15 or not flight.is_running, "15 m"
        )
        assert flight.is_running, flight.wait_for_summary()
        assert harness.emulator.min_clearance_m > 0
        harness.emulator.is_camera_enabled = False
        harness.wait_sim_time(5)
        assert harness.read_events()[-1] == "paused: the camera is silent"
        assert harness.ground_truth.speed_m_s < 0.3
        flight.terminate()
        assert "no geometric brake" in flight.wait_for_summary().messages
    comparison = replay_log_file(harness.log)
    assert comparison.ticks > 100
    assert comparison.differing_ticks == 0
    (report,) = run_cli_json("report", harness.log)[0]["flights"]
    assert report["distance_m"] > 15


@requires_px4
def test_demo_on_px4_segments_accurately(tmp_path):
    (result,) = run_cli_json("demo", "corridor", "--backend", "px4", "--out", tmp_path)
    assert result["pixel_accuracy"] > 0.95


def test_demo_writes_animation(tmp_path):
    (result,) = run_cli_json("demo", "corridor", "--backend", "fast", "--out", tmp_path)
    assert result["outcome"] == "success"
    assert result["distance_share"] > 0.85
    with Image.open(result["picture"]) as animation:
        assert animation.n_frames > 100


@requires_gazebo
def test_policy_flies_on_gazebo_camera():
    (metrics,) = run_cli_json("eval", "corridor", "--backend", "gazebo", "--episodes", 2)
    assert metrics["pixel_accuracy"] > 0.95
    assert metrics["distance_share"] > 0.5


def test_doctor_reports_missing_brake_and_camera(tmp_path):
    (world,) = make_task_worlds("corridor", 1, 2)
    with start_lockstep_harness(world, tmp_path, task_name="corridor") as harness:
        harness.emulator.is_camera_enabled = False
        checks = json.loads(harness.run_cli("doctor").stdout)["checks"]
    grades = {check["name"]: check["grade"] for check in checks}
    assert grades.items() >= {"brake": "warn", "camera": "fail", "tick": "ok"}.items()
