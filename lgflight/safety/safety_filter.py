"""A sampling-based predictive safety filter: replaces an unsafe command by the nearest safe one.

Commands are (4,) arrays in the level frame: forward, left and up in m/s, and yaw rate in rad/s.
`model_states` is the vehicle's state, as a (1,) array of `VEHICLE_STATE_DTYPE`.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lgflight.core.array_types import Floats, Struct
from lgflight.core.reasons import Reason
from lgflight.core.records import Leg
from lgflight.mapping.obstacle_tracker import ObstacleTracker
from lgflight.mapping.point_map import LocalPointMap
from lgflight.safety.altitude_hold import AltitudeHold
from lgflight.safety.dynamic_avoidance import DynamicObstacleAvoider
from lgflight.safety.stopping_trajectory import (
    COMMAND_HOLD_S,
    FENCE_VIOLATION,
    FILTER_CONTEXT_DTYPE,
    OBSTACLE_VIOLATION,
    UNKNOWN_SPACE_VIOLATION,
    select_command,
)
from lgflight.vehicle.config import Vehicle, VelocityLimits
from lgflight.vehicle.dynamics import VEHICLE_STATE_DTYPE
from lgflight.vehicle.step_response import compute_step_response

_FENCE_MARGIN_M = 0.3
_NEAR_OBSTACLE_DISTANCE_M = 3.0
_NEAR_OBSTACLE_MAX_CLIMB_RATE_M_S = 0.5  # up or down
_CLIMB_RATE_DEADBAND_M_S = 0.02  # within it, altitude hold supplies the climb rate
_SPEED_LIMIT_TOLERANCE = 1e-6  # a smaller change of the command is not reported
_VETO_COST_FACTOR = 2.5  # times the speed limit, which exceeds the distance between two commands
_THREAT_COST_1_S = 150.0  # m/s of cost per metre of violated clearance
_REASONS_BY_VIOLATION = {
    OBSTACLE_VIOLATION: Reason.OBSTACLE,
    FENCE_VIOLATION: Reason.FENCE,
    UNKNOWN_SPACE_VIOLATION: Reason.UNKNOWN_SPACE,
}
_CANDIDATE_HEADING_OFFSETS_RAD = np.radians(
    [0, 10, -10, 20, -20, 35, -35, 50, -50, 70, -70, 90, -90, 125, -125, 180]
)
_CANDIDATE_SPEED_FRACTIONS = (1.0, 0.75, 0.5, 0.25, 0.1)  # of the maximum speed

# Maps (K, 4) commands to (K,) collision probabilities, or to other non-negative costs.
RiskFunction = Callable[[Floats], Floats]
# Maps (K, 4) commands and their (K,) costs to the index of the best and (K, 3) violations.
CommandSelector = Callable[[Floats, Floats], tuple[int, Floats]]


class FilterResult(NamedTuple):
    command: Floats
    risk: float  # of the proposal
    reasons: tuple[Reason, ...]  # why the command differs from the proposal


class SafetyFilter:
    def __init__(self, vehicle: Vehicle, policy_limits: VelocityLimits, veto_risk: float) -> None:
        """`policy_limits` also bound the candidates: LifeGuard was trained on nothing faster."""
        self._limits = _intersect_limits(vehicle.limits, policy_limits)
        self._veto_risk = veto_risk
        self._delay_s = vehicle.delay_s
        self._lidar_range_m = vehicle.required_lidar.max_range_m
        self._dynamics = vehicle.response.to_record()
        self._step_response = compute_step_response(self._dynamics)
        self._altitude_hold = AltitudeHold(self._limits)
        self._avoider = DynamicObstacleAvoider(self._dynamics)
        self._context = np.zeros(1, FILTER_CONTEXT_DTYPE)[0]
        self._context["radius"] = vehicle.radius_m
        self._context["safety_radius"] = vehicle.safety_radius_m

    @property
    def max_speed_m_s(self) -> float:
        """The highest speed within the limits from which it can stop inside the lidar's range."""
        stoppable_speeds_m_s = (
            speed_m_s
            for speed_m_s in np.linspace(0.0, self._limits.horizontal_m_s, 101)
            if self._compute_max_stopping_distance_m(speed_m_s) <= self._lidar_range_m
        )
        return max(stoppable_speeds_m_s, default=0.0)

    def warm_up(self) -> None:
        """Compile the dynamic-obstacle kernels, which a pilot's static warm-up scans never run."""
        model_states, points = np.zeros(1, VEHICLE_STATE_DTYPE), np.ones((1, 4), np.float32)
        self._avoider.compute_threat_costs(
            np.zeros((1, 4)), model_states, self._context, points, 1.0
        )

    def reset(self) -> None:
        """Discard the altitude setpoint. Call if the vehicle may have moved since the last call."""
        self._altitude_hold = AltitudeHold(self._limits)

    def filter_command(
        self,
        proposal: Floats,
        predict_risk: RiskFunction,
        model_states: Struct,
        point_map: LocalPointMap,
        obstacle_tracker: ObstacleTracker,
        *,
        leg: Leg,
        wall_points_m: Floats,
        previous_command: Floats,
        scan_age_s: float,
    ) -> FilterResult:
        """Return `proposal` within the limits if it is safe, or else the best alternative.

        `wall_points_m` is (3, N) additional obstacles in the world frame. `previous_command` is the
        last command that was sent.
        """
        self._update_context(model_states[0], leg, previous_command, scan_age_s)
        trim_m_s = float(self._context["trim"])
        select_best = self._make_command_selector(model_states, point_map, wall_points_m)
        compute_threat_costs = self._make_threat_function(model_states, obstacle_tracker, leg)
        # LifeGuard was not trained on vertical legs.
        predict_risk = get_zero_risk if leg.vertical else _require_finite_risks(predict_risk)

        command = self._limit_command(proposal, leg)
        is_limited = math.dist(command, proposal) > _SPEED_LIMIT_TOLERANCE
        limit_reasons = (Reason.SPEED_LIMIT,) if is_limited else ()
        if abs(command[2]) <= _CLIMB_RATE_DEADBAND_M_S:
            command[2] = trim_m_s
        risk = float(predict_risk(command[None])[0])
        _, violations = select_best(command[None], np.zeros(1))
        reasons = [
            reason for index, reason in _REASONS_BY_VIOLATION.items() if violations[0, index]
        ]
        if compute_threat_costs(command[None])[0]:
            reasons.append(Reason.DYNAMIC_OBSTACLE)
        if risk > self._veto_risk:
            reasons.append(Reason.LIFEGUARD)
        if not reasons:
            return FilterResult(command, risk, limit_reasons)

        # A fast path for the most common violation: a climb or descent into unknown space.
        if reasons == [Reason.UNKNOWN_SPACE] and command[2] != trim_m_s:
            level_commands = np.array([[*command[:2], trim_m_s, command[3]]])
            is_safe = not select_best(level_commands, np.zeros(1))[1].any()
            if is_safe and predict_risk(level_commands)[0] <= self._veto_risk:
                return FilterResult(level_commands[0], risk, (*limit_reasons, Reason.ALTITUDE_HOLD))

        candidates = self._sample_candidates(command, trim_m_s, leg)
        risks = predict_risk(candidates)
        costs = np.linalg.norm(candidates - command, axis=1)
        costs += _THREAT_COST_1_S * compute_threat_costs(candidates)
        veto_cost_m_s = _VETO_COST_FACTOR * self._limits.horizontal_m_s
        costs += np.where(risks <= self._veto_risk, 0.0, veto_cost_m_s * (1 + risks))
        best_index, _ = select_best(candidates, costs)
        if best_index < 0:
            raise ValueError("no candidate command is admissible, not even a stop")
        # Clearance from dynamic obstacles is a soft constraint: report no violation if the
        # proposal (index 0) still has the lowest cost.
        if best_index == 0 and reasons == [Reason.DYNAMIC_OBSTACLE]:
            reasons = []
        elif best_index == 0:
            reasons.append(Reason.NO_SAFER_COMMAND)
        return FilterResult(candidates[best_index], risk, (*limit_reasons, *reasons))

    def _update_context(
        self, model_state: Struct, leg: Leg, previous_command: Floats, scan_age_s: float
    ) -> None:
        context = self._context
        context["previous_command"] = previous_command
        context["delay"] = max(self._delay_s, scan_age_s)
        context["fence"] = leg.fence_m + np.array([[_FENCE_MARGIN_M], [-_FENCE_MARGIN_M]])
        speed_m_s = math.hypot(*model_state["velocity"][:2])
        context["braking_time"] = self._step_response.compute_braking_time_s(speed_m_s)
        context["allows_unknown_space"] = leg.vertical
        context["trim"] = self._altitude_hold.update_trim_m_s(model_state, previous_command[2])

    def _limit_command(self, proposal: Floats, leg: Leg) -> Floats:
        """Return a copy of `proposal` within the limits, which are tighter near an obstacle."""
        command = self._limits.clip(proposal)
        is_near_obstacle = self._context["nearest_obstacle_distance"] < _NEAR_OBSTACLE_DISTANCE_M
        if is_near_obstacle and not leg.vertical:
            max_rate_m_s = _NEAR_OBSTACLE_MAX_CLIMB_RATE_M_S
            command[2] = min(max(command[2], -max_rate_m_s), max_rate_m_s)
        return command

    def _make_threat_function(
        self, model_states: Struct, obstacle_tracker: ObstacleTracker, leg: Leg
    ) -> RiskFunction:
        """Return a function that scores commands against the tracked dynamic obstacles."""
        points = obstacle_tracker.get_relative_points(model_states[0]["position"])
        if leg.vertical or not points[:, 2:].any():
            return get_zero_risk
        max_speed_m_s = min(self._limits.horizontal_m_s, leg.speed_m_s)
        return lambda commands: self._avoider.compute_threat_costs(
            commands, model_states, self._context, points, max_speed_m_s
        )

    def _make_command_selector(
        self, model_states: Struct, point_map: LocalPointMap, wall_points_m: Floats
    ) -> CommandSelector:
        """Return a selector over the obstacles in range, and store the nearest one's distance."""
        points_m = np.hstack((point_map.points_m, wall_points_m))
        distances_m = np.linalg.norm(points_m - model_states["position"].T, axis=0)
        self._context["nearest_obstacle_distance"] = distances_m.min(initial=math.inf)
        is_in_range = distances_m < self._compute_search_radius_m(model_states[0])
        points_m = np.ascontiguousarray(points_m[:, is_in_range])

        def select_best(commands: Floats, costs: Floats) -> tuple[int, Floats]:
            violations = np.zeros((len(commands), len(_REASONS_BY_VIOLATION)))
            best_index = select_command(
                commands,
                costs,
                costs.argsort(kind="stable"),
                model_states,
                self._dynamics,
                self._context,
                points_m,
                point_map.keyframe_poses,
                point_map.keyframe_ranges_m,
                violations,
            )
            return best_index, violations

        return select_best

    def _compute_max_stopping_distance_m(self, speed_m_s: float) -> float:
        """Return an upper bound that assumes constant speed, and includes the safety radius."""
        braking_time_s = self._step_response.compute_braking_time_s(speed_m_s)
        duration_s = self._delay_s + COMMAND_HOLD_S + braking_time_s
        return speed_m_s * duration_s + self._context["safety_radius"]

    def _compute_search_radius_m(self, model_state: Struct) -> float:
        """Return the distance beyond which no obstacle can affect a stopping trajectory."""
        context = self._context
        speed_m_s = max(math.hypot(*model_state["velocity"]), self._limits.horizontal_m_s)
        duration_s = context["delay"] + COMMAND_HOLD_S + context["braking_time"]
        return speed_m_s * duration_s + context["safety_radius"]

    def _sample_candidates(self, proposal: Floats, trim_m_s: float, leg: Leg) -> Floats:
        """Return (K, 4) commands: the proposal, a stop, and a grid of speeds and headings.

        The grid appears twice: in level flight, and with the proposal's climb scaled by the speed.
        """
        forward_m_s, left_m_s, up_m_s, yaw_rate_rad_s = proposal
        stop = (0.0, 0.0, trim_m_s, yaw_rate_rad_s)
        if leg.vertical:
            return np.vstack((proposal, stop))
        max_speed_m_s = min(self._limits.horizontal_m_s, leg.speed_m_s)
        headings_rad = math.atan2(left_m_s, forward_m_s) + _CANDIDATE_HEADING_OFFSETS_RAD
        proposal_fraction = math.hypot(forward_m_s, left_m_s) / max_speed_m_s
        speed_fractions = np.array([proposal_fraction, *_CANDIDATE_SPEED_FRACTIONS])[:, None]
        grid = np.zeros((2, len(speed_fractions), len(headings_rad), 4))
        grid[..., 0] = max_speed_m_s * speed_fractions * np.cos(headings_rad)
        grid[..., 1] = max_speed_m_s * speed_fractions * np.sin(headings_rad)
        grid[0, ..., 2] = trim_m_s
        grid[1, ..., 2] = trim_m_s + (up_m_s - trim_m_s) * speed_fractions
        grid[..., 3] = yaw_rate_rad_s
        return np.vstack((proposal, stop, grid.reshape(-1, 4)))


def get_zero_risk(commands: Floats) -> Floats:
    return np.zeros(len(commands))


def _intersect_limits(first: VelocityLimits, second: VelocityLimits) -> VelocityLimits:
    return VelocityLimits(**{name: min(limit, getattr(second, name)) for name, limit in first})


def _require_finite_risks(predict_risk: RiskFunction) -> RiskFunction:
    def predict_finite_risk(commands: Floats) -> Floats:
        if not np.isfinite(risks := predict_risk(commands)).all():
            raise ValueError("LifeGuard's collision probability is not finite")
        return risks

    return predict_finite_risk
