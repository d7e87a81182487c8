"""One MAVLink link of the mock autopilot."""

import math
import struct
from collections.abc import Callable

import numpy as np

from lgflight.autopilot.mavlink import ground_truth
from lgflight.autopilot.mavlink.dialect import mavlink
from lgflight.autopilot.mavlink.ned import (
    attitude_to_ned_quaternion,
    convert_frd_flu,
    convert_ned_enu,
    convert_yaw_ned_enu,
)
from lgflight.autopilot.mavlink.transport import MavlinkChannel, Message, UdpPort
from lgflight.autopilot.px4.modes import encode_custom_mode
from lgflight.autopilot.px4.setpoints import HOLD_MASK, VELOCITY_MASK
from lgflight.core.records import Hold, Velocity
from lgflight.sitl.mock_autopilot.modes import MockAutopilot
from lgflight.vehicle.dynamics import DYNAMICS_STEP_S

_SYSTEM_ID = 1
_UNKNOWN_COVARIANCE = [math.nan] * 21
_DEFAULT_STREAM_PERIODS_S = {
    mavlink.MAVLINK_MSG_ID_HEARTBEAT: 1.0,
    mavlink.MAVLINK_MSG_ID_SYS_STATUS: 0.2,
}


class MockLink:
    def __init__(
        self,
        autopilot: MockAutopilot,
        port: UdpPort,
        forward_frame: Callable[[bytes, UdpPort], None],
    ) -> None:
        """`forward_frame` sends a frame on every port but the given one."""
        self._autopilot = autopilot
        self._port = port
        self._forward_frame = forward_frame
        self._channel = MavlinkChannel(port, _SYSTEM_ID, mavlink.MAV_COMP_ID_AUTOPILOT1)
        self._stream_senders = {
            mavlink.MAVLINK_MSG_ID_HEARTBEAT: self._send_heartbeat,
            mavlink.MAVLINK_MSG_ID_SYS_STATUS: self._send_system_status,
            mavlink.MAVLINK_MSG_ID_CURRENT_MODE: self._send_current_mode,
            mavlink.MAVLINK_MSG_ID_HIL_STATE_QUATERNION: self._send_ground_truth,
            mavlink.MAVLINK_MSG_ID_ODOMETRY: self._send_odometry,
            mavlink.MAVLINK_MSG_ID_EXTENDED_SYS_STATE: self._send_landed_state,
            mavlink.MAVLINK_MSG_ID_HOME_POSITION: self._send_home_position,
        }
        self._stream_period_steps: dict[int, int] = {}
        for message_id, period_s in _DEFAULT_STREAM_PERIODS_S.items():
            self._set_stream_period(message_id, period_s)

    def receive_messages(self) -> None:
        while data := self._port.read():
            for message, _ in self._channel.parse(data):
                self._handle_message(message)

    def send_streams(self, step_count: int) -> None:
        for message_id, period_steps in self._stream_period_steps.items():
            if step_count % period_steps == 0:
                self._stream_senders[message_id]()

    def _handle_message(self, message: Message) -> None:
        match message.get_type():
            case "SET_POSITION_TARGET_LOCAL_NED":
                self._handle_setpoint(message)
            case "COMMAND_LONG":
                sender = message.get_srcSystem(), message.get_srcComponent()
                result = self._execute_command(message)
                self._channel.send("COMMAND_ACK", message.command, result, 0, 0, *sender)
            case "PARAM_REQUEST_READ" if message.param_id in self._autopilot.parameters:
                self._send_parameter(message.param_id)
            case "PARAM_REQUEST_LIST":
                for name in self._autopilot.parameters:
                    self._send_parameter(name)
            case "TIMESYNC" if message.tc1 == 0:
                self._channel.send("TIMESYNC", round(self._autopilot.time_s * 1e9), message.ts1)
            case "SET_GPS_GLOBAL_ORIGIN":
                origin = np.array([message.longitude, message.latitude, message.altitude], float)
                self._autopilot.move_origin(ground_truth.geodetic_to_enu(origin))
            case "STATUSTEXT":
                self._forward_frame(message.get_msgbuf(), self._port)

    def _handle_setpoint(self, message: Message) -> None:
        frame_and_mask = message.coordinate_frame, message.type_mask
        if frame_and_mask == (mavlink.MAV_FRAME_BODY_NED, VELOCITY_MASK):
            forward, left, up = convert_frd_flu((message.vx, message.vy, message.vz))
            self._autopilot.receive_setpoint(Velocity(forward, left, up, -message.yaw_rate))
        elif frame_and_mask == (mavlink.MAV_FRAME_LOCAL_NED, HOLD_MASK):
            east, north, up = convert_ned_enu((message.x, message.y, message.z))
            yaw_rad = convert_yaw_ned_enu(message.yaw)
            self._autopilot.receive_setpoint(Hold(east, north, up, yaw_rad))

    def _execute_command(self, message: Message) -> int:
        """Return the MAV_RESULT."""
        match message.command:
            case mavlink.MAV_CMD_COMPONENT_ARM_DISARM:
                is_accepted = self._autopilot.set_armed(message.param1 == 1)
            case mavlink.MAV_CMD_DO_SET_MODE:
                custom_mode = encode_custom_mode(int(message.param2), int(message.param3))
                is_accepted = self._autopilot.request_mode(custom_mode)
            case mavlink.MAV_CMD_SET_MESSAGE_INTERVAL if message.param1 in self._stream_senders:
                self._set_stream_period(int(message.param1), message.param2 / 1e6)
                is_accepted = True
            case _:
                return mavlink.MAV_RESULT_UNSUPPORTED
        if is_accepted:
            return mavlink.MAV_RESULT_ACCEPTED
        return mavlink.MAV_RESULT_TEMPORARILY_REJECTED

    def _set_stream_period(self, message_id: int, period_s: float) -> None:
        """A negative `period_s` disables the stream."""
        if period_s < 0:
            self._stream_period_steps.pop(message_id, None)
        else:
            self._stream_period_steps[message_id] = max(round(period_s / DYNAMICS_STEP_S), 1)

    def _send_parameter(self, name: str) -> None:
        parameters = self._autopilot.parameters
        value, value_type = parameters[name], mavlink.MAV_PARAM_TYPE_REAL32
        if isinstance(value, int):  # PX4 sends an integer's own bytes in the float field
            (value,) = struct.unpack("f", struct.pack("i", value))
            value_type = mavlink.MAV_PARAM_TYPE_INT32
        index = list(parameters).index(name)
        self._channel.send("PARAM_VALUE", name.encode(), value, value_type, len(parameters), index)

    def _send_heartbeat(self) -> None:
        flags, status = mavlink.MAV_MODE_FLAG_CUSTOM_MODE_ENABLED, mavlink.MAV_STATE_STANDBY
        if self._autopilot.armed:
            flags, status = flags | mavlink.MAV_MODE_FLAG_SAFETY_ARMED, mavlink.MAV_STATE_ACTIVE
        identity = mavlink.MAV_TYPE_QUADROTOR, mavlink.MAV_AUTOPILOT_PX4
        self._channel.send("HEARTBEAT", *identity, flags, self._autopilot.mode, status)

    def _send_system_status(self) -> None:
        """Report the pre-arm check as present, enabled and healthy, and no battery."""
        flags = mavlink.MAV_SYS_STATUS_PREARM_CHECK
        self._channel.send("SYS_STATUS", flags, flags, flags, 0, 0xFFFF, -1, -1, *[0] * 6)

    def _send_current_mode(self) -> None:
        self._channel.send("CURRENT_MODE", 0, self._autopilot.mode, self._autopilot.intended_mode)

    def _send_landed_state(self) -> None:
        in_air = self._autopilot.get_true_state().position_m[2] > 0
        state = mavlink.MAV_LANDED_STATE_IN_AIR if in_air else mavlink.MAV_LANDED_STATE_ON_GROUND
        self._channel.send("EXTENDED_SYS_STATE", mavlink.MAV_VTOL_STATE_UNDEFINED, state)

    def _send_home_position(self) -> None:
        latitude_deg, longitude_deg, altitude_m = ground_truth.DEFAULT_HOME_POSITION
        geodetic = round(latitude_deg * 1e7), round(longitude_deg * 1e7), round(altitude_m * 1e3)
        local_m = convert_ned_enu(-self._autopilot.origin_m)
        self._channel.send("HOME_POSITION", *geodetic, *local_m, (1, 0, 0, 0), 0, 0, 0)

    def _send_ground_truth(self) -> None:
        fields = ground_truth.encode_ground_truth(self._autopilot.get_true_state())
        self._channel.send(ground_truth.GROUND_TRUTH_MESSAGE_TYPE, **fields)

    def _send_odometry(self) -> None:
        state = self._autopilot.get_estimated_state()
        self._channel.send(
            "ODOMETRY",
            *(round(state.time_s * 1e6), mavlink.MAV_FRAME_LOCAL_NED, mavlink.MAV_FRAME_LOCAL_NED),
            *(*convert_ned_enu(state.position_m), attitude_to_ned_quaternion(state.attitude_rad)),
            *(*convert_ned_enu(state.velocity_m_s), 0.0, 0.0, -state.yaw_rate_rad_s),
            *(_UNKNOWN_COVARIANCE, _UNKNOWN_COVARIANCE, state.reset_count % 256),
        )
