"""UDP and serial ports, and the MAVLink codec on top of one."""

import select
import socket
import threading
import time
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import serial

from lgflight.autopilot.mavlink.dialect import mavlink
from lgflight.autopilot.mavlink.signing import Signer
from lgflight.core.errors import LgflightError

Message = Any  # pymavlink generates a class for each message type
Address = tuple[str, int]  # a host and a UDP port

_MAX_DATAGRAM_BYTES = 65_535
_WRITE_TIMEOUT_S = 0.05
_MIN_BAUD_RATE = 57_600


class UdpPort:
    """`udpin://HOST:PORT` binds, and talks to the first sender; `udpout://HOST:PORT` connects."""

    def __init__(self, url: str) -> None:
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        self._poller = select.poll()
        self._poller.register(self._socket, select.POLLIN)
        self._peer: Address | None = None
        try:
            parts = urlsplit(url)
            if parts.scheme not in ("udpin", "udpout") or parts.port is None:
                raise ValueError(
                    "expected udpin://HOST:PORT, udpout://HOST:PORT or serial://DEVICE:BAUD"
                )
            address = socket.gethostbyname(parts.hostname or "127.0.0.1"), parts.port
            if parts.scheme == "udpin":
                self._socket.bind(address)
            else:
                self._socket.connect(address)
                self._peer = address
        except (OSError, ValueError) as error:
            self._socket.close()
            raise LgflightError(f"cannot open {url}: {error}") from None

    @property
    def local_port(self) -> int:
        return int(self._socket.getsockname()[1])

    def read(self, timeout_s: float = 0.0) -> bytes:
        """Return one datagram from the peer, or no bytes after `timeout_s`."""
        if self._poller.poll(timeout_s * 1000):
            with suppress(BlockingIOError, ConnectionError):
                data, sender = self._socket.recvfrom(_MAX_DATAGRAM_BYTES)
                self._peer = self._peer or sender
                if sender == self._peer:
                    return data
        return b""

    def write(self, data: bytes) -> None:
        """Send a datagram. A send error counts as packet loss, which the timeouts detect."""
        if self._peer:
            with suppress(OSError):
                self._socket.sendto(data, self._peer)

    def close(self) -> None:
        self._socket.close()


class SerialPort:
    """`serial://DEVICE:BAUD`."""

    def __init__(self, url: str) -> None:
        device, _, baud_rate = url.partition("://")[2].rpartition(":")
        if not (device and baud_rate.isdecimal()):
            raise LgflightError(f"cannot open {url}: expected serial://DEVICE:BAUD")
        if int(baud_rate) < _MIN_BAUD_RATE:
            raise LgflightError(f"cannot open {url}: flying needs {_MIN_BAUD_RATE} baud or more")
        try:
            self._serial = serial.Serial(
                device, int(baud_rate), timeout=0, write_timeout=_WRITE_TIMEOUT_S, exclusive=True
            )
        except (OSError, OverflowError, ValueError) as error:
            # pyserial raises the same type for a failed lock, and only its text differs.
            is_locked = "lock" in str(error)
            cause = "another program has it" if is_locked else error.__context__ or error
            raise LgflightError(f"cannot open {url}: {cause}") from None

    def read(self, timeout_s: float = 0.0) -> bytes:
        """Return the bytes that have arrived, or none after `timeout_s`."""
        try:
            select.select([self._serial], [], [], timeout_s)
            return self._serial.read(self._serial.in_waiting or 1)
        except OSError:  # unplugged, which the timeouts detect
            time.sleep(timeout_s)
            return b""

    def write(self, data: bytes) -> None:
        with suppress(OSError):
            self._serial.write(data)

    def close(self) -> None:
        self._serial.close()


Port = UdpPort | SerialPort


def open_port(url: str) -> Port:
    return SerialPort(url) if url.lower().startswith("serial:") else UdpPort(url)


class MavlinkChannel:
    """Encodes and decodes the messages of one MAVLink component. Any thread may send."""

    def __init__(
        self, port: Port, system_id: int, component_id: int, key: bytes | None = None
    ) -> None:
        """With a `key`, sign every outgoing frame and reject every frame not signed with it."""
        self.bad_byte_count = 0
        self.rejected_frame_count = 0
        self._port = port
        self._signer = Signer(key) if key else None
        self._codec = mavlink.MAVLink(self, system_id, component_id)
        self._codec.robust_parsing = True
        self._send_lock = threading.RLock()

    def set_system_id(self, system_id: int) -> None:
        self._codec.srcSystem = system_id

    def send(self, message_type: str, *fields: Any, **named_fields: Any) -> None:
        with self._send_lock:
            getattr(self._codec, f"{message_type.lower()}_send")(*fields, **named_fields)

    def write(self, frame: bytes) -> None:
        with self._send_lock:  # frames must leave in the order of their signatures' timestamps
            self._port.write(self._signer.sign(bytes(frame)) if self._signer else frame)

    def parse(self, data: bytes) -> list[tuple[Message, bytes]]:
        """Return each valid message, with its frame stripped of any signature."""
        messages = []
        for message in self._codec.parse_buffer(data) or ():
            frame = bytes(message.get_msgbuf())
            if message.get_type() == "BAD_DATA":
                self.bad_byte_count += len(frame)
            elif unsigned_frame := self._signer.verify(frame) if self._signer else frame:
                messages.append((message, unsigned_frame))
            else:
                self.rejected_frame_count += 1
        return messages
