"""`fly` and `doctor`, over real MAVLink and real VLP-16 packets."""

import json
import math
import re
from contextlib import ExitStack

import numpy as np
import pytest

from lgflight.autopilot.mavlink.dialect import mavlink
from lgflight.autopilot.px4.modes import Mode
from lgflight.autopilot.px4.setpoints import HOLD_MASK, VELOCITY_MASK
from lgflight.core.enums import Backend
from lgflight.logs.messages import CheckEntry, HealthEntry, TickEntry
from lgflight.logs.reader import LogReader
from lgflight.reporting.flight_table import build_flight_table
from lgflight.sitl.mock_autopilot.modes import MockAutopilot
from tests.support.helpers import (
    enu_to_lat_lon,
    make_cylinder,
    make_plan_item,
    make_plan_json,
    make_world,
    replay_log_file,
    requires_px4,
    run_cli_json,
)
from tests.support.sitl_devices import drop_datagram, make_message_filter
from tests.support.sitl_harness import start_test_harness
from tools.fault_injection import EMPTY_WORLD, is_moving, measure_fault_response

BACKENDS = [Backend.EMBEDDED, pytest.param(Backend.PX4, marks=requires_px4)]
DISTANT_GOAL = "100,0,2.5"


@pytest.fixture
def start_harness(tmp_path):
    def start_with_options(backend=Backend.EMBEDDED, world=None, as_real=False, **parameters):
        """`as_real` hides the ground truth, so that the vehicle passes for a real one."""
        if as_real:
            parameters["COM_OF_LOSS_T"] = 2.0
        harness = stack.enter_context(
            start_test_harness(backend, world or make_world(), tmp_path, parameters)
        )
        if as_real:
            harness.link.downlink_filter = make_message_filter(
                "HIL_STATE_QUATERNION", lambda _: False
            )
        return harness

    with ExitStack() as stack:
        yield start_with_options


def get_control_commands(harness):
    """Return the commands that `fly` has sent, other than requests for data."""
    commands = {
        message.command
        for _, message in harness.link.sent_messages
        if message.get_type().startswith("COMMAND_")
    }
    assert mavlink.MAV_CMD_SET_MESSAGE_INTERVAL in commands
    return commands - {
        mavlink.MAV_CMD_SET_MESSAGE_INTERVAL,
        mavlink.MAV_CMD_REQUEST_MESSAGE,
        mavlink.MAV_CMD_REQUEST_AUTOPILOT_CAPABILITIES,
    }


def add_climb_rate_bias(monkeypatch, bias_m_s):
    compute_setpoint = MockAutopilot._compute_velocity_setpoint
    monkeypatch.setattr(
        MockAutopilot,
        "_compute_velocity_setpoint",
        lambda self: compute_setpoint(self) + np.array([0, 0, bias_m_s, 0]),
    )


@pytest.mark.parametrize("backend", BACKENDS)
def test_real_vehicle_is_controlled_only_between_handover_and_takeover(start_harness, backend):
    harness = start_harness(backend, make_world(make_cylinder(5, 0.2, 0.6)), as_real=True)
    flight = harness.start_flight(goal="10,0,3.5")
    harness.wait_for_event("waiting: take off first")
    harness.wait_sim_time(2)
    assert not harness.link.get_setpoints()
    assert not harness.operator.telemetry.armed

    harness.take_off()
    harness.hand_over()
    harness.wait_for_event("holding: arrived")
    harness.wait_sim_time(5)
    assert math.dist(harness.ground_truth.position_m, (10, 0, 3.7)) < 1.2
    harness.operator.set_mode(Mode.HOLD)
    assert flight.wait_for_summary().arrived
    assert harness.emulator.min_clearance_m > 0
    assert get_control_commands(harness) == set()
    setpoints = harness.link.get_setpoints()
    setpoint_types = {(setpoint.coordinate_frame, setpoint.type_mask) for _, setpoint in setpoints}
    assert setpoint_types == {(8, VELOCITY_MASK), (1, HOLD_MASK)}
    assert "lgflight holding: arrived" in harness.operator.status_texts

    warnings = {check.name for check in harness.read_entries(CheckEntry) if check.grade == "warn"}
    assert {"COM_RC_IN_MODE", "NAV_RCL_ACT"} <= warnings
    counters = harness.read_entries(HealthEntry)[-1].counters
    assert {"bad_bytes", "lost_wedges", "link_lag_s"} <= counters.keys()
    comparison = replay_log_file(harness.log)
    assert comparison.ticks > 100
    assert (comparison.differing_ticks, comparison.cut_short) == (0, False)
    (report,) = run_cli_json("report", harness.log)[0]["flights"]
    assert report["ended"] == "arrived"
    assert [finding for finding in report["findings"] if finding["grave"]] == []
    parameters = build_flight_table(LogReader(harness.log), 1, lambda: None).parameters
    assert parameters["COM_OBL_RC_ACT"] == 5
    assert len(parameters) > (500 if backend == Backend.PX4 else 5)


@pytest.mark.parametrize("backend", BACKENDS)
def test_restarted_flight_sends_nothing_until_operator_leaves_offboard(start_harness, backend):
    harness = start_harness(backend)
    telemetry = harness.operator.telemetry
    flight = harness.start_flight(goal=DISTANT_GOAL)
    harness.wait_for_event("flying: on the route")
    flight.kill()
    harness.wait_until(lambda: telemetry.in_failsafe, "the failsafe")
    setpoint_count = len(harness.link.get_setpoints())

    first_log = harness.log
    harness.start_flight(goal=DISTANT_GOAL)
    harness.wait_until(lambda: harness.log != first_log, "the restart")
    harness.wait_for_event("locked out: leave Offboard first")
    harness.wait_sim_time(4)
    assert harness.read_events() == ["locked out: leave Offboard first"]
    assert (len(harness.link.get_setpoints()), telemetry.mode) == (setpoint_count, Mode.HOLD)
    harness.operator.set_mode(Mode.HOLD)
    harness.wait_for_event("ready: select Offboard")
    harness.wait_sim_time(4)
    assert telemetry.mode == Mode.HOLD
    harness.hand_over()
    harness.wait_for_event("flying: on the route")


def test_shadow_mode_logs_decisions_without_sending_them(start_harness):
    harness = start_harness()
    flight = harness.start_flight(goal=DISTANT_GOAL, shadow=True)
    harness.wait_for_event("shadow: sending no commands")
    harness.take_off()
    harness.wait_sim_time(3)
    flight.terminate()
    assert flight.wait_for_summary().reason == "told to quit"
    assert (harness.link.get_setpoints(), get_control_commands(harness)) == ([], set())
    assert np.hypot(*harness.read_entries(TickEntry)[-1].decided.velocity[:2]) > 1


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("fault", "event", "is_stop_sent", "final_mode"),
    [
        ("policy raises", "holding: the policy failed", True, None),
        ("policy returns NaN", "holding: the policy failed", True, None),
        ("policy hangs", "watchdog: sent a stop", True, "Hold"),
        ("event loop blocked", "released: commands were late", True, "Hold"),
        ("SIGTERM", "released: told to quit", True, "Hold"),
        ("lidar silent", "paused: the lidar is silent", True, "Offboard"),
        ("lidar partial", "paused: lidar packets are lost", True, "Offboard"),
        ("lidar blinded", "paused: the lidar is blind", True, "Offboard"),
        ("link cut", "watchdog: sent a stop", True, "Hold"),
        ("link delayed", "watchdog: sent a stop", True, "Hold"),
        ("uplink cut", "released: PX4 does not hear us", True, "Hold"),
        ("estimate uncertain", "holding: the position is uncertain", True, None),
        ("pilot takes over", "released: the pilot took over", False, "Hold"),
        ("estimator resets", "holding: the estimate jumped", True, None),
        ("estimate invalid", "released: the estimate is invalid", True, "Hold"),
        ("battery low", "holding: the battery is low", True, None),
    ],
)
def test_fault_at_full_speed_stops_vehicle(
    start_harness, backend, fault, event, is_stop_sent, final_mode
):
    """With no `final_mode`, the simulated operator may already be landing."""
    # PX4 runs at three times real time, which triples the timeouts on the vehicle's clock.
    duration_s = 9.0 if backend == Backend.PX4 else 4.0
    response = measure_fault_response(start_harness(backend, EMPTY_WORLD), fault, duration_s)
    assert event in response.events
    assert response.stopping_distance_m is not None
    assert (response.stop_sent_s is not None) == is_stop_sent
    assert response.final_mode in ([final_mode] if final_mode else ["Offboard", "Land"])
    assert (f"lgflight {event}" in response.status_texts) == (
        fault not in ("link cut", "uplink cut")
    )


def test_growing_link_delay_pauses_flight_until_it_recovers(start_harness):
    harness = start_harness()
    flight = harness.start_flight(goal=DISTANT_GOAL)
    harness.wait_for_event("flying: on the route")
    for delay_s in np.arange(0, 0.5, 0.02):
        harness.link.delay_s = delay_s
        harness.wait_sim_time(0.15)
    harness.wait_for_event("paused: the link is late")
    assert flight.status.phase == "paused"
    harness.link.delay_s = 0.0
    harness.wait_until(lambda: flight.status.phase == "flying", "the flight to resume")


def test_hold_position_follows_unreported_estimate_jump(start_harness):
    harness = start_harness(as_real=True)
    harness.start_flight(goal="3,0,2.5")
    harness.take_off()
    harness.hand_over()
    harness.wait_for_event("holding: arrived")
    harness.wait_sim_time(4)
    harness.link.downlink_filter = make_message_filter(
        "ODOMETRY", lambda odometry: setattr(odometry, "x", odometry.x + 5)
    )
    harness.wait_sim_time(0.6)
    assert harness.link.get_setpoints()[-1][1].x == pytest.approx(5, abs=0.7)


def test_uncommanded_climb_releases_vehicle(start_harness, monkeypatch):
    harness = start_harness()
    flight = harness.start_flight(goal=DISTANT_GOAL, policy="straight")
    harness.wait_for_event("flying: on the route")
    harness.wait_sim_time(3)
    add_climb_rate_bias(monkeypatch, 1.2)
    assert flight.wait_for_summary().reason == "commands are not followed"
    harness.wait_sim_time(0.1)
    assert not is_moving(harness.link.get_setpoints()[-1][1])


def test_sinking_vehicle_keeps_its_altitude(start_harness, monkeypatch):
    harness = start_harness(as_real=True)
    harness.start_flight(goal="30,0,2.5")
    harness.take_off()
    harness.hand_over()
    add_climb_rate_bias(monkeypatch, -0.05)
    harness.wait_for_event("holding: arrived")
    harness.wait_sim_time(15)
    ticks = harness.read_entries(TickEntry)
    flying_altitudes_m = np.array([tick.position_m[2] for tick in ticks if tick.proposed])
    assert np.abs(flying_altitudes_m[20:] - 2.5).max() < 0.45
    assert np.ptp([tick.position_m[2] for tick in ticks[-130:]]) < 0.1


@pytest.mark.parametrize("backend", BACKENDS)
def test_plan_avoids_obstacles_and_exclusion_zone(start_harness, tmp_path, backend):
    obstacles = make_cylinder(5, 0.1, 0.7), make_cylinder(10, 4, 0.5), make_cylinder(2, 3, 0.4)
    harness = start_harness(backend, make_world(*obstacles))
    square = [enu_to_lat_lon(east, north) for east, north in ((3, 7), (7, 7), (7, 11), (3, 11))]
    items = (
        make_plan_item(mavlink.MAV_CMD_NAV_TAKEOFF, 0, 0, 4),
        make_plan_item(mavlink.MAV_CMD_NAV_WAYPOINT, 10, 0, 4),
        make_plan_item(mavlink.MAV_CMD_NAV_WAYPOINT, 11, 9, 4),
        make_plan_item(mavlink.MAV_CMD_NAV_WAYPOINT, -1, 9, 2.5),
        make_plan_item(mavlink.MAV_CMD_NAV_RETURN_TO_LAUNCH),
    )
    plan_path = tmp_path / "a.plan"
    plan_path.write_text(make_plan_json(items, [{"inclusion": False, "polygon": square}]))
    result = harness.run_cli("fly", "--plan", plan_path)
    assert result.returncode == 0, result
    path_m = np.array([state.position_m for state in harness.true_states.copy()])
    for waypoint_m in ((10, 0, 4.2), (11, 9, 4.2), (-1, 9, 2.7)):
        assert np.linalg.norm(path_m - waypoint_m, axis=1).min() < 1.2
    assert (np.abs(path_m[:, :2] - (5, 9)).max(axis=1) > 2).all()
    assert np.hypot(*path_m[-1, :2]) < 1.2
    assert harness.emulator.min_clearance_m > 0
    assert not harness.operator.telemetry.armed


@pytest.mark.parametrize("backend", BACKENDS)
def test_unsafe_parameters_fail_doctor_and_fly(start_harness, backend):
    harness = start_harness(backend, COM_OBL_RC_ACT=0, MAN_OVERRIDE_SPD=-1.0, COM_RCL_EXCEPT=4)
    result = harness.run_cli("doctor")
    checks = json.loads(result.stdout)["checks"]
    problems = {check["name"]: check for check in checks if check["grade"] != "ok"}
    assert {name: check["grade"] for name, check in problems.items()} == {
        "COM_OBL_RC_ACT": "fail",
        "MAN_OVERRIDE_SPD": "fail",
        "COM_RCL_EXCEPT": "warn",
    }
    assert result.returncode == 1
    assert "set it to 5" in problems["COM_OBL_RC_ACT"]["detail"]
    result = harness.run_cli("fly", "--goal", DISTANT_GOAL)
    assert "will not fly: COM_OBL_RC_ACT is 0" in result.stderr
    assert get_control_commands(harness) == set()


def test_doctor_reports_every_missing_resource(start_harness):
    harness = start_harness()
    harness.link.downlink_filter = harness.lidar.downlink_filter = drop_datagram
    text = harness.vehicle_file.read_text()
    harness.vehicle_file.write_text(text.replace("radius_m = 0.4", "radius_m = 0.9"))
    result = harness.run_cli("doctor")
    checks = json.loads(result.stdout)["checks"]
    failures = [check["name"] for check in checks if check["grade"] == "fail"]
    assert (result.returncode, failures) == (1, ["policy", "link", "lidar"])


@requires_px4
def test_report_aligns_ulog_with_flight_log(tmp_path):
    world = make_world(make_cylinder(5, 0.2, 0.6))
    with start_test_harness(Backend.PX4, world, tmp_path, {"SDLOG_BACKEND": 1}) as harness:
        assert harness.start_flight(goal="14,3,3.5").wait_for_summary().arrived
        harness.wait_sim_time(3)
    (ulog_path,) = tmp_path.rglob("*.ulg")
    (report,) = run_cli_json("report", harness.log, "--ulog", ulog_path)[0]["flights"]
    assert report["ulog"]["mismatch_m"] < 0.05
    table = build_flight_table(LogReader(harness.log), 1, lambda: None)
    assert re.fullmatch(r"1\.\d+\.\d+ [0-9a-f]{10}", table.px4_version)
