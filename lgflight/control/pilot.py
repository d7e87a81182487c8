"""The controller base class: perceive, let the task propose a command, filter it, and record it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from lgflight.control.input_validation import normalize_step_inputs
from lgflight.core.array_types import Floats, Struct
from lgflight.core.reasons import Reason
from lgflight.core.records import (
    ARRIVAL_RADIUS_M,
    STOP,
    TICK_S,
    Command,
    Decision,
    Hold,
    Leg,
    ProcessedScan,
    Scan,
    Sighting,
    State,
    Velocity,
)
from lgflight.core.step_record import PilotEvent, StepRecord, command_to_velocity
from lgflight.core.transforms import euler_to_matrix
from lgflight.mapping.pipeline import RangePipeline
from lgflight.policy.bundle import Bundle
from lgflight.safety.safety_filter import FilterResult, RiskFunction, SafetyFilter
from lgflight.vehicle.config import Vehicle, VelocityLimits
from lgflight.vehicle.step_response import compute_step_response

PILOT_REVISION = 2  # logged for `replay`; increment it when the same inputs give other commands
STALE_TIMEOUT_S = 0.2  # the maximum age of an input, beyond the vehicle's nominal delay
APPROACH_TIME_CONSTANT_S = 1.0  # near the goal, speed is limited to the distance divided by this
NO_GEOFENCE_POINTS: Floats = np.empty((3, 0))
_SETTLED_SPEED_M_S = 0.2  # below it, braking is complete
_MAX_OVERSHOOT_RETURN_M = 2.0  # from the position of rest back to the position of arrival
_MAX_DIRECT_SPEED_M_S = 0.5  # per axis, on a vertical leg
_ALTITUDE_TOLERANCE_M = 0.15  # at the end of a vertical leg
_ROUNDING_TOLERANCE = 1e-9  # by which a command may exceed a limit


class _Arrival(NamedTuple):
    hold: Hold  # the pose at which the leg was completed
    goal_m: Floats


class Pilot(ABC):
    """The controller of one flight. It is deterministic, and has no I/O and no clock.

    A task subclasses it and implements `_fly`.
    """

    def __init__(
        self, bundle: Bundle, vehicle: Vehicle, limits: VelocityLimits, use_safety_filter: bool
    ) -> None:
        """`limits` are those of the policy's actions. The safety filter needs a lidar."""
        self.vehicle = vehicle
        self._bundle = bundle
        self._range_pipeline = RangePipeline(vehicle, use_safety_filter) if vehicle.lidar else None
        self._safety_filter: SafetyFilter | None = None
        if use_safety_filter and vehicle.lidar:
            self._safety_filter = SafetyFilter(vehicle, limits, bundle.manifest.veto_risk)
        self._step_response = compute_step_response(vehicle.response.to_record())

        self._leg: Leg | None = None
        self.idle_reason: str = Reason.NO_LEG  # why there is no leg
        self._previous_command: Floats = np.array(STOP)
        self._previous_state: State | None = None  # None unless the policy flew the previous step
        self._reset_count = 0

        self._latched_hold: Hold | None = None
        self._arrival: _Arrival | None = None
        self._hold_tick_count = 0
        self._braking_time_s = 0.0

        self._pending_events = [PilotEvent("new")]  # since the previous step
        self._processed_scan: ProcessedScan | None = None  # of the current step, if it used a scan
        self.last_step: StepRecord | None = None

    @property
    def range_pipeline(self) -> RangePipeline:
        assert self._range_pipeline, "a task that needs a lidar rejects a vehicle without one"
        return self._range_pipeline

    @property
    def task_name(self) -> str:
        return self._bundle.manifest.task

    @property
    def has_leg(self) -> bool:
        """False after arrival, `abort_leg` or an estimator reset."""
        return self._leg is not None

    @property
    def arrived(self) -> bool:
        return self._leg is None and self.idle_reason == Reason.ARRIVED

    def begin(self, leg: Leg) -> None:
        """Fly `leg`, starting at the next step."""
        self._pending_events.append(PilotEvent("begin", leg))
        self._leg, self._previous_state = leg, None
        self.clear_hold_position()

    def abort_leg(self, reason: str = Reason.ABORTED) -> None:
        """Drop the current leg, so that the following steps hold position."""
        if self._leg is not None:
            self._pending_events.append(PilotEvent("halt", reason=reason))
            self._leg, self.idle_reason = None, reason

    def clear_hold_position(self) -> None:
        """Discard the latched position. Call if anything else has been controlling the vehicle."""
        if self._hold_tick_count:
            self._pending_events.append(PilotEvent("unlatch"))
        self._latched_hold, self._arrival, self._hold_tick_count = None, None, 0

    def step(
        self, now_s: float, state: State, scan: Scan | None, sighting: Sighting | None = None
    ) -> Decision:
        """Run one control step, and record it in `last_step`.

        `scan` and `sighting` are the latest ones, and `state` is the estimate at the scan's time.
        A velocity command is always within `vehicle.limits`. Never raises: a malformed argument or
        an exception gives a stop or a hold, and is reported in `Decision.error`.
        """
        pipeline = self._range_pipeline
        now_s, state, scan, sighting, input_error = normalize_step_inputs(
            now_s, state, scan if pipeline else None, sighting
        )
        if pipeline is None or scan is None:
            return self._run_step(now_s, state, None, None, sighting, input_error)
        preprocess_scan = partial(pipeline.preprocess_scan, scan, state)
        return self._run_step(now_s, state, scan.time_s, preprocess_scan, sighting)

    def replay_step(self, step: StepRecord) -> Decision:
        """Decide a recorded step again. The recorded command is treated as the one sent."""
        for event in step.events:
            if event.leg:
                self.begin(event.leg)
            elif event.event_type == "halt":
                self.abort_leg(event.reason)
            else:
                self.clear_hold_position()
        get_scan = (lambda: scan) if (scan := step.processed_scan) else None
        decision = self._run_step(step.now_s, step.state, step.scan_time_s, get_scan, step.sighting)
        self._previous_command = command_to_velocity(step.decision.command)
        return decision

    def warm_up(self) -> None:
        """Compile or load every kernel by stepping a copy, so that no step in flight has to."""
        copy = deepcopy(self)
        if copy._safety_filter:
            copy._safety_filter.warm_up()
        copy.begin(self.make_warmup_leg())
        # Numba compiles again for each memory layout, and arrays of 0 or 1 rows have their own.
        lidar, no_points_m = self.vehicle.lidar, np.empty((0, 3))
        enclosure_m = lidar.rays(4, 180).T * self.vehicle.radius_m * 2 if lidar else no_points_m
        clouds_m = (no_points_m, enclosure_m[:1], enclosure_m, enclosure_m) * 2
        for tick, points_m in enumerate(clouds_m):
            state = make_warmup_state(tick)
            scan = Scan.whole(state.time_s, points_m)
            copy.step(state.time_s, state, scan, self.make_warmup_observation(state))

    def make_warmup_leg(self) -> Leg:
        """Return a leg that can be flown from `make_warmup_state`."""
        return Leg(np.array([9.0, 0.0, 40.0]), np.array([[-99.0] * 3, [99.0] * 3]))

    def make_warmup_observation(self, state: State) -> Sighting | None:
        """Return a sighting that makes the policy run. Override if the task uses a camera."""
        return None

    @abstractmethod
    def _fly(self, leg: Leg, state: State) -> Decision:
        """Propose a command, pass it through `_filter_command`, and return the decision.

        Called only when there is a leg and every sensor is healthy.
        """

    def _preprocess_sighting(self, sighting: Sighting) -> Sighting:
        """Return `sighting` with its `processed_image` set. Override if the task uses images."""
        return sighting

    def _update_camera(self, now_s: float, sighting: Sighting | None) -> str | None:
        """Process the latest sighting. Return the `Reason` to hold if the camera has a fault."""
        return None

    def _has_arrived(self, state: State, leg: Leg) -> bool:
        # A vertical leg must end precisely: the safety filter may allow no later change of height.
        altitude_error_m = abs(state.position_m[2] - leg.goal_m[2])
        is_at_altitude = not leg.vertical or altitude_error_m < _ALTITUDE_TOLERANCE_M
        return is_at_altitude and math.dist(state.position_m, leg.goal_m) <= ARRIVAL_RADIUS_M

    def _run_step(
        self,
        now_s: float,
        state: State,
        scan_time_s: float | None,
        get_processed_scan: Callable[[], ProcessedScan] | None,
        sighting: Sighting | None,
        input_error: Exception | None = None,
    ) -> Decision:
        """Decide and record one step, from either live or recorded inputs."""
        events, self._processed_scan = tuple(self._pending_events), None
        if not state.is_finite():
            error_text = repr(input_error) if input_error else None
            decision = Decision(STOP, reasons=(Reason.INVALID_STATE,), error=error_text)
        else:
            try:
                sighting = sighting and self._preprocess_sighting(sighting)
                decision = self._decide(
                    now_s, state, scan_time_s, get_processed_scan, sighting, bool(input_error)
                )
                decision = self._enforce_vehicle_limits(decision)
                if input_error:
                    decision = replace(decision, reasons=(Reason.ERROR,), error=repr(input_error))
            except Exception as error:
                decision = replace(self._hold_position(state, Reason.ERROR), error=repr(error))

        self._previous_command = command_to_velocity(decision.command)
        self._previous_state = state if decision.proposed else None
        if decision.proposed:
            self.clear_hold_position()
        self._pending_events.clear()  # events raised during the step are reproduced by a replay
        self.last_step = StepRecord(
            events, now_s, state, scan_time_s, self._processed_scan, sighting, decision
        )
        return decision

    def _decide(
        self,
        now_s: float,
        state: State,
        scan_time_s: float | None,
        get_processed_scan: Callable[[], ProcessedScan] | None,
        sighting: Sighting | None,
        has_input_error: bool,
    ) -> Decision:
        self._handle_estimator_reset(state)
        hold_reason = Reason.ERROR if has_input_error else self._update_camera(now_s, sighting)
        if pipeline := self._range_pipeline:
            if scan_time_s is None or is_stale(scan_time_s, now_s, self.vehicle):
                return self._hold_position(state, Reason.STALE_SCAN)
            if abs(state.time_s - scan_time_s) > STALE_TIMEOUT_S:
                return Decision(STOP, reasons=(Reason.STALE_STATE,))
            if get_processed_scan is None:
                raise ValueError("the scan was not recorded")
            self._processed_scan = get_processed_scan()
            scan_fault = pipeline.integrate_scan(self._processed_scan, state, now_s - scan_time_s)
            hold_reason = scan_fault or hold_reason
        elif is_stale(state.time_s, now_s, self.vehicle):
            return Decision(STOP, reasons=(Reason.STALE_STATE,))
        if self._leg and self._has_arrived(state, self._leg):
            self._arrival = _Arrival(Hold.from_state(state), self._leg.goal_m)
            self.abort_leg(Reason.ARRIVED)
        if hold_reason or self._leg is None:
            return self._hold_position(state, hold_reason or self.idle_reason)
        if self._safety_filter and self._previous_state is None:
            self._safety_filter.reset()
        return self._fly(self._leg, state)

    def _handle_estimator_reset(self, state: State) -> None:
        """Discard whatever is expressed in the world frame from before a reset."""
        if self._leg and self._leg.reset_count != state.reset_count:
            self.abort_leg(Reason.ESTIMATOR_RESET)
        if self._reset_count != state.reset_count:
            if self._range_pipeline:
                self._range_pipeline.reset_maps()
            self.clear_hold_position()
        self._reset_count = state.reset_count

    def _filter_command(
        self,
        command: Floats,
        predict_risk: RiskFunction,
        model_states: Struct,
        leg: Leg,
        wall_points_m: Floats = NO_GEOFENCE_POINTS,
    ) -> FilterResult:
        """Pass a (4,) level-frame command through `SafetyFilter.filter_command`."""
        assert self._safety_filter
        return self._safety_filter.filter_command(
            command,
            predict_risk,
            model_states,
            self.range_pipeline.point_map,
            self.range_pipeline.obstacle_tracker,
            leg=leg,
            wall_points_m=wall_points_m,
            previous_command=self._previous_command,
            scan_age_s=self.range_pipeline.age_s,
        )

    def _enforce_vehicle_limits(self, decision: Decision) -> Decision:
        """Clip a velocity command to `vehicle.limits`, whether or not a safety filter ran."""
        command, limits = decision.command, self.vehicle.limits
        if not all(map(math.isfinite, command)):
            raise ValueError(f"the command is not finite: {command}")
        if _is_within_limits(command, limits):
            return decision
        reasons = decision.reasons
        if Reason.SPEED_LIMIT not in reasons:
            reasons += (Reason.SPEED_LIMIT,)
        clipped = Velocity(*limits.clip(np.array(command, float)).tolist())
        return replace(decision, command=clipped, reasons=reasons)

    def _hold_position(self, state: State, reason: str) -> Decision:
        """Brake as the safety filter predicted, then latch a position.

        Under a zero velocity setpoint alone, PX4 drifts.
        """
        if not self._hold_tick_count:
            speed_m_s = math.hypot(*state.velocity_m_s[:2])
            self._braking_time_s = self._step_response.compute_braking_time_s(speed_m_s)
        self._hold_tick_count += 1
        has_stopped = (
            state.speed_m_s < _SETTLED_SPEED_M_S
            or self._hold_tick_count > self._braking_time_s / TICK_S
        )
        if self._latched_hold is None and has_stopped:
            self._latched_hold = self._select_hold_pose(state)
        return Decision(self._latched_hold or STOP, reasons=(reason,))

    def _select_hold_pose(self, state: State) -> Hold:
        """Return the current pose, or the pose of arrival if braking overshot it slightly."""
        if self._arrival:
            hold, goal_m = self._arrival
            has_overshot = math.dist(state.position_m, goal_m) > math.dist(hold[:3], goal_m)
            if has_overshot and math.dist(hold[:3], state.position_m) < _MAX_OVERSHOOT_RETURN_M:
                return hold
        return Hold.from_state(state)


def make_warmup_state(tick: int) -> State:
    """Return a hover at 40 m."""
    return State(tick * TICK_S, np.array([0.0, 0.0, 40.0]), np.zeros(3), np.zeros(3))


def is_stale(time_s: float, now_s: float, vehicle: Vehicle) -> bool:
    """Return whether a measurement taken at `time_s` is too far from `now_s`, or either is NaN."""
    return not abs(now_s - time_s) <= vehicle.delay_s + STALE_TIMEOUT_S


def limit_horizontal_speed(command: Floats, max_speed_m_s: float) -> Floats:
    """Scale a (4,) command's horizontal velocity down to `max_speed_m_s`.

    Returns the same array object if no change is needed.
    """
    speed_m_s = math.hypot(command[0], command[1])
    if speed_m_s <= max_speed_m_s:
        return command
    scale = max_speed_m_s / speed_m_s
    return command * (scale, scale, 1.0, 1.0)


def compute_direct_velocity(goal_m: Floats, state: State) -> Floats:
    """Return a slow (4,) level-frame command towards the (3,) goal, with zero yaw rate."""
    offset_m = transform_to_level_frame(state, goal_m[:, None])[:, 0]
    velocity_m_s = offset_m / APPROACH_TIME_CONSTANT_S
    return np.array([*velocity_m_s.clip(-_MAX_DIRECT_SPEED_M_S, _MAX_DIRECT_SPEED_M_S), 0.0])


def transform_to_level_frame(state: State, points_m: Floats) -> Floats:
    """Transform (3, N) points from the world frame to the vehicle's level frame."""
    return euler_to_matrix(0.0, 0.0, -state.yaw_rad) @ (points_m - state.position_m[:, None])


def _is_within_limits(command: Command, limits: VelocityLimits) -> bool:
    if isinstance(command, Hold):
        return True
    excess = max(
        math.hypot(command.forward_m_s, command.left_m_s) - limits.horizontal_m_s,
        command.up_m_s - limits.up_m_s,
        -command.up_m_s - limits.down_m_s,
        abs(command.yaw_rate_rad_s) - limits.yaw_rate_rad_s,
    )
    return excess <= _ROUNDING_TOLERANCE
