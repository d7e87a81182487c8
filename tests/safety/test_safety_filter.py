"""The safety filter, behind policies that would crash without it."""

from dataclasses import replace

import numpy as np
import pytest

from lgflight.core.reasons import Reason
from lgflight.core.transforms import rotate_2d
from lgflight.evaluation.backends import run_fast_episode
from lgflight.sim.world import Outcome
from lgflight.sim.world_generator import ObstacleCounts, generate_worlds
from lgflight.tasks.navigate.pilot import NavigatePilot
from lgflight.vehicle.config import VelocityLimits
from tests.support.helpers import make_box, make_constant_policy, make_cylinder, make_world
from tools import safety_filter_benchmark

FORWARD_ACTION = (1, 0, 0, 0)
HOVER_ACTION = (0, 0, 0, 0)


def run_episode(world, bundle, vehicle, use_safety_filter=True):
    pilot = NavigatePilot(bundle, vehicle, use_safety_filter=use_safety_filter, use_planner=False)
    return run_fast_episode(world, pilot, 0)


def collect_reasons(episode):
    return {reason for decision in episode.decisions for reason in decision.reasons}


@pytest.mark.parametrize(
    "obstacle",
    [
        make_box([7, 0, 4], [1, 40, 8]),
        make_box([7, 0, 3.95], [0.4, 40, 0.4]),  # leaves the lidar's field of view at close range
        make_box([7, 0, 1.6], [2, 40, 3.2]),
        make_cylinder(7, 0.1, 0.05),
    ],
    ids=["wall", "beam", "crate", "pole"],
)
def test_full_speed_at_obstacle_collides_only_without_filter(bundle, vehicle, obstacle):
    policy, world = make_constant_policy(bundle, FORWARD_ACTION), make_world(obstacle)
    assert run_episode(world, policy, vehicle, use_safety_filter=False).outcome == Outcome.COLLISION
    episode = run_episode(world, policy, vehicle)
    assert episode.outcome in (Outcome.TIMEOUT, Outcome.SUCCESS)
    assert Reason.OBSTACLE in collect_reasons(episode)


def test_vehicle_slides_along_oblique_wall(bundle, vehicle):
    world = make_world(make_box([4, 0, 4], [0.4, 8, 8], yaw_deg=-40))
    episode = run_episode(world, make_constant_policy(bundle, FORWARD_ACTION), vehicle)
    assert episode.path[-1][1] > 10


def test_vehicle_stops_inside_fence(bundle, vehicle):
    episode = run_episode(make_world(), make_constant_policy(bundle, (-1, 0, 0, 0)), vehicle)
    assert episode.outcome == Outcome.TIMEOUT
    assert -15 < episode.path[-1][1] < -14
    assert Reason.FENCE in collect_reasons(episode)


@pytest.mark.parametrize("climb_action", [1, -1])
def test_vehicle_does_not_climb_or_descend_into_unknown_space(bundle, vehicle, climb_action):
    policy = make_constant_policy(bundle, (0, 0, climb_action, 0))
    episode = run_episode(make_world(time_limit_s=5), policy, vehicle)
    _, east_m, north_m, up_m = episode.path[-1]
    max_slope = np.tan(np.radians(17.5))  # of the range-image cells that the lidar covers
    assert abs(up_m - 3.5) <= np.hypot(east_m, north_m) * max_slope
    assert Reason.ALTITUDE_HOLD in collect_reasons(episode)


def test_vehicle_stops_within_short_lidar_range(bundle, vehicle):
    lidar = vehicle.lidar.model_copy(update={"max_range_m": 1.5})
    vehicle = vehicle.model_copy(update={"lidar": lidar})
    domain = bundle.manifest.trained_for.model_copy(update={"vehicle": vehicle})
    policy = make_constant_policy(bundle, FORWARD_ACTION)
    policy = replace(policy, manifest=policy.manifest.model_copy(update={"trained_for": domain}))
    world = make_world(make_box([9, 0, 4], [1, 40, 8]))
    assert run_episode(world, policy, vehicle).outcome == Outcome.TIMEOUT


def test_vehicle_speed_limit_overrides_policy_limit(bundle, vehicle):
    vehicle = vehicle.model_copy(update={"limits": VelocityLimits(horizontal_m_s=0.8)})
    episode = run_episode(make_world(), make_constant_policy(bundle, FORWARD_ACTION), vehicle)
    assert max(decision.command.forward_m_s for decision in episode.decisions) == pytest.approx(0.8)
    assert Reason.SPEED_LIMIT in collect_reasons(episode)


def test_lifeguard_veto_selects_nearest_low_risk_command(bundle, vehicle):
    # The predicted risk is 0.5 at 1.25 m/s.
    policy = make_constant_policy(bundle, FORWARD_ACTION, risk_per_forward=16.0)
    decision = run_episode(make_world(time_limit_s=1), policy, vehicle).decisions[0]
    assert (decision.reasons, round(decision.risk, 2)) == ((Reason.LIFEGUARD,), 1.0)
    assert decision.command[:3] == pytest.approx((1.0, 0, 0), abs=1e-3)


def test_no_constant_command_collides_among_random_obstacles(bundle, vehicle):
    rng = np.random.default_rng(0)
    for world in generate_worlds(25, 7, ObstacleCounts(fixed=(100, 100))):
        world.episode_spec["time_limit"] = 12
        policy = make_constant_policy(bundle, rng.uniform(-1, 1, 4) * (2, 2, 1, 0.5))
        episode = run_episode(world, policy, vehicle)
        assert episode.outcome in (Outcome.TIMEOUT, Outcome.SUCCESS), world.name
        assert Reason.ERROR not in collect_reasons(episode)


def test_vehicle_inside_safety_radius_backs_away_slowly(bundle, vehicle):
    vehicle = vehicle.model_copy(update={"margin_m": 0.3})
    world = make_world(make_box([1.6, 0, 4], [2, 40, 8]), time_limit_s=4)
    episode = run_episode(world, make_constant_policy(bundle, HOVER_ACTION), vehicle)
    assert np.abs(np.diff(np.array(episode.path)[:, 1])).max() / 0.1 < 0.5
    assert -0.4 < episode.path[-1][1] < -0.09


def test_obstacle_constraint_overrides_lifeguard_veto_of_stopping(bundle, vehicle):
    policy = make_constant_policy(bundle, FORWARD_ACTION, risk_per_forward=-40.0)
    policy.lifeguard.layers[0][1][0] = 30.0  # vetoes everything but full forward speed
    for wall_distance_m in np.arange(0.7, 1.25, 0.05):
        world = make_world(make_box([wall_distance_m + 1, 0, 4], [2, 40, 8]), time_limit_s=0.3)
        assert run_episode(world, policy, vehicle).decisions[0].command.forward_m_s < 1.99


@pytest.mark.parametrize("baseline", ["straight", "random"])
def test_baselines_neither_collide_nor_leave_fence(baseline):
    seeds = (*range(12), 46, 71, 84)
    outcomes = [safety_filter_benchmark.run_episode(baseline, seed).outcome for seed in seeds]
    assert set(outcomes) <= {Outcome.SUCCESS, Outcome.TIMEOUT}
    assert baseline == "random" or outcomes.count(Outcome.SUCCESS) >= 8


@pytest.mark.parametrize("seed", range(8))
def test_hovering_vehicle_evades_dynamic_obstacle(bundle, vehicle, seed):
    rng = np.random.default_rng(seed)
    direction = np.array([*rotate_2d(1.0, 0.0, rng.uniform(0, 7)), 0.0])
    motion = {"velocity": (direction * rng.uniform(0.8, 1.6)).tolist(), "turn_after_s": 20}
    east_m, north_m, _ = -5 * direction
    if seed % 2:
        obstacle = make_cylinder(east_m, north_m, 0.4, **motion)
    else:
        obstacle = make_box([east_m, north_m, 3.5], [1, 2, 0.3], **motion)
    policy = make_constant_policy(bundle, HOVER_ACTION)
    world = make_world(obstacle, time_limit_s=10)
    assert run_episode(world, policy, vehicle, use_safety_filter=False).outcome == Outcome.COLLISION
    episode = run_episode(world, policy, vehicle)
    assert episode.outcome == Outcome.TIMEOUT
    assert Reason.DYNAMIC_OBSTACLE in collect_reasons(episode)
