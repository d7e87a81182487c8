import math

import numpy as np
import pytest

from lgflight.safety.dynamic_avoidance import DynamicObstacleAvoider
from lgflight.safety.stopping_trajectory import FILTER_CONTEXT_DTYPE
from lgflight.vehicle.dynamics import VEHICLE_STATE_DTYPE

HOVER = (0, 0, 0, 0)
FORWARD = (2, 0, 0, 0)
BACKWARD = (-2, 0, 0, 0)
LEFT = (0, 2, 0, 0)


def make_wall(east_m, east_m_s):
    """Return the points of a long north-south wall that moves east at `east_m_s`."""
    return [(east_m, north_m, east_m_s, 0) for north_m in np.arange(-8, 8, 0.1)]


@pytest.fixture
def compute_costs(vehicle):
    """Return a function that scores commands for a vehicle that hovers at the origin."""
    avoider = DynamicObstacleAvoider(vehicle.response.to_record())

    def compute(commands, points, yaw_rad=0.0, fence_half_width_m=99.0, max_speed_m_s=2.0):
        model_states = np.zeros(1, VEHICLE_STATE_DTYPE)
        model_states["yaw"] = yaw_rad
        context = np.zeros(1, FILTER_CONTEXT_DTYPE)[0]
        context["delay"], context["safety_radius"] = 0.1, 0.55
        context["fence"] = [[-fence_half_width_m] * 3, [fence_half_width_m] * 3]
        commands, points = np.array(commands, float), np.array(points, np.float32)
        return avoider.compute_threat_costs(commands, model_states, context, points, max_speed_m_s)

    return compute


def test_distant_obstacle_costs_nothing(compute_costs):
    assert not compute_costs([HOVER, FORWARD, LEFT], make_wall(30, -1.5)).any()


def test_collision_course_costs_nothing_while_escape_remains(compute_costs):
    points = [(3, 0, -1.5, 0)]
    assert compute_costs([HOVER], points) == 0
    assert compute_costs([HOVER], points, max_speed_m_s=0.0) > 0


def test_retreating_from_approaching_wall_costs_least(compute_costs):
    backward, hover, forward = compute_costs([BACKWARD, HOVER, FORWARD], make_wall(2, -1.5))
    assert backward < hover < forward


def test_commands_are_in_level_frame(compute_costs):
    wall = make_wall(2, -1.5)
    facing_north = compute_costs([LEFT], wall, yaw_rad=math.pi / 2)
    assert facing_north == pytest.approx(compute_costs([BACKWARD], wall), abs=1e-3)


def test_receding_obstacle_may_reverse_but_costs_less_than_approaching(compute_costs):
    static, receding, approaching = (
        compute_costs([HOVER], make_wall(1.5, east_m_s)) for east_m_s in (0.0, 1.5, -1.5)
    )
    assert 0 == static < receding < approaching


@pytest.mark.parametrize("blocker", ["fence", "static_wall"])
def test_escape_may_not_cross_fence_or_static_obstacle(compute_costs, blocker):
    wall = make_wall(3, -1.5)
    if blocker == "fence":
        blocked_cost = compute_costs([BACKWARD], wall, fence_half_width_m=0.3)
    else:
        blocked_cost = compute_costs([BACKWARD], wall + make_wall(-0.8, 0.0))
    assert 0 == compute_costs([BACKWARD], wall) < blocked_cost
