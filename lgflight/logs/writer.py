"""Encodes a flight as an MCAP file."""

import json
from dataclasses import dataclass
from typing import IO, Any, NamedTuple, cast

from foxglove_schemas_protobuf.CompressedImage_pb2 import CompressedImage
from mcap.writer import Writer
from mcap_protobuf.schema import register_schema

from lgflight.core.array_types import Floats
from lgflight.core.records import Frame, Scan
from lgflight.core.step_record import Status
from lgflight.logs import foxglove
from lgflight.logs.channels import (
    BUNDLE_ATTACHMENT,
    CAMERA_TOPIC,
    ENTRY_TYPES_BY_TOPIC,
    HEADER_ATTACHMENT,
    VEHICLE_ATTACHMENT,
)
from lgflight.logs.messages import EventEntry, LogEntry, LogHeader, TickEntry
from lgflight.logs.replay_messages import InputEntry
from lgflight.logs.retrying_file import RetryingFile
from lgflight.vehicle.config import Vehicle


class _JpegSettings(NamedTuple):
    max_size_px: int  # of the longer side
    quality: int


_THUMBNAIL_JPEG = _JpegSettings(max_size_px=320, quality=70)
_FULL_SIZE_JPEG = _JpegSettings(max_size_px=8192, quality=90)


@dataclass(frozen=True, slots=True)
class TickSnapshot:
    """A tick to write, with the point cloud and image that were selected for it."""

    status: Status
    unix_s: float
    step_number: int  # of `status.step`
    include_downsampled_cloud: bool = False
    scan: Scan | None = None  # written at full resolution
    image: Frame | None = None


class LogWriter:
    def __init__(
        self,
        header: LogHeader,
        vehicle: Vehicle,
        bundle_bytes: bytes,
        sector_directions: Floats,
        full_log: bool,
        file: RetryingFile,
    ) -> None:
        """Write the attachments and register the fixed channels.

        `sector_directions` is (32, 3), in the level frame. `full_log` keeps images at full size.
        """
        self._mcap = Writer(cast(IO[Any], file))
        self._channel_ids: dict[str, int] = {}  # by topic
        self._lidar = vehicle.lidar
        self._sector_directions = sector_directions
        self._jpeg_settings = _FULL_SIZE_JPEG if full_log else _THUMBNAIL_JPEG

        self._mcap.start(library="lgflight")
        for name, media_type, data in (
            (HEADER_ATTACHMENT, "application/json", header.encode()),
            (VEHICLE_ATTACHMENT, "application/toml", vehicle.to_toml().encode()),
            (BUNDLE_ATTACHMENT, "application/zip", bundle_bytes),
        ):
            self._mcap.add_attachment(0, 0, name, media_type, data)
        for topic, entry_type in ENTRY_TYPES_BY_TOPIC.items():
            self._register_json_channel(topic, entry_type)
        self._register_protobuf_channel(CAMERA_TOPIC, CompressedImage)

    def add_entry(self, entry: LogEntry, time_s: float) -> None:
        self._add_message(f"/{entry.topic}", time_s, entry.encode())
        if isinstance(entry, EventEntry):
            self._add_protobuf("/log", time_s, foxglove.make_log_message(entry))

    def add_tick_snapshot(self, snapshot: TickSnapshot) -> None:
        status, step = snapshot.status, snapshot.status.step
        time_s = status.state.time_s
        if step:
            self.add_entry(InputEntry.from_step(step, snapshot.step_number), time_s)
        self.add_entry(TickEntry.from_status(status, snapshot.unix_s), time_s)

        # Foxglove positions a cloud by the transform at the cloud's own timestamp.
        state = step.state if step else status.state
        if state.is_finite():
            self._add_protobuf("/tf", time_s, foxglove.make_frame_transforms(state, self._lidar))
            self._add_protobuf("/pose", time_s, foxglove.make_pose(state))
        if step and (processed_scan := step.processed_scan):
            ranges_m = processed_scan.sectors_m
            endpoints_m = (self._sector_directions * ranges_m[:, None])[ranges_m > 0]
            cloud = foxglove.make_point_cloud(state.time_s, "level", endpoints_m)
            self._add_protobuf("/sectors", time_s, cloud)
            if snapshot.include_downsampled_cloud:
                cloud = foxglove.make_point_cloud(state.time_s, "level", processed_scan.returns_m)
                self._add_protobuf("/cloud", time_s, cloud)
        if scan := snapshot.scan:
            cloud = foxglove.make_point_cloud(scan.time_s, "lidar", scan.get_valid_points())
            self._add_protobuf("/cloud", time_s, cloud)
        if (frame := snapshot.image) and step and step.sighting:
            image, scale = foxglove.make_compressed_image(frame, *self._jpeg_settings)
            self._add_protobuf(CAMERA_TOPIC, time_s, image)
            boxes = foxglove.make_box_annotations(frame.time_s, step.sighting.detections, scale)
            self._add_protobuf("/detections", time_s, boxes)

    def flush(self) -> None:
        """End the current chunk and flush the file."""
        self._mcap.flush()  # type: ignore[no-untyped-call]

    def finish(self) -> None:
        """Write the summary section and the footer."""
        self._mcap.finish()  # type: ignore[no-untyped-call]

    def _register_json_channel(self, topic: str, entry_type: type[LogEntry]) -> None:
        schema = json.dumps(entry_type.build_json_schema()).encode()
        schema_id = self._mcap.register_schema(entry_type.schema_name, "jsonschema", schema)
        self._channel_ids[topic] = self._mcap.register_channel(topic, "json", schema_id)

    def _register_protobuf_channel(self, topic: str, message_type: type) -> None:
        schema_id = register_schema(self._mcap, message_type)
        self._channel_ids[topic] = self._mcap.register_channel(topic, "protobuf", schema_id)

    def _add_protobuf(self, topic: str, time_s: float, message: foxglove.ProtobufMessage) -> None:
        if topic not in self._channel_ids:
            self._register_protobuf_channel(topic, type(message))
        self._add_message(topic, time_s, message.SerializeToString())

    def _add_message(self, topic: str, time_s: float, data: bytes) -> None:
        timestamp_ns = foxglove.to_nanoseconds(time_s)
        self._mcap.add_message(self._channel_ids[topic], timestamp_ns, data, timestamp_ns)
