"""The shared control step, exercised through `NavigatePilot`."""

from dataclasses import replace

import numpy as np
import pytest

from lgflight.core.errors import LgflightError
from lgflight.core.reasons import Reason
from lgflight.core.records import STOP, SWEEP_WEDGE_COUNT, Hold, Scan, Velocity
from lgflight.evaluation.backends import BackendConfig, EpisodeRunner
from lgflight.evaluation.evaluate import evaluate_policy
from lgflight.sim.single_vehicle import SingleVehicleSimulator
from lgflight.tasks.navigate.pilot import NavigatePilot
from lgflight.vehicle.config import load_vehicle
from tests.support.helpers import make_constant_policy, make_cylinder, make_state, make_world

EMPTY_SCAN = Scan.whole(0.0, np.empty((0, 3)))
LOST_SCAN = replace(EMPTY_SCAN, wedge_received_mask=np.zeros(SWEEP_WEDGE_COUNT, bool))
MOVING_STATE = make_state(velocity=(2, 0, 0))
FORWARD_ACTION = (1, 0, 0, 0)


def start_pilot(bundle, vehicle):
    pilot = NavigatePilot(bundle, vehicle)
    pilot.begin(make_world().make_leg())
    return pilot


def make_scan_with_forward_packet_loss(lost_wedge_count):
    mask = np.roll(np.arange(SWEEP_WEDGE_COUNT) >= lost_wedge_count, -lost_wedge_count // 2)
    return replace(EMPTY_SCAN, wedge_received_mask=mask)


@pytest.fixture
def pilot(bundle, vehicle):
    return start_pilot(bundle, vehicle)


@pytest.mark.parametrize(
    ("overshoot_m", "is_taken_over", "should_return"),
    [(1, False, True), (3, False, False), (1, True, False)],
)
def test_hold_returns_to_arrival_position_after_small_overshoot(
    pilot, overshoot_m, is_taken_over, should_return
):
    goal_m = make_world().make_leg().goal_m
    assert pilot.step(0.0, make_state(goal_m, velocity=(1.5, 0, 0)), EMPTY_SCAN).command == STOP
    if is_taken_over:
        pilot.clear_hold_position()
    rest_m = np.add(goal_m, (overshoot_m, 0, 0))
    hold = pilot.step(0.1, make_state(rest_m, time_s=0.1), replace(EMPTY_SCAN, time_s=0.1)).command
    assert hold[:3] == tuple(goal_m if should_return else rest_m)


def test_flies_towards_goal_in_free_space(pilot):
    decision = pilot.step(0.0, make_state(), EMPTY_SCAN)
    assert decision.command.forward_m_s > 1
    assert decision.risk < 0.05


@pytest.mark.parametrize(
    ("now_s", "state", "scan", "reason"),
    [
        (0.0, MOVING_STATE, None, Reason.STALE_SCAN),
        (0.45, MOVING_STATE, EMPTY_SCAN, Reason.STALE_SCAN),
        (np.nan, MOVING_STATE, EMPTY_SCAN, Reason.STALE_SCAN),
        (0.0, replace(MOVING_STATE, time_s=-1.0), EMPTY_SCAN, Reason.STALE_STATE),
        (0.0, make_state(velocity=(np.nan, 0, 0)), EMPTY_SCAN, Reason.INVALID_STATE),
        (0.0, MOVING_STATE, LOST_SCAN, Reason.BLIND_LIDAR),
        (0.0, MOVING_STATE, Scan.whole(0.0, np.ones((5, 2))), Reason.ERROR),
    ],
)
def test_stale_or_invalid_input_gives_stop(pilot, now_s, state, scan, reason):
    decision = pilot.step(now_s, state, scan)
    assert (decision.command, decision.reasons) == (STOP, (reason,))


@pytest.mark.parametrize("network", ["actor", "lifeguard"])
def test_nan_network_output_gives_stop(bundle, vehicle, network):
    policy = make_constant_policy(bundle, FORWARD_ACTION)
    getattr(policy, network).layers[0][1][0] = np.nan
    assert start_pilot(policy, vehicle).step(0.0, MOVING_STATE, EMPTY_SCAN).command == STOP


def test_hold_latches_position_once_vehicle_is_slow(pilot):
    assert pilot.step(0.0, MOVING_STATE, None).command == STOP
    assert pilot.step(0.1, make_state((1, 0, 3)), None).command == Hold(1, 0, 3, 0)
    assert pilot.step(0.2, make_state((1.1, 0, 3)), None).command == Hold(1, 0, 3, 0)


def test_estimator_reset_discards_leg_and_latched_position(pilot):
    pilot.step(0.0, make_state(), None)
    decision = pilot.step(0.0, replace(make_state((5, 0, 3.5)), reset_count=1), EMPTY_SCAN)
    assert (decision.command, decision.reasons) == (Hold(5, 0, 3.5, 0), (Reason.ESTIMATOR_RESET,))


def test_holds_when_half_of_sweep_is_lost(bundle, vehicle):
    pilot = start_pilot(make_constant_policy(bundle, FORWARD_ACTION), vehicle)
    decision = pilot.step(0.0, make_state(), make_scan_with_forward_packet_loss(90))
    assert isinstance(decision.command, Hold)


def test_steers_around_narrow_sector_of_lost_packets(bundle, vehicle):
    pilot = start_pilot(make_constant_policy(bundle, FORWARD_ACTION), vehicle)
    command = pilot.step(0.0, make_state(), make_scan_with_forward_packet_loss(16)).command
    assert abs(np.arctan2(command.left_m_s, command.forward_m_s)) > np.radians(16)


def test_identical_inputs_give_identical_decisions_until_hold_at_goal(bundle, vehicle):
    world = make_world(make_cylinder(5, 0.2, 0.6))
    simulator = SingleVehicleSimulator(world, vehicle, np.random.default_rng(0))
    pilot, second_pilot = start_pilot(bundle, vehicle), start_pilot(bundle, vehicle)
    for _ in range(200):
        state, scan = simulator.read_sensors()
        decision = pilot.step(state.time_s, state, scan)
        assert second_pilot.step(state.time_s, state, scan) == decision
        simulator.step(decision.command)
    assert not isinstance(decision.command, Velocity)
    assert np.linalg.norm(state.position_m - world.episode_spec["goal"]) < 0.8


def test_shipped_policy_accepts_sih_vehicle(bundle):
    assert not NavigatePilot(bundle, load_vehicle("sih")).arrived


@pytest.mark.parametrize(
    ("table", "changes", "message"),
    [
        (None, {"radius_m": 0.6}, "radius_m is 0.6"),
        (None, {"delay_s": 0.5}, "delay_s"),
        ("response", {"horizontal_p": 0.5}, "rise time"),
        ("lidar", {"lowest_deg": -2.0}, "lowest_deg"),
        ("lidar", {"roll_pitch_yaw_deg": (0, 20, 0)}, "tilt"),
        ("lidar", {"min_range_m": 0.9}, "min_range_m"),
    ],
)
def test_vehicle_outside_training_domain_is_rejected(bundle, vehicle, table, changes, message):
    update = {table: getattr(vehicle, table).model_copy(update=changes)} if table else changes
    with pytest.raises(LgflightError, match=message):
        NavigatePilot(bundle, vehicle.model_copy(update=update))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task": "track"}, "task 'track'"),
        ({"rate_hz": 20}, "20 Hz"),
        ({"observation": ()}, "layout"),
    ],
)
def test_bundle_with_different_task_rate_or_layout_is_rejected(bundle, vehicle, changes, message):
    with pytest.raises(LgflightError, match=message):
        NavigatePilot(replace(bundle, manifest=bundle.manifest.model_copy(update=changes)), vehicle)


def test_evaluation_raises_on_pilot_error_instead_of_scoring_timeout(bundle, vehicle):
    policy = make_constant_policy(bundle, FORWARD_ACTION)
    policy.actor.layers[0][1][0] = np.nan
    runner = EpisodeRunner(BackendConfig(), vehicle)
    with pytest.raises(LgflightError, match=r"pilot failed in test: .*not finite"):
        list(evaluate_policy([make_world(time_limit_s=1)], policy, runner))


@pytest.mark.parametrize("climb_action", [-1, 1])
def test_deviation_from_flight_level_is_limited_by_manifest(bundle, vehicle, climb_action):
    def measure_max_deviation_m(stray_m):
        policy = make_constant_policy(bundle, (1, 0, climb_action, 0))
        policy = replace(policy, manifest=policy.manifest.model_copy(update={"stray_m": stray_m}))
        runner = EpisodeRunner(BackendConfig(), vehicle)
        (episode,) = evaluate_policy([make_world()], policy, runner)
        return np.abs(np.array(episode.path)[:, 3] - 3.5).max()

    assert measure_max_deviation_m(bundle.manifest.stray_m) < 0.6 < measure_max_deviation_m(10.0)


@pytest.mark.parametrize("remaining_point_count", [1, 20, 200])
def test_lidar_failure_during_sweep_is_detected(pilot, vehicle, remaining_point_count):
    rays = vehicle.lidar.rays(16, 360).T
    ground_m = (rays * -3.5 / rays[:, 2:])[rays[:, 2] < -0.2]
    for tick, point_count in enumerate((len(ground_m), remaining_point_count, 0, 0, 0)):
        state = make_state(time_s=tick / 10)
        decision = pilot.step(state.time_s, state, Scan.whole(state.time_s, ground_m[:point_count]))
        assert (Reason.BLIND_LIDAR in decision.reasons) == (tick > 1)
