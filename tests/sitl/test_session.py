"""Episodes through the flight loop, on the embedded autopilot and on PX4."""

import json
import math
import time
from contextlib import ExitStack

import numpy as np
import pytest

from lgflight.autopilot.mavlink.dialect import mavlink
from lgflight.autopilot.px4.modes import Mode
from lgflight.core.clock import LockstepClock
from lgflight.core.enums import Backend
from lgflight.core.errors import LgflightError
from lgflight.core.reasons import Fault, PhaseReason, Reason
from lgflight.core.records import Hold
from lgflight.evaluation.backends import BackendConfig, EpisodeRunner, run_fast_episode
from lgflight.evaluation.trajectory_file import collect_trajectories
from lgflight.sim.episode import Episode
from lgflight.sim.world import Outcome
from lgflight.sitl.mock_autopilot.modes import MockAutopilot
from lgflight.sitl.offboard_commander import ControlLostError
from lgflight.sitl.session import open_sitl_session
from lgflight.sitl.synthetic_backend import SyntheticBackend
from lgflight.tasks.navigate.baselines import make_straight_baseline
from lgflight.tasks.navigate.pilot import NavigatePilot
from tests.support.helpers import make_cylinder, make_world

UNPACED_EMBEDDED = BackendConfig(Backend.EMBEDDED, real_time_factor=math.inf)


class SessionFixture:
    """Flies a world with one pillar, and records each status."""

    def __init__(self, bundle, vehicle, start_autopilot, exit_stack):
        self.pilot = NavigatePilot(bundle, vehicle)
        self.pilot.warm_up()
        self.backend = SyntheticBackend(vehicle.lidar, vehicle.delay_s)
        self.statuses = []
        self._start_autopilot = start_autopilot
        self._exit_stack = exit_stack

    def run_episode(self, action=None, trigger=None, time_limit_s=20, **parameters):
        """Call `action` once, on the first status for which `trigger` is true."""
        pending_actions = [action] if action else []

        def handle_status(status):
            self.statuses.append(status)
            if pending_actions and (trigger or is_flying_fast)(status):
                pending_actions.pop()()

        url, self.clock = self._exit_stack.enter_context(self._start_autopilot(**parameters))
        self.session = self._exit_stack.enter_context(
            open_sitl_session(url, self.backend, 20, handle_status, self.clock)
        )
        self.telemetry = self.session.autopilot.telemetry
        world = make_world(make_cylinder(6, 0.2, 0.6), time_limit_s=time_limit_s)
        episode = Episode(world, self.pilot.vehicle.radius_m)
        self.session.run_episode(episode, self.pilot, 0)
        return episode

    def select_mode_as_human(self, mode):
        self.session.autopilot.connection.send_command_once(
            mavlink.MAV_CMD_DO_SET_MODE, 1, *mode.main_and_sub_mode
        )

    def select_hold_as_human(self):
        self.select_mode_as_human(Mode.HOLD)

    def block_event_loop(self, duration_s):
        end_s = self.telemetry.state.time_s + duration_s
        while self.telemetry.state.time_s < end_s:
            self.clock.step() if isinstance(self.clock, LockstepClock) else time.sleep(0.01)


def is_flying_fast(status):
    return status.phase == "flying" and status.state.speed_m_s > 1


@pytest.fixture
def sitl(bundle, vehicle, start_autopilot):
    with ExitStack() as exit_stack:
        yield SessionFixture(bundle, vehicle, start_autopilot, exit_stack)


def test_episode_passes_through_every_phase(sitl):
    episode = sitl.run_episode()
    assert (episode.outcome, episode.abort_reason) == (Outcome.SUCCESS, None)
    assert math.dist(episode.path[0][1:], episode.world.episode_spec["start"]) < 0.3
    assert math.dist(episode.path[-1][1:], episode.world.episode_spec["goal"]) < 1
    sitl.session.land()
    assert not sitl.telemetry.armed
    phases = [status.phase for status in sitl.statuses if status.phase != "locked out"]
    assert list(dict.fromkeys(phases)) == [
        *("preflight", "taking off", "climbing", "braking"),
        *("waiting", "ready", "flying", "holding", "released"),
        "landing",
    ]


def test_human_takeover_releases_vehicle_for_good(sitl):
    episode = sitl.run_episode(sitl.select_hold_as_human, time_limit_s=10)
    assert episode.outcome == Outcome.TIMEOUT
    assert episode.abort_reason in (PhaseReason.OPERATOR_TAKEOVER, Fault.FAILSAFE)
    assert not sitl.session.can_fly
    autopilot = sitl.session.autopilot
    sitl.session.run(autopilot.wait_until(lambda: autopilot.states.latest.speed_m_s < 0.2, 15, ""))
    with pytest.raises(ControlLostError):
        sitl.session.land()
    with pytest.raises(ControlLostError):
        sitl.session.run_episode(Episode(episode.world, episode.radius_m), sitl.pilot, 0)
    assert sitl.telemetry.mode == Mode.HOLD


def test_takeover_before_handover_is_final(sitl):
    with pytest.raises(ControlLostError, match="changed to Land before the episode started"):
        sitl.run_episode(
            lambda: sitl.select_mode_as_human(Mode.LAND), lambda status: status.phase == "waiting"
        )
    assert not sitl.session.can_fly


def test_hold_during_takeoff_is_not_taken_for_its_end(sitl):
    def is_climbing(status):
        return status.state.velocity_m_s[2] > 0.3 and status.phase == "taking off"

    with pytest.raises(ControlLostError, match="the take-off ended at"):
        sitl.run_episode(sitl.select_hold_as_human, is_climbing)


def test_blocked_event_loop_stops_vehicle(sitl):
    def block_and_measure_speed():
        sitl.block_event_loop(4)
        speeds_m_s.append(sitl.telemetry.state.speed_m_s)

    speeds_m_s = []
    episode = sitl.run_episode(block_and_measure_speed, time_limit_s=8)
    assert speeds_m_s[0] < 0.5
    assert (episode.outcome, episode.abort_reason) == (Outcome.TIMEOUT, Fault.SETPOINTS_LATE)
    assert not sitl.session.can_fly


def test_silent_lidar_ends_in_hold(sitl):
    def freeze_lidar():
        last_scan = sitl.backend.get_latest()
        sitl.backend.get_latest = lambda: sitl.backend.update_sensors() or last_scan

    episode = sitl.run_episode(freeze_lidar, time_limit_s=14)
    assert (episode.outcome, episode.abort_reason) == (Outcome.TIMEOUT, Fault.LIDAR_SILENT)
    assert episode.decisions[-1].reasons == (Reason.STALE_SCAN,)
    assert isinstance(episode.decisions[-1].command, Hold)
    assert sitl.session.can_fly


def test_missing_ground_truth_is_simulator_failure(sitl):
    def remove_ground_truth_listener():
        sitl.session.autopilot.connection.listeners.clear()

    with pytest.raises(LgflightError, match="no ground truth for 5 s"):
        sitl.run_episode(remove_ground_truth_listener)


def test_unsafe_failsafe_is_refused_before_arming(sitl):
    with pytest.raises(LgflightError, match="COM_OBL_RC_ACT is 0"):
        sitl.run_episode(COM_OBL_RC_ACT=0)
    assert not sitl.telemetry.armed


def test_runaway_into_goal_is_neither_success_nor_retried(bundle, vehicle, monkeypatch, tmp_path):
    def start_runaway(status):
        if is_flying_fast(status) and not runner.abort_count:
            monkeypatch.setattr(MockAutopilot, "_compute_velocity_setpoint", fly_to_goal)

    def fly_to_goal(autopilot):
        """Overshoot sideways, and then go to the goal whatever the commands are."""
        east_m, north_m, up_m = autopilot.get_true_state().position_m
        return np.array(
            [min(12 - east_m, 1.5), (6 if east_m < 6 else 0) - north_m, 3.5 - up_m, 0.0]
        )

    world = make_world(time_limit_s=14)
    with EpisodeRunner(UNPACED_EMBEDDED, vehicle, start_runaway) as runner:
        runaway = runner.run_episode(world, lambda: NavigatePilot(bundle, vehicle), 0)
        monkeypatch.undo()
        next_episode = runner.run_episode(world, lambda: NavigatePilot(bundle, vehicle), 0)
    assert math.dist(runaway.path[-1][1:], world.episode_spec["goal"]) < 1
    assert (runaway.outcome, runaway.abort_reason) == (Outcome.TIMEOUT, Fault.RUNAWAY)
    assert (runner.retry_count, runner.abort_count) == (0, 1)
    assert next_episode.outcome == Outcome.SUCCESS

    with collect_trajectories(tmp_path / "flights.jsonl") as episodes:
        episodes.append(runaway)
    rescored = Episode(world, vehicle.radius_m)
    for time_s, *position_m in json.loads((tmp_path / "flights.jsonl").read_text())["path"]:
        rescored.record_position(time_s, position_m)
    assert (rescored.outcome, len(rescored.path) > 30) == (Outcome.FLYING, True)


def test_simulator_failure_after_collision_is_not_retried(vehicle):
    def fail_after_collision(status):
        if status.phase == "released":
            raise LgflightError("the simulator died")

    world = make_world(make_cylinder(3, 0, 0.6))
    straight = make_straight_baseline(vehicle)
    with EpisodeRunner(UNPACED_EMBEDDED, vehicle, fail_after_collision) as runner:
        episode = runner.run_episode(
            world, lambda: NavigatePilot(straight, vehicle, use_safety_filter=False), 0
        )
    assert (episode.outcome, runner.retry_count) == (Outcome.COLLISION, 0)


def test_stalled_computer_does_not_change_embedded_episodes(bundle, vehicle):
    def fly_two_worlds(stall_s):
        stalls_s = [stall_s]

        def stall_once(status):
            if stalls_s and is_flying_fast(status):
                time.sleep(stalls_s.pop())

        worlds = make_world(goal=[4, 0, 3.5]), make_world(goal=[0, 4, 3.5], yaw_deg=90)
        with EpisodeRunner(UNPACED_EMBEDDED, vehicle, stall_once) as runner:
            episodes = [
                runner.run_episode(world, lambda: NavigatePilot(bundle, vehicle), 0)
                for world in worlds
            ]
        assert [episode.outcome for episode in episodes] == [Outcome.SUCCESS] * 2
        return [episode.path for episode in episodes]

    assert fly_two_worlds(stall_s=1.0) == fly_two_worlds(stall_s=0.0)  # every timeout is shorter


@pytest.mark.parametrize("backend", [Backend.FAST, Backend.EMBEDDED])
def test_climb_is_flown_vertically_before_level_leg(bundle, vehicle, backend):
    world = make_world(start=[0, 0, 2], goal=[5, 0, 4])
    if backend == Backend.FAST:
        episode = run_fast_episode(world, NavigatePilot(bundle, vehicle), 0)
    else:
        with EpisodeRunner(UNPACED_EMBEDDED, vehicle) as runner:
            episode = runner.run_episode(world, lambda: NavigatePilot(bundle, vehicle), 0)
    assert episode.outcome == Outcome.SUCCESS
    assert all(up_m > 3.6 or math.hypot(x, y) < 0.2 for _, x, y, up_m in episode.path)
