"""The LifeGuard paper's loss equations, on linear networks with hand-computed expected values."""

import math

import numpy as np
import pytest
import torch

from lgflight.learn.collision_classifier import LinearLifeGuard
from lgflight.learn.extensions.fork import Fork, ForkSettings
from lgflight.learn.learner import SpaceSpec
from lgflight.learn.networks import PrecisionConfig
from lgflight.learn.replay_buffer import Batch
from lgflight.learn.td3 import TD3, TD3Settings

STATE = torch.tensor([[0.2]])
ACTION = torch.tensor([[0.5]])

# States, actions and Q-values of the rollout of `make_linear_td3_with_fork` from STATE and ACTION.
S1 = 0.7
A1 = math.tanh(S1)
S2 = S1 + A1
A2 = math.tanh(S2)
Q0 = 2 * 0.2 + 3 * 0.5
Q1 = 2 * S1 + 3 * A1
Q2 = 2 * S2 + 3 * A2


def set_weights(network, *weights):
    network.weights.data[:] = torch.tensor(weights)


def make_linear_td3(**overrides):
    """Return a learner whose actor is tanh(s) and whose critics are 2s + 3a and 7s + 7a + 7."""
    settings = TD3Settings(hidden=(), bfloat16=False, discount=0.9, return_steps=1, **overrides)
    learner = TD3(settings, SpaceSpec(1, 1, 1), torch.Generator())
    set_weights(learner.actor, 1, 0)
    set_weights(learner.critics, 2, 3, 7, 7, 0, 7)  # both weight vectors, then both biases
    return learner


def make_linear_td3_with_fork(**fork_settings):
    """Return a learner whose models predict the next state s + a and the reward s - a."""
    learner = make_linear_td3(lifeguard={"weight": 0}, fork={"hidden": (), **fork_settings})
    set_weights(learner.fork.dynamics_model, 0, 1, 0)
    set_weights(learner.fork.reward_model, 1, -1, 0)
    return learner


def set_linear_lifeguard_weights(lifeguard):
    """Give STATE and ACTION, which are rescaled to 0.6 and 0.75, a logit of -1.5."""
    lifeguard.weights[:] = torch.tensor([5.0, -2.0])
    lifeguard.intercept[:] = -3


def compute_actor_loss(learner):
    return learner._compute_actor_loss(STATE, ACTION).item()


def test_fork_actor_loss_matches_equation_5():
    expected = -Q0 - (0.2 - 0.5) - 0.9 * (S1 - A1) - 0.81 * Q2
    assert compute_actor_loss(make_linear_td3_with_fork(weight=1)) == pytest.approx(expected)


def test_fork_gradient_does_not_flow_through_dynamics_model():
    learner = make_linear_td3_with_fork(weight=1)
    action = ACTION.clone().requires_grad_()
    loss = learner._compute_actor_loss(STATE, action)
    action_grad, actor_grad = torch.autograd.grad(loss, (action, learner.actor.weights))
    assert action_grad.item() == pytest.approx(-3 + 1)
    expected_bias_grad = 0.9 * (1 - A1**2) - 0.81 * 3 * (1 - A2**2)
    assert actor_grad[1].item() == pytest.approx(expected_bias_grad, abs=1e-6)


def test_fork_is_inactive_until_dynamics_loss_is_below_threshold():
    learner = make_linear_td3_with_fork(
        weight=1, foresees="values", trusted_below=0.02, goal_return=300
    )
    assert compute_actor_loss(learner) == pytest.approx(-Q0)
    learner.fork.dynamics_loss.fill_(0.019)
    assert compute_actor_loss(learner) == pytest.approx(-Q0 - Q1 - Q2 / 2)


def test_fork_weight_decays_as_mean_return_approaches_goal():
    learner = make_linear_td3_with_fork(weight=1, foresees="values", goal_return=300)
    for episode_return in [-5000] + [50, 100] * 50:  # the first is outside the window
        learner.record_episode_return(episode_return)
    assert compute_actor_loss(learner) == pytest.approx(-Q0 - 0.75 * (Q1 + Q2 / 2))


def test_disabled_fork_adds_no_state():
    assert not any(key.startswith("fork.") for key in make_linear_td3().state_dict())


def test_fork_models_fit_linear_system():
    rng = torch.Generator().manual_seed(0)
    settings = ForkSettings(weight=1, hidden=(32,), learning_rate=0.01)
    fork = Fork(settings, 1, 1, PrecisionConfig(), rng)
    zeros = torch.zeros(128)
    for _ in range(300):
        states, actions = torch.rand(2, 128, 1, generator=rng)
        rewards, next_states = (states - actions)[:, 0], states / 2 + actions
        fork.train_step(Batch(states, actions, rewards, next_states, zeros, zeros), 1.0)
    assert fork.predict_next_observations(STATE, ACTION).item() == pytest.approx(0.6, abs=0.03)
    assert fork.reward_model.forward_frozen(STATE, ACTION).item() == pytest.approx(-0.3, abs=0.03)


@pytest.mark.parametrize(
    ("penalty", "expected_penalty"), [("score", -1.5), ("probability", 0.182426)]
)
def test_lifeguard_penalty_matches_equations_11_and_15(penalty, expected_penalty):
    learner = make_linear_td3(lifeguard={"kind": "linear", "weight": 10, "penalty": penalty})
    set_linear_lifeguard_weights(learner.lifeguard)
    assert compute_actor_loss(learner) == pytest.approx(-Q0 + 10 * expected_penalty, abs=1e-4)
    assert learner.lifeguard.export()(np.array([[0.2, 0.5]])).item() == pytest.approx(-1.5)


def test_linear_lifeguard_step_matches_equations_12_to_14():
    lifeguard = LinearLifeGuard(input_size=2, action_size=1, frame_size=1)
    set_linear_lifeguard_weights(lifeguard)
    lifeguard.sample_count.fill_(9001)
    ones = torch.ones(1)
    loss = lifeguard.train_step(Batch(STATE, ACTION, ones, STATE, ones, ones), 1.0)
    assert loss.item() == pytest.approx(math.log(1 + math.exp(1.5)))

    alpha, t0 = 1e-4, 1000  # scikit-learn's default, and the t0 that follows from it
    learning_rate = 1 / (alpha * (t0 + 9000))
    logit_grad = -1 / (1 + math.exp(-1.5))
    expected_weights = [
        weight - learning_rate * (alpha * weight + logit_grad * feature)
        for weight, feature in ((5, 0.6), (-2, 0.75))
    ]
    assert lifeguard.weights.tolist() == pytest.approx(expected_weights, abs=1e-5)
    assert lifeguard.intercept.item() == pytest.approx(-3 - learning_rate * logit_grad, abs=1e-5)


def test_critic_target_uses_minimum_as_in_equation_3():
    learner = make_linear_td3(target_noise=0, huber_width=0)
    set_weights(learner.target_actor, 0, 0)
    set_weights(learner.target_critics, 10, 0, 4, 0, 0, 0)
    ones = torch.ones(1)
    losses = learner.update(Batch(STATE, ACTION, ones, torch.ones(1, 1), 0.9 * ones, 0 * ones))
    target = 1 + 0.9 * 4
    second_q_value = 7 * 0.2 + 7 * 0.5 + 7
    expected = ((Q0 - target) ** 2 + (second_q_value - target) ** 2) / 2
    assert losses["critic"].item() == pytest.approx(expected)
