"""Builds messages in Foxglove's protobuf schemas.

The coordinate frames form the chain `world`, `level`, `body`, `lidar`.
"""

from collections.abc import Iterable
from io import BytesIO
from typing import Any

import numpy as np
from foxglove_schemas_protobuf.CompressedImage_pb2 import CompressedImage
from foxglove_schemas_protobuf.FrameTransforms_pb2 import FrameTransforms
from foxglove_schemas_protobuf.ImageAnnotations_pb2 import ImageAnnotations
from foxglove_schemas_protobuf.Log_pb2 import Log
from foxglove_schemas_protobuf.PointCloud_pb2 import PointCloud
from foxglove_schemas_protobuf.PoseInFrame_pb2 import PoseInFrame
from PIL import Image

from lgflight.core.array_types import Floats
from lgflight.core.quaternions import euler_to_quaternion
from lgflight.core.records import Detection, Frame, State
from lgflight.logs.messages import EventEntry
from lgflight.vehicle.config import LidarConfig

ProtobufMessage = Any  # the generated classes have no type information

_POINT_FIELDS = [
    {"name": name, "offset": 4 * index, "type": "FLOAT32"} for index, name in enumerate("xyz")
]
_YELLOW = {"r": 1.0, "g": 0.9, "a": 1.0}
_UNIT_BOX_CORNERS = (-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)


def to_nanoseconds(time_s: float) -> int:
    """Convert to a timestamp, which is 0 if `time_s` is NaN or out of range."""
    return round(time_s * 1e9) if 0 < time_s < 2**32 else 0


def make_frame_transforms(state: State, lidar: LidarConfig | None) -> ProtobufMessage:
    roll, pitch, yaw = state.attitude_rad
    timestamp = _make_timestamp(state.time_s)
    chain: list[tuple[str, str, Any, Any]] = [
        ("world", "level", state.position_m, (0.0, 0.0, yaw)),
        ("level", "body", (0.0, 0.0, 0.0), (roll, pitch, 0.0)),
    ]
    if lidar:
        chain.append(("body", "lidar", lidar.position_m, np.radians(lidar.roll_pitch_yaw_deg)))
    return FrameTransforms(
        transforms=[
            {
                "timestamp": timestamp,
                "parent_frame_id": parent,
                "child_frame_id": child,
                "translation": _make_vector(offset_m),
                "rotation": _make_quaternion(*angles_rad),
            }
            for parent, child, offset_m, angles_rad in chain
        ]
    )


def make_pose(state: State) -> ProtobufMessage:
    pose = {
        "position": _make_vector(state.position_m),
        "orientation": _make_quaternion(*state.attitude_rad),
    }
    return PoseInFrame(timestamp=_make_timestamp(state.time_s), frame_id="world", pose=pose)


def make_point_cloud(time_s: float, frame_id: str, points_m: Floats) -> ProtobufMessage:
    """Encode (N, 3) `points_m` as float32."""
    return PointCloud(
        timestamp=_make_timestamp(time_s),
        frame_id=frame_id,
        pose={"orientation": {"w": 1.0}},
        point_stride=12,
        fields=_POINT_FIELDS,
        data=np.ascontiguousarray(points_m, "<f4").tobytes(),
    )


def make_compressed_image(
    frame: Frame, max_size_px: int, quality: int
) -> tuple[ProtobufMessage, float]:
    """Return the frame as a JPEG of at most `max_size_px` a side, and the scale factor applied."""
    image, jpeg = Image.fromarray(frame.pixels), BytesIO()
    image.thumbnail((max_size_px, max_size_px))
    image.save(jpeg, "JPEG", quality=quality)
    message = CompressedImage(
        timestamp=_make_timestamp(frame.time_s),
        frame_id="camera",
        data=jpeg.getvalue(),
        format="jpeg",
    )
    return message, image.width / frame.pixels.shape[1]


def make_box_annotations(
    time_s: float, detections: Iterable[Detection], scale: float
) -> ProtobufMessage:
    boxes = [
        {
            "timestamp": _make_timestamp(time_s),
            "type": "LINE_LOOP",
            "outline_color": _YELLOW,
            "thickness": 2,
            "points": [
                {"x": scale * (column + x * width), "y": scale * (row + y * height)}
                for x, y in _UNIT_BOX_CORNERS
            ],
        }
        for column, row, width, height, *_ in detections
    ]
    return ImageAnnotations(points=boxes)


def make_log_message(event: EventEntry) -> ProtobufMessage:
    level = "INFO" if event.is_nominal else "WARNING"
    text = f"{event.phase}: {event.reason}"
    return Log(timestamp=_make_timestamp(event.time_s), level=level, name="lgflight", message=text)


def _make_timestamp(time_s: float) -> dict[str, int]:
    return dict(zip(("seconds", "nanos"), divmod(to_nanoseconds(time_s), 10**9), strict=True))


def _make_vector(values: Iterable[float]) -> dict[str, float]:
    return dict(zip("xyz", values, strict=True))


def _make_quaternion(roll: float, pitch: float, yaw: float) -> dict[str, float]:
    return dict(zip("wxyz", euler_to_quaternion(roll, pitch, yaw), strict=True))
