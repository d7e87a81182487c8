import math

import numpy as np
import pytest

from lgflight.core.enums import WorldType
from lgflight.sim.episode import Episode
from lgflight.sim.world import Outcome, compute_clearance
from lgflight.sim.world_generator import (
    OBSTACLE_COUNTS_BY_WORLD_TYPE,
    ObstacleCounts,
    generate_worlds,
)
from tests.support.helpers import make_box, make_cylinder, make_world


@pytest.fixture(scope="module")
def generated_worlds():
    return generate_worlds(100, 0, ObstacleCounts(fixed=(130, 130), moving=(5, 15)))


def test_every_world_type_has_obstacle_counts():
    assert list(OBSTACLE_COUNTS_BY_WORLD_TYPE) == list(WorldType)


def test_dynamic_obstacle_reverses_after_its_interval():
    obstacles = make_world(make_cylinder(0, 0, 0.5, velocity=[1, 0, 0], turn_after_s=4)).obstacles
    clearances_m = [
        compute_clearance(obstacles, np.array([10, 0, 3.0]), time_s, 99.0)
        for time_s in (0.0, 4.0, 6.0, 9.0)
    ]
    assert clearances_m == pytest.approx([9.5, 5.5, 7.5, 8.5])


def test_generated_legs_have_min_length(generated_worlds):
    for world in generated_worlds:
        assert math.dist(world.episode_spec["start"], world.episode_spec["goal"]) >= 15


def test_generated_endpoints_are_clear_of_obstacles(generated_worlds):
    for world in generated_worlds:
        for endpoint_m in (world.episode_spec["start"], world.episode_spec["goal"]):
            assert compute_clearance(world.obstacles, endpoint_m, 0.0, 9.0) >= 1.5


def test_generated_dynamic_obstacle_count_is_in_range(generated_worlds):
    for world in generated_worlds:
        assert 5 <= (world.obstacles["reversal_interval"] > 0).sum() <= 15


@pytest.mark.parametrize(
    ("world", "velocity_m_s", "expected_outcome", "expected_time_s"),
    [
        (make_world(), (2, 0, 0), Outcome.SUCCESS, 5.5),
        (make_world(make_box([5.01, 0, 4], [2, 2, 8])), (2, 0, 0), Outcome.COLLISION, 1.82),
        (make_world(), (0, 0, 0.99), Outcome.OUT_OF_BOUNDS, 2.54),
        (make_world(), (0, 0, 0), Outcome.TIMEOUT, 20),
    ],
)
def test_episode_keeps_first_terminal_outcome(
    world, velocity_m_s, expected_outcome, expected_time_s
):
    episode = Episode(world, 0.4)
    for tick in range(250):
        position_m = world.episode_spec["start"] + np.array(velocity_m_s) * tick / 10
        episode.record_position(tick / 10, position_m)
    assert episode.outcome == expected_outcome
    assert episode.end_time_s == pytest.approx(expected_time_s)
