"""Converts Gazebo messages to records. Gazebo uses the same frames as lgflight."""

import math

import numpy as np

from lgflight.core.array_types import Floats
from lgflight.core.quaternions import quaternion_to_euler
from lgflight.core.records import Frame, Scan
from lgflight.sitl.gazebo.transport import MessageFields
from lgflight.vehicle.config import LidarConfig

SCAN_FIELDS = ["header", "field", "point_step"]
FRAME_FIELDS = ["header", "width", "height", "step"]


def parse_time_s(message: MessageFields) -> float:
    stamp = message.get("header", {}).get("stamp", {})
    return int(stamp.get("sec", 0)) + stamp.get("nsec", 0) / 1e9


def encode_timestamp(time_s: float) -> MessageFields:
    seconds, microseconds = divmod(round(time_s * 1e6), 10**6)
    return {"sec": seconds, "nsec": microseconds * 1000}


def parse_position(odometry: MessageFields) -> Floats:
    position = odometry["pose"].get("position", {})
    return np.array([position.get(axis, 0.0) for axis in "xyz"], float)


def parse_attitude(odometry: MessageFields) -> Floats:
    """Return (3,) roll, pitch and yaw."""
    orientation = odometry["pose"].get("orientation", {})
    return np.array(quaternion_to_euler(orientation.get(part, 0.0) for part in "wxyz"))


def encode_vector(vector: Floats) -> MessageFields:
    return dict(zip("xyz", vector.tolist(), strict=True))


def parse_scan(cloud: MessageFields, data: bytes, lidar: LidarConfig) -> Scan:
    """Parse a PointCloudPacked, whose point layout differs between Gazebo releases."""
    offsets = {field["name"]: field.get("offset", 0) for field in cloud["field"]}
    point = np.dtype(
        {
            "names": list("xyz"),
            "formats": ["<f4"] * 3,
            "offsets": [offsets[axis] for axis in "xyz"],
            "itemsize": cloud["point_step"],
        }
    )
    packed = np.frombuffer(data, point)
    points_m = np.stack([packed[axis] for axis in "xyz"], axis=1)
    if lidar.blind_azimuths_deg:  # the Gazebo model has no struts that would block these rays
        points_m = points_m[
            lidar.compute_visibility_mask(np.arctan2(packed["y"], packed["x"]) * 180 / math.pi)
        ]
    return Scan.whole(parse_time_s(cloud), points_m)


def parse_frame(image: MessageFields, data: bytes) -> Frame:
    rows = np.frombuffer(data, np.uint8).reshape(image["height"], image["step"])
    return Frame(parse_time_s(image), rows[:, : 3 * image["width"]].reshape(len(rows), -1, 3))
