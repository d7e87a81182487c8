"""Encodes and parses HIL_STATE_QUATERNION, in which PX4 streams a simulator's ground truth."""

import math

import numpy as np

from lgflight.autopilot.mavlink.ned import (
    attitude_to_ned_quaternion,
    convert_ned_enu,
    ned_quaternion_to_attitude,
)
from lgflight.autopilot.mavlink.transport import Message
from lgflight.core.array_types import Floats
from lgflight.core.records import State
from lgflight.mission.plan import EARTH_RADIUS_M

GROUND_TRUTH_MESSAGE_TYPE = "HIL_STATE_QUATERNION"
DEFAULT_HOME_POSITION = (47.397742, 8.545594, 489.4)  # degrees, degrees, metres: PX4's default

_UNUSED_FIELDS = "rollspeed", "pitchspeed", "ind_airspeed", "true_airspeed", "xacc", "yacc", "zacc"
_METRES_PER_DEGREE = math.radians(EARTH_RADIUS_M)
_HOME_GEODETIC = np.array(
    [DEFAULT_HOME_POSITION[1] * 1e7, DEFAULT_HOME_POSITION[0] * 1e7, DEFAULT_HOME_POSITION[2] * 1e3]
)


def parse_geodetic_position(message: Message) -> Floats:
    """Return (3,) longitude and latitude in 1e-7 degrees, and altitude in millimetres."""
    return np.array([message.lon, message.lat, message.alt], float)


def geodetic_to_enu(geodetic: Floats, origin: Floats = _HOME_GEODETIC) -> Floats:
    """Return (3,) metres east, north and up from `origin` to a nearby geodetic position."""
    return (geodetic - origin) / _compute_units_per_metre(origin)


def parse_ground_truth(message: Message, origin: Floats = _HOME_GEODETIC) -> State:
    """Return the true state, with its position relative to `origin`, to about a centimetre."""
    position = geodetic_to_enu(parse_geodetic_position(message), origin)
    velocity = convert_ned_enu((message.vx, message.vy, message.vz)) / 100
    attitude = ned_quaternion_to_attitude(message.attitude_quaternion)
    return State(message.time_usec / 1e6, position, velocity, attitude, -message.yawspeed)


def encode_ground_truth(truth: State) -> dict[str, object]:
    lon, lat, alt = map(
        round, _HOME_GEODETIC + truth.position_m * _compute_units_per_metre(_HOME_GEODETIC)
    )
    vx, vy, vz = map(round, convert_ned_enu(truth.velocity_m_s) * 100)
    return {
        "time_usec": round(truth.time_s * 1e6),
        "attitude_quaternion": attitude_to_ned_quaternion(truth.attitude_rad),
        "yawspeed": -truth.yaw_rate_rad_s,
        "lat": lat,
        "lon": lon,
        "alt": alt,
        "vx": vx,
        "vy": vy,
        "vz": vz,
        **dict.fromkeys(_UNUSED_FIELDS, 0),
    }


def _compute_units_per_metre(geodetic: Floats) -> Floats:
    """Return (3,) message units per metre east, north and up."""
    north = 1e7 / _METRES_PER_DEGREE
    return np.array([north / math.cos(math.radians(geodetic[1] / 1e7)), north, 1e3])
