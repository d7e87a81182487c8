"""The lidar pipeline of a pilot: preprocessing, health monitoring and the obstacle maps."""

from lgflight.core.records import ProcessedScan, State
from lgflight.mapping.obstacle_tracker import ObstacleTracker
from lgflight.mapping.point_map import LocalPointMap
from lgflight.perception.range.preprocessing import ScanPreprocessor
from lgflight.perception.range.scan_health import ScanHealthMonitor
from lgflight.vehicle.config import Vehicle


class RangePipeline:
    """Owns the maps, and updates them from each scan.

    Only the safety filter reads `point_map`, so it stays empty unless `use_safety_filter` is set.
    """

    latest_scan: ProcessedScan  # set by the first call of `integrate_scan`

    def __init__(self, vehicle: Vehicle, use_safety_filter: bool) -> None:
        self._vehicle = vehicle
        self._use_safety_filter = use_safety_filter
        self._health_monitor = ScanHealthMonitor(vehicle.required_lidar)
        self.preprocess_scan = ScanPreprocessor(vehicle.required_lidar, vehicle.height_band_m)
        self.age_s = 0.0  # of `latest_scan`
        self.reset_maps()

    def reset_maps(self) -> None:
        self.point_map = LocalPointMap(self._vehicle.required_lidar)
        self.obstacle_tracker = ObstacleTracker(self._vehicle)

    def integrate_scan(self, scan: ProcessedScan, state: State, age_s: float) -> str | None:
        """Update the maps unless the lidar is blind, and return the scan's fault, if any."""
        self.latest_scan = scan
        self.age_s = age_s
        fault = self._health_monitor.detect_fault(scan)
        if fault != "blind":
            self.obstacle_tracker.update(scan, state)
            if self._use_safety_filter:
                self.point_map.update(scan, state, self.obstacle_tracker.non_static_points_m)
        return fault
