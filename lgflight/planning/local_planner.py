"""Plans around dead ends on the static map, and gives the policy a subgoal on each tick."""

import math

import numpy as np

from lgflight.core.array_types import Floats
from lgflight.core.records import Leg, State
from lgflight.mapping.obstacle_tracker import ObstacleTracker
from lgflight.mapping.static_map_2d import StaticMap2D
from lgflight.planning.cost_to_go import GRID_HALF_WIDTH_M, CostToGoGrid, PathLookahead
from lgflight.planning.stuck_detector import StuckDetector
from lgflight.vehicle.config import Vehicle

_CELL_BUDGET_PER_TICK = 130_000  # bounds the planning time within a tick
_REPLAN_PERIOD_S = 0.25
_PREDICTION_HORIZON_S = 0.5  # the path is traced from the position predicted this far ahead

_MAX_VIRTUAL_OBSTACLES = 100
_GOAL_EXCLUSION_RADIUS_M = 1.5  # no virtual obstacle is added here, and a retry clears the map here

# Traffic is more than this many dynamic points, this near along both axes, for this long.
_TRAFFIC_POINT_THRESHOLD = 5
_TRAFFIC_RANGE_M = 4.0
_TRAFFIC_DEBOUNCE_TICKS = 12  # a jump of the state estimate can look like traffic for this long

_MAX_RETRIES = 3  # each clears the virtual obstacles and replans
_RETRY_DELAY_S = 0.6  # with no path
_RETRY_RESET_PROGRESS_M = 4.0  # towards the goal, since the latest retry
_NO_PATH_TIMEOUT_S = 4.0  # after the last retry; a gap may open in the meantime


class LocalPlanner:
    """Plans one leg. Where the vehicle gets stuck, a virtual obstacle forces another path.

    `has_failed` is set once there has been no path for `_NO_PATH_TIMEOUT_S`.
    """

    def __init__(self, leg: Leg, vehicle: Vehicle) -> None:
        self.static_map = StaticMap2D(vehicle.height_band_m)
        self.has_failed = False
        self._leg = leg
        self._safety_radius_m = vehicle.safety_radius_m
        self._speed_m_s = min(leg.speed_m_s, vehicle.limits.horizontal_m_s)
        self._grid: CostToGoGrid | None = None
        self._pending_grid: CostToGoGrid | None = None  # not yet converged
        self._replan_time_s = -math.inf
        self._virtual_obstacles_m: list[Floats] = []
        self._stuck_detector = StuckDetector(self._speed_m_s)
        self._traffic_ticks = 0
        self._blocked_since_s = math.inf
        self._remaining_retries = _MAX_RETRIES
        self._goal_distance_at_retry_m = math.inf

    def compute_subgoal_m(self, tracker: ObstacleTracker, state: State) -> Floats | None:
        """Return the (3,) world point for the policy to fly towards, or None if there is no path.

        It is the goal if that is in line of sight. Otherwise it lies in the direction of the
        lookahead point, at a distance equal to the cost-to-go.
        """
        self.static_map.update(tracker)
        self._update_grid(state)
        position_m, goal_m = state.position_m[:2], self._leg.goal_m
        if self._grid is None:
            return goal_m if self._remaining_retries == _MAX_RETRIES else None
        predicted_position_m = position_m + _PREDICTION_HORIZON_S * state.velocity_m_s[:2]
        path = self._grid.compute_lookahead(position_m, predicted_position_m)
        if self._detect_traffic(tracker, position_m):  # the vehicle may only need to wait
            self._stuck_detector = StuckDetector(self._speed_m_s)
            self._blocked_since_s = math.inf
        if path is None:
            self._handle_no_path(state)
            return None

        self._blocked_since_s = math.inf
        goal_distance_m = math.dist(position_m, goal_m[:2])
        if goal_distance_m < self._goal_distance_at_retry_m - _RETRY_RESET_PROGRESS_M:
            self._remaining_retries = _MAX_RETRIES
        self._block_bottleneck_if_stuck(state, path)
        lookahead_m = path.lookahead_point_m
        if math.dist(lookahead_m, goal_m[:2]) < 1e-3:
            return goal_m
        direction = (lookahead_m - position_m) / max(math.dist(lookahead_m, position_m), 1e-9)
        return np.array([*(position_m + direction * path.cost_to_go_m), goal_m[2]])

    def _update_grid(self, state: State) -> None:
        """Start or continue a replan. The previous grid stays in use until it converges."""
        if self._pending_grid is not None:
            if self._pending_grid.propagate_costs(_CELL_BUDGET_PER_TICK):
                self._grid, self._pending_grid = self._pending_grid, None
        elif abs(state.time_s - self._replan_time_s) >= _REPLAN_PERIOD_S:
            self._pending_grid = self._build_grid(state.position_m[:2])
            self._replan_time_s = state.time_s

    def _build_grid(self, position_m: Floats) -> CostToGoGrid:
        leg = self._leg
        obstacles_m = [self.static_map.points_m, *self._virtual_obstacles_m]
        if leg.geofence:
            obstacles_m.append(leg.geofence.sample_boundary_points(position_m, GRID_HALF_WIDTH_M))
        return CostToGoGrid(
            position_m,
            leg.goal_m[:2],
            leg.fence_m[:, :2],
            np.vstack(obstacles_m),
            self._safety_radius_m,
        )

    def _detect_traffic(self, tracker: ObstacleTracker, position_m: Floats) -> bool:
        """Count this tick, and return whether dynamic obstacles have been near for long enough."""
        offsets_m = tracker.dynamic_points[:, :2] - position_m
        near_count = (np.abs(offsets_m).max(axis=1) < _TRAFFIC_RANGE_M).sum()
        if near_count > _TRAFFIC_POINT_THRESHOLD:
            self._traffic_ticks += 1
        else:
            self._traffic_ticks = 0
        return self._traffic_ticks > _TRAFFIC_DEBOUNCE_TICKS

    def _block_bottleneck_if_stuck(self, state: State, path: PathLookahead) -> None:
        stuck_path = self._stuck_detector.detect_stuck(state, path)
        if stuck_path is None:
            return
        self._stuck_detector = StuckDetector(self._speed_m_s)
        if math.dist(stuck_path.bottleneck_m, self._leg.goal_m[:2]) > _GOAL_EXCLUSION_RADIUS_M:
            del self._virtual_obstacles_m[:-_MAX_VIRTUAL_OBSTACLES]
            self._virtual_obstacles_m.append(stuck_path.bottleneck_m)

    def _handle_no_path(self, state: State) -> None:
        self._blocked_since_s = min(self._blocked_since_s, state.time_s)
        if self._remaining_retries and state.time_s - self._blocked_since_s > _RETRY_DELAY_S:
            self._remaining_retries -= 1
            self._goal_distance_at_retry_m = math.dist(state.position_m[:2], self._leg.goal_m[:2])
            self._blocked_since_s = math.inf
            self._virtual_obstacles_m = []
            self._grid = self._pending_grid = None
            # A slow dynamic obstacle at the goal may have been mapped as static.
            self.static_map.remove_points_near(self._leg.goal_m, _GOAL_EXCLUSION_RADIUS_M)
        self.has_failed = state.time_s - self._blocked_since_s > _NO_PATH_TIMEOUT_S
