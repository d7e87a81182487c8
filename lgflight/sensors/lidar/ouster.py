"""Ouster driver and packet decoding. Scans contain the first return, in the sensor frame."""

from http.client import HTTPException
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np

from lgflight.core.errors import LgflightError, require_extra
from lgflight.core.files import MEGABYTE, read_text
from lgflight.core.records import SWEEP_WEDGE_COUNT, Scan, compute_wedge_index
from lgflight.sensors.driver import UdpDriver
from lgflight.vehicle.config import LidarConfig

DATA_PORT = 7502
MAX_METADATA_SIZE_MB = 10

_HTTP_TIMEOUT_S = 5.0
_FAR_RANGE_MM = 100_000  # at which a beam's offset from the sensor's origin is negligible


class OusterScanAssembler:
    """Assembles one scan per frame. A wedge with a missing column is marked as lost."""

    def __init__(self, metadata: str, source: object) -> None:
        """Parse `metadata`, the sensor's JSON with the packet layout and the beam angles.

        `source` names its origin in error messages.
        """
        with require_extra("ouster"):
            from ouster.sdk import core
        try:
            info = core.SensorInfo(metadata)
            self._packet_format = core.PacketFormat(info)
            self._ranges_to_points = core.XYZLutFloat(info, False)
        except (RuntimeError, ValueError) as error:
            raise LgflightError(f"{source}: not valid Ouster metadata: {error}") from None
        self.packet_bytes: int = self._packet_format.lidar_packet_size
        self.port: int = info.config.udp_port_lidar or DATA_PORT
        self._column_header = core.ColHeader
        self._serial_number = int(info.sn)
        window_start, window_end = info.format.column_window
        # The azimuth window may wrap around the end of the frame.
        self._last_column = window_end if window_start <= window_end else info.w - 1
        self._has_mode_mismatch = False

        self._frame_id = -1
        self._arrival_time_s = 0.0  # of the latest packet
        self._ranges_mm = np.zeros((info.h, info.w), np.uint32)
        self._stamps_ns = np.zeros(info.w, np.int64)
        self._column_received_mask = np.zeros(info.w, bool)

        # The beams of a column differ in azimuth by several degrees, so each wedge depends on
        # several columns. The mask has shape (columns, wedges).
        far_points_m = self._ranges_to_points(np.full_like(self._ranges_mm, _FAR_RANGE_MM))
        x, y, _ = far_points_m.transpose(2, 0, 1)
        self._column_wedge_mask = np.zeros((info.w, SWEEP_WEDGE_COUNT), bool)
        self._column_wedge_mask[np.arange(info.w), compute_wedge_index(x, y)] = True

    def add_packet(self, time_s: float, payload: bytes) -> Scan | None:
        if len(payload) != self.packet_bytes:
            raise ValueError(
                f"a packet has {len(payload)} bytes, but the metadata gives {self.packet_bytes}"
            )
        packet = np.frombuffer(payload, np.uint8)
        packet_format, header = self._packet_format, self._column_header
        valid_mask = packet_format.packet_header(header.STATUS, packet) & 1 == 1
        columns = packet_format.packet_header(header.MEASUREMENT_ID, packet)[valid_mask]

        # The packet size is the same in every mode, and wrong metadata would rotate every point.
        serial_number = packet_format.prod_sn(packet)
        if serial_number and self._serial_number and serial_number != self._serial_number:
            raise ValueError(
                f"a packet has serial number {serial_number}, but the metadata has "
                f"{self._serial_number}"
            )
        if (columns >= len(self._column_received_mask)).any():
            self._has_mode_mismatch = True
        if self._has_mode_mismatch:
            raise ValueError(
                f"the lidar is in another mode than the metadata's, which has "
                f"{len(self._column_received_mask)} columns"
            )

        frame_id = packet_format.frame_id(packet)
        scan = self.flush() if frame_id != self._frame_id else None
        self._frame_id, self._arrival_time_s = frame_id, time_s
        self._ranges_mm[:, columns] = packet_format.packet_field("RANGE", packet)[:, valid_mask]
        self._stamps_ns[columns] = packet_format.packet_header(header.TIMESTAMP, packet)[valid_mask]
        self._column_received_mask[columns] = True
        return scan or (self.flush() if self._last_column in columns else None)

    def flush(self) -> Scan | None:
        column_mask = self._column_received_mask
        if self._has_mode_mismatch or not column_mask.any():
            return None
        points_m = self._ranges_to_points(self._ranges_mm).reshape(-1, 3)  # zero for no return
        wedge_mask = ~self._column_wedge_mask[~column_mask].any(axis=0)
        received_stamps_ns = self._stamps_ns[column_mask]
        column_elapsed_ns = np.where(column_mask, self._stamps_ns - received_stamps_ns.min(), 0)
        elapsed_s = np.tile((column_elapsed_ns / 1e9).astype(np.float32), len(self._ranges_mm))
        stamp_s = int(received_stamps_ns.max()) / 1e9
        self._ranges_mm[:] = 0
        self._column_received_mask[:] = False
        return Scan.from_sweep(self._arrival_time_s, points_m, wedge_mask, elapsed_s, stamp_s)


class OusterDriver(UdpDriver):
    """Receives only: the sensor must already be configured to stream to this host."""

    def __init__(self, lidar: LidarConfig) -> None:
        source = lidar.metadata or f"http://{lidar.address}/api/v1/sensor/metadata"
        assembler = OusterScanAssembler(_read_metadata(source), source)
        super().__init__(lidar, assembler, assembler.port)


def _read_metadata(source: str) -> str:
    """Return the JSON text at `source`, a path or a URL."""
    if "://" not in source:
        return read_text(Path(source), MAX_METADATA_SIZE_MB)
    if "@" in source:
        raise LgflightError("lidar.metadata: the URL must not contain a user name or password")
    try:
        with build_opener(ProxyHandler({})).open(source, timeout=_HTTP_TIMEOUT_S) as response:
            return response.read(MAX_METADATA_SIZE_MB * MEGABYTE).decode(errors="replace")
    except (HTTPException, OSError, ValueError) as error:
        raise LgflightError(f"cannot fetch the Ouster metadata from {source}: {error}") from None
