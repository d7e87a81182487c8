"""A 2-D costmap with the cost-to-go of each cell, computed by fast sweeping.

Rows run east and columns north. A cell's *clearance* is its distance to the nearest obstacle less
the vehicle's safety radius, or its distance inside the fence margin if that is smaller.
"""

import math
from typing import NamedTuple

import numpy as np

from lgflight.core.array_types import Bools, Floats
from lgflight.core.jit import inline_kernel, kernel
from lgflight.core.records import ARRIVAL_RADIUS_M

GRID_RESOLUTION_M = 0.2
GRID_HALF_WIDTH_M = 25.0  # from the vehicle to the edge of the grid, unless the fence is nearer
_MAX_GOAL_INCLUSION_M = 40.0  # the grid is extended to include a goal this near,
_GOAL_PADDING_M = 6.0  # and this much around it
_BORDER_CELLS = 2  # blocked cells around the grid, so that kernels need no bounds checks
_FENCE_MARGIN_M = 0.3

# Thresholds on clearance.
_LETHAL_CLEARANCE_M = -0.12  # at or below this, a cell is blocked
_NARROW_CLEARANCE_M = 0.22  # below this, `_NARROW_COST` applies
_LINE_OF_SIGHT_CLEARANCE_M = 0.25  # the most that the line to a lookahead point requires
_MAX_CLEARANCE_M = 0.6  # below this, `_PROXIMITY_COST` applies
# Weights of the quadratic penalties that are added to a cell's base cost of 1.
_NARROW_COST = 25.0
_PROXIMITY_COST = 1.0

_MIN_LOOKAHEAD_M = 1.2
_MAX_LOOKAHEAD_M = 12.0
_MAX_BOTTLENECK_DISTANCE_M = 4.0
_SQRT_2 = np.float32(math.sqrt(2))
_SQRT_5 = np.float32(math.sqrt(5))


class PathLookahead(NamedTuple):
    """A summary of the optimal path from the vehicle. Points are in the world frame."""

    lookahead_point_m: Floats  # (2,) the farthest point of the path that is in line of sight
    bottleneck_m: Floats  # (2,) the point of minimum clearance in the next few metres
    cost_to_go_m: float  # the path's length, weighted by the costs of its cells


class CostToGoGrid:
    """One planning query. Unknown space is treated as free.

    Call `propagate_costs` until it returns True, and then `compute_lookahead`. In the world frame,
    `position_m` and `goal_m` are (2,), `fence_m` is the (2, 2) minimum and maximum corners, and
    `obstacles_m` is (N, 2).
    """

    def __init__(
        self,
        position_m: Floats,
        goal_m: Floats,
        fence_m: Floats,
        obstacles_m: Floats,
        safety_radius_m: float,
    ) -> None:
        window_m = position_m + np.array([[-GRID_HALF_WIDTH_M], [GRID_HALF_WIDTH_M]])
        if np.abs(goal_m - position_m).max() < _MAX_GOAL_INCLUSION_M:
            window_m[0] = np.minimum(window_m[0], goal_m - _GOAL_PADDING_M)
            window_m[1] = np.maximum(window_m[1], goal_m + _GOAL_PADDING_M)
        min_corner_m = np.maximum(window_m[0], fence_m[0] + _FENCE_MARGIN_M)
        max_corner_m = np.minimum(window_m[1], fence_m[1] - _FENCE_MARGIN_M)
        extent_cells = np.maximum((max_corner_m - min_corner_m) / GRID_RESOLUTION_M, 1).astype(int)
        rows, columns = extent_cells + 1 + 2 * _BORDER_CELLS
        origin_cells = np.round(min_corner_m / GRID_RESOLUTION_M) - _BORDER_CELLS
        self._origin_m = origin_cells * GRID_RESOLUTION_M

        interior = slice(_BORDER_CELLS, -_BORDER_CELLS)
        self._clearances_m = np.full((rows, columns), -np.inf, np.float32)
        self._clearances_m[interior, interior] = np.minimum.outer(
            self._compute_fence_clearances(fence_m, 0, rows).clip(0, _MAX_CLEARANCE_M),
            self._compute_fence_clearances(fence_m, 1, columns).clip(0),
        )
        self._cell_costs = _inflate_obstacles(
            self._clearances_m, self._world_to_grid(obstacles_m), safety_radius_m
        )
        self._cost_to_go = np.full((rows, columns), np.inf, np.float32)  # in cost-weighted cells
        self._goal = self._world_to_grid(goal_m)
        exit_edge_mask = np.array([goal_m < window_m[0], goal_m > window_m[1]])
        _seed_terminal_cells(self._cost_to_go, self._cell_costs, self._goal, exit_edge_mask)

    def propagate_costs(self, cell_budget: int) -> bool:
        """Sweep about `cell_budget` cells, at least once, and return whether costs converged."""
        sweep_count = max(cell_budget // self._cost_to_go.size, 1)
        return any(not _sweep_grid(self._cost_to_go, self._cell_costs) for _ in range(sweep_count))

    def compute_lookahead(
        self, position_m: Floats, predicted_position_m: Floats
    ) -> PathLookahead | None:
        """Return the path from `position_m`, or None if the goal is unreachable.

        The path is traced from `predicted_position_m` if that is in line of sight, so that a moving
        vehicle does not switch between the two sides of an obstacle.
        """
        points, cost_to_go = _trace_path(
            self._cost_to_go,
            self._clearances_m,
            self._world_to_grid(position_m),
            self._world_to_grid(predicted_position_m),
            self._goal,
        )
        if not math.isfinite(cost_to_go):
            return None
        lookahead_point_m, bottleneck_m = self._origin_m + GRID_RESOLUTION_M * points
        return PathLookahead(lookahead_point_m, bottleneck_m, cost_to_go * GRID_RESOLUTION_M)

    def _compute_fence_clearances(self, fence_m: Floats, axis: int, cell_count: int) -> Floats:
        """Return how far inside the fence margin each interior cell along `axis` is, in m."""
        indices = np.arange(_BORDER_CELLS, cell_count - _BORDER_CELLS)
        coordinates_m = self._origin_m[axis] + GRID_RESOLUTION_M * indices
        distances_m = np.minimum(coordinates_m - fence_m[0, axis], fence_m[1, axis] - coordinates_m)
        return distances_m - _FENCE_MARGIN_M

    def _world_to_grid(self, points_m: Floats) -> Floats:
        return (points_m - self._origin_m) / GRID_RESOLUTION_M


@kernel
def _inflate_obstacles(clearances_m: Floats, obstacles: Floats, safety_radius_m: float) -> Floats:
    """Lower `clearances_m` in place, and return the cost of crossing each cell.

    `obstacles` is (N, 2) in grid coordinates.
    """
    rows, columns = clearances_m.shape
    radius = math.ceil((safety_radius_m + _MAX_CLEARANCE_M) / GRID_RESOLUTION_M)
    squared_distances = np.full(clearances_m.shape, np.inf, np.float32)
    for index in range(len(obstacles)):
        x, y = obstacles[index, 0], obstacles[index, 1]
        for row in range(max(round(x) - radius, 0), min(round(x) + radius + 1, rows)):
            for column in range(max(round(y) - radius, 0), min(round(y) + radius + 1, columns)):
                squared_distances[row, column] = min(
                    squared_distances[row, column], (row - x) ** 2 + (column - y) ** 2
                )
    cell_costs = np.empty(clearances_m.shape, np.float32)
    for row in range(rows):
        for column in range(columns):
            distance_m = math.sqrt(squared_distances[row, column]) * GRID_RESOLUTION_M
            clearance_m = min(distance_m - safety_radius_m, clearances_m[row, column])
            proximity = 1 - clearance_m / _MAX_CLEARANCE_M
            deficit_m = max(_NARROW_CLEARANCE_M - clearance_m, 0.0)
            narrowness = deficit_m / (_NARROW_CLEARANCE_M - _LETHAL_CLEARANCE_M)
            cost = 1 + _PROXIMITY_COST * proximity**2 + _NARROW_COST * narrowness**2
            clearances_m[row, column] = clearance_m
            cell_costs[row, column] = cost if clearance_m > _LETHAL_CLEARANCE_M else math.inf
    return cell_costs


@kernel
def _seed_terminal_cells(
    cost_to_go: Floats, cell_costs: Floats, goal: Floats, exit_edge_mask: Bools
) -> None:
    """Set the cost-to-go of the cells where a path may end to their straight distance to `goal`.

    They are the unblocked cells at the goal, and those on an edge that the goal lies beyond.
    `exit_edge_mask` is (2, 2): the minimum and maximum edge of each axis.
    """
    rows, columns = cost_to_go.shape
    for row in range(rows):
        for column in range(columns):
            squared_distance = (row - goal[0]) ** 2 + (column - goal[1]) ** 2
            is_terminal = (
                squared_distance < (ARRIVAL_RADIUS_M / GRID_RESOLUTION_M) ** 2
                or (row == _BORDER_CELLS and exit_edge_mask[0, 0])
                or (column == _BORDER_CELLS and exit_edge_mask[0, 1])
                or (row == rows - 1 - _BORDER_CELLS and exit_edge_mask[1, 0])
                or (column == columns - 1 - _BORDER_CELLS and exit_edge_mask[1, 1])
            )
            if is_terminal and cell_costs[row, column] < math.inf:
                cost_to_go[row, column] = math.sqrt(squared_distance)


@kernel
def _sweep_grid(cost_to_go: Floats, cell_costs: Floats) -> bool:
    """Relax the rows forwards and then backwards. Return whether any cost fell by over 0.5."""
    rows, columns = cost_to_go.shape
    change_count = 0
    relaxed = np.full(columns, np.inf, np.float32)
    for first_row, step in ((_BORDER_CELLS, 1), (rows - 1 - _BORDER_CELLS, -1)):
        for row in range(first_row, rows - 1 - first_row + step, step):
            costs = cell_costs[row]
            current = cost_to_go[row]
            one_back = cost_to_go[row - step]
            two_back = cost_to_go[row - 2 * step]
            # From the previous rows, by a straight, diagonal or knight's move. Indices count from
            # `left`, two columns before `column`, so that none can be negative.
            for left in range(columns - 2 * _BORDER_CELLS):
                column = left + _BORDER_CELLS
                cost = costs[column]
                straight = _minimum(current[column], one_back[column] + cost)
                diagonal = _minimum(one_back[left + 1], one_back[left + 3])
                knight = _minimum(
                    _minimum(one_back[left], one_back[left + 4]),
                    _minimum(two_back[left + 1], two_back[left + 3]),
                )
                relaxed[column] = _minimum(
                    _minimum(straight, diagonal + _SQRT_2 * cost), knight + _SQRT_5 * cost
                )
            # Along the row, in both directions.
            forward = backward = np.float32(math.inf)
            for column in range(columns):
                mirrored = columns - 1 - column
                forward = _minimum(relaxed[column], forward + costs[column])
                relaxed[column] = forward
                backward = _minimum(relaxed[mirrored], backward + costs[mirrored])
                relaxed[mirrored] = backward
            for column in range(columns):
                change_count += relaxed[column] < current[column] - np.float32(0.5)
                current[column] = relaxed[column]
    return change_count > 0


@inline_kernel
def _minimum(first: np.float32, second: np.float32) -> np.float32:
    """Return the smaller value. Unlike `min`, this vectorises."""
    return first if first < second else second


@kernel
def _trace_path(
    cost_to_go: Floats,
    clearances_m: Floats,
    position: Floats,
    predicted_position: Floats,
    goal: Floats,
) -> tuple[Floats, float]:
    """Follow the steepest descent of `cost_to_go` for about `_MAX_LOOKAHEAD_M`.

    Returns the (2, 2) lookahead point and bottleneck, and the cost-to-go at `position`. All points
    are in grid coordinates.
    """
    start_cell = _find_reachable_cell(cost_to_go, position[0], position[1])
    required_clearance_m = min(clearances_m[start_cell], _LINE_OF_SIGHT_CLEARANCE_M)
    goal_cell = _find_reachable_cell(cost_to_go, goal[0], goal[1])
    is_goal_on_grid = math.hypot(goal_cell[0] - goal[0], goal_cell[1] - goal[1]) < 1
    is_goal_visible = is_goal_on_grid and _has_line_of_sight(
        clearances_m, start_cell, goal_cell, _MAX_CLEARANCE_M - GRID_RESOLUTION_M
    )
    cell = _find_reachable_cell(cost_to_go, predicted_position[0], predicted_position[1])
    if not (
        cost_to_go[cell] < math.inf
        and _has_line_of_sight(clearances_m, start_cell, cell, min(required_clearance_m, 0.0))
    ):
        cell = start_cell

    lookahead_cell = bottleneck_cell = cell
    required_clearance_m = min(required_clearance_m, clearances_m[cell])
    bottleneck_clearance_m = math.inf
    is_visible = True
    for _ in range(round(_MAX_LOOKAHEAD_M / GRID_RESOLUTION_M)):
        previous_cell, cell = cell, _find_steepest_descent(cost_to_go, cell)
        if cell == previous_cell:
            is_goal_visible |= is_visible
            break
        distance_m = GRID_RESOLUTION_M * math.hypot(
            cell[0] - start_cell[0], cell[1] - start_cell[1]
        )
        # The line of sight need be no wider than the path itself.
        required_clearance_m = min(required_clearance_m, clearances_m[cell])
        if is_visible and distance_m > _MIN_LOOKAHEAD_M:
            is_visible = _has_line_of_sight(
                clearances_m, start_cell, cell, required_clearance_m - GRID_RESOLUTION_M / 4
            )
        if is_visible:
            lookahead_cell = cell
        if (
            _MIN_LOOKAHEAD_M / 2 < distance_m < _MAX_BOTTLENECK_DISTANCE_M
            and clearances_m[cell] < bottleneck_clearance_m
        ):
            bottleneck_cell = cell
            bottleneck_clearance_m = clearances_m[cell]

    points = np.empty((2, 2))
    for axis in range(2):
        points[0, axis] = goal[axis] if is_goal_visible else lookahead_cell[axis]
        points[1, axis] = bottleneck_cell[axis]
    return points, float(cost_to_go[start_cell])


@inline_kernel
def _find_reachable_cell(cost_to_go: Floats, x: float, y: float) -> tuple[int, int]:
    """Return the cell nearest (x, y) that has a finite cost-to-go, searching 5 by 5 cells.

    If there is none, return the nearest interior cell.
    """
    rows, columns = cost_to_go.shape
    centre_row = min(max(round(x), _BORDER_CELLS), rows - 1 - _BORDER_CELLS)
    centre_column = min(max(round(y), _BORDER_CELLS), columns - 1 - _BORDER_CELLS)
    best_cell = centre_row, centre_column
    min_squared_distance = math.inf
    for row in range(centre_row - _BORDER_CELLS, centre_row + _BORDER_CELLS + 1):
        for column in range(centre_column - _BORDER_CELLS, centre_column + _BORDER_CELLS + 1):
            squared_distance = (row - x) ** 2 + (column - y) ** 2
            if cost_to_go[row, column] < math.inf and squared_distance < min_squared_distance:
                best_cell = row, column
                min_squared_distance = squared_distance
    return best_cell


@inline_kernel
def _find_steepest_descent(cost_to_go: Floats, cell: tuple[int, int]) -> tuple[int, int]:
    """Return the best cell within a knight's move, or `cell` itself if it is a local minimum."""
    best_cell = cell
    max_slope = 0.0
    for row_offset in range(-_BORDER_CELLS, _BORDER_CELLS + 1):
        for column_offset in range(-_BORDER_CELLS, _BORDER_CELLS + 1):
            squared_distance = row_offset * row_offset + column_offset * column_offset
            if 0 < squared_distance <= 5:
                neighbour = cell[0] + row_offset, cell[1] + column_offset
                decrease = cost_to_go[cell] - cost_to_go[neighbour]
                distance = math.sqrt(squared_distance)
                if decrease > max_slope * distance:
                    best_cell = neighbour
                    max_slope = decrease / distance
    return best_cell


@inline_kernel
def _has_line_of_sight(
    clearances_m: Floats, start: tuple[int, int], end: tuple[int, int], min_clearance_m: float
) -> bool:
    """Return whether every cell strictly between `start` and `end` has `min_clearance_m`."""
    row_delta, column_delta = end[0] - start[0], end[1] - start[1]
    step_count = max(abs(row_delta), abs(column_delta))
    for step in range(1, step_count):
        row = start[0] + row_delta * step / step_count
        column = start[1] + column_delta * step / step_count
        if clearances_m[round(row), round(column)] < min_clearance_m:
            return False
    return True
