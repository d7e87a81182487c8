"""The controller for `track`."""

import math
from dataclasses import replace

import numpy as np

from lgflight.control.pilot import Pilot, compute_direct_velocity, limit_horizontal_speed
from lgflight.core.array_types import Floats, Struct
from lgflight.core.errors import LgflightError
from lgflight.core.reasons import Reason
from lgflight.core.records import Decision, Detection, Leg, Sighting, State, Velocity
from lgflight.core.transforms import rotate_2d
from lgflight.perception.vision.camera_model import CameraModel
from lgflight.perception.vision.kalman_filter import NOMINAL_Q, predict_position
from lgflight.perception.vision.target_tracker import TargetTracker, Wanted
from lgflight.policy.bundle import Bundle
from lgflight.policy.compatibility import check_dynamics
from lgflight.safety.safety_filter import RiskFunction, get_zero_risk
from lgflight.safety.standoff import (
    DEFAULT_STANDOFF_M,
    compute_min_horizontal_distance_m,
    enforce_standoff,
)
from lgflight.tasks.track.compatibility import load_track_config
from lgflight.tasks.track.observation import make_encoder
from lgflight.tasks.track.spiral_search import compute_search_velocity_m_s
from lgflight.vehicle.config import Vehicle
from lgflight.vehicle.dynamics import state_to_model_state

MAX_IMAGE_AGE_S = 1.5
# Durations without a detection of the target.
_PREDICTION_TIMEOUT_S = 0.2  # then the decision reports that it is predicting
_SEARCH_TIMEOUT_S = 2.0  # then a spiral search replaces the policy
TARGET_LOST_TIMEOUT_S = 90.0  # then the leg is aborted
_MIN_CAMERA_DEPRESSION_DEG = 15.0
_MAX_OFFSET_TO_HEIGHT_RATIO = 0.35  # of the target's offset that the policy observes
_CANDIDATE_SPEED_MARGIN_M_S = 1.0  # by which a filter candidate may be faster than the command


class TrackPilot(Pilot):
    """Follows a ground target at constant altitude and heading.

    The policy observes the target through a virtual training camera that looks straight down on
    the boresight point: where the real camera's optical axis meets the ground.
    """

    def __init__(
        self,
        bundle: Bundle,
        vehicle: Vehicle,
        target_selector: Wanted | None = None,
        standoff_m: float = DEFAULT_STANDOFF_M,
        *,
        use_safety_filter: bool = True,
    ) -> None:
        self._config = load_track_config(bundle)
        check_dynamics(bundle, vehicle)
        _ = vehicle.required_lidar  # raises if there is none
        self._camera = make_tracking_camera(vehicle)
        super().__init__(bundle, vehicle, self._config.limits, use_safety_filter)
        self._target_selector = target_selector or Wanted()
        self._standoff_m = standoff_m
        self._max_speed_m_s = self._config.limits.horizontal_m_s
        if self._safety_filter:
            self._max_speed_m_s = self._safety_filter.max_speed_m_s
        self._encoder = make_encoder(self._config, 1)
        self.target_tracker = TargetTracker(self._camera, self._target_selector, 0.0)
        self._latest_image_time_s = -math.inf
        self._leg_start_time_s = math.inf
        self._held_proposal: Floats | None = None  # repeated between policy evaluations
        self._ticks_since_proposal = 0

    def check_heights(self, min_height_m: float, max_height_m: float) -> None:
        """Raise unless a target can be followed from this range of heights above the ground."""
        trained_min_m, trained_max_m = self._config.heights_m
        if not trained_min_m <= min_height_m < max_height_m <= trained_max_m:
            raise LgflightError(
                f"heights of {min_height_m:g} to {max_height_m:g} m are not within the "
                f"{trained_min_m:g} to {trained_max_m:g} m that the policy was trained for"
            )
        forward, left, up = self._camera.camera_to_body[:, 0]
        boresight_distance_m = min_height_m * math.hypot(forward, left) / -up
        if boresight_distance_m < compute_min_horizontal_distance_m(min_height_m, self._standoff_m):
            raise LgflightError(
                f"at a height of {min_height_m:g} m, the vehicle cannot centre a target in the "
                f"image and stay {self._standoff_m:g} m away; raise the minimum height"
            )

    def begin(self, leg: Leg) -> None:
        super().begin(leg)
        self.target_tracker = TargetTracker(self._camera, self._target_selector, leg.ground_m)
        self._leg_start_time_s = math.inf

    def make_warmup_observation(self, state: State) -> Sighting:
        selector = self._target_selector
        column_px, row_px = selector.pixel or self._camera.centre_px
        detection = Detection(column_px, row_px, label=selector.label or "", marker=selector.marker)
        return Sighting(state, (detection,))

    def _update_camera(self, now_s: float, sighting: Sighting | None) -> Reason | None:
        if (
            sighting
            and sighting.state.time_s > self._latest_image_time_s
            and sighting.state.is_finite()
        ):
            self._latest_image_time_s = sighting.state.time_s
            leg = self._leg
            if leg and not leg.vertical and sighting.state.reset_count == leg.reset_count:
                self.target_tracker.update(sighting)
        is_fresh = abs(now_s - self._latest_image_time_s) <= MAX_IMAGE_AGE_S
        return None if is_fresh else Reason.STALE_IMAGE

    def _has_arrived(self, state: State, leg: Leg) -> bool:
        return leg.vertical and super()._has_arrived(state, leg)

    def _fly(self, leg: Leg, state: State) -> Decision:
        model_states = state_to_model_state(state, self._previous_state)
        if leg.vertical:
            proposal = compute_direct_velocity(leg.goal_m, state)
            return self._make_decision(proposal, proposal, get_zero_risk, (), model_states, leg)

        self._leg_start_time_s = min(self._leg_start_time_s, state.time_s)
        tracks = self.target_tracker.tracks
        detection_time_s = self._leg_start_time_s if tracks is None else tracks[0]["time"]
        if state.time_s - detection_time_s > TARGET_LOST_TIMEOUT_S:
            self.abort_leg(Reason.TARGET_LOST)
            return self._hold_position(state, Reason.TARGET_LOST)
        if tracks is None:
            return self._hold_position(state, Reason.NO_TARGET)

        boresight_m = self._camera.compute_boresight_point_m(state, leg.ground_m)
        observation = self._encode_observation(state, model_states, boresight_m, leg, tracks)
        undetected_s = self._latest_image_time_s - detection_time_s
        is_searching = undetected_s > _SEARCH_TIMEOUT_S
        if is_searching or self._previous_state is None:
            self._held_proposal = None
        predict_risk: RiskFunction
        reasons: tuple[Reason, ...]
        if is_searching:
            proposal = self._compute_search_command(state, boresight_m, tracks[0])
            predict_risk, reasons = get_zero_risk, (Reason.SEARCHING,)
        else:
            proposal = self._propose_command(observation)
            predict_risk = self._make_risk_function(observation)
            reasons = (Reason.PREDICTING,) if undetected_s > _PREDICTION_TIMEOUT_S else ()

        target_m = np.array([*predict_position(tracks[0], NOMINAL_Q, state.time_s), leg.ground_m])
        target_velocity_m_s = np.zeros(2) if is_searching else tracks[0]["velocity"][NOMINAL_Q]
        command = enforce_standoff(proposal, state, target_m, target_velocity_m_s, self._standoff_m)
        if command is not proposal:
            reasons += (Reason.STANDOFF,)
        decision = self._make_decision(proposal, command, predict_risk, reasons, model_states, leg)
        return replace(decision, target_m=tuple(target_m.tolist()))

    def _encode_observation(
        self, state: State, model_states: Struct, boresight_m: Floats, leg: Leg, tracks: Struct
    ) -> Floats:
        height_m = state.position_m[2] - leg.ground_m
        # Move the virtual camera towards a distant target. Otherwise the policy would tilt so far
        # towards it that it would leave the image.
        offset_m = predict_position(tracks[0], NOMINAL_Q, state.time_s) - boresight_m
        max_offset_m = _MAX_OFFSET_TO_HEIGHT_RATIO * height_m
        excess_fraction = 1 - 1 / max(math.hypot(*offset_m) / max_offset_m, 1.0)
        virtual_states = model_states.copy()
        virtual_states["position"] = *(boresight_m + excess_fraction * offset_m), height_m
        is_first_step, times_s = np.array([self._previous_state is None]), np.array([state.time_s])
        return self._encoder(
            is_first_step, times_s, virtual_states, tracks, self._previous_command[None]
        )[0]

    def _propose_command(self, observation: Floats) -> Floats:
        """Return the policy's command, evaluating the policy every `ticks_per_command`."""
        is_due = self._ticks_since_proposal >= self._config.ticks_per_command
        if self._held_proposal is None or is_due:
            actions = self._bundle.act(observation[None])
            self._held_proposal = self._encoder.actions_to_commands(actions)[0]
            self._ticks_since_proposal = 0
        self._ticks_since_proposal += 1
        return self._held_proposal

    def _make_risk_function(self, observation: Floats) -> RiskFunction:
        return lambda commands: self._bundle.predict_risk(
            observation, self._encoder.commands_to_actions(commands)
        )

    def _compute_search_command(self, state: State, boresight_m: Floats, track: Struct) -> Floats:
        east_m_s, north_m_s = compute_search_velocity_m_s(
            track, state.time_s, boresight_m, state.velocity_m_s[:2], self._max_speed_m_s
        )
        return np.array([*rotate_2d(east_m_s, north_m_s, -state.yaw_rad), 0.0, 0.0])

    def _make_decision(
        self,
        proposal: Floats,
        command: Floats,
        predict_risk: RiskFunction,
        reasons: tuple[Reason, ...],
        model_states: Struct,
        leg: Leg,
    ) -> Decision:
        """Apply the speed limit and the safety filter to `command`, derived from `proposal`."""
        if not np.isfinite(command).all():
            raise ValueError("the policy's action is not finite")
        proposed = Velocity(*proposal.tolist())
        if not self._safety_filter:
            return Decision(Velocity(*command.tolist()), proposed, reasons=reasons)
        if (speed_m_s := math.hypot(*command[:2])) > self._max_speed_m_s:
            command = limit_horizontal_speed(command, self._max_speed_m_s)
            reasons += (Reason.SPEED_LIMIT,)
        candidate_speed_m_s = min(speed_m_s + _CANDIDATE_SPEED_MARGIN_M_S, self._max_speed_m_s)
        command, risk, filter_reasons = self._filter_command(
            command, predict_risk, model_states, replace(leg, speed_m_s=candidate_speed_m_s)
        )
        return Decision(Velocity(*command.tolist()), proposed, risk, reasons + filter_reasons)


def make_tracking_camera(vehicle: Vehicle) -> CameraModel:
    """Return the vehicle's camera model. Raise if it does not point far enough down."""
    camera = CameraModel(vehicle.required_camera)
    depression_deg = math.degrees(math.asin(-camera.camera_to_body[2, 0]))
    if depression_deg < _MIN_CAMERA_DEPRESSION_DEG - 1e-6:
        raise LgflightError(
            f"the camera of {vehicle.name!r} looks {depression_deg:z.0f} degrees below the "
            f"horizon; to follow a target, it must look {_MIN_CAMERA_DEPRESSION_DEG:g} to 90 "
            "degrees down"
        )
    return camera
