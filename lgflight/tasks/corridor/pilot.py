"""The controller for `corridor`.

The course frame is the world frame rotated so that x points from the leg's start to its goal.
"""

import math
from dataclasses import replace

import numpy as np

from lgflight.control.pilot import (
    APPROACH_TIME_CONSTANT_S,
    Pilot,
    compute_direct_velocity,
    is_stale,
    limit_horizontal_speed,
)
from lgflight.core.array_types import Floats
from lgflight.core.errors import LgflightError
from lgflight.core.reasons import Reason
from lgflight.core.records import (
    ARRIVAL_RADIUS_M,
    STOP,
    Command,
    Decision,
    Frame,
    Leg,
    Sighting,
    State,
    Velocity,
)
from lgflight.core.transforms import euler_to_matrix, rotate_2d, wrap_angle
from lgflight.policy.bundle import Bundle
from lgflight.policy.compatibility import check_dynamics
from lgflight.safety.action_mask import select_best_allowed_action
from lgflight.safety.safety_filter import get_zero_risk
from lgflight.tasks.corridor.compatibility import check_camera, load_corridor_config
from lgflight.tasks.corridor.config import (
    HEIGHT_RANGE_M,
    LIMITS,
    Action,
    compute_climb_rate_m_s,
    compute_next_setpoints,
    make_forward_camera,
)
from lgflight.tasks.corridor.image_pipeline import ImagePipeline
from lgflight.tasks.corridor.observation import make_encoder
from lgflight.vehicle.config import Vehicle
from lgflight.vehicle.dynamics import state_to_model_state

_YAW_GAIN_1_S = 1.5
# Beyond either of these errors, the vehicle stops and corrects it before flying on.
_MAX_YAW_ERROR_RAD = math.radians(15)
_MAX_ALTITUDE_ERROR_M = 0.5
_BRAKE_ACTION_NAME = "brake"


class CorridorPilot(Pilot):
    """Holds altitude and course while the policy selects forward and lateral speed from images.

    The leg is complete when the vehicle is abeam of the goal, whatever its lateral offset.
    """

    def __init__(self, bundle: Bundle, vehicle: Vehicle, *, use_safety_filter: bool = True) -> None:
        self._config = load_corridor_config(bundle)
        camera = make_forward_camera(vehicle)
        check_dynamics(bundle, vehicle)
        check_camera(bundle, vehicle)
        super().__init__(bundle, vehicle, LIMITS, use_safety_filter)
        self._image_pipeline = ImagePipeline(self._config, camera, bundle.segmenter)
        self._encoder = make_encoder(self._config, 1)
        self._veto_risk = bundle.manifest.veto_risk if use_safety_filter else 1.0
        self._sighting: Sighting | None = None
        self._course_rad: float | None = None  # set at the leg's first step
        self._is_new_leg = True
        self._setpoint_m_s = self._config.initial_setpoint_m_s  # (2,) course frame
        self._held_decision: Decision | None = None  # course frame; repeated between actions
        self._ticks_since_action = 0

    @staticmethod
    def check_leg(leg: Leg) -> None:
        """Raise if the leg's height above the ground is outside the range of training."""
        min_height_m, max_height_m = HEIGHT_RANGE_M
        height_m = leg.goal_m[2] - leg.ground_m
        if not min_height_m <= round(height_m, 2) <= max_height_m:
            raise LgflightError(
                f"the goal is {height_m:.1f} m above home; a corridor is flown at "
                f"{min_height_m:g} to {max_height_m:g} m"
            )

    def begin(self, leg: Leg) -> None:
        super().begin(leg)
        self._course_rad, self._is_new_leg = None, True

    def make_warmup_leg(self) -> Leg:
        leg = super().make_warmup_leg()
        return replace(leg, ground_m=leg.goal_m[2] - HEIGHT_RANGE_M[1])

    def make_warmup_observation(self, state: State) -> Sighting:
        camera = self.vehicle.required_camera
        noise = np.random.default_rng().integers(0, 256, (camera.height, camera.width, 3), np.uint8)
        return Sighting(state, (), Frame(state.time_s, noise))

    def _preprocess_sighting(self, sighting: Sighting) -> Sighting:
        return self._image_pipeline.preprocess_sighting(sighting)

    def _update_camera(self, now_s: float, sighting: Sighting | None) -> Reason | None:
        self._sighting = sighting
        if sighting is None or is_stale(sighting.state.time_s, now_s, self.vehicle):
            return Reason.STALE_IMAGE
        if not sighting.state.is_finite() or sighting.state.reset_count != self._reset_count:
            return Reason.STALE_IMAGE
        return Reason.BLIND_CAMERA if sighting.processed_image is None else None

    def _has_arrived(self, state: State, leg: Leg) -> bool:
        if leg.vertical:
            return super()._has_arrived(state, leg)
        return self._compute_remaining_distance_m(state, leg) <= ARRIVAL_RADIUS_M

    def _compute_remaining_distance_m(self, state: State, leg: Leg) -> float:
        """Return the along-track distance to the goal. The first call of a leg sets the course."""
        east_m, north_m, _ = leg.goal_m - state.position_m
        if self._course_rad is None:
            self._course_rad = math.atan2(north_m, east_m)
        return rotate_2d(east_m, north_m, -self._course_rad)[0]

    def _fly(self, leg: Leg, state: State) -> Decision:
        if leg.vertical:
            climb = Velocity(*compute_direct_velocity(leg.goal_m, state).tolist())
            return self._filter_decision(Decision(climb, climb), leg, state)
        self.check_leg(leg)
        assert self._course_rad is not None, "_has_arrived sets the course"
        yaw_error_rad = wrap_angle(self._course_rad - state.yaw_rad)
        altitude_error_m = leg.goal_m[2] - state.position_m[2]
        if abs(yaw_error_rad) > _MAX_YAW_ERROR_RAD or abs(altitude_error_m) > _MAX_ALTITUDE_ERROR_M:
            self._held_decision = None
            course_decision = Decision(STOP, STOP, reasons=(Reason.ALIGNING,))
        else:
            course_decision = self._update_course_decision(leg, self._course_rad)

        assert course_decision.proposed
        proposal = _compute_level_command(course_decision.proposed, yaw_error_rad, altitude_error_m)
        desired = _compute_level_command(course_decision.command, yaw_error_rad, altitude_error_m)
        remaining_m = self._compute_remaining_distance_m(state, leg)
        max_speed_m_s = min(remaining_m / APPROACH_TIME_CONSTANT_S, leg.speed_m_s)
        command = limit_horizontal_speed(desired, max_speed_m_s)
        reasons = course_decision.reasons
        if command is not desired:
            reasons += (Reason.APPROACH,)
        decision = replace(
            course_decision,
            command=Velocity(*command.tolist()),
            proposed=Velocity(*proposal.tolist()),
            reasons=reasons,
        )
        return self._filter_decision(decision, leg, state)

    def _update_course_decision(self, leg: Leg, course_rad: float) -> Decision:
        """Return the course-frame decision, selecting a new action every `ticks_per_action`."""
        if self._held_decision is None or self._previous_state is None:  # starting from rest
            self._setpoint_m_s, self._held_decision = self._config.initial_setpoint_m_s, None
        if self._held_decision is None or self._ticks_since_action >= self._config.ticks_per_action:
            self._held_decision = self._select_action(self._encode_observation(leg, course_rad))
            self._ticks_since_action = 0
        self._ticks_since_action += 1
        return self._held_decision

    def _encode_observation(self, leg: Leg, course_rad: float) -> Floats:
        sighting = self._sighting
        assert sighting and sighting.processed_image is not None, "a camera fault gives a hold"
        state, world_to_course = sighting.state, euler_to_matrix(0.0, 0.0, -course_rad)
        course_state = State(
            0.0,
            world_to_course @ state.position_m,
            world_to_course @ state.velocity_m_s,
            state.attitude_rad - (0.0, 0.0, course_rad),
        )
        features = self._image_pipeline.extract_features(
            sighting.processed_image, course_state.attitude_rad, state.position_m[2] - leg.ground_m
        )
        is_first_step, self._is_new_leg = np.array([self._is_new_leg]), False
        model_states = state_to_model_state(course_state)
        return self._encoder(is_first_step, model_states, self._setpoint_m_s[None], features[None])[
            0
        ]

    def _select_action(self, observation: Floats) -> Decision:
        """Update the setpoint by the best action that LifeGuard allows; brake if there is none."""
        action_count = self._config.action_count
        (q_values,) = self._bundle.actor(observation[None])
        if not np.isfinite(q_values).all():
            raise ValueError("the policy's Q-values are not finite")
        risks = self._bundle.predict_risk(observation, np.eye(action_count))
        setpoints_m_s = compute_next_setpoints(
            self._setpoint_m_s[None].repeat(action_count, 0), np.arange(action_count)
        )
        greedy_action = int(q_values.argmax())
        action = select_best_allowed_action(q_values, risks, self._veto_risk)
        if action is None:  # no action of the policy stops the vehicle
            self._setpoint_m_s = self._config.initial_setpoint_m_s
            command, action_name = STOP, _BRAKE_ACTION_NAME
        else:
            self._setpoint_m_s = setpoints_m_s[action]
            command, action_name = _make_velocity(self._setpoint_m_s), Action(action).name.lower()
        return Decision(
            command,
            _make_velocity(setpoints_m_s[greedy_action]),
            float(risks[greedy_action]),
            () if action == greedy_action else (Reason.LIFEGUARD,),
            action=action_name,
        )

    def _filter_decision(self, decision: Decision, leg: Leg, state: State) -> Decision:
        """Apply the safety filter if there is one; otherwise only the limits and the fences."""
        if self._safety_filter:
            model_states = state_to_model_state(state, self._previous_state)
            command, _, reasons = self._filter_command(
                np.array(decision.command), get_zero_risk, model_states, leg
            )
            return replace(
                decision, command=Velocity(*command.tolist()), reasons=decision.reasons + reasons
            )
        decision = self._enforce_vehicle_limits(decision)  # first, to check what will be sent
        if self._stops_outside_fence(decision.command, leg, state):
            self.abort_leg(Reason.NO_PATH)
            return self._hold_position(state, Reason.FENCE)
        return decision

    def _stops_outside_fence(self, command: Command, leg: Leg, state: State) -> bool:
        """Return whether `command`, held for the delay and the braking time, leaves a fence."""
        forward_m_s, left_m_s, up_m_s, _ = command
        braking_time_s = self._step_response.compute_braking_time_s(
            math.hypot(forward_m_s, left_m_s)
        )
        velocity_m_s = np.array([*rotate_2d(forward_m_s, left_m_s, state.yaw_rad), up_m_s])
        stop_m = state.position_m + (self.vehicle.delay_s + braking_time_s) * velocity_m_s
        if (stop_m < leg.fence_m[0]).any() or (stop_m > leg.fence_m[1]).any():
            return True
        return leg.geofence is not None and not leg.geofence.has_clearance(stop_m)


def _make_velocity(setpoint_m_s: Floats) -> Velocity:
    return Velocity(setpoint_m_s[0], setpoint_m_s[1], 0.0, 0.0)


def _compute_level_command(
    course_command: Command, yaw_error_rad: float, altitude_error_m: Floats
) -> Floats:
    """Rotate a course-frame command to the level frame, and add altitude and yaw feedback."""
    forward_m_s, left_m_s = rotate_2d(course_command[0], course_command[1], yaw_error_rad)
    up_m_s = compute_climb_rate_m_s(altitude_error_m)
    return LIMITS.clip(np.array([forward_m_s, left_m_s, up_m_s, _YAW_GAIN_1_S * yaw_error_rad]))
