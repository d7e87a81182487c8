"""The mock autopilot's flight modes and dynamics. No I/O and no clock."""

import math
from dataclasses import replace

import numpy as np

from lgflight.autopilot.px4.modes import Mode
from lgflight.core.array_types import Floats
from lgflight.core.records import STOP, Command, Hold, State
from lgflight.vehicle.config import VelocityLimits
from lgflight.vehicle.dynamics import (
    DYNAMICS_STEP_S,
    VEHICLE_STATE_DTYPE,
    DynamicsParams,
    compute_setpoint,
    model_state_to_state,
    step_dynamics,
)

# PX4's defaults.
_TAKEOFF_HEIGHT_M = 2.5
_ALTITUDE_ACCEPTANCE_M = 0.8
_LAND_SPEED_M_S = 0.7
_DISARM_DELAY_S = 2.0
_LIMITS = VelocityLimits(
    horizontal_m_s=12.0, up_m_s=3.0, down_m_s=1.5, yaw_rate_rad_s=math.radians(200)
)

_OFFBOARD_LOSS_LAND = 4  # a value of COM_OBL_RC_ACT
_SUPPORTED_MODES = (Mode.POSITION, Mode.TAKEOFF, Mode.HOLD, Mode.LAND, Mode.OFFBOARD)


class MockAutopilot:
    """Reproduces two hazards of PX4.

    It flies a stale setpoint until the loss timeout, and re-enters Offboard when setpoints resume.
    """

    def __init__(self, dynamics: DynamicsParams, parameters: dict[str, float]) -> None:
        self.parameters = parameters
        self.time_s = 0.0
        self.armed = False
        self.mode = self.intended_mode = Mode.HOLD  # they differ during a failsafe
        self.origin_m: Floats = np.zeros(3)  # of the estimator's frame
        self._dynamics = dynamics.to_record()
        self._vehicle_state = np.zeros(1, VEHICLE_STATE_DTYPE)[0]
        self._vehicle_state["yaw"] = math.pi / 2
        self._mode_entry_pose = Hold.from_state(self.get_true_state())
        self._offboard_setpoint: Hold | Floats = np.zeros(4)
        self._setpoint_time_s = -math.inf
        self._landed_duration_s = 0.0
        self._reset_count = 0

    def get_true_state(self) -> State:
        return model_state_to_state(self._vehicle_state, self.time_s)

    def get_estimated_state(self) -> State:
        state = self.get_true_state()
        position_m = state.position_m - self.origin_m
        return replace(state, position_m=position_m, reset_count=self._reset_count)

    def move_origin(self, origin_m: Floats) -> None:
        self.origin_m = origin_m
        self._reset_count += 1

    def set_armed(self, armed: bool) -> bool:
        """Return whether the request was accepted."""
        if not armed and self._vehicle_state["position"][2] > 0:
            return False
        self.armed, self._landed_duration_s = armed, 0.0
        return True

    def request_mode(self, custom_mode: int) -> bool:
        """Return whether the request was accepted."""
        if custom_mode not in _SUPPORTED_MODES:
            return False
        if custom_mode == Mode.OFFBOARD and self._is_offboard_lost():
            return False
        self.intended_mode = Mode(custom_mode)
        return True

    def receive_setpoint(self, command: Command) -> None:
        command = command if all(map(math.isfinite, command)) else STOP
        self._offboard_setpoint = (
            command if isinstance(command, Hold) else compute_setpoint(command, self._vehicle_state)
        )
        self._setpoint_time_s = self.time_s

    def step(self) -> None:
        self.time_s += DYNAMICS_STEP_S
        self._update_mode()
        if not self.armed:
            return
        state, setpoint = self._vehicle_state, _LIMITS.clip(self._compute_velocity_setpoint())
        step_dynamics(state, self._dynamics, setpoint, DYNAMICS_STEP_S)
        if state["position"][2] <= 0:
            state["position"][2] = state["velocity"] = state["integral"] = 0.0
            if self.mode == Mode.LAND:
                self._landed_duration_s += DYNAMICS_STEP_S
            self.armed = self._landed_duration_s < _DISARM_DELAY_S

    def _update_mode(self) -> None:
        remaining_climb_m = _TAKEOFF_HEIGHT_M - self._vehicle_state["position"][2]
        if self.intended_mode == Mode.TAKEOFF and remaining_climb_m < _ALTITUDE_ACCEPTANCE_M:
            self.intended_mode = Mode.HOLD
        mode = self.intended_mode
        if mode == Mode.OFFBOARD and self._is_offboard_lost():
            should_land = self.parameters["COM_OBL_RC_ACT"] == _OFFBOARD_LOSS_LAND
            mode = Mode.LAND if should_land else Mode.HOLD
        if mode != self.mode:
            self.mode, self._mode_entry_pose = mode, Hold.from_state(self.get_true_state())

    def _compute_velocity_setpoint(self) -> Floats:
        """Return the (4,) world-frame velocity and yaw rate."""
        state = self._vehicle_state
        if self.mode == Mode.OFFBOARD:
            if not isinstance(target := self._offboard_setpoint, Hold):
                return target
            east_m, north_m, up_m = target[:3] + self.origin_m
            return compute_setpoint(Hold(east_m, north_m, up_m, target.yaw_rad), state)
        if self.mode == Mode.TAKEOFF:
            return compute_setpoint(self._mode_entry_pose._replace(up_m=_TAKEOFF_HEIGHT_M), state)
        setpoint = compute_setpoint(self._mode_entry_pose, state)
        if self.mode == Mode.LAND:
            setpoint[2] = -_LAND_SPEED_M_S
        return setpoint

    def _is_offboard_lost(self) -> bool:
        setpoint_age_s = self.time_s - self._setpoint_time_s
        return self.armed and setpoint_age_s >= self.parameters["COM_OF_LOSS_T"]
