import numpy as np
import pytest

from lgflight.core.transforms import euler_to_matrix
from lgflight.sim.sensors.lidar import SimulatedLidar
from lgflight.sim.world import compute_clearance
from lgflight.sim.world_generator import ObstacleCounts, generate_worlds
from tests.support.helpers import make_box, make_state, make_world

SCAN_TIME_S = 0.3


def compute_distance_to_surface(world, point_m):
    """Return the distance to the nearest obstacle or the ground."""
    return min(compute_clearance(world.obstacles, point_m, SCAN_TIME_S, 99.0), point_m[2])


def scan_wall(lidar, distance_m):
    """Return the points straight ahead, with a wall at `distance_m`."""
    obstacles = make_world(make_box([distance_m + 1, 0, 4], [2, 30, 8])).obstacles
    scan = SimulatedLidar(lidar, obstacles, np.random.default_rng(0)).simulate_scan(
        make_state(), 0.0
    )
    return scan.points_m[scan.points_m[:, 0] > 0.95 * np.linalg.norm(scan.points_m, axis=1)]


def test_every_return_is_on_first_surface_along_its_ray(vehicle):
    mount = {"position_m": (0.1, -0.1, 0.2), "roll_pitch_yaw_deg": (10, 20, 30)}
    lidar = vehicle.lidar.model_copy(update={"noise_m": 0.0, "max_range_m": 25.0, **mount})
    rng = np.random.default_rng(0)
    for world in generate_worlds(6, 3, ObstacleCounts(fixed=(80, 80), moving=(10, 10))):
        attitude_rad = rng.uniform(-0.5, 0.5, 3) * (1, 1, 6)
        state = make_state(world.episode_spec["start"], attitude_rad)
        points_m = (
            SimulatedLidar(lidar, world.obstacles, rng).simulate_scan(state, SCAN_TIME_S).points_m
        )
        body_to_world = euler_to_matrix(*state.attitude_rad)
        sensor_to_world = body_to_world @ lidar.compute_sensor_to_body_rotation()
        origin_m = state.position_m + body_to_world @ lidar.position_m

        assert len(points_m) > 1000
        for ray_m in points_m[::40] @ sensor_to_world.T:
            assert abs(compute_distance_to_surface(world, origin_m + ray_m)) < 2e-3
            for fraction in np.linspace(0, 0.99, 40):
                assert compute_distance_to_surface(world, origin_m + fraction * ray_m) > 0


def test_ranges_have_configured_noise(vehicle):
    forward_m = scan_wall(vehicle.lidar, 2.0)[:, 0]
    assert (forward_m.mean(), forward_m.std()) == pytest.approx((2.0, 0.03), abs=0.005)


def test_surface_below_min_range_gives_no_return(vehicle):
    assert len(scan_wall(vehicle.lidar, 0.45)) == 0
