import numpy as np
import pytest
import torch

from lgflight.learn.dqn import DQN, DQNSettings
from lgflight.learn.learner import SpaceSpec
from lgflight.learn.replay_buffer import Batch
from lgflight.policy.mlp import NumbaMLP

# Two 8 x 8 images and one further value.
IMAGE_SPACES = SpaceSpec(129, action_size=2, frame_size=129, image_shape=(2, 8, 8))
SCALAR_SPACES = SpaceSpec(1, action_size=2, frame_size=1)


def make_dqn(spaces=SCALAR_SPACES, **overrides):
    settings = DQNSettings(**{"hidden": (), "bfloat16": False} | overrides)
    return DQN(settings, spaces, torch.Generator().manual_seed(0))


def make_constant_network(q_values):
    return NumbaMLP([(np.zeros((1, 2)), np.array(q_values))])


@pytest.mark.parametrize(("double", "expected_next_value"), [(True, 2.0), (False, 5.0)])
def test_double_setting_selects_next_action_with_online_network(double, expected_next_value):
    dqn = make_dqn(double=double)
    dqn.q_network.load_weights(make_constant_network([1.0, 0.0]))
    dqn.target_q_network.load_weights(make_constant_network([2.0, 5.0]))
    batch = Batch(
        observations=torch.ones(1, 1),
        actions=torch.tensor([[1.0, 0.0]]),
        returns=torch.tensor([3.0]),
        next_observations=torch.ones(1, 1),
        discounts=torch.tensor([0.5]),
        collision_labels=torch.zeros(1),
    )
    td_error = 3 + 0.5 * expected_next_value - 1
    assert dqn.update(batch)["critic"].item() == pytest.approx(td_error - 0.5)  # Huber loss


def test_epsilon_decays_linearly_with_update_count():
    dqn = make_dqn(epsilon=(0.8, 0.1), epsilon_updates=10)
    observations = torch.zeros(4000, 1)
    epsilons = []
    for update_count in (0, 5, 99):
        dqn.update_count.fill_(update_count)
        # Half of the random actions are the non-greedy one.
        epsilons.append(2 * dqn.act(observations).mean(0).min().item())
    assert epsilons == pytest.approx([0.8, 0.45, 0.1], abs=0.04)


def test_trained_conv_network_round_trips_through_onnx():
    dqn = make_dqn(IMAGE_SPACES, hidden=(16,), averaging_rate=1)
    rng = torch.Generator().manual_seed(1)
    actions, zeros = torch.eye(2).repeat(32, 1), torch.zeros(64)
    for _ in range(150):
        # Action 1 is rewarded if the first image is bright, and action 0 if it is not.
        observations = torch.randn(64, 129, generator=rng)
        is_bright = torch.randint(2, (64,), generator=rng)
        observations[:, :64] += 2 * is_bright[:, None]
        rewards = actions[torch.arange(64), is_bright]
        dqn.update(Batch(observations, actions, rewards, observations, zeros, zeros))
    exported = dqn.flying_actor()
    q_values = exported(observations.numpy())
    assert (q_values.argmax(1) == is_bright.numpy()).all()

    loaded = make_dqn(IMAGE_SPACES, hidden=(16,))
    loaded.load_weights(exported, dqn.lifeguard.export())
    assert loaded.q_network(observations).detach().numpy() == pytest.approx(q_values, abs=1e-4)
