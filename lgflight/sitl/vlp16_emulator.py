"""Emulates the data packets of a Velodyne VLP-16."""

import numpy as np

from lgflight.core.array_types import Floats, Struct
from lgflight.core.records import TICK_S, State
from lgflight.perception.range.preprocessing import NO_RETURN_RANGE_M
from lgflight.sensors.lidar.vlp16 import (
    AZIMUTH_UNITS_PER_REVOLUTION,
    BLOCK_FLAG,
    BLOCKS_PER_PACKET,
    PRODUCT_IDS,
)
from lgflight.sim.sensors.lidar import make_lidar_params, simulate_sweep
from lgflight.vehicle.config import LidarConfig

_ELEVATIONS_DEG = np.array([-15, 1, -13, 3, -11, 5, -9, 7, -7, 9, -5, 11, -3, 13, -1, 15])
_FIRINGS_PER_BLOCK = 2  # of every laser
_PACKETS_PER_REVOLUTION = 75
_BLOCKS_PER_REVOLUTION = _PACKETS_PER_REVOLUTION * BLOCKS_PER_PACKET
_PACKET_PERIOD_S = TICK_S / _PACKETS_PER_REVOLUTION
_RANGE_UNIT_M = 0.002
_MAX_RANGE_M = 130.0  # that a packet can encode
_STRONGEST_RETURN_MODE = 0x37
_REFLECTIVITY = 40
_MICROSECONDS_PER_HOUR = 3_600_000_000

_RETURN_DTYPE = np.dtype([("range", "<u2"), ("reflectivity", "u1")])
_BLOCK_DTYPE = np.dtype(
    [
        ("flag", "S2"),
        ("azimuth", "<u2"),
        ("returns", _RETURN_DTYPE, _FIRINGS_PER_BLOCK * len(_ELEVATIONS_DEG)),
    ]
)
_PACKET_DTYPE = np.dtype(
    [("blocks", _BLOCK_DTYPE, BLOCKS_PER_PACKET), ("time", "<u4"), ("mode", "u1"), ("model", "u1")]
)


class Vlp16Emulator:
    """Casts each part of a revolution from the pose at that time, so motion skews a sweep."""

    def __init__(self, lidar: LidarConfig, obstacles: Struct, rng: np.random.Generator) -> None:
        self._lidar_params = make_lidar_params(lidar, _MAX_RANGE_M)
        self._obstacles = obstacles
        self._rng = rng
        column_count = _BLOCKS_PER_REVOLUTION * _FIRINGS_PER_BLOCK
        azimuths_deg = np.repeat(
            -360 * np.arange(column_count) / column_count, len(_ELEVATIONS_DEG)
        )
        azimuths = np.radians(azimuths_deg)
        elevations = np.radians(np.tile(_ELEVATIONS_DEG, column_count))
        horizontal = np.cos(elevations)
        rays = np.array(
            [horizontal * np.cos(azimuths), horizontal * np.sin(azimuths), np.sin(elevations)]
        )
        body_rays: Floats = (lidar.compute_sensor_to_body_rotation() @ rays).astype(np.float32)
        self._rays = body_rays.reshape(3, _PACKETS_PER_REVOLUTION, -1)
        visibility_mask = lidar.compute_visibility_mask(azimuths_deg)
        self._visibility_mask = visibility_mask.reshape(_PACKETS_PER_REVOLUTION, -1)
        self._next_packet_number: int | None = None

    def generate_packets(self, true_state: State, world_time_s: float) -> list[bytes]:
        """Return the packets due since the previous call, but at most one revolution."""
        end = round(true_state.time_s / _PACKET_PERIOD_S)
        start = max(self._next_packet_number or end - 1, end - _PACKETS_PER_REVOLUTION)
        self._next_packet_number = end
        packet_numbers = np.arange(start, end)
        if not len(packet_numbers):
            return []
        indices = packet_numbers % _PACKETS_PER_REVOLUTION
        roll, pitch, yaw = true_state.attitude_rad
        ranges_m, _ = simulate_sweep(
            self._rng,
            self._lidar_params,
            np.ascontiguousarray(self._rays[:, indices].reshape(3, -1)),
            self._obstacles,
            true_state.position_m,
            (roll, pitch, yaw),
            world_time_s,
        )
        has_return = (ranges_m < NO_RETURN_RANGE_M) & self._visibility_mask[indices].ravel()
        range_units = np.where(has_return, np.round(ranges_m / _RANGE_UNIT_M), 0)
        block_indices = indices[:, None] * BLOCKS_PER_PACKET + np.arange(BLOCKS_PER_PACKET)

        packets = np.zeros(len(packet_numbers), _PACKET_DTYPE)
        packets["time"] = packet_numbers * _PACKET_PERIOD_S * 1e6 % _MICROSECONDS_PER_HOUR
        packets["mode"], packets["model"] = _STRONGEST_RETURN_MODE, PRODUCT_IDS[0]
        blocks = packets["blocks"]
        blocks["flag"] = BLOCK_FLAG
        blocks["azimuth"] = block_indices * AZIMUTH_UNITS_PER_REVOLUTION // _BLOCKS_PER_REVOLUTION
        blocks["returns"]["range"] = range_units.reshape(len(packet_numbers), BLOCKS_PER_PACKET, -1)
        blocks["returns"]["reflectivity"] = _REFLECTIVITY
        return [packet.tobytes() for packet in packets]
