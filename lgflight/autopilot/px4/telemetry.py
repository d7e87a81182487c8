"""Decodes PX4's messages, and keeps the latest value of each quantity."""

import math
import struct

from lgflight.autopilot.mavlink.dialect import mavlink
from lgflight.autopilot.mavlink.ned import convert_ned_enu, ned_quaternion_to_attitude
from lgflight.autopilot.mavlink.transport import Message
from lgflight.autopilot.px4.modes import Mode
from lgflight.autopilot.state_history import StateHistory
from lgflight.core.clock import SYSTEM_CLOCK, Clock
from lgflight.core.records import State
from lgflight.mission.plan import GeodeticOrigin

_MAX_PARAMETER_COUNT = 10_000
_MAX_EXTRAPOLATION_S = 0.15
# A position this far from its prediction, within this interval, counts as an estimator reset.
_JUMP_THRESHOLD_M = 0.75
_MAX_JUMP_INTERVAL_S = 0.3
_RESET_COUNTER_MODULUS = 256


class Telemetry:
    """Written by the connection's worker; any thread may read it. None means not reported yet."""

    def __init__(self, clock: Clock = SYSTEM_CLOCK) -> None:
        self.system_id: int | None = None
        self.states = StateHistory()
        self.state_arrival_time_s = clock.get_monotonic_s()
        self.armed = False
        self.ready_to_arm = False
        self.mode = 0  # PX4's custom_mode
        self.intended_mode: int | None = None  # the operator's choice, even during a failsafe
        self.in_failsafe = False
        self.offboard_exit_count = 0  # PX4 can leave Offboard and return between two ticks
        self.position_error_m = math.nan  # the estimator's horizontal standard deviation
        self.in_air: bool | None = None
        self.battery_fraction: float | None = None
        self.home: GeodeticOrigin | None = None
        self.parameters: dict[str, float] = {}  # all that any component has requested
        self.version: str | None = None
        self.command_results: dict[int, int] = {}  # the MAV_RESULT of each of our own commands
        self.is_simulated = False  # a vehicle is real until it proves otherwise
        self._clock = clock
        self._jump_count = 0

    @property
    def state(self) -> State:
        return self.states.latest

    def get_time_s(self) -> float:
        """Return the vehicle's time, extrapolated from the latest state."""
        age_s = self._clock.get_monotonic_s() - self.state_arrival_time_s
        return self.state.time_s + min(age_s, _MAX_EXTRAPOLATION_S)

    def handle_message(self, message: Message) -> bool:
        """Update from `message`, and return whether our autopilot sent it."""
        message_type = message.get_type()
        if message.get_srcComponent() != mavlink.MAV_COMP_ID_AUTOPILOT1:
            return False
        if (
            self.system_id is None
            and message_type == "HEARTBEAT"
            and message.autopilot == mavlink.MAV_AUTOPILOT_PX4
        ):
            self.system_id = message.get_srcSystem()
        if message.get_srcSystem() != self.system_id:
            return False

        was_in_offboard = self.mode == Mode.OFFBOARD
        match message_type:
            case "HEARTBEAT":
                self.armed = bool(message.base_mode & mavlink.MAV_MODE_FLAG_SAFETY_ARMED)
                self.is_simulated |= bool(message.base_mode & mavlink.MAV_MODE_FLAG_HIL_ENABLED)
                self.mode = message.custom_mode
            case "CURRENT_MODE":
                self.mode = message.custom_mode
                self.intended_mode = message.intended_custom_mode
                self.in_failsafe = message.intended_custom_mode != message.custom_mode
            case "COMMAND_ACK" if message.target_component == mavlink.MAV_COMP_ID_ONBOARD_COMPUTER:
                self.command_results[message.command] = message.result
            case "SYS_STATUS":
                health_flags = message.onboard_control_sensors_health
                self.ready_to_arm = bool(health_flags & mavlink.MAV_SYS_STATUS_PREARM_CHECK)
                percent = message.battery_remaining
                self.battery_fraction = percent / 100 if percent >= 0 else None
            case "EXTENDED_SYS_STATE":
                self.in_air = message.landed_state == mavlink.MAV_LANDED_STATE_IN_AIR
            case "PARAM_VALUE" if len(self.parameters) < _MAX_PARAMETER_COUNT:
                self.parameters[message.param_id] = _parse_parameter_value(message)
            case "AUTOPILOT_VERSION":
                numbers = message.flight_sw_version.to_bytes(4, "big")[:3]
                commit = bytes(message.flight_custom_version)[:2:-1].hex()
                self.version = f"{'.'.join(map(str, numbers))} {commit}"
            case "HOME_POSITION":
                degrees = message.latitude / 1e7, message.longitude / 1e7
                position_m = convert_ned_enu((message.x, message.y, message.z))
                self.home = GeodeticOrigin(position_m, *degrees, message.altitude / 1000)
            case "HIL_STATE_QUATERNION":  # ground truth, which only a simulator has
                self.is_simulated = True
            case "ODOMETRY":
                self._handle_odometry(message)
        if was_in_offboard and self.mode != Mode.OFFBOARD:
            self.offboard_exit_count += 1
        return True

    def _handle_odometry(self, odometry: Message) -> None:
        time_s = odometry.time_usec / 1e6
        previous = self.state if self.states.total_count else None
        is_local_ned = odometry.frame_id == odometry.child_frame_id == mavlink.MAV_FRAME_LOCAL_NED
        if not is_local_ned or (previous and time_s <= previous.time_s):
            return
        position_m = convert_ned_enu((odometry.x, odometry.y, odometry.z))
        if previous and (interval_s := time_s - previous.time_s) < _MAX_JUMP_INTERVAL_S:
            predicted_m = previous.position_m + previous.velocity_m_s * interval_s
            if math.dist(position_m, predicted_m) > _JUMP_THRESHOLD_M:
                self._jump_count += 1
        state = State(
            time_s,
            position_m,
            convert_ned_enu((odometry.vx, odometry.vy, odometry.vz)),
            ned_quaternion_to_attitude(odometry.q),
            -odometry.yawspeed,
            odometry.reset_counter + _RESET_COUNTER_MODULUS * self._jump_count,
        )
        self.states.append(state)
        horizontal_variance_m2 = odometry.pose_covariance[0] + odometry.pose_covariance[6]
        self.position_error_m = abs(horizontal_variance_m2) ** 0.5
        self.state_arrival_time_s = self._clock.get_monotonic_s()


def _parse_parameter_value(message: Message) -> float:
    """Read the raw bytes: PX4 sends an integer's own, which conversion to float could change."""
    frame = message.get_msgbuf()
    is_version_2 = frame[0] == mavlink.PROTOCOL_MARKER_V2
    payload_offset = mavlink.HEADER_LEN_V2 if is_version_2 else mavlink.HEADER_LEN_V1
    value_format = "<i" if message.param_type == mavlink.MAV_PARAM_TYPE_INT32 else "<f"
    return struct.unpack_from(value_format, frame, payload_offset)[0]
