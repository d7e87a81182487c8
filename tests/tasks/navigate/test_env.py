import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3 import TD3
from stable_baselines3.common.env_checker import check_env as check_sb3_env

from lgflight.core.errors import LgflightError
from lgflight.core.records import Velocity
from lgflight.sim.single_vehicle import SingleVehicleSimulator
from lgflight.sim.world import World
from lgflight.tasks.navigate.env import NavigateVectorEnv
from lgflight.tasks.navigate.randomization import NO_RANDOMIZATION
from lgflight.training.preset import load_preset

ENV_ID = "lgflight.sim:lgflight/Navigate-v0"
NO_OBSTACLES = {"fixed": (0, 0)}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("checker", [check_env, check_sb3_env], ids=["gymnasium", "sb3"])
def test_env_checker_passes_without_warning(checker):
    checker(gymnasium.make(ENV_ID).unwrapped)


@pytest.mark.slow
def test_stable_baselines3_learns_to_approach_goal():
    env = gymnasium.make(ENV_ID, clutter=NO_OBSTACLES)
    model = TD3(
        "MlpPolicy",
        env,
        learning_starts=1000,
        batch_size=64,
        gamma=0.9,
        tau=0.05,
        policy_kwargs={"net_arch": [32, 32]},
        seed=0,
    ).learn(4000)
    total_reward = 0.0
    for seed in range(10):
        observation, _ = env.reset(seed=seed)
        for _ in range(8):
            observation, reward, *_ = env.step(model.predict(observation, deterministic=True)[0])
            total_reward += reward
    assert total_reward / 10 > 1.5  # a random policy's mean return is negative


def test_ended_episode_restarts_on_next_step():
    envs = gymnasium.make_vec(ENV_ID, 8)
    assert isinstance(envs, NavigateVectorEnv)
    envs.reset(seed=0)
    ended, episode_count = np.zeros(8, bool), 0
    for _ in range(300):
        observations, rewards, terminated, truncated, _ = envs.step(np.tile([1.0, 0], (8, 1)))
        assert observations in envs.observation_space
        assert not (rewards[ended].any() or terminated[ended].any())
        assert (envs.batch_sim.episodes["ticks"][ended] == 0).all()
        ended = terminated | truncated
        episode_count += ended.sum()
    assert episode_count > 16


def test_time_limit_truncates_episode():
    envs = NavigateVectorEnv(1, clutter=NO_OBSTACLES, variation=NO_RANDOMIZATION)
    envs.reset(seed=0)
    flags = [envs.step(np.zeros((1, 2)))[2:4] for _ in range(90)]  # 45 s in steps of 0.5 s
    terminated, truncated = np.array(flags)[..., 0].T
    assert not terminated.any()
    assert np.flatnonzero(truncated).tolist() == [89]


def test_paper_preset_observes_three_frames_of_35_values():
    envs = NavigateVectorEnv(2, **dict(load_preset("navigate", "paper").env))
    assert (envs.reset(seed=0)[0].shape, envs.action_space.shape) == ((2, 105), (2, 4))


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"task": {"frames": 1}}, 'frames needs kind = "paper"'),
        ({"task": {"kind": "paper"}}, "multiple of ticks_per_step = 5, not 8"),
        ({"reward": {"course": 1}}, "reward.course = 1 has no effect"),
        ({"clutter": {"moving": (9, 3)}}, r"moving = \[9, 3\] must be ordered"),
    ],
)
def test_inconsistent_settings_are_rejected(settings, expected_message):
    with pytest.raises(LgflightError, match=expected_message):
        NavigateVectorEnv(**settings)


@pytest.mark.parametrize(
    ("actions", "expected_message"),
    [(np.full((1, 2), np.nan), "finite"), (np.zeros((1, 3)), r"shape \(1, 2\), not \(1, 3\)")],
)
def test_invalid_actions_are_rejected(actions, expected_message):
    envs = NavigateVectorEnv(1)
    envs.reset(seed=0)
    with pytest.raises(ValueError, match=expected_message):
        envs.step(actions)


def test_training_and_evaluation_simulators_give_same_trajectory(vehicle):
    envs = NavigateVectorEnv(1, clutter=NO_OBSTACLES, variation=NO_RANDOMIZATION, ticks_per_step=1)
    envs.reset(seed=0)
    batch_sim, rng = envs.batch_sim, np.random.default_rng(0)
    world = World("", batch_sim.episode_specs[0], batch_sim.obstacles)
    simulator = SingleVehicleSimulator(world, vehicle, rng)
    for tick, actions in enumerate(rng.uniform(-1, 1, (30, 1, 2))):
        simulator.step(Velocity(*envs.encoder.actions_to_commands(actions)[0]))
        envs.step(actions)
        state, _ = simulator.read_sensors()
        expected_m = batch_sim.vehicle_states["position"][0]
        np.testing.assert_allclose(state.position_m, expected_m, atol=1e-9)
        assert (state.speed_m_s > 1e-9) == (tick > 0)  # the command delay is one tick


def test_randomization_varies_dynamics_delay_and_wind():
    envs = NavigateVectorEnv(200)
    envs.reset(seed=0)
    batch_sim = envs.batch_sim
    assert batch_sim.dynamics_params["horizontal_p"].std() > 0.15
    assert len(set(batch_sim.episodes["delay_steps"])) > 5
    assert batch_sim.vehicle_states["wind"][:, :2].std() > 0.8
