"""Converts between MAVLink's frames and lgflight's. Each `convert_*` is its own inverse."""

import math
from collections.abc import Sequence

import numpy as np

from lgflight.core.array_types import Floats
from lgflight.core.quaternions import euler_to_quaternion, quaternion_to_euler


def convert_ned_enu(vectors: Floats | Sequence[float]) -> Floats:
    """Convert (..., 3) vectors between north-east-down and east-north-up."""
    return np.asarray(vectors, float)[..., (1, 0, 2)] * (1.0, 1.0, -1.0)


def convert_frd_flu(vectors: Floats | Sequence[float]) -> Floats:
    """Convert (..., 3) vectors between forward-right-down and forward-left-up."""
    return np.asarray(vectors, float) * (1.0, -1.0, -1.0)


def convert_yaw_ned_enu[Angle: (float, Floats)](yaw_rad: Angle) -> Angle:
    """Convert a yaw between clockwise from north and anticlockwise from east."""
    return math.pi / 2 - yaw_rad


def ned_quaternion_to_attitude(quaternion: Sequence[float]) -> Floats:
    """Return (3,) roll, pitch and yaw as in `State`, from MAVLink's (w, x, y, z)."""
    roll, pitch, yaw = quaternion_to_euler(quaternion)
    return np.array([roll, -pitch, math.remainder(convert_yaw_ned_enu(yaw), math.tau)])


def attitude_to_ned_quaternion(attitude_rad: Floats) -> tuple[float, float, float, float]:
    """Return MAVLink's (w, x, y, z), from (3,) roll, pitch and yaw as in `State`."""
    return euler_to_quaternion(
        attitude_rad[0], -attitude_rad[1], convert_yaw_ned_enu(float(attitude_rad[2]))
    )
