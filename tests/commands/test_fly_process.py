"""`fly` and `sim` as processes, in real time: signals, exit status and the watchdog's thread.

The vehicle runs no faster than real time, and no assertion depends on a duration.
"""

import json
import signal
import subprocess
import sys

from lgflight.core.enums import Backend
from tests.support.helpers import make_scenario, make_world, run_cli, run_cli_json
from tests.support.sitl_harness import start_lockstep_harness, start_sitl_harness
from tools import faulty_lgflight
from tools.fault_injection import is_moving


def test_sim_serves_unmodified_fly(tmp_path):
    with start_lockstep_harness(make_world(), tmp_path) as harness:
        vehicle_option = "--vehicle", harness.vehicle_file  # with ports that are free again
    scenario_path = tmp_path / "short.jsonl"
    scenario_path.write_text(json.dumps(make_scenario(start=[0, 0, 2], goal=[2, 0, 2])))
    arguments = "sim", *vehicle_option, "--scenarios", scenario_path, "--json"
    with subprocess.Popen(
        [sys.executable, "-m", "lgflight", *arguments], stdout=subprocess.PIPE
    ) as sim:
        try:
            goal = json.loads(sim.stdout.readline())["goal"]
            (result,) = run_cli_json(
                "fly", "navigate", *vehicle_option, "--goal", goal, "--out", tmp_path
            )
            assert result["arrived"]
        finally:
            sim.send_signal(signal.SIGINT)
        assert json.loads(sim.stdout.readline())["collided"] is False


def test_sigterm_exits_0_in_shadow_mode_and_1_otherwise(tmp_path):
    with start_sitl_harness(Backend.EMBEDDED, make_world(), tmp_path) as harness:
        for flag, event, exit_status in (
            ("--shadow", "shadow: sending no commands", 0),
            ("--wait", "waiting: take off first", 1),
        ):
            process = harness.fly("--goal", "100,0,2.5", flag)
            assert any(event in line for line in process.stderr), harness.read_events()
            process.terminate()
            assert json.loads(process.stdout.read())["ended"] == "told to quit"
            assert process.wait() == exit_status


def test_watchdog_thread_stops_vehicle_while_policy_hangs(tmp_path):
    with start_sitl_harness(Backend.EMBEDDED, make_world(), tmp_path) as harness:
        process = harness.fly("--goal", "100,0,2", module=faulty_lgflight.__name__)
        harness.wait_until(lambda: harness.ground_truth.velocity_m_s[0] > 0.5, "forward flight")
        process.send_signal(faulty_lgflight.HANG)
        harness.wait_for_event("watchdog: sent a stop")
        harness.wait_until(lambda: harness.operator.telemetry.in_failsafe, "the failsafe")
        assert not is_moving(harness.link.get_setpoints()[-1][1])


def test_doctor_prints_one_line_for_each_check(tmp_path):
    (tmp_path / "mine.toml").write_text(
        'name = "a"\nradius_m = 0.4\nno_geometric_brake = true\nlimits.horizontal_m_s = 5\n[camera]'
    )
    result = run_cli("doctor", "corridor", "--vehicle", tmp_path / "mine.toml")
    grades = {line.split()[1]: line.split()[0] for line in result.stdout.splitlines()}
    assert grades.items() >= {"link": "FAIL", "brake": "WARN", "camera": "FAIL"}.items()
    assert result.returncode == 1
