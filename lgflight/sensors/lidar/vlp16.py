"""Velodyne VLP-16 driver and packet decoding."""

import struct

import numpy as np
import velodyne_decoder

from lgflight.core.records import SWEEP_WEDGE_COUNT, Scan
from lgflight.sensors.driver import UdpDriver
from lgflight.vehicle.config import LidarConfig

DATA_PORT = 2368
AZIMUTH_UNITS_PER_REVOLUTION = 36_000  # azimuths are in hundredths of a degree, clockwise
BLOCKS_PER_PACKET = 12
BLOCK_FLAG = b"\xff\xee"
PRODUCT_IDS = (0x22, 0x24)  # VLP-16 and VLP-16 Hi-Res

_PAYLOAD_BYTES = 1206
_BLOCK_AZIMUTHS = struct.Struct("<" + "2xH96x" * BLOCKS_PER_PACKET)
_TIMESTAMP_US = struct.Struct("<1200xI")  # since the top of the hour
_MAX_SCAN_DURATION_S = 0.25  # a revolution takes 0.2 s at the minimum rotation rate
_MAX_PACKETS_PER_SCAN = 1000  # dual-return mode sends 302 at the minimum rotation rate
_TIME_COLUMN = 4  # in the decoder's point array


def is_data_packet(payload: bytes) -> bool:
    return len(payload) == _PAYLOAD_BYTES and payload.startswith(BLOCK_FLAG)


class Vlp16ScanAssembler:
    """Assembles one scan per revolution. A wedge that no packet covered is marked as lost."""

    def __init__(self) -> None:
        config = velodyne_decoder.Config(
            min_range=0.01, max_range=1000, timestamp_first_packet=True
        )
        self._decoder = velodyne_decoder.ScanDecoder(config)
        self._packets: list[tuple[float, bytes]] = []  # arrival time and payload
        self._previous_azimuth = 0
        self._swept_azimuth = 0  # since the first packet of the scan

    def add_packet(self, time_s: float, payload: bytes) -> Scan | None:
        if not is_data_packet(payload):
            raise ValueError("not a VLP-16 data packet")
        if payload[-1] not in PRODUCT_IDS:
            raise ValueError(f"a packet is from another Velodyne model, ID {payload[-1]:#04x}")
        azimuth = int.from_bytes(payload[2:4], "little")
        scan = None
        if self._packets:
            self._swept_azimuth += (azimuth - self._previous_azimuth) % AZIMUTH_UNITS_PER_REVOLUTION
            if (
                self._swept_azimuth >= AZIMUTH_UNITS_PER_REVOLUTION
                or abs(time_s - self._packets[0][0]) > _MAX_SCAN_DURATION_S
                or len(self._packets) >= _MAX_PACKETS_PER_SCAN
            ):
                scan = self.flush()
        self._packets.append((time_s, payload))
        self._previous_azimuth = azimuth
        return scan

    def flush(self) -> Scan | None:
        packets, self._packets, self._swept_azimuth = self._packets, [], 0
        if not packets:
            return None
        packet_vector = velodyne_decoder.PacketVector(
            [velodyne_decoder.VelodynePacket(*packet) for packet in packets]
        )
        try:
            _, points = self._decoder.decode(packet_vector, False)
        except RuntimeError as error:
            raise ValueError(error) from None

        azimuths = np.array([_BLOCK_AZIMUTHS.unpack_from(payload) for _, payload in packets])
        anticlockwise_azimuths = -azimuths % AZIMUTH_UNITS_PER_REVOLUTION
        wedge_indices = anticlockwise_azimuths * SWEEP_WEDGE_COUNT // AZIMUTH_UNITS_PER_REVOLUTION
        received_mask = np.zeros(SWEEP_WEDGE_COUNT, bool)
        received_mask[wedge_indices] = True

        time_s, last_payload = packets[-1]
        (stamp_us,) = _TIMESTAMP_US.unpack_from(last_payload)
        elapsed_s = points[:, _TIME_COLUMN]
        return Scan.from_sweep(time_s, points[:, :3], received_mask, elapsed_s, stamp_us / 1e6)


class Vlp16Driver(UdpDriver):
    def __init__(self, lidar: LidarConfig) -> None:
        super().__init__(lidar, Vlp16ScanAssembler(), DATA_PORT)
