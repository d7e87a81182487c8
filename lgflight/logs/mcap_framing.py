"""Finds the records of an MCAP file that may be corrupt, truncated or still being written.

The `mcap` library's readers raise at the first invalid record and cannot resume. This module does
only the framing and the resynchronization; the library decodes the records. It relies on
`LogWriter`'s layout: attachments first, then every message in a zstd chunk.
"""

import mmap
import struct
import zlib
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.records import Attachment, Chunk, McapRecord
from mcap.stream_reader import breakup_chunk
from mcap.writer import MCAP0_MAGIC
from zstandard import ZstdError, frame_content_size

from lgflight.core.files import MEGABYTE

# What decoding a corrupt record can raise.
RECORD_ERRORS = (
    McapError,
    ZstdError,
    ValueError,
    KeyError,
    OverflowError,
    struct.error,
    zlib.error,
)

_MAX_RECORD_BYTES = 128 * MEGABYTE  # compressed or not
_CRC_BYTES = 4
_RECORD_PREFIX = struct.Struct("<BQ")  # opcode, body length
_CHUNK_SIGNATURE = b"\x04\0\0\0zstd"  # a chunk's length-prefixed `compression` field
_CHUNK_SIGNATURE_OFFSET = 37  # from the start of the chunk's record
_TOP_LEVEL_OPCODES = (
    Opcode.HEADER,
    Opcode.ATTACHMENT,
    Opcode.CHUNK,
    Opcode.MESSAGE_INDEX,
    Opcode.DATA_END,
)


class AttachmentChecksumError(Exception):
    """An attachment's CRC does not match its content."""


class _RawRecord(NamedTuple):
    opcode: int
    body: bytes

    @property
    def byte_count(self) -> int:
        return _RECORD_PREFIX.size + len(self.body)


class McapScanner:
    """A read position in an MCAP file. Call `read_attachments` once, then `read_chunks`."""

    def __init__(self, path: Path) -> None:
        self.is_finished = False  # has the data end record been read?
        self._path = path
        self._offset = len(MCAP0_MAGIC)

    def read_attachments(self) -> dict[str, bytes]:
        """Return the leading attachments by name.

        Raises `AttachmentChecksumError`, or one of `RECORD_ERRORS`.
        """
        attachments: dict[str, bytes] = {}
        with self._path.open("rb") as file:
            if file.read(len(MCAP0_MAGIC)) != MCAP0_MAGIC:
                raise ValueError("the file does not start with the MCAP magic bytes")
            while record := self._peek_record(file):
                if record.opcode == Opcode.ATTACHMENT:
                    attachment = _decode_attachment(record.body)
                    attachments[attachment.name] = attachment.data
                elif record.opcode != Opcode.HEADER:
                    break
                self._offset += record.byte_count
        return attachments

    def read_chunks(self) -> Iterator[list[McapRecord] | None]:
        """Yield the records of each chunk, or None for each corrupt region that is skipped.

        Stops before an incomplete last record; the next call resumes there.
        """
        with self._path.open("rb") as file:
            while not self.is_finished:
                if (record := self._peek_record(file)) is None:
                    if (next_chunk_offset := self._find_next_chunk(file)) is None:
                        return
                    # The writer may have completed the record during the search.
                    if (record := self._peek_record(file)) is None:
                        self._offset = next_chunk_offset
                        yield None
                        continue
                self._offset += record.byte_count
                if record.opcode == Opcode.CHUNK:
                    yield _decode_chunk(record.body)
                elif record.opcode == Opcode.DATA_END:
                    self.is_finished = True

    def _peek_record(self, file: BinaryIO) -> _RawRecord | None:
        """Return the record at the read position, or None if it is incomplete or invalid."""
        file.seek(self._offset)
        if len(prefix := file.read(_RECORD_PREFIX.size)) < _RECORD_PREFIX.size:
            return None
        opcode, length = _RECORD_PREFIX.unpack(prefix)
        max_length = _CRC_BYTES if opcode == Opcode.DATA_END else _MAX_RECORD_BYTES
        if opcode not in _TOP_LEVEL_OPCODES or length > max_length:
            return None
        body = file.read(length)
        has_signature = body.startswith(
            _CHUNK_SIGNATURE, _CHUNK_SIGNATURE_OFFSET - _RECORD_PREFIX.size
        )
        if len(body) != length or has_signature != (opcode == Opcode.CHUNK):
            return None
        return _RawRecord(opcode, body)

    def _find_next_chunk(self, file: BinaryIO) -> int | None:
        """Return the offset of the first chunk that starts after the read position."""
        with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            index = content.find(_CHUNK_SIGNATURE, self._offset + _CHUNK_SIGNATURE_OFFSET + 1)
        return None if index < 0 else index - _CHUNK_SIGNATURE_OFFSET


def _decode_attachment(body: bytes) -> Attachment:
    if zlib.crc32(body[:-_CRC_BYTES]) != int.from_bytes(body[-_CRC_BYTES:], "little"):
        raise AttachmentChecksumError
    return Attachment.read(ReadDataStream(BytesIO(body)))


def _decode_chunk(body: bytes) -> list[McapRecord] | None:
    """Return the chunk's records, or None if it is corrupt or too large to decompress."""
    try:
        chunk = Chunk.read(ReadDataStream(BytesIO(body)))
        if chunk.compression != "zstd":
            return None
        frame_size = frame_content_size(chunk.data)  # negative if the frame does not state it
        if frame_size < 0 or max(frame_size, chunk.uncompressed_size) > _MAX_RECORD_BYTES:
            return None
        return breakup_chunk(chunk, validate_crc=True)
    except RECORD_ERRORS:
        return None
