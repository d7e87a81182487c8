"""Detects a vehicle that makes no progress along its planned path."""

import math

from lgflight.core.records import State
from lgflight.planning.cost_to_go import PathLookahead

_CELL_SIZE_M = 1.0  # of the grid on which visits are recorded
_MAX_VISITED_CELLS = 500
_MIN_DWELL_TIMEOUT_S = 2.0
_MIN_PROGRESS_M = 1.0  # decrease in cost-to-go that resets the count of stalled ticks
_MAX_STALLED_TICKS = 12
_MAP_CHANGE_THRESHOLD_M = 3.0  # a greater change in a cell's cost-to-go means that the map changed


class StuckDetector:
    """Counts the ticks on which the vehicle stays in, or returns to, a cell without progress.

    `speed_m_s` is the vehicle's speed limit: a slow vehicle may stay in a cell for longer.
    """

    def __init__(self, speed_m_s: float) -> None:
        self._dwell_timeout_s = max(_MIN_DWELL_TIMEOUT_S, 3 * _CELL_SIZE_M / speed_m_s)
        self._first_visits: dict[tuple[int, ...], tuple[float, float]] = {}  # time, cost-to-go
        self._best_path: PathLookahead | None = None
        self._stalled_ticks = 0
        self._baseline_cost_m = math.inf  # the cost-to-go from which progress is measured

    def detect_stuck(self, state: State, path: PathLookahead) -> PathLookahead | None:
        """Return the path with the lowest cost-to-go so far if the vehicle is stuck, else None."""
        if len(self._first_visits) > _MAX_VISITED_CELLS:
            del self._first_visits[next(iter(self._first_visits))]
        cell = tuple((state.position_m[:2] // _CELL_SIZE_M).astype(int).tolist())
        cost_m = path.cost_to_go_m
        first_time_s, first_cost_m = self._first_visits.setdefault(cell, (state.time_s, cost_m))
        if abs(cost_m - first_cost_m) > _MAP_CHANGE_THRESHOLD_M:
            self._first_visits[cell] = state.time_s, cost_m
            self._best_path = None
            self._baseline_cost_m = cost_m
        elif state.time_s - first_time_s > self._dwell_timeout_s:
            self._stalled_ticks += 1
        if self._best_path is None or cost_m < self._best_path.cost_to_go_m:
            if self._best_path and cost_m < self._baseline_cost_m - _MIN_PROGRESS_M:
                self._stalled_ticks = 0
                self._baseline_cost_m = cost_m
            self._best_path = path
        return self._best_path if self._stalled_ticks > _MAX_STALLED_TICKS else None
