"""Training on third-party Gymnasium environments."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from lgflight import api
from lgflight.core.errors import LgflightError
from lgflight.learn.experience import LoopSettings
from lgflight.learn.rollout import RolloutCollector
from lgflight.sim.gymnasium_adapter import GymnasiumVectorEnv
from lgflight.training.preset import load_preset
from tests.support.helpers import run_cli, run_cli_json


class ThresholdEnv(gymnasium.Env):
    """The reward equals the action. An action above `threshold` is a collision, and costs 100."""

    # Flattens to the one-hot `flag`, followed by `progress`.
    observation_space = spaces.Dict(
        {"progress": spaces.Box(0, 9, (1,)), "flag": spaces.Discrete(2)}
    )
    action_space = spaces.Box(0, 10, (1, 1))

    def __init__(self, threshold=6.0):
        self._threshold = threshold

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._step_count = 0
        return self._get_observation(), {}

    def step(self, action):
        self._step_count += 1
        if action.item() > self._threshold:
            return self._get_observation(), -100, True, False, {"Crashed": True}
        return self._get_observation(), action.item(), False, False, {}

    def _get_observation(self):
        return {"progress": np.array([self._step_count / 3], np.float32), "flag": 1}


gymnasium.register("Threshold-v0", ThresholdEnv, max_episode_steps=3)
THRESHOLD_TASK = {"id": "Threshold-v0", "success_return": 10}


@pytest.mark.parametrize(
    "criterion",
    [
        {"collision_on_termination": True},
        {"collision_at_reward": -100},
        {"collision_info": "Crashed"},
    ],
)
def test_collision_criterion_selects_collision_reward(criterion):
    env = GymnasiumVectorEnv(
        2, task=THRESHOLD_TASK | criterion, reward_scale=5, collision_reward=-5
    )
    assert env.reset(seed=0)[0].tolist() == [[0, 1, 0]] * 2
    env.step(np.zeros((2, 1)))  # rescaled to 5
    env.step(np.zeros((2, 1)))
    _, rewards, terminated, truncated, info = env.step(np.array([[-0.2], [0.4]]))  # 4 and 7
    assert rewards.tolist() == [20, -5]
    assert info["return"].tolist() == [14, -90]
    assert terminated.tolist() == [False, True]
    assert truncated[0]
    assert info["collided"].tolist() == [False, True]
    assert info["is_success"].tolist() == [True, False]

    *_, autoreset_info = env.step(np.ones((2, 1)))
    assert autoreset_info["return"].tolist() == [0, 0]


def sample_with_success_quota(colliding_env_count):
    """Sample a batch from 100 environments, each of which always collides or always succeeds."""
    env = GymnasiumVectorEnv(100, task=THRESHOLD_TASK | {"collision_at_reward": -100})
    collector = RolloutCollector(env, LoopSettings(envs=100, collisions_per_success=10), seed=0)
    rng = np.random.default_rng(0)
    actions = np.zeros((100, 1))
    actions[:colliding_env_count] = 1.0
    for _ in range(200):
        collector.store_transitions(actions, env.step(actions), rng)
    return collector.replay.sample(rng, 5000, return_steps=1, discount=0.9, horizon_steps=1)


def test_success_quota_replays_one_success_per_ten_collisions():
    batch = sample_with_success_quota(colliding_env_count=50)
    is_first_step = batch.observations[:, 2] == 0
    success_fraction = 1 - batch.collision_labels[is_first_step].mean().item()
    assert success_fraction == pytest.approx(1 / 11, abs=0.02)


def test_success_quota_without_collisions_replays_excluded_successes():
    batch = sample_with_success_quota(colliding_env_count=0)
    assert batch.collision_labels.tolist() == [0] * 5000


def test_resumed_run_gives_trained_bundle_for_fine_tuning(tmp_path):
    preset_path, run_directory = tmp_path / "threshold.toml", tmp_path / "run"
    preset_path.write_text(
        "env.reward_scale = 0.2\nenv.collision_reward = -1\ntd3.hidden = [32, 32]\n"
        "loop = {warm_up_steps = 100, batch = 64}\n"
        '[env.task]\nid = "Threshold-v0"\ncollision_info = "Crashed"\narguments = {threshold = 9.0}'
    )
    api.train("gymnasium", run_directory, preset=str(preset_path), steps=4000)
    result = api.train("gymnasium", run_directory, steps=8000, resume=True)
    assert 18 < result.scores["mean_return"] <= 27  # an untrained actor gets 15
    fine_tuned = api.train("gymnasium", tmp_path / "tuned", origin=result.bundle, steps=80)
    assert fine_tuned.scores == result.scores  # the actor is frozen during the critic warm-up


def test_walker_lg_preset_enables_lifeguard():
    assert load_preset("gymnasium", "walker-lg").td3.lifeguard.weight == 10


def test_trained_walker_bundle_is_refused_for_flight(tmp_path):
    pytest.importorskip("Box2D", reason="the extra box2d is not installed")
    arguments = "--preset", "walker-fork", "--steps", 2200, "--out", tmp_path
    (summary,) = run_cli_json("train", "gymnasium", *arguments)
    assert summary["validation_mean_return"] < 0
    assert api.load_bundle(tmp_path).act(np.zeros((1, 24))).shape == (1, 4)
    evaluation = run_cli("eval", "navigate", "--policy", tmp_path)
    assert "is for the task 'gymnasium'" in evaluation.stderr


@pytest.mark.parametrize(
    ("task_table", "expected_message"),
    [
        ("", "the id of an environment"),
        ('id = "Pendulum-v1"', "must be told what a collision is"),
        ('id = "Pendulm-v1", collision_at_reward = 0', "cannot make Pendulm-v1.*Pendulum"),
        ('id = "CartPole-v1", collision_at_reward = 0', "continuous and bounded"),
        ('id = "Threshold-v0", collision_at_reward = 0, arguments = {Limit = 1}', "'Limit'"),
    ],
)
def test_invalid_task_table_error_names_cause(tmp_path, task_table, expected_message):
    preset_path = tmp_path / "invalid.toml"
    preset_path.write_text(f"env.task = {{{task_table}}}")
    with pytest.raises(LgflightError, match=expected_message):
        api.train("gymnasium", tmp_path / "run", preset=str(preset_path), steps=1)
