import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from lgflight.perception.vision.kalman_filter import TRACK_STATE_DTYPE
from lgflight.sim.world import OBSTACLE_DTYPE, compute_clearance
from lgflight.tasks.track.buildings import (
    compute_max_building_count,
    find_building_index,
    generate_buildings,
    is_occluded,
)
from lgflight.tasks.track.config import TrackConfig, compute_paper_reward
from lgflight.tasks.track.env import TrackVectorEnv
from lgflight.tasks.track.linear_controller import LinearTrackController
from lgflight.tasks.track.metrics import iter_reacquisitions
from lgflight.tasks.track.observation import make_encoder
from lgflight.tasks.track.target_motion import (
    PAPER_STOP_TIMING_S,
    TARGET_DTYPE,
    TARGET_MOTIONS,
    reset_target,
    step_target,
)
from lgflight.vehicle.dynamics import VEHICLE_STATE_DTYPE

NO_BUILDINGS = np.zeros(0, OBSTACLE_DTYPE)
NO_STOPS = (1e12, 0.0, 0.0)


def simulate_target(
    motion_type, tick_count, seed=0, stop_timing_s=NO_STOPS, buildings=NO_BUILDINGS, height_m=500.0
):
    """Return the (tick_count, 2) positions and the final target; the vehicle is overhead."""
    rng, target, positions_m = np.random.default_rng(seed), np.zeros(1, TARGET_DTYPE)[0], []
    reset_target(rng, target, TARGET_MOTIONS.index(motion_type), 0.0, 0.0)
    for _ in range(tick_count):
        step_target(rng, target, stop_timing_s, buildings, target["position"] + (0, 0, height_m))
        positions_m.append(target["position"][:2].copy())
    return np.array(positions_m), target


def make_buildings(seed):
    buildings = np.zeros(compute_max_building_count(500), OBSTACLE_DTYPE)
    return buildings[: generate_buildings(np.random.default_rng(seed), buildings)]


def test_random_target_turns_up_to_20_degrees_every_15_ticks():
    positions_m, target = simulate_target("random", 3000)
    steps_m = np.diff(positions_m, axis=0) @ (1, 1j)
    turns_deg = np.abs(np.angle(steps_m[1:] / steps_m[:-1], deg=True))
    assert set(np.diff(np.flatnonzero(turns_deg > 1e-6))) == {15}
    assert (19 < turns_deg.max() <= 20, 1 <= target["speed"] <= 2) == (True, True)
    assert np.abs(steps_m) == pytest.approx(target["speed"] / 10)


def test_sinusoid_amplitude_grows_by_17_5_m_per_period():
    positions_m, target = simulate_target("sinusoidal", 5000)
    wave_m = positions_m @ (1, 1j) * np.exp(-1j * target["heading"])
    periods = wave_m.real / 25
    assert periods.max() > 3
    assert wave_m.imag == pytest.approx((5 + 17.5 * periods) * np.sin(2 * np.pi * periods), abs=0.3)


@pytest.mark.parametrize(
    ("range_m", "expected_factor"), [(0.0, 4), (50.0, 3), (99.9, 2), (101.0, 1)]
)
def test_evasive_target_speed_increases_as_range_decreases(range_m, expected_factor):
    _, target = simulate_target("evasive", 5, height_m=range_m)
    assert np.hypot(*target["velocity"]) / target["speed"] == pytest.approx(
        expected_factor, abs=0.01
    )


def test_stops_last_30_to_60_seconds():
    positions_m, _ = simulate_target("random", 40_000, stop_timing_s=PAPER_STOP_TIMING_S)
    edges = np.flatnonzero(np.diff(~np.diff(positions_m, axis=0).any(axis=1)))
    stops_s = np.diff(edges)[::2] / 10
    assert (len(stops_s) > 10, stops_s.min() >= 29.9, stops_s.max() <= 60.1) == (True, True, True)


@pytest.mark.parametrize("seed", range(6))
def test_target_avoids_buildings_without_getting_stuck(seed):
    buildings = make_buildings(seed)
    positions_m, target = simulate_target(TARGET_MOTIONS[seed % 3], 4000, seed, buildings=buildings)
    assert all(find_building_index(buildings, *position_m, 0.99) < 0 for position_m in positions_m)
    assert np.linalg.norm(np.diff(positions_m, axis=0), axis=1).min() > target["speed"] / 10 / 2


def test_occlusion_matches_sampled_line_of_sight():
    buildings, rng, results = make_buildings(0), np.random.default_rng(0), set()
    for _ in range(60):
        viewpoint_m, point_m = (
            rng.uniform((-200, -200, 30), (200, 200, 90)),
            rng.uniform(-200, 200, 3) * (1, 1, 0),
        )
        clearance_m = min(
            compute_clearance(buildings, sample_m, 0.0, 9.0)
            for sample_m in np.linspace(viewpoint_m, point_m, 800)
        )
        results.add(occluded := is_occluded(buildings, viewpoint_m, point_m))
        assert clearance_m < 0.4 if occluded else clearance_m > 0
    assert results == {True, False}


def test_paper_reward_matches_equation_3():
    offsets_px = np.array([(47, -35), (-120, 160), (300, 0), (0, 241), (0, 0)], float)
    rewards = 40 * compute_paper_reward(offsets_px, np.arange(5) == 4)
    assert rewards.tolist() == pytest.approx([40, 10, -40, -80, -80])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["default", "paper"])
def test_env_passes_gymnasium_checker(kind):
    env = gymnasium.make("lgflight.sim:lgflight/Track-v0", task={"kind": kind})
    check_env(env.unwrapped, skip_render_check=True)


@pytest.mark.parametrize("kind", ["default", "paper"])
def test_commands_to_actions_inverts_actions_to_commands(kind):
    task, env = TrackConfig(kind=kind, heights_m=(44, 46)), TrackVectorEnv(16)
    env.reset(seed=0)
    sim, encoder = env.batch_sim, make_encoder(task, 16)
    sim.estimates["position"][:, 2] = 45
    sim.tracks["velocity"] = np.random.default_rng(0).normal(size=(16, 3, 2))
    encoder(np.ones(16, bool), np.zeros(16), sim.estimates, sim.tracks, np.zeros((16, 4)))
    actions = np.random.default_rng(0).uniform(-0.7, 0.7, (16, encoder.action_size))
    assert encoder.commands_to_actions(encoder.actions_to_commands(actions)) == pytest.approx(
        actions
    )


@pytest.mark.parametrize("sees_hidden", [False, True])
def test_occluded_target_is_detected_only_with_sees_hidden(sees_hidden):
    pursuits = {"occlusions": 1, "patience_s": 90, "other_heights": 0}
    env = TrackVectorEnv(64, pursuits=pursuits, sight={"sees_hidden": sees_hidden, "missed": 0})
    (observations, _), controller, ages_s = env.reset(seed=0), LinearTrackController(), []
    for _ in range(800):
        observations, *_ = env.step(controller(observations))
        episodes = env.batch_sim.episodes
        long_occluded = episodes["occluded"] & (episodes["out_of_view_ticks"] > 10)
        ages_s += (episodes["ticks"] / 10 - env.batch_sim.tracks["time"])[long_occluded].tolist()
    assert max(ages_s) < 0.35 if sees_hidden else min(ages_s) > 1


def test_brief_visibility_does_not_end_a_loss():
    def make_in_view_mask(*spans_s):
        return [
            index % 2 == 0 for index, span in enumerate(spans_s) for _ in range(round(span * 10))
        ]

    assert list(iter_reacquisitions(make_in_view_mask(5, 1.9, 5, 2, 3, 50, 1, 50, 9, 89))) == [
        True,
        False,
    ]
    assert list(iter_reacquisitions(make_in_view_mask(5, 91))) == [False]


def test_mirrored_state_gives_mirrored_observation():
    observations = []
    for sign in (1, -1):
        rng, encoder = np.random.default_rng(0), make_encoder(TrackConfig(), 9)
        states, tracks = np.zeros(9, VEHICLE_STATE_DTYPE), np.zeros(9, TRACK_STATE_DTYPE)
        for is_first in (True, False, False):
            vectors = [
                table[name] for table in (states, tracks) for name in ("position", "velocity")
            ]
            for field in (*vectors, states["tilt_acceleration"], last_commands := np.zeros((9, 4))):
                field[..., :2] = rng.normal(size=field[..., :2].shape) * (1, sign)
            states["position"][:, 2], states["yaw"] = 45, sign * rng.normal(size=9)
            observation = encoder(
                np.full(9, is_first), np.full(9, 0.1), states, tracks, last_commands
            )
        observations.append(observation)
    np.testing.assert_allclose(observations[1], encoder.symmetry.inputs(observations[0]), atol=1e-5)
