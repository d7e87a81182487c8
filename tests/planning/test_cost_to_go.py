import math

import numpy as np
import pytest

from lgflight.planning.cost_to_go import CostToGoGrid

FENCE_M = np.array([[-15.0, -15.0], [15.0, 15.0]])
SAFETY_RADIUS_M = 0.55


def plan_path(start_m, goal_m, obstacles_m, fence_m=FENCE_M):
    start_m, goal_m = np.array(start_m, float), np.array(goal_m, float)
    grid = CostToGoGrid(start_m, goal_m, fence_m, np.reshape(obstacles_m, (-1, 2)), SAFETY_RADIUS_M)
    assert any(grid.propagate_costs(1) for _ in range(20))
    return grid.compute_lookahead(start_m, start_m)


def compute_bearing_rad(point_m):
    return math.atan2(point_m[1], point_m[0])


def test_path_is_straight_without_obstacles():
    for start_m, goal_m in np.random.default_rng(0).uniform(-12, 12, (30, 2, 2)):
        path = plan_path(start_m, goal_m, [])
        assert path.cost_to_go_m == pytest.approx(math.dist(start_m, goal_m), rel=0.04, abs=0.3)
        np.testing.assert_allclose(path.lookahead_point_m, goal_m, atol=1e-6)


def test_path_around_a_wall_matches_the_shortest_path():
    wall_m = [(5, north_m) for north_m in np.arange(-15, 6.01, 0.2)]
    path = plan_path((0, 0), (10, 0), wall_m)
    assert path.cost_to_go_m == pytest.approx(2 * math.hypot(5, 7.1), rel=0.06)
    bearing_rad = compute_bearing_rad(path.lookahead_point_m)
    assert bearing_rad == pytest.approx(math.atan2(6.8, 4.5), abs=0.12)


@pytest.mark.parametrize(("gap_width_m", "expected_passable"), [(0.8, False), (1.4, True)])
def test_gap_is_passable_only_if_the_vehicle_fits(gap_width_m, expected_passable):
    wall_m = [(5, side * (gap_width_m / 2 + index / 5)) for index in range(80) for side in (-1, 1)]
    assert (plan_path((0, 3), (10, 3), wall_m) is not None) == expected_passable


def test_lookahead_points_towards_a_goal_outside_the_grid():
    goal_m = (-900, 400)
    path = plan_path((0, 0), goal_m, [], FENCE_M * 100)
    bearing_rad = compute_bearing_rad(path.lookahead_point_m)
    assert bearing_rad == pytest.approx(compute_bearing_rad(goal_m), abs=0.15)


def test_detour_continues_when_it_leads_far_from_the_goal():
    wall_m = [(1.5, north_m) for north_m in np.arange(-60, 33, 0.2)]
    path = plan_path((0, 28), (3, 0), wall_m, FENCE_M * 10)
    assert path.lookahead_point_m[1] > 30
