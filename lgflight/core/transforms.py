"""Coordinate frames, and rotations between them.

world  east, north, up
body   forward, left, up
level  the body's origin and heading, without its roll and pitch
"""

import math

import numpy as np

from lgflight.core.array_types import Floats
from lgflight.core.jit import kernel

GRAVITY_M_S2 = 9.80665


@kernel
def wrap_angle(angle_rad: float) -> float:
    """Return the equivalent angle in [-pi, pi)."""
    return (angle_rad + math.pi) % math.tau - math.pi


@kernel
def rotate_2d(x: float, y: float, angle_rad: float) -> tuple[float, float]:
    """Rotate a vector anticlockwise: level to world by the yaw, world to level by its negative."""
    cos, sin = math.cos(angle_rad), math.sin(angle_rad)
    return cos * x - sin * y, sin * x + cos * y


@kernel
def euler_to_matrix(roll: float, pitch: float, yaw: float) -> Floats:
    """Return the (3, 3) rotation from a child frame to its parent.

    The angles are Z-Y-X, in radians. Positive pitch is nose down.
    """
    cr, sr = math.cos(roll), math.sin(roll)
    cp, sp = math.cos(pitch), math.sin(pitch)
    cy, sy = math.cos(yaw), math.sin(yaw)
    matrix = np.empty((3, 3))
    matrix[0, 0] = cy * cp
    matrix[0, 1] = cy * sp * sr - sy * cr
    matrix[0, 2] = cy * sp * cr + sy * sr
    matrix[1, 0] = sy * cp
    matrix[1, 1] = sy * sp * sr + cy * cr
    matrix[1, 2] = sy * sp * cr - cy * sr
    matrix[2, 0] = -sp
    matrix[2, 1] = cp * sr
    matrix[2, 2] = cp * cr
    return matrix


@kernel
def compute_distance(a_m: Floats, b_m: Floats) -> float:
    """Return the distance between two (3,) points."""
    return math.sqrt((a_m[0] - b_m[0]) ** 2 + (a_m[1] - b_m[1]) ** 2 + (a_m[2] - b_m[2]) ** 2)
