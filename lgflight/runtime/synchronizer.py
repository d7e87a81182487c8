"""Paces the control ticks, and aligns the state estimate with the scan and the image."""

import math
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, Protocol

from lgflight.autopilot.protocol import Autopilot
from lgflight.control.pilot import Pilot, is_stale
from lgflight.core.records import TICK_S, Detections, Scan, Sighting, State
from lgflight.core.step_record import StepRecord
from lgflight.vehicle.config import Vehicle

_MAX_TICK_INTERVAL_S = 1.5 * TICK_S
_DETECTION_HISTORY_LENGTH = 8


class LidarSource(Protocol):
    def get_latest(self) -> Scan | None:
        """Return the latest complete scan, stamped on the vehicle's clock. Must not block."""


class SensorSnapshot(NamedTuple):
    current_state: State
    state: State  # at the scan's time, unless the scan is stale or the estimator has reset since
    scan: Scan | None
    sighting: Sighting | None

    def run_control_step(self, pilot: Pilot) -> tuple[StepRecord, float]:
        """Return the pilot's step, and its computation time in seconds."""
        start_s = time.perf_counter()
        pilot.step(self.current_state.time_s, self.state, self.scan, self.sighting)
        assert pilot.last_step
        return pilot.last_step, time.perf_counter() - start_s


class SensorSynchronizer:
    """Triggers a tick on each scan, or on a timeout. With no lidar, images trigger the ticks."""

    def __init__(
        self,
        autopilot: Autopilot,
        lidar: LidarSource | None,
        vehicle: Vehicle,
        get_latest_detections: Callable[[], Detections | None] | None = None,
    ) -> None:
        """`get_latest_detections` must not block."""
        self._autopilot = autopilot
        self._lidar = lidar
        self._vehicle = vehicle
        self._get_latest_detections = get_latest_detections
        self._detection_history: deque[Detections] = deque(maxlen=_DETECTION_HISTORY_LENGTH)
        self._last_tick_s = -math.inf
        self._capture_time_s: float | None = None  # of the scan or image that last triggered
        self._next_trigger_s = -math.inf  # limits a fast camera to one trigger a tick

    async def wait_for_snapshot(self) -> SensorSnapshot:
        while True:
            state = await self._autopilot.wait_for_state()
            scan = self._lidar.get_latest() if self._lidar else None
            sighting = self._get_latest_sighting()
            has_timed_out = state.time_s - self._last_tick_s >= _MAX_TICK_INTERVAL_S
            if self._consume_trigger(state, scan, sighting) or has_timed_out:
                self._last_tick_s = state.time_s
                return SensorSnapshot(state, self._get_state_at_capture(state), scan, sighting)

    def _get_state_at_capture(self, current_state: State) -> State:
        capture_time_s = self._capture_time_s
        if (
            capture_time_s is None
            or is_stale(capture_time_s, current_state.time_s, self._vehicle)
            or not current_state.is_finite()
        ):
            return current_state
        state = self._autopilot.states.get_nearest_state(capture_time_s)
        return state if state.reset_count == current_state.reset_count else current_state

    def _consume_trigger(self, state: State, scan: Scan | None, sighting: Sighting | None) -> bool:
        """Return whether there is a new scan or, with no lidar, a new image that is due."""
        capture = scan if self._vehicle.lidar or not sighting else sighting.state
        if capture is None or capture.time_s == self._capture_time_s:
            return False
        if state.time_s < self._next_trigger_s:
            return False
        self._capture_time_s = capture.time_s
        if not self._vehicle.lidar and self._vehicle.required_camera.rate_hz > 1 / TICK_S:
            self._next_trigger_s = max(self._next_trigger_s, state.time_s - TICK_S / 2) + TICK_S
        return True

    def _get_latest_sighting(self) -> Sighting | None:
        """Use the latest image whose state has arrived. On a slow link, that is an older one."""
        latest = self._get_latest_detections() if self._get_latest_detections else None
        if latest is None:
            return None
        history = self._detection_history
        if not history or latest is not history[0]:
            history.appendleft(latest)
        for detections in history:
            if state := self._autopilot.states.interpolate_state(detections.time_s):
                return Sighting(state, detections.detections, detections.frame)
        return None
