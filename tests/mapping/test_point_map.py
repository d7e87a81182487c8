import numpy as np
import pytest

from lgflight.mapping.point_map import LocalPointMap, is_known_free
from lgflight.perception.range.preprocessing import ScanPreprocessor
from lgflight.sim.sensors.lidar import SimulatedLidar
from tests.support.helpers import make_box, make_cylinder, make_state, make_world


def build_point_map(vehicle, obstacle, eastings_m):
    """Map `obstacle` with one scan from each east position, while the vehicle yaws."""
    lidar = SimulatedLidar(vehicle.lidar, make_world(obstacle).obstacles, np.random.default_rng(0))
    preprocess = ScanPreprocessor(vehicle.lidar)
    point_map = LocalPointMap(vehicle.lidar)
    for tick, east_m in enumerate(eastings_m):
        state = make_state((east_m, 0, 3.5), attitude=(0, 0, 0.1 * tick))
        point_map.update(preprocess(lidar.simulate_scan(state, 0.1 * tick), state), state)
    return point_map


def compute_min_distance_m(point_map, position_m):
    return np.linalg.norm(point_map.points_m.T - position_m, axis=1).min()


def test_beam_is_retained_once_it_is_overhead(vehicle):
    beam = make_box([4, 0, 4.3], [0.4, 4, 0.4])
    point_map = build_point_map(vehicle, beam, [*np.arange(0, 4, 0.2), *[4] * 50])
    assert 0.55 < compute_min_distance_m(point_map, (4, 0, 3.5)) < 0.8


@pytest.mark.parametrize("final_east_m", [5, 6.5, 8])
def test_beam_parallel_to_the_path_is_retained_along_its_length(vehicle, final_east_m):
    beam = make_box([7, 0, 4.1], [6, 0.3, 0.3])
    point_map = build_point_map(vehicle, beam, np.arange(0, final_east_m + 0.01, 0.1))
    assert compute_min_distance_m(point_map, (final_east_m, 0, 3.5)) < 0.6


def test_wall_is_retained_inside_the_minimum_range(vehicle):
    wall = make_box([2, 0, 4], [2, 9, 8])
    point_map = build_point_map(vehicle, wall, [*np.arange(0, 0.7, 0.1), *[0.7] * 20])
    assert compute_min_distance_m(point_map, (0.7, 0, 3.5)) < 0.35


def test_points_of_a_dynamic_obstacle_are_cleared_once_observed_free(vehicle):
    obstacle = make_cylinder(2, 0, 0.3, velocity=[0, 1.5, 0], turn_after_s=20)
    point_map = build_point_map(vehicle, obstacle, [0] * 30)
    vacated_position_m = (1.7, 0, 3.5)
    assert compute_min_distance_m(point_map, vacated_position_m) > 0.25
    assert not (np.abs(point_map.points_m.T - vacated_position_m) < (1, 1, 0.2)).all(axis=1).any()


@pytest.mark.parametrize(
    ("point_m", "expected_free"),
    [
        pytest.param((5.0, 0.0, 3.5), True, id="ahead"),
        pytest.param((3.0, 0.0, 4.1), True, id="overhead_observed_from_a_keyframe"),
        pytest.param((3.0, 0.0, 5.5), False, id="overhead_never_observed"),
        pytest.param((7.0, 0.0, 3.5), False, id="occluded"),
    ],
)
def test_space_is_free_only_where_a_ray_passed(vehicle, point_m, expected_free):
    point_map = build_point_map(vehicle, make_cylinder(6, 0, 0.5), np.arange(0, 3.1, 0.2))
    is_free = is_known_free(point_map.keyframe_poses, point_map.keyframe_ranges_m, *point_m, False)
    assert is_free == expected_free
