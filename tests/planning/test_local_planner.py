import numpy as np
import pytest

from lgflight.core.records import Hold
from lgflight.evaluation.backends import run_fast_episode
from lgflight.mapping.obstacle_tracker import ObstacleTracker
from lgflight.mapping.static_map_2d import MAP_RANGE_M
from lgflight.perception.range.velocity_estimation import DYNAMIC
from lgflight.planning.local_planner import LocalPlanner
from lgflight.sim.world import Outcome
from lgflight.tasks.navigate.pilot import NavigatePilot
from lgflight.vehicle.config import VelocityLimits
from tests.support.helpers import make_box, make_cylinder, make_state, make_world

DEAD_END_WALLS = (
    make_box([8, 0, 4], [0.4, 10, 8]),
    *(make_box([4, north_m, 4], [8, 0.4, 8]) for north_m in (-5, 5)),
)


@pytest.mark.parametrize(
    ("use_planner", "expected_outcome"), [(False, Outcome.TIMEOUT), (True, Outcome.SUCCESS)]
)
def test_dead_end_is_escaped_only_with_the_planner(bundle, vehicle, use_planner, expected_outcome):
    world = make_world(*DEAD_END_WALLS, start=[3, 0, 3.5], time_limit_s=40)
    pilot = NavigatePilot(bundle, vehicle, use_planner=use_planner)
    assert run_fast_episode(world, pilot, 0).outcome == expected_outcome


@pytest.mark.parametrize(
    "obstacles",
    [
        [make_box([6, 0, 4], [0.4, 31, 8])],
        [make_cylinder(12, 0, 2.0)],
        [
            *DEAD_END_WALLS,
            make_box([-2, 0, 4], [0.4, 10, 8]),
            *(make_box([0, north_m, 4], [4, 0.4, 8]) for north_m in (-5, 5)),
        ],
        [make_box([6, side * 8.5, 4], [0.4, 16, 8]) for side in (-1, 1)],
    ],
    ids=["wall_spans_fence", "goal_inside_obstacle", "start_enclosed", "gap_too_narrow"],
)
def test_unreachable_goal_ends_in_a_hold(bundle, vehicle, obstacles):
    world = make_world(*obstacles, time_limit_s=90)
    episode = run_fast_episode(world, NavigatePilot(bundle, vehicle), 0)
    assert episode.outcome == Outcome.TIMEOUT
    for decision in episode.decisions[-50:]:
        assert isinstance(decision.command, Hold)
        assert decision.reasons == ("no_way",)


def test_static_map_drops_distant_points_during_a_long_flight(bundle, vehicle):
    rng = np.random.default_rng(0)
    trees = [make_cylinder(east_m, rng.uniform(-9, 9), 0.4) for east_m in range(3, 147)]
    bounds = {"min": [-500, -500, 1], "max": [500, 500, 6]}
    world = make_world(*trees, goal=[150, 0, 3.5], bounds=bounds, time_limit_s=130)
    pilot = NavigatePilot(bundle, vehicle)
    assert run_fast_episode(world, pilot, 0).outcome == Outcome.SUCCESS
    min_east_m = pilot._local_planner.static_map.points_m[:, 0].min()
    assert 150 - MAP_RANGE_M - 2 < min_east_m < 150 - MAP_RANGE_M + 5


def test_low_speed_leg_does_not_trigger_stuck_detection(bundle, vehicle):
    slow_vehicle = vehicle.model_copy(update={"limits": VelocityLimits(horizontal_m_s=0.25)})
    pilot = NavigatePilot(bundle, slow_vehicle)
    world = make_world(goal=[7, 0, 3.5], time_limit_s=40)
    assert run_fast_episode(world, pilot, 0).outcome == Outcome.SUCCESS
    assert not pilot._local_planner._virtual_obstacles_m


def test_intermittent_dynamic_points_do_not_suppress_stuck_detection(vehicle):
    planner = LocalPlanner(make_world().make_leg(), vehicle)
    tracker = ObstacleTracker(vehicle)
    dynamic_points = np.tile([1.0, 2.0, 3.5, 0.3, 0.0, DYNAMIC, 99.0], (20, 1))
    for tick in range(50):
        tracker._points = dynamic_points if tick % 20 < 5 else dynamic_points[:0]
        planner.compute_subgoal_m(tracker, make_state(time_s=tick / 10))
    assert len(planner._virtual_obstacles_m) == 1
