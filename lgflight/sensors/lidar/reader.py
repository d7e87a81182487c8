"""Reads a lidar on a background thread, and timestamps its scans on the vehicle's clock."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from typing import Self

import numpy as np

from lgflight.core.records import TICK_S, Scan
from lgflight.sensors.driver import READ_TIMEOUT_S, LidarDriver, open_driver
from lgflight.sensors.latest_value import LatestValueReader
from lgflight.sensors.lidar.latency import LatencyTracker
from lgflight.vehicle.config import LidarConfig

_JOIN_TIMEOUT_S = 1.0  # a third-party driver's `read` may never return

_logger = logging.getLogger(__name__)


class LidarReader(LatestValueReader[Scan]):
    """Keeps the latest scan. Its `time_s` is the middle of the sweep, by `clock`."""

    def __init__(self, driver: LidarDriver, clock: Callable[[], float]) -> None:
        super().__init__("scans", "lost_wedges", "repeated_scans", "driver_errors")
        self._driver = driver
        self._clock = clock
        self._latency_tracker = LatencyTracker()

    def get_counters(self) -> dict[str, int]:
        return super().get_counters() | {"bad_packets": self._driver.bad_packets}

    def start(self) -> AbstractContextManager[Self]:
        """Call `poll` on a background thread until the context exits."""
        return self._start_polling(self.poll, "lidar", _JOIN_TIMEOUT_S)

    def poll(self) -> None:
        """Read the driver once. An error is counted, and only the first is logged."""
        try:
            if scan := self._driver.read():
                self._store_scan(scan)
        except Exception as error:  # the latest scan becomes stale, so the vehicle holds
            if not self._counters["driver_errors"]:
                _logger.warning("the lidar driver failed: %r", error)
            self._counters["driver_errors"] += 1
            self._stop_event.wait(READ_TIMEOUT_S)

    def _store_scan(self, scan: Scan) -> None:
        if self._is_repeated(scan):
            self._counters["repeated_scans"] += 1
            return
        self._counters.update(scans=1, lost_wedges=int((~scan.wedge_received_mask).sum()))
        age_s = self._driver.computer_clock.get_monotonic_s() - scan.time_s
        end_time_s = self._clock() - age_s
        if scan.stamp_s is not None:
            delay_s = self._latency_tracker.estimate_delay_s(scan.stamp_s, scan.time_s, end_time_s)
            end_time_s -= delay_s
        self._latest = replace(scan, time_s=end_time_s - TICK_S / 2)

    def _is_repeated(self, scan: Scan) -> bool:
        """Detect a frozen sensor: real ranges are noisy, so two scans are never identical."""
        return (
            self._latest is not None
            and np.array_equal(scan.points_m, self._latest.points_m, equal_nan=True)
            and len(scan.get_valid_points()) > 0
        )


@contextmanager
def open_lidar_reader(lidar: LidarConfig, clock: Callable[[], float]) -> Iterator[LidarReader]:
    """Open the configured driver and start reading it. `clock` returns the vehicle's time."""
    with closing(open_driver(lidar)) as driver, LidarReader(driver, clock).start() as reader:
        yield reader
