"""Detects a blind lidar and partial scans."""

from collections import deque

import numpy as np

from lgflight.core.records import ProcessedScan
from lgflight.vehicle.config import LidarConfig

MAX_LOST_FRACTION = 0.1  # of a scan's rays
# A scan with this many cells hit within this range cannot be followed by a valid empty one.
_MIN_NEAR_CELL_COUNT = 30
_NEAR_RANGE_M = 20.0


class ScanHealthMonitor:
    def __init__(self, lidar: LidarConfig) -> None:
        self._near_range_m = min(_NEAR_RANGE_M, lidar.max_range_m / 2)
        # Keep two scans: a lidar that fails mid-sweep leaves only a few returns in the last one.
        self._had_near_obstacles: deque[bool] = deque(maxlen=2)

    def detect_fault(self, scan: ProcessedScan) -> str | None:
        """Return "blind", "partial_scan" or None.

        A scan with no returns means open sky, unless many near returns disappeared at once.
        """
        if len(scan.returns_m):
            near_mask = np.square(scan.returns_m).sum(axis=1) < self._near_range_m**2
            self._had_near_obstacles.append(int(near_mask.sum()) >= _MIN_NEAR_CELL_COUNT)
        elif any(self._had_near_obstacles):
            return "blind"
        if np.isnan(scan.sectors_m).all():
            return "blind"
        return "partial_scan" if scan.lost_fraction > MAX_LOST_FRACTION else None
