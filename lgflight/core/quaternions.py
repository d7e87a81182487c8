"""Conversion between (w, x, y, z) quaternions and the Z-Y-X Euler angles of `transforms`.

Separate from `transforms` so that importing it does not load numba.
"""

import math
from collections.abc import Iterable


def quaternion_to_euler(quaternion: Iterable[float]) -> tuple[float, float, float]:
    """Return roll, pitch and yaw in radians."""
    w, x, y, z = quaternion
    roll = math.atan2(2 * (w * x + y * z), 1 - 2 * (x * x + y * y))
    pitch = math.asin(min(max(2 * (w * y - z * x), -1.0), 1.0))
    yaw = math.atan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
    return roll, pitch, yaw


def euler_to_quaternion(roll: float, pitch: float, yaw: float) -> tuple[float, float, float, float]:
    """Return w, x, y and z for angles in radians."""
    half_angles = roll / 2, pitch / 2, yaw / 2
    cr, cp, cy = map(math.cos, half_angles)
    sr, sp, sy = map(math.sin, half_angles)
    return (
        cr * cp * cy + sr * sp * sy,
        sr * cp * cy - cr * sp * sy,
        cr * sp * cy + sr * cp * sy,
        cr * cp * sy - sr * sp * cy,
    )
