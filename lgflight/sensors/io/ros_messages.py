"""Converts ROS lidar messages to scans."""

from typing import Any

import numpy as np

from lgflight.core.records import SWEEP_WEDGE_COUNT, Scan
from lgflight.sensors.lidar.vlp16 import Vlp16ScanAssembler

_FLOAT_DTYPES = {7: "f4", 8: "f8"}  # by the datatype of sensor_msgs/PointField
_MIN_POINT_BYTES = 12  # three float32


def convert_point_cloud(message: Any) -> Scan:
    """Convert a sensor_msgs/PointCloud2."""
    fields = {field.name.lower(): field for field in message.fields}
    if not all(axis in fields and fields[axis].datatype in _FLOAT_DTYPES for axis in "xyz"):
        raise ValueError("a PointCloud2 lacks floating-point x, y and z fields")
    if not (message.height and message.width):
        return Scan.from_point_cloud(np.empty((0, 3)))
    required_bytes = message.height * message.width * max(message.point_step, _MIN_POINT_BYTES)
    if required_bytes > len(message.data):
        raise ValueError(
            f"a PointCloud2 has {len(message.data)} bytes of data; expected {required_bytes}"
        )
    byte_order = ">" if message.is_bigendian else "<"
    shape = message.height, message.width
    strides = message.row_step if message.height > 1 else 0, message.point_step
    coordinates = [
        np.ndarray(
            shape, byte_order + _FLOAT_DTYPES[field.datatype], message.data, field.offset, strides
        )
        for field in (fields["x"], fields["y"], fields["z"])
    ]
    return Scan.from_point_cloud(np.stack(coordinates, axis=-1).reshape(-1, 3).astype(np.float32))


def convert_laser_scan(message: Any) -> Scan:
    """Convert a sensor_msgs/LaserScan. Wedges outside its angular range are marked as lost."""
    ranges_m = np.array(message.ranges, np.float32)
    angles_rad = message.angle_min + message.angle_increment * np.arange(len(ranges_m))
    has_return = (ranges_m >= message.range_min) & (ranges_m < message.range_max)
    directions = np.stack([np.cos(angles_rad), np.sin(angles_rad), np.zeros_like(angles_rad)], 1)
    received_mask = np.zeros(SWEEP_WEDGE_COUNT, bool)
    if len(angles_rad):
        wedge_centres_rad = (np.arange(SWEEP_WEDGE_COUNT) + 0.5) * 2 * np.pi / SWEEP_WEDGE_COUNT
        field_of_view_rad = np.ptp(angles_rad) + abs(message.angle_increment) / 2
        received_mask = (wedge_centres_rad - angles_rad.min()) % (2 * np.pi) <= field_of_view_rad
    return Scan(0.0, directions[has_return] * ranges_m[has_return, None], received_mask)


def convert_velodyne_scan(message: Any) -> Scan:
    """Convert a velodyne_msgs/VelodyneScan to one scan, even if it exceeds a revolution."""
    assembler = Vlp16ScanAssembler()
    results = [assembler.add_packet(0.0, bytes(packet.data)) for packet in message.packets]
    scans = [scan for scan in (*results, assembler.flush()) if scan]
    if not scans:
        return Scan.from_point_cloud(np.empty((0, 3)))
    points_m = np.concatenate([scan.points_m for scan in scans])
    return Scan(0.0, points_m, np.any([scan.wedge_received_mask for scan in scans], axis=0))


CONVERTERS_BY_MESSAGE_TYPE = {
    "sensor_msgs/msg/PointCloud2": convert_point_cloud,
    "sensor_msgs/msg/LaserScan": convert_laser_scan,
    "velodyne_msgs/msg/VelodyneScan": convert_velodyne_scan,
}
