"""Estimates the transport delay of scans from the lidar's own timestamps."""

import math
from collections import deque

_WINDOW_SCANS = 600  # one minute at 10 Hz


class LatencyTracker:
    """Measures delay as the excess of a clock offset over its minimum in a sliding window.

    The clocks have different epochs, so a constant delay is not observable. The estimate is the
    smaller of those by the host's clock and by the vehicle's: the first overestimates when a
    simulator runs slowly, and the second after the MAVLink connection has lagged.
    """

    def __init__(self) -> None:
        self._host_offsets_s: deque[float] = deque(maxlen=_WINDOW_SCANS)
        self._vehicle_offsets_s: deque[float] = deque(maxlen=_WINDOW_SCANS)
        self._previous_stamp_s = -math.inf

    def estimate_delay_s(self, stamp_s: float, host_time_s: float, vehicle_time_s: float) -> float:
        """Add a scan's lidar timestamp and its arrival time by both clocks; return its delay."""
        if stamp_s <= self._previous_stamp_s:  # the lidar's clock was reset, wrapped or stopped
            self._host_offsets_s.clear()
            self._vehicle_offsets_s.clear()
        self._previous_stamp_s = stamp_s
        self._host_offsets_s.append(host_time_s - stamp_s)
        self._vehicle_offsets_s.append(vehicle_time_s - stamp_s)
        return min(
            offsets_s[-1] - min(offsets_s)
            for offsets_s in (self._host_offsets_s, self._vehicle_offsets_s)
        )
