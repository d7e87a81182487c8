"""Opens PX4 ULog files, and extracts Offboard flight data for system identification."""

from collections.abc import Sequence
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
from pyulog import ULog

from lgflight.core.array_types import Floats
from lgflight.core.errors import LgflightError
from lgflight.core.files import check_file
from lgflight.vehicle.dynamics import DYNAMICS_STEP_S

ULOG_SUFFIXES = (".ulg", ".ulog")
MAX_ULOG_SIZE_MB = 2000
_MAX_DURATION_S = 6 * 3600
_MAX_SAMPLE_GAP_S = 0.5  # a longer gap between positions is a dropout
_NAV_STATE_OFFBOARD = 14  # vehicle_status.nav_state
_SETPOINT_TOPIC = "trajectory_setpoint"
_REQUIRED_TOPICS = "vehicle_local_position", _SETPOINT_TOPIC, "vehicle_status"

UlogTopic = dict[str, Floats]  # one array for each field


def read_offboard_table(path: Path) -> Floats:
    """Return the longest interval flown on velocity setpoints, in the columns of a flight CSV."""
    topics = {data.name: data.data for data in open_ulog(path, _REQUIRED_TOPICS).data_list}
    if set(_REQUIRED_TOPICS) <= set(topics) and "velocity[0]" in topics[_SETPOINT_TOPIC]:
        table = _resample_topics(*(topics[name] for name in _REQUIRED_TOPICS))
        is_valid = np.isfinite(table).all(axis=1)
        intervals = np.flatnonzero(np.diff(is_valid, prepend=False, append=False)).reshape(-1, 2)
        if len(intervals):
            start, end = intervals[np.diff(intervals).argmax()]
            return table[start:end]
    raise LgflightError(f"{path}: contains no Offboard flight on velocity setpoints")


def open_ulog(path: Path, topics: Sequence[str] | None = None) -> ULog:
    """Parse the ULog, loading only `topics` if they are given."""
    check_file(path, MAX_ULOG_SIZE_MB)
    try:
        with redirect_stdout(StringIO()):  # pyulog prints its warnings
            return ULog(str(path), topics and list(topics))
    except Exception as error:  # pyulog raises many exception types on corrupt input
        raise LgflightError(f"{path}: not a readable ULog: {error}") from None


def _resample_topics(local_position: UlogTopic, setpoint: UlogTopic, status: UlogTopic) -> Floats:
    """Return one row for each step of the dynamics model.

    A row is NaN outside Offboard mode, during a dropout, and under a position setpoint.
    """
    position_times_s, setpoint_times_s, status_times_s = (
        topic["timestamp"] / 1e6 for topic in (local_position, setpoint, status)
    )
    time_s = np.arange(
        position_times_s[0],
        min(position_times_s[-1], position_times_s[0] + _MAX_DURATION_S),
        DYNAMICS_STEP_S,
    )
    if len(time_s) < 2:
        return np.empty((0, 1))
    yaw = np.interp(time_s, position_times_s, np.unwrap(np.nan_to_num(local_position["heading"])))
    velocity = (
        np.interp(time_s, position_times_s, local_position[axis]) for axis in ("vx", "vy", "vz")
    )

    # PX4 logs only a subset of the setpoints. A zero-order hold would delay every command, and the
    # fitted vehicle would stop faster than the real one, so use nearest-neighbour interpolation.
    nearest_indices = np.searchsorted((setpoint_times_s[1:] + setpoint_times_s[:-1]) / 2, time_s)
    north, east, down = (setpoint[f"velocity[{axis}]"][nearest_indices] for axis in range(3))
    forward = north * np.cos(yaw) + east * np.sin(yaw)
    right = east * np.cos(yaw) - north * np.sin(yaw)
    yaw_rate = np.nan_to_num(setpoint["yawspeed"][nearest_indices])

    table = np.column_stack(
        (time_s, forward, right, down, yaw_rate, *velocity, yaw, np.gradient(yaw, DYNAMICS_STEP_S))
    )
    nav_states = status["nav_state"][np.searchsorted(status_times_s[1:], time_s, "right")]
    sample_gaps_s = np.diff(position_times_s)[
        np.searchsorted(position_times_s[1:-1], time_s, "right")
    ]
    is_valid = (
        (nav_states == _NAV_STATE_OFFBOARD)
        & (sample_gaps_s <= _MAX_SAMPLE_GAP_S)
        & np.isnan(setpoint["position[0]"][nearest_indices])
    )
    table[~is_valid] = np.nan
    return table
