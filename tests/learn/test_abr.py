"""ABR and ABR+. Equation numbers refer to the LifeGuard paper."""

import shutil

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from lgflight import api
from lgflight.learn.extensions.abr import AbrRewardShaper, AbrSettings
from lgflight.learn.extensions.cosine_clustering import CosineClusterer
from lgflight.learn.extensions.kmeans import search_cluster_count
from lgflight.learn.extensions.psae import compute_psae_loss
from lgflight.learn.replay_buffer import ReplayBuffer
from lgflight.learn.rollout import EpisodeResult
from tests.support.helpers import DATA_DIRECTORY

# These fall into different clusters.
STATE_A = [9.0, 0.0, 0.0]
STATE_B = [0.0, 0.0, -9.0]
SUCCESS = EpisodeResult(env_index=0, episode_return=0.0, is_success=True, collided=False)


def make_shaper(**settings):
    return AbrRewardShaper(AbrSettings(**settings), state_size=3, frame_size=3, seed=0)


def make_replay_buffer(capacity):
    return ReplayBuffer(capacity, env_count=1, observation_size=3, action_size=1)


def add_step(replay, state, reward, terminated=False):
    replay.add(
        np.array([state], np.float32),
        np.zeros((1, 1)),
        reward,
        terminated=np.array([terminated]),
        truncated=np.array([False]),
        collided=np.array([False]),
    )


def add_episode(replay, states, rewards):
    for step, (state, reward) in enumerate(zip(states, rewards, strict=True), 1):
        add_step(replay, state, reward, terminated=step == len(rewards))


def add_autoreset_step(replay):
    """Add the row that holds an episode's final observation, which is zero here."""
    add_step(replay, [0.0, 0.0, 0.0], 0.0)


def shape_episode(shaper, replay, states, rewards, result=SUCCESS):
    """Add an episode and return its rewards after shaping."""
    add_episode(replay, states, rewards)
    shaper.handle_episode_end(result, replay)
    shaped_rewards = replay.steps["reward"][replay.get_last_episode_index(0)]
    add_autoreset_step(replay)
    return shaped_rewards


def run_to_completion(generator):
    try:
        while True:
            next(generator)
    except StopIteration as stop:
        return stop.value


def test_shaped_rewards_match_equation_7():
    shaper, replay = make_shaper(kind="abr"), make_replay_buffer(8)
    # The 3-step returns are 2.5, 3.5, 1.5, -0.5 and 0.25.
    # The cluster's levels grow as {2}, {2, 3}, {1, 2, 3}, {0, 1, 2, 3}.
    first = shape_episode(shaper, replay, [STATE_A] * 5, [2.5, 1.0, -2.0, 0.5, 1.75])
    np.testing.assert_allclose(first, [2.5 + 0.2, 1 + 0.4, -2 + 0.2, 0.5, 1.75 + 0.2], 1e-6)
    # This episode wraps around the ring buffer. Its returns are 3.2, 7.2 (a new cluster) and 8.2.
    second = shape_episode(shaper, replay, [STATE_A, STATE_B, STATE_A], [3.2, 4.0, 1.0])
    np.testing.assert_allclose(second, [3.2 + 0.8, 4 + 0.2, 1 + 1.0], 1e-6)
    np.testing.assert_allclose(replay.steps["reward"][2:5, 0], first[2:])


def test_failed_episode_is_not_shaped():
    shaper, replay = make_shaper(kind="abr"), make_replay_buffer(8)
    failure = SUCCESS._replace(is_success=False)
    assert shape_episode(shaper, replay, [STATE_A] * 2, [1.0, 2.0], failure).tolist() == [1, 2]


def test_episode_longer_than_buffer_is_shaped_in_remaining_rows():
    shaper, replay = make_shaper(kind="abr"), make_replay_buffer(4)
    assert shape_episode(shaper, replay, [STATE_A] * 9, [0.25] * 9) == pytest.approx([0.45] * 4)


def test_plain_abr_builds_no_psae():
    shaper = make_shaper(kind="abr")
    assert shaper.psae is None
    assert not shaper.run_pending_work(make_replay_buffer(4), step_count=10**9)


def test_released_abr_checkpoint_with_psae_tensors_resumes(tmp_path):
    run_directory = shutil.copytree(
        DATA_DIRECTORY / "release_v1/runs/navigate-abr", tmp_path / "run"
    )
    assert "backward.psae.centres" in load_file(run_directory / "checkpoint.safetensors")
    assert api.train("navigate", run_directory, resume=True, steps=300).steps == 300


def test_cosine_clusterer_adds_clusters_up_to_maximum():
    def make_features(*angles_deg):
        angles = torch.tensor(angles_deg).deg2rad()
        return 3 * torch.stack((angles.cos(), angles.sin()), 1)

    threshold = np.cos(np.radians(20))
    clusterer = CosineClusterer(1, 5, 2, similarity_threshold=threshold, max_clusters=3)
    assert clusterer.assign_clusters(make_features(0.0, 5.0, 30.0, 18.0)).tolist() == [0, 0, 1, 1]
    # 90 degrees takes the last cluster, so 170 degrees joins the nearest one.
    assert clusterer.assign_clusters(make_features(-19.0, 90.0, 170.0)).tolist() == [0, 2, 2]


def test_psae_loss_matches_equation_9():
    states = torch.tensor([[[1.0, 2.0]], [[0.0, 0.0]], [[3.0, 1.0]]])
    reconstructions = torch.tensor([[[1.0, 0.0]], [[1.0, 1.0]], [[0.0, 1.0]]])  # errors 4, 2, 9
    features = torch.tensor([[[3.0, 4.0]], [[2.0, 0.0]], [[-1.0, 0.0]]])  # cosines 0.6 and -1
    loss = compute_psae_loss(states, reconstructions, features, reconstruction_weight=0.7)
    assert loss == pytest.approx(0.7 * 15 - 0.3 * (0.6 - 1))


def test_kmeans_inertias_match_equation_10():
    points = np.array([[0.0], [2.0], [100.0], [104.0]])
    result = run_to_completion(search_cluster_count(points, [1, 2, 4], np.random.default_rng(0)))
    expected_inertias = [51.5**2 + 49.5**2 + 48.5**2 + 52.5**2, 1 + 1 + 4 + 4, 0]
    assert result.inertias == pytest.approx(expected_inertias)
    assert sorted(result.centroids[:, 0]) == [1, 102]


@pytest.mark.parametrize("seed", range(3))
def test_elbow_method_finds_cluster_count(seed):
    rng = np.random.default_rng(seed)
    points = np.repeat(100 * np.eye(6), 50, axis=0) + rng.standard_normal((300, 6))
    assert len(run_to_completion(search_cluster_count(points, range(1, 20), rng)).centroids) == 6


def test_triplets_are_consecutive_within_one_episode():
    replay = make_replay_buffer(9)
    for start, length in ((10, 5), (20, 3), (30, 2)):
        add_episode(replay, [[start + step] * 3 for step in range(length)], [0.0] * length)
        add_autoreset_step(replay)
    triplets = replay.sample_triplets(np.random.default_rng(0), 99)[..., 0].T.tolist()
    assert sorted(triplets) == [[20, 21, 22], [21, 22, 0], [30, 31, 0]]


def test_abr_plus_fits_one_cluster_per_state_mode():
    rng = np.random.default_rng(0)
    modes = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [-1, 0, 0]])
    shaper = make_shaper(
        kind="abr+", clusters=(1, 12), cluster_step=1, states=2000, fit_after_steps=50, epochs=20
    )
    replay = make_replay_buffer(3000)
    for mode in np.tile(modes, (5, 1)):
        shape_episode(shaper, replay, mode + rng.normal(0, 0.02, (100, 3)), [1.0] * 100)

    assert not shaper.run_pending_work(replay, step_count=49)
    while not shaper.psae.is_fitted:
        assert shaper.seen_return_levels.any()
        assert shaper.run_pending_work(replay, step_count=50)
    assert not shaper.run_pending_work(replay, step_count=50)
    assert not shaper.seen_return_levels.any()

    assert sorted(shaper.psae(torch.tensor(modes).float())) == [0, 1, 2, 3]
    assert shaper.compute_cluster_diagnostics(replay).size_statistics["psae"] == pytest.approx(
        {"clusters": 4, "size_deviation": 0, "deviation_over_mean": 0, "share_in_largest_four": 1}
    )
    states = torch.tensor(rng.standard_normal((500, 3))).float()
    nearest = torch.cdist(shaper.psae.encoder(states), shaper.psae.centroids[:4]).argmin(1)
    assert (shaper.psae(states) == nearest).all()
