"""Livox Mid-360 driver and packet decoding. The packet layouts are those of Livox-SDK2."""

import binascii
import socket
import struct
import time
from contextlib import suppress

import numpy as np

from lgflight.core.records import SWEEP_WEDGE_COUNT, TICK_S, Scan
from lgflight.sensors.driver import UdpDriver
from lgflight.vehicle.config import LidarConfig

DATA_PORT = 56301  # on the host
COMMAND_PORT = 56100  # on the lidar
_SOURCE_PORT = 56300  # on the lidar, for point data

# Duration from the first point to the last, point count, data type, first point's timestamp in ns.
_DATA_HEADER = struct.Struct("<3xHH3xB17xQ")
_DURATION_UNIT_NS = 100
_POINT_DTYPE = np.dtype([("xyz_mm", "<i4", 3), ("reflectivity", "u1"), ("tag", "u1")])
_DATA_TYPE_CARTESIAN_MM = 1
_SCAN_DURATION_NS = round(TICK_S * 1e9)
_MIN_COVERAGE = 0.85  # the fraction of a scan's duration that its packets must cover

_START_OF_FRAME = 0xAA
_COMMAND_HEADER_BYTES = 24
_COMMAND_SET_PARAMETERS = 0x0100
_KEY_DATA_TYPE = 0x0000
_KEY_DATA_DESTINATION = 0x0006
_KEY_WORK_MODE = 0x001A
_WORK_MODE_SAMPLING = 1
_COMMAND_RETRY_INTERVAL_S = 1.0


class Mid360ScanAssembler:
    """Assembles one scan per `TICK_S`.

    The scan pattern is non-repetitive, so the directions of a lost packet are unknown. A small loss
    only reduces the density. Below `_MIN_COVERAGE`, every wedge is marked as lost.
    """

    def __init__(self) -> None:
        self._points_mm: list[np.ndarray] = []  # one array per packet
        self._stamps_ns: list[int] = []  # one per packet
        self._covered_ns = 0
        self._arrival_time_s = 0.0  # of the latest packet

    def add_packet(self, time_s: float, payload: bytes) -> Scan | None:
        if len(payload) <= _DATA_HEADER.size:
            raise ValueError(f"{len(payload)} bytes is too short for a Mid-360 data packet")
        duration, point_count, data_type, stamp_ns = _DATA_HEADER.unpack_from(payload)
        expected_size = _DATA_HEADER.size + point_count * _POINT_DTYPE.itemsize
        if data_type != _DATA_TYPE_CARTESIAN_MM or len(payload) != expected_size:
            raise ValueError("not a Mid-360 packet of Cartesian points in millimetres")
        # A timestamp that does not increase means a clock reset or a duplicated packet.
        continues_scan = (
            self._stamps_ns
            and self._stamps_ns[-1] < stamp_ns < self._stamps_ns[0] + _SCAN_DURATION_NS
        )
        scan = None if continues_scan else self.flush()
        points = np.frombuffer(payload, _POINT_DTYPE, offset=_DATA_HEADER.size)
        self._points_mm.append(points["xyz_mm"])
        self._stamps_ns.append(stamp_ns)
        self._covered_ns += _DURATION_UNIT_NS * duration
        self._arrival_time_s = time_s
        return scan

    def flush(self) -> Scan | None:
        if not self._stamps_ns:
            return None
        points_m = np.concatenate(self._points_mm).astype(np.float32) / 1000
        packet_elapsed_s = [(stamp_ns - self._stamps_ns[0]) / 1e9 for stamp_ns in self._stamps_ns]
        elapsed_s = np.repeat(packet_elapsed_s, [len(points) for points in self._points_mm])
        is_covered = self._covered_ns >= _MIN_COVERAGE * _SCAN_DURATION_NS
        received_mask = np.full(SWEEP_WEDGE_COUNT, is_covered)
        stamp_s = self._stamps_ns[-1] / 1e9
        self._points_mm, self._stamps_ns, self._covered_ns = [], [], 0
        return Scan.from_sweep(self._arrival_time_s, points_m, received_mask, elapsed_s, stamp_s)


class Mid360Driver(UdpDriver):
    """While no scans arrive, periodically commands the lidar to stream to this host."""

    def __init__(self, lidar: LidarConfig) -> None:
        super().__init__(lidar, Mid360ScanAssembler(), DATA_PORT)
        self._next_command_time_s = time.monotonic() + 2 * TICK_S
        self._sequence_number = 0

    def read(self) -> Scan | None:
        if scan := super().read():
            self._next_command_time_s = time.monotonic() + _COMMAND_RETRY_INTERVAL_S
        elif time.monotonic() > self._next_command_time_s:
            self._next_command_time_s = time.monotonic() + _COMMAND_RETRY_INTERVAL_S
            self._send_start_command()
        return scan

    def _send_start_command(self) -> None:
        self._sequence_number += 1
        with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as command_socket:
            command_socket.connect((self.address, COMMAND_PORT))
            host, _ = command_socket.getsockname()
            command_socket.send(_encode_start_command(host, self.port, self._sequence_number))


def _encode_start_command(host: str, port: int, sequence_number: int) -> bytes:
    """Return the command that starts sampling, with the points sent to `host` and `port`."""
    parameters = {
        _KEY_DATA_DESTINATION: socket.inet_aton(host) + struct.pack("<HH", port, _SOURCE_PORT),
        _KEY_DATA_TYPE: bytes([_DATA_TYPE_CARTESIAN_MM]),
        _KEY_WORK_MODE: bytes([_WORK_MODE_SAMPLING]),
    }
    body = struct.pack("<H2x", len(parameters))
    for key, value in parameters.items():
        body += struct.pack("<HH", key, len(value)) + value
    length = _COMMAND_HEADER_BYTES + len(body)
    header = struct.pack(
        "<BxHIH8x", _START_OF_FRAME, length, sequence_number & 0xFFFF, _COMMAND_SET_PARAMETERS
    )
    checksums = struct.pack("<HI", binascii.crc_hqx(header, 0xFFFF), binascii.crc32(body))
    return header + checksums + body
