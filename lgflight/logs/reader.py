"""Reads a flight log sequentially, whether it is complete, truncated or still being written."""

import json
import tomllib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from foxglove_schemas_protobuf.CompressedImage_pb2 import CompressedImage
from google.protobuf.message import DecodeError
from mcap.records import Channel, McapRecord, Message
from shapely.errors import ShapelyError

from lgflight.core.errors import LgflightError
from lgflight.core.files import check_file
from lgflight.core.step_record import StepRecord
from lgflight.logs.channels import (
    BUNDLE_ATTACHMENT,
    CAMERA_TOPIC,
    ENTRY_TYPES_BY_TOPIC,
    FIXED_TOPICS_BY_CHANNEL_ID,
    HEADER_ATTACHMENT,
    VEHICLE_ATTACHMENT,
)
from lgflight.logs.mcap_framing import RECORD_ERRORS, AttachmentChecksumError, McapScanner
from lgflight.logs.messages import FORMAT_VERSION, LogEntry, LogHeader, TickEntry
from lgflight.logs.replay_messages import InputEntry
from lgflight.vehicle.config import Vehicle

LOG_SUFFIX = ".mcap"
_MAX_LOG_SIZE_MB = 100_000
_DECODE_ERRORS = (*RECORD_ERRORS, DecodeError, ShapelyError)


class LoggedImage(NamedTuple):
    time_s: float
    jpeg: bytes


class ReplayStep(NamedTuple):
    """An `InputEntry` joined with its decision. It is yielded right after its `TickEntry`."""

    step_number: int
    step: StepRecord


LogItem = LogEntry | LoggedImage | ReplayStep


class LogReader:
    def __init__(self, path: Path) -> None:
        """Read the header, the vehicle and the bundle. Raise if `path` is not a flight log."""
        check_file(path, _MAX_LOG_SIZE_MB)
        self.path = path
        self.corrupt_chunk_count = 0
        self._scanner = McapScanner(path)
        self._topics_by_channel_id = dict(FIXED_TOPICS_BY_CHANNEL_ID)
        self._pending_input: InputEntry | None = None  # until its TickEntry is read
        try:
            attachments = self._scanner.read_attachments()
            if (version := json.loads(attachments[HEADER_ATTACHMENT])["version"]) > FORMAT_VERSION:
                raise LgflightError(
                    f"{path}: format version {version} needs a newer lgflight; "
                    f"this one reads up to version {FORMAT_VERSION}"
                )
            self.header = LogHeader.model_validate_json(attachments[HEADER_ATTACHMENT])
            vehicle_table = tomllib.loads(attachments[VEHICLE_ATTACHMENT].decode())
            self.vehicle = Vehicle.parse(vehicle_table, path)
            self.bundle_bytes = attachments[BUNDLE_ATTACHMENT]
        except AttachmentChecksumError:
            raise LgflightError(
                f"{path}: the attached header, vehicle or policy is corrupt (CRC mismatch)"
            ) from None
        except (*_DECODE_ERRORS, TypeError, RecursionError):
            raise LgflightError(
                f"{path}: not a log written by lgflight, or truncated before its first tick"
            ) from None

    @property
    def is_finished(self) -> bool:
        """Whether `read` has reached the end of a log that was closed properly."""
        return self._scanner.is_finished

    def read(self, item_types: Collection[type]) -> Iterator[LogItem]:
        """Yield the items of `item_types`, skipping and counting corrupt chunks.

        Stops before an incomplete last record; the next call resumes there.
        """
        decoded_types = set(item_types)
        if ReplayStep in item_types:
            decoded_types |= {TickEntry, InputEntry}
        for records in self._scanner.read_chunks():
            items = None if records is None else self._decode_records(records, decoded_types)
            if items is None:
                self.corrupt_chunk_count += 1
                self._pending_input = None
            else:
                yield from (item for item in items if type(item) in item_types)

    def _decode_records(
        self, records: list[McapRecord], item_types: Collection[type]
    ) -> list[LogItem] | None:
        """Return the items of one chunk, or None if any of its messages is invalid."""
        items: list[LogItem] = []
        try:
            for record in records:
                if isinstance(record, Channel):
                    self._topics_by_channel_id[record.id] = record.topic
                elif isinstance(record, Message):
                    items += self._decode_message(record, item_types)
        except _DECODE_ERRORS:
            return None
        return items

    def _decode_message(self, message: Message, item_types: Collection[type]) -> Iterator[LogItem]:
        topic = self._topics_by_channel_id.get(message.channel_id, "")
        if topic == CAMERA_TOPIC and LoggedImage in item_types:
            image = CompressedImage.FromString(message.data)
            yield LoggedImage(image.timestamp.ToNanoseconds() / 1e9, image.data)
        entry_type = ENTRY_TYPES_BY_TOPIC.get(topic)
        if entry_type is None or entry_type not in item_types:
            return
        entry = entry_type.model_validate_json(message.data)
        yield entry
        inputs = self._pending_input
        self._pending_input = entry if isinstance(entry, InputEntry) else None
        if inputs and isinstance(entry, TickEntry) and (decision := entry.to_decision()):
            yield ReplayStep(inputs.step_number, inputs.to_step(decision))


def find_logs(directory: Path) -> list[Path]:
    """Return the logs in `directory` and its subdirectories, sorted by path."""
    return sorted(path for path in directory.rglob("*") if path.suffix.lower() == LOG_SUFFIX)
