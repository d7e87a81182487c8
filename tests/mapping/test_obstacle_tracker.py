from dataclasses import replace

import numpy as np
import pytest

from lgflight.core.transforms import rotate_2d
from lgflight.mapping.obstacle_tracker import MAX_TRACKED_POINTS, ObstacleTracker
from lgflight.perception.range.preprocessing import ScanPreprocessor
from lgflight.sim.sensors.lidar import SimulatedLidar
from lgflight.sim.world_generator import OBSTACLE_COUNTS_BY_WORLD_TYPE, generate_worlds
from lgflight.vehicle.config import load_vehicle
from tests.support.helpers import make_box, make_cylinder, make_state, make_world

ORIGIN_M = np.zeros(3)


def run_tracker(vehicle, world, states, estimate_state=lambda state: state):
    """Yield the tracker after each scan. `estimate_state` adds errors to the true state."""
    lidar = SimulatedLidar(vehicle.lidar, world.obstacles, np.random.default_rng(0))
    preprocess = ScanPreprocessor(vehicle.lidar, vehicle.height_band_m)
    tracker = ObstacleTracker(vehicle)
    for state in states:
        estimated_state = estimate_state(state)
        scan = preprocess(lidar.simulate_scan(state, state.time_s), estimated_state)
        tracker.update(scan, estimated_state)
        yield tracker


def make_flyby_states(tick_count, start_m=(0, 0, 3.5), pitch_rad=0.05):
    """Return the states of a vehicle that flies east at 1.5 m/s while it yaws."""
    return [
        make_state(
            np.add(start_m, (0.15 * tick, 0, 0)),
            (0, pitch_rad, 0.08 * tick),
            (1.5, 0, 0),
            tick / 10,
        )
        for tick in range(tick_count)
    ]


def make_hover_states(tick_count, position_m=(0, 0, 3.5)):
    return [make_state(position_m, time_s=tick / 10) for tick in range(tick_count)]


@pytest.mark.parametrize("vehicle_name", ["x500", "x500-mid360", "x500-os0"])
def test_obstacle_velocity_is_estimated_from_a_moving_vehicle(vehicle_name):
    vehicle = load_vehicle(vehicle_name)
    rng = np.random.default_rng(0)
    errors_m_s = []
    for index in range(30):
        velocity_m_s = [*rotate_2d(rng.uniform(0.5, 2.0), 0.0, rng.uniform(0, 7)), 0]
        motion = {"velocity": velocity_m_s, "turn_after_s": 9}
        north_m = rng.choice([-3.5, 3.5])
        box = make_box([3, north_m, 3.5], [1, 2, 0.4], yaw_deg=rng.uniform(0, 180), **motion)
        obstacle = make_cylinder(3, north_m, 0.3, **motion) if index % 2 else box
        *_, tracker = run_tracker(vehicle, make_world(obstacle), make_flyby_states(8))
        estimate_m_s = np.median(tracker.get_relative_points(ORIGIN_M)[:, 2:], axis=0)
        errors_m_s.append(np.linalg.norm(estimate_m_s - velocity_m_s[:2]))
    assert np.median(errors_m_s) < 0.15
    assert np.percentile(errors_m_s, 85) < 0.45


def test_pillars_emerging_from_occlusion_are_not_dynamic(vehicle):
    dynamic_count = total_count = 0
    for world in generate_worlds(6, 0, OBSTACLE_COUNTS_BY_WORLD_TYPE["dense"]):
        states = make_flyby_states(7, world.episode_spec["start"])
        for tracker in run_tracker(vehicle, world, states):
            dynamic_count += len(tracker.dynamic_points)
            total_count += len(tracker.latest_points)
    assert total_count > 5000
    assert dynamic_count / total_count < 0.005


def test_yaw_estimation_error_does_not_make_static_obstacles_dynamic(vehicle):
    def add_yaw_error(state):
        return replace(state, attitude_rad=np.add(state.attitude_rad, (0, 0, 0.25)))

    dynamic_count = total_count = 0
    for world in generate_worlds(6, 0, OBSTACLE_COUNTS_BY_WORLD_TYPE["dense"]):
        centres_m = world.obstacles["centre"]
        centres_m[np.abs(centres_m[:, 1]) < 1.2] = 99  # clear the flight path
        *_, tracker = run_tracker(vehicle, world, make_flyby_states(20), add_yaw_error)
        dynamic_count += len(tracker.dynamic_points)
        total_count += len(tracker.latest_points)
    assert dynamic_count / total_count < 0.06


def test_drift_estimate_converges_to_the_position_error_rate(vehicle):
    drift_m_s = np.array([0.25, -0.15, 0.0])

    def add_position_drift(state):
        return replace(state, position_m=state.position_m + drift_m_s * state.time_s)

    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    pillars = [make_cylinder(4 * np.cos(angle), 4 * np.sin(angle), 0.5) for angle in angles]
    trackers = run_tracker(vehicle, make_world(*pillars), make_hover_states(40), add_position_drift)
    estimates_m_s = [tracker.drift_m / 0.1 for tracker in trackers]
    assert np.mean(estimates_m_s[20:], axis=0) == pytest.approx(drift_m_s[:2], abs=0.06)


def test_beam_is_retained_after_it_leaves_the_field_of_view(vehicle):
    states = make_flyby_states(25, pitch_rad=0.0)
    *_, tracker = run_tracker(vehicle, make_world(make_box([4.4, 0, 4.0], [0.2, 1, 0.3])), states)
    assert len(tracker.latest_points) == 0
    offsets_m = tracker.get_relative_points(states[-1].position_m)[:, :2]
    assert np.hypot(*offsets_m.T).min() == pytest.approx(0.7, abs=0.1)


def test_occluded_dynamic_obstacle_coasts_until_it_expires(vehicle):
    pedestrian = make_cylinder(5, -3, 0.3, velocity=[0, 1, 0], turn_after_s=20)
    world = make_world(pedestrian, make_box([3, 4, 4], [0.2, 8, 8]))
    points_by_tick = [
        tracker.dynamic_points for tracker in run_tracker(vehicle, world, make_hover_states(55))
    ]
    assert points_by_tick[40][:, 1].mean() == pytest.approx(1.0, abs=0.5)
    assert len(points_by_tick[-1]) == 0


def test_obstacles_outside_the_height_band_are_ignored(vehicle):
    world = make_world(make_box([5, 0, 4.5], [1, 8, 0.4]), make_box([-5, 0, 1.3], [1, 8, 2.6]))
    for tracker in run_tracker(vehicle, world, make_flyby_states(10, pitch_rad=0.3)):
        assert len(tracker.get_relative_points(ORIGIN_M)) == 0


def test_point_count_stays_bounded_during_a_long_hover(vehicle):
    (world,) = generate_worlds(1, 0, OBSTACLE_COUNTS_BY_WORLD_TYPE["dynamic"])
    for tracker in run_tracker(vehicle, world, make_hover_states(300, world.episode_spec["start"])):
        assert len(tracker.get_relative_points(ORIGIN_M)) < MAX_TRACKED_POINTS / 2
