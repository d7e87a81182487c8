"""MAVLink 2 signing of encoded frames.

pymavlink signs only the messages that it encodes itself, and MAVSDK's frames need signing too.
"""

import hashlib
import hmac
import re
import threading
import time
from pathlib import Path

from lgflight.autopilot.mavlink.dialect import mavlink
from lgflight.core.errors import LgflightError
from lgflight.core.files import read_text

_FLAGS_INDEX = 2
_SOURCE_SLICE = slice(5, 7)  # system and component id
_MESSAGE_ID_SLICE = slice(7, 10)
_CRC_BYTES = 2
_TIMESTAMP_BYTES = 6
_DIGEST_BYTES = 6
_SIGNATURE_BYTES = 1 + _TIMESTAMP_BYTES + _DIGEST_BYTES
_EPOCH_S = 1_420_070_400  # 2015-01-01 as Unix time
_TIMESTAMP_UNITS_PER_S = 100_000
_LINK_ID = b"\x00"


def read_signing_key(path: Path) -> bytes:
    """Read a key of 64 hexadecimal digits, or else a passphrase whose SHA-256 is the key."""
    text = read_text(path, 1).strip()
    if not text:
        raise LgflightError(f"{path}: holds no signing key")
    is_hex = re.fullmatch("[0-9a-fA-F]{64}", text)
    return bytes.fromhex(text) if is_hex else hashlib.sha256(text.encode()).digest()


class Signer:
    def __init__(self, key: bytes) -> None:
        self._key, self._lock = key, threading.Lock()
        self._timestamp = 0
        self._latest_timestamps: dict[bytes, int] = {}  # by sender and link id

    def sign(self, frame: bytes) -> bytes:
        with self._lock:
            now = int((time.time() - _EPOCH_S) * _TIMESTAMP_UNITS_PER_S)
            self._timestamp = timestamp = max(self._timestamp + 1, now)
        signed_part = _set_flags(frame[:-_CRC_BYTES], mavlink.MAVLINK_IFLAG_SIGNED) + _LINK_ID
        signed_part += timestamp.to_bytes(_TIMESTAMP_BYTES, "little")
        return signed_part + self._compute_digest(signed_part)

    def verify(self, frame: bytes) -> bytes | None:
        """Return the frame without its signature, or None if it is unsigned, forged or replayed."""
        signed_part, digest = frame[:-_DIGEST_BYTES], frame[-_DIGEST_BYTES:]
        if not hmac.compare_digest(digest, self._compute_digest(signed_part)):
            return None
        stream = frame[_SOURCE_SLICE] + frame[-_SIGNATURE_BYTES:][:1]
        timestamp = int.from_bytes(signed_part[-_TIMESTAMP_BYTES:], "little")
        if timestamp <= self._latest_timestamps.get(stream, -1):
            return None
        self._latest_timestamps[stream] = timestamp
        with self._lock:  # without a real-time clock, our timestamps would be rejected as old
            self._timestamp = max(self._timestamp, timestamp)
        return _set_flags(frame[: -_SIGNATURE_BYTES - _CRC_BYTES], 0)

    def _compute_digest(self, signed_part: bytes) -> bytes:
        return hashlib.sha256(self._key + signed_part).digest()[:_DIGEST_BYTES]


def _set_flags(body: bytes, flags: int) -> bytes:
    """Return a header and payload with new incompatibility flags and the matching checksum."""
    body = body[:_FLAGS_INDEX] + bytes([flags]) + body[_FLAGS_INDEX + 1 :]
    message_class = mavlink.mavlink_map.get(int.from_bytes(body[_MESSAGE_ID_SLICE], "little"))
    crc = mavlink.x25crc(body[1:] + bytes([message_class.crc_extra if message_class else 0])).crc
    return body + crc.to_bytes(_CRC_BYTES, "little")
