"""Converts a PX4 ULog to an `AutopilotLog`, in lgflight's frames and on the vehicle's clock."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pyulog import ULog

from lgflight.autopilot.flight_log import AutopilotLog, LogMessage, Severity
from lgflight.autopilot.mavlink.ned import convert_ned_enu, convert_yaw_ned_enu
from lgflight.autopilot.px4.ulog import UlogTopic, open_ulog
from lgflight.core.array_types import Floats
from lgflight.core.errors import LgflightError

_MAX_TIMESTAMP_OFFSET_S = 1.0  # a timestamp further outside the position samples is an outlier
_SEVERITIES_BY_SYSLOG_LEVEL = {
    "0": Severity.CRITICAL,
    "1": Severity.CRITICAL,
    "2": Severity.CRITICAL,
    "3": Severity.CRITICAL,
    "4": Severity.WARNING,
}
_RESET_COUNTER_FIELDS = {
    "position": "xy_reset_counter",
    "height": "z_reset_counter",
    "heading": "heading_reset_counter",
}
# By vehicle_status.nav_state.
_MODE_NAMES = {
    0: "Manual",
    1: "Altitude",
    2: "Position",
    3: "Mission",
    4: "Hold",
    5: "Return",
    10: "Acro",
    12: "Descend",
    13: "Termination",
    14: "Offboard",
    15: "Stabilized",
    17: "Takeoff",
    18: "Land",
}
_EMERGENCY_NAV_STATES = (12, 13)  # Descend and Termination


def read_ulog(path: Path) -> AutopilotLog:
    ulog = open_ulog(path)
    topics = {data.name: data.data for data in ulog.data_list if data.multi_id == 0}
    local_position = topics.get("vehicle_local_position", {})
    if not {"x", "vx"} <= set(local_position):
        raise LgflightError(f"{path}: contains no vehicle_local_position topic")
    time_s = local_position["timestamp"] / 1e6
    start_s, end_s = _get_time_range_s(ulog, time_s)
    reset_times_s = {
        quantity: _find_change_times_s(local_position, field)
        for quantity, field in _RESET_COUNTER_FIELDS.items()
        if field in local_position
    }
    log_messages = [
        *_iter_logged_messages(ulog),
        *_iter_reset_messages(reset_times_s),
        *_iter_mode_messages(topics.get("vehicle_status", {})),
    ]
    heading_rad = local_position.get("heading", local_position.get("yaw", np.zeros_like(time_s)))
    return AutopilotLog(
        path=path,
        start_time_s=start_s,
        duration_s=end_s - start_s,
        time_s=time_s,
        position_m=convert_ned_enu(np.column_stack([local_position[axis] for axis in "xyz"])),
        velocity_m_s=convert_ned_enu(
            np.column_stack([local_position[f"v{axis}"] for axis in "xyz"])
        ),
        yaw_rad=convert_yaw_ned_enu(heading_rad.astype(float)),
        log_messages=sorted(log_messages),
        reset_times_s={
            quantity: [round(reset_s - start_s, 2) for reset_s in times_s]
            for quantity, times_s in reset_times_s.items()
        },
        parameters=dict(ulog.initial_parameters),
        dataset_count=len(ulog.data_list),
        dropout_count=len(ulog.dropouts),
        hardware=str(ulog.msg_info_dict.get("ver_hw", "")),
    )


def _get_time_range_s(ulog: ULog, position_times_s: Floats) -> tuple[float, float]:
    """Return the log's start and end, or those of its positions if either is an outlier."""
    start_s, end_s = ulog.start_timestamp / 1e6, ulog.last_timestamp / 1e6
    if (
        0 <= position_times_s[0] - start_s <= _MAX_TIMESTAMP_OFFSET_S
        and end_s - position_times_s[-1] <= _MAX_TIMESTAMP_OFFSET_S
    ):
        return start_s, end_s
    return position_times_s[0], position_times_s[-1]


def _find_change_times_s(topic: UlogTopic, field: str) -> list[float]:
    values = topic[field]
    return (topic["timestamp"][1:][values[1:] != values[:-1]] / 1e6).tolist()


def _iter_logged_messages(ulog: ULog) -> Iterator[LogMessage]:
    """Yield PX4's text messages, and a message for each dropout."""
    for message in ulog.logged_messages:
        severity = _SEVERITIES_BY_SYSLOG_LEVEL.get(chr(message.log_level), Severity.INFO)
        yield LogMessage(message.timestamp / 1e6, message.message.strip(), severity)
    for dropout in ulog.dropouts:
        text = f"its log lost {dropout.duration} ms"
        yield LogMessage(dropout.timestamp / 1e6, text, Severity.INFO)


def _iter_reset_messages(reset_times_s: dict[str, list[float]]) -> Iterator[LogMessage]:
    for quantity, times_s in reset_times_s.items():
        for time_s in times_s:
            yield LogMessage(time_s, f"the {quantity} estimate was reset", Severity.WARNING)


def _iter_mode_messages(status: UlogTopic) -> Iterator[LogMessage]:
    """Yield a message for the initial mode, and for each change of mode or failsafe flag."""
    if "nav_state" not in status:
        return
    nav_states = status["nav_state"].astype(int)
    in_failsafe = status.get("failsafe", np.zeros_like(nav_states)) != 0
    for index in np.flatnonzero(np.diff(2 * nav_states + in_failsafe, prepend=-1)):
        nav_state = nav_states[index]
        mode_name = _MODE_NAMES.get(nav_state, f"mode {nav_state}")
        text = f"in {mode_name} (failsafe)" if in_failsafe[index] else f"in {mode_name}"
        is_critical = in_failsafe[index] or nav_state in _EMERGENCY_NAV_STATES
        severity = Severity.CRITICAL if is_critical else Severity.INFO
        yield LogMessage(status["timestamp"][index] / 1e6, text, severity)
