"""The controller for `navigate`."""

import cmath
import math
from dataclasses import replace

import numpy as np

from lgflight.control.pilot import (
    APPROACH_TIME_CONSTANT_S,
    NO_GEOFENCE_POINTS,
    Pilot,
    compute_direct_velocity,
    limit_horizontal_speed,
    transform_to_level_frame,
)
from lgflight.core.array_types import Floats, Struct
from lgflight.core.reasons import Reason
from lgflight.core.records import ARRIVAL_RADIUS_M, Decision, Leg, State, Velocity
from lgflight.perception.range.sectors import SECTOR_COUNT, bin_sectors
from lgflight.planning.local_planner import LocalPlanner
from lgflight.policy.bundle import Bundle
from lgflight.policy.compatibility import check_dynamics
from lgflight.tasks.navigate.compatibility import check_lidar, load_navigate_config
from lgflight.tasks.navigate.encoder import NavigateInputs
from lgflight.tasks.navigate.observation import make_encoder
from lgflight.vehicle.config import Vehicle
from lgflight.vehicle.dynamics import state_to_model_state

_MIN_DETOUR_ANGLE_RAD = math.radians(45)  # between the bearings of the subgoal and the goal


class NavigatePilot(Pilot):
    """Flies to the leg's goal: the local planner sets a subgoal, and the policy flies to it."""

    def __init__(
        self,
        bundle: Bundle,
        vehicle: Vehicle,
        *,
        use_safety_filter: bool = True,
        use_planner: bool = True,
    ) -> None:
        """Disabling the safety filter also disables the planner."""
        config = load_navigate_config(bundle)
        check_dynamics(bundle, vehicle)
        check_lidar(bundle, config, vehicle)
        super().__init__(bundle, vehicle, config.limits, use_safety_filter)
        self._use_planner = use_safety_filter and use_planner
        self._local_planner: LocalPlanner | None = None
        self._encoder = make_encoder(config, 1)

    def begin(self, leg: Leg) -> None:
        super().begin(leg)
        self._local_planner = LocalPlanner(leg, self.vehicle) if self._use_planner else None

    def warm_up(self) -> None:
        super().warm_up()
        for point_count in (1, 2):  # the warm-up leg has no geofence
            _add_points_to_sectors(np.zeros(SECTOR_COUNT, np.float32), np.ones((3, point_count)))

    def _fly(self, leg: Leg, state: State) -> Decision:
        # The lidar cannot observe directly above or below, so the policy may not fly there.
        if self._safety_filter and _is_goal_above_or_below(state, leg.goal_m):
            leg = replace(leg, vertical=True)
        subgoal_m: Floats | None = leg.goal_m  # None while every path is blocked
        if self._local_planner and not leg.vertical:
            tracker = self.range_pipeline.obstacle_tracker
            subgoal_m = self._local_planner.compute_subgoal_m(tracker, state)
            if self._local_planner.has_failed:
                self.abort_leg(Reason.NO_PATH)
                return self._hold_position(state, Reason.NO_PATH)

        model_states = state_to_model_state(state, self._previous_state)
        wall_points_m = NO_GEOFENCE_POINTS
        if leg.geofence:
            wall_points_m = leg.geofence.sample_wall_points(state.position_m)
        policy_leg = leg if subgoal_m is None else replace(leg, goal_m=subgoal_m)
        observation = self._encode_observation(policy_leg, state, model_states, wall_points_m)
        proposal = self._propose_command(leg, state, observation, is_blocked=subgoal_m is None)
        proposed = Velocity(*proposal.tolist())
        if not self._safety_filter:
            return Decision(proposed, proposed)

        advisories = []
        if subgoal_m is None:
            advisories.append(Reason.BLOCKED)
        if _is_detour(state, policy_leg.goal_m, leg.goal_m):
            advisories.append(Reason.DETOUR)
        # The policy is rewarded for reaching the goal, not for stopping at it.
        approach_speed_m_s = math.dist(state.position_m, leg.goal_m) / APPROACH_TIME_CONSTANT_S
        command = limit_horizontal_speed(proposal, min(approach_speed_m_s, leg.speed_m_s))
        if command is not proposal:
            advisories.append(Reason.APPROACH)
        # A tilted lidar observes more below than above, so the filter may allow no return to the
        # flight level. Stop the policy from leaving it too far.
        altitude_error_m = state.position_m[2] - leg.goal_m[2]
        is_diverging = altitude_error_m * proposal[2] > 0
        if is_diverging and abs(altitude_error_m) > self._bundle.manifest.stray_m:
            command = command * (1, 1, 0, 1)
            advisories.append(Reason.ALTITUDE_HOLD)

        def predict_risk(commands: Floats) -> Floats:
            actions = self._encoder.commands_to_actions(commands)
            return self._bundle.predict_risk(observation, actions)

        command, risk, reasons = self._filter_command(
            command, predict_risk, model_states, leg, wall_points_m
        )
        return Decision(Velocity(*command.tolist()), proposed, risk, (*advisories, *reasons))

    def _propose_command(
        self, leg: Leg, state: State, observation: Floats, is_blocked: bool
    ) -> Floats:
        if leg.vertical:
            proposal = compute_direct_velocity(leg.goal_m, state)
        else:
            if is_blocked:
                actions: Floats = np.zeros((1, self._encoder.action_size))
            else:
                actions = self._encoder.smooth_actions(self._bundle.act(observation[None]))
            proposal = self._encoder.actions_to_commands(actions)[0]
        if not np.isfinite(proposal).all():
            raise ValueError("the policy's action is not finite")
        return proposal

    def _encode_observation(
        self, leg: Leg, state: State, model_states: Struct, wall_points_m: Floats
    ) -> Floats:
        pipeline = self.range_pipeline
        sectors_m = pipeline.latest_scan.sectors_m
        points = pipeline.obstacle_tracker.get_relative_points(state.position_m)
        # Show the geofence as an obstacle, so that the policy steers along it before the safety
        # filter has to brake.
        if wall_points_m.size:
            level_points_m = transform_to_level_frame(state, wall_points_m)
            sectors_m = _add_points_to_sectors(sectors_m, level_points_m)
            offsets_m = wall_points_m[:2].T - state.position_m[:2]
            static_points = np.pad(offsets_m, ((0, 0), (0, 2)))  # with zero velocity
            points = np.ascontiguousarray(np.vstack((points, static_points)), np.float32)
        inputs = NavigateInputs(
            model_states,
            leg.goal_m[None],
            leg.fence_m[None],
            np.array([max(self.vehicle.delay_s, pipeline.age_s)]),
            sectors_m[None],
            points[None],
        )
        is_first_step = np.array([self._previous_state is None])
        return self._encoder(is_first_step, inputs, self._previous_command[None])[0]


def _is_detour(state: State, subgoal_m: Floats, goal_m: Floats) -> bool:
    to_subgoal_m = complex(*(subgoal_m - state.position_m)[:2])
    to_goal_m = complex(*(goal_m - state.position_m)[:2])
    return abs(cmath.phase(to_subgoal_m * to_goal_m.conjugate())) > _MIN_DETOUR_ANGLE_RAD


def _is_goal_above_or_below(state: State, goal_m: Floats) -> bool:
    return math.dist(state.position_m[:2], goal_m[:2]) < ARRIVAL_RADIUS_M


def _add_points_to_sectors(sectors_m: Floats, points_m: Floats) -> Floats:
    """Merge (3, N) level-frame points into (32,) sector ranges. Unobserved sectors stay NaN."""
    point_ranges_m = np.empty_like(sectors_m)
    bin_sectors(np.ascontiguousarray(points_m, np.float32), point_ranges_m)
    return np.where(point_ranges_m < sectors_m, point_ranges_m, sectors_m)
