"""The lidar driver interface.

To support another lidar, subclass `LidarDriver` and register the class in the entry-point group
`lgflight.lidars`.
"""

import ipaddress
import socket
import struct
from abc import ABC, abstractmethod
from contextlib import suppress
from importlib import metadata
from typing import Protocol

from lgflight.core.clock import SYSTEM_CLOCK, Clock
from lgflight.core.errors import LgflightError
from lgflight.core.records import Scan
from lgflight.vehicle.config import LidarConfig

READ_TIMEOUT_S = 0.05
MAX_DATAGRAM_BYTES = 65_535

_ENTRY_POINT_GROUP = "lgflight.lidars"
_RECEIVE_BUFFER_BYTES = 8 * 2**20  # the kernel may cap it at a lower value
_SO_TIMESTAMP = 29  # Linux's socket option
_TIMEVAL = struct.Struct("ll")  # seconds and microseconds
_ANCILLARY_BUFFER_BYTES = 64


class LidarDriver(ABC):
    bad_packets = 0  # the count of rejected packets
    computer_clock: Clock = SYSTEM_CLOCK  # stamps the scans; a lockstep test replaces it

    def __init__(self, lidar: LidarConfig) -> None:
        """Open the sensor, or raise LgflightError."""
        self.lidar = lidar

    @abstractmethod
    def read(self) -> Scan | None:
        """Wait for data for up to `READ_TIMEOUT_S`, and return a scan if one is complete.

        The scan's `time_s` is `time.monotonic()` at its end. If its `stamp_s` is set, the reader
        also compensates for transport delay.
        """

    def close(self) -> None:  # noqa: B027
        """Release the sensor."""


class ScanAssembler(Protocol):
    """Accumulates one lidar's packets into scans."""

    def add_packet(self, time_s: float, payload: bytes) -> Scan | None:
        """Add a packet that arrived at `time_s`, and return a scan if it completes one.

        Raises ValueError if `payload` is not a data packet.
        """

    def flush(self) -> Scan | None:
        """Return the partial scan, if any, and start a new one."""


class UdpDriver(LidarDriver):
    """Receives UDP packets, and accepts only those from `lidar.address`.

    Binds to loopback if that address is loopback, and otherwise to every interface.
    """

    def __init__(self, lidar: LidarConfig, assembler: ScanAssembler, default_port: int) -> None:
        super().__init__(lidar)
        self.assembler = assembler
        self.port = lidar.port or default_port
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        try:
            self.address = socket.gethostbyname(lidar.address)
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER_BYTES)
            # The kernel's arrival timestamps show how long each packet was queued in that buffer.
            self._socket.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMP, 1)
            self._socket.settimeout(READ_TIMEOUT_S)
            # A VLP-16 broadcasts, and a socket bound to one address receives no broadcasts.
            is_loopback = ipaddress.ip_address(self.address).is_loopback
            self._socket.bind(("127.0.0.1" if is_loopback else "", self.port))
        except (OSError, UnicodeError) as error:
            self._socket.close()
            raise LgflightError(
                f"cannot listen to the lidar {lidar.address} on UDP port {self.port}: {error}"
            ) from None

    def read(self) -> Scan | None:
        try:
            payload, ancillary_data, _, (sender_address, _) = self._socket.recvmsg(
                MAX_DATAGRAM_BYTES, _ANCILLARY_BUFFER_BYTES
            )
        except TimeoutError:
            return None
        seconds, microseconds = _TIMEVAL.unpack(ancillary_data[0][2])
        queue_delay_s = max(
            self.computer_clock.get_unix_time_s() - seconds - microseconds / 1e6, 0.0
        )
        arrival_time_s = self.computer_clock.get_monotonic_s() - queue_delay_s
        if sender_address == self.address:
            with suppress(ValueError):
                return self.assembler.add_packet(arrival_time_s, payload)
        self.bad_packets += 1
        return None

    def close(self) -> None:
        self._socket.close()


def open_driver(lidar: LidarConfig) -> LidarDriver:
    """Open the driver whose entry point is named by `lidar.driver`, in any letter case."""
    entry_points = {
        entry_point.name.lower(): entry_point
        for entry_point in metadata.entry_points(group=_ENTRY_POINT_GROUP)
    }
    name = (lidar.driver or "").strip().lower()
    if name not in entry_points:
        setting = repr(lidar.driver) if lidar.driver else "not set"
        choices = ", ".join(sorted(entry_points))
        raise LgflightError(f"lidar.driver is {setting}; choose among {choices}")
    return entry_points[name].load()(lidar)
