import numpy as np
import pytest
import torch

from lgflight.core.symmetry import Reflection, Symmetry
from lgflight.learn.collision_classifier import LifeGuardSettings
from lgflight.learn.learner import SpaceSpec
from lgflight.learn.replay_buffer import Batch
from lgflight.learn.sac import SAC, SACSettings
from lgflight.learn.td3 import TD3, TD3Settings

SETTINGS_TYPES = {TD3: TD3Settings, SAC: SACSettings}
SYMMETRY = Symmetry(Reflection.make_ring(5) | Reflection.make_planar(1), Reflection.make_planar(1))


def make_rng():
    return torch.Generator().manual_seed(0)


def train_on_risky_bandit(algorithm, lifeguard_kind, lifeguard_weight):
    """Train on one-step episodes with reward a and collision probability sigmoid(4 a).

    The reward has no collision penalty.
    """
    rng = make_rng()
    lifeguard = LifeGuardSettings(kind=lifeguard_kind, weight=lifeguard_weight)
    settings = SETTINGS_TYPES[algorithm](hidden=(32, 32), lifeguard=lifeguard)
    learner = algorithm(settings, SpaceSpec(3, 1, 2), rng)
    discounts = torch.zeros(256)
    for _ in range(800):
        observations = torch.rand(256, 3, generator=rng)
        actions = torch.rand(256, 1, generator=rng) * 2 - 1
        rewards = actions[:, 0]
        labels = torch.bernoulli(torch.sigmoid(4 * actions[:, 0]), generator=rng)
        learner.update(Batch(observations, actions, rewards, observations, discounts, labels))
    return learner


@pytest.mark.parametrize("algorithm", SETTINGS_TYPES)
def test_update_stays_on_learner_device(algorithm):
    """The `meta` device computes nothing, but like a GPU it rejects tensors of other devices."""
    settings = SETTINGS_TYPES[algorithm](actor_every=1, fork={"weight": 1})
    learner = algorithm(settings, SpaceSpec(7, 2, 7, SYMMETRY), make_rng(), anchor_weight=1.0)
    device = torch.device("meta")
    learner.move_to(device)
    observations, ones = torch.ones(8, 7), torch.ones(8)
    batch = Batch(observations, torch.ones(8, 2), ones, observations, ones, ones).to(device)
    results = [*learner.update(batch).values(), learner.act(batch.observations)]
    assert [result.device for result in results] == [device] * 6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "lifeguard_kind"), [(TD3, "network"), (TD3, "linear"), (SAC, "network")]
)
def test_calibrated_lifeguard_penalty_makes_actor_avoid_collisions(algorithm, lifeguard_kind):
    observation = np.full((1, 3), 0.5)
    unpenalised = train_on_risky_bandit(algorithm, lifeguard_kind, lifeguard_weight=0)
    assert np.tanh(unpenalised.flying_actor()(observation)) > 0.9
    penalised = train_on_risky_bandit(algorithm, lifeguard_kind, lifeguard_weight=10)
    assert np.tanh(penalised.flying_actor()(observation)) < -0.4

    actions = np.array([-0.5, 0.0, 0.5])
    logits = penalised.lifeguard.export()(np.column_stack((np.full((3, 3), 0.5), actions)))[:, 0]
    np.testing.assert_allclose(1 / (1 + np.exp(-logits)), 1 / (1 + np.exp(-4 * actions)), atol=0.1)


def test_critics_converge_to_discounted_return():
    """A reward of 1 per step at a discount of 0.5 has a return of 2."""
    rng = make_rng()
    learner = TD3(TD3Settings(hidden=(16,), target_rate=0.2), SpaceSpec(1, 1, 1), rng)
    observations, ones = torch.ones(64, 1), torch.ones(64)
    for _ in range(1000):
        actions = torch.rand(64, 1, generator=rng) * 2 - 1
        learner.update(Batch(observations, actions, ones, observations, 0.5 * ones, 0 * ones))
    q_values = learner.critics(torch.tensor([[1.0, 0.0]])).flatten().tolist()
    assert q_values == pytest.approx([2, 2], abs=0.05)


def test_sac_log_probs_match_tanh_squashed_gaussian():
    learner = SAC(SACSettings(), SpaceSpec(3, 2, 3), make_rng())
    observations = torch.randn(1, 3, generator=make_rng()).expand(20_000, 3)
    with torch.no_grad():
        actions, log_probs = learner.sample_actions(observations)
    pre_tanh = actions.atanh()
    distribution = torch.distributions.TransformedDistribution(
        torch.distributions.Normal(pre_tanh.mean(0), pre_tanh.std(0)),
        torch.distributions.TanhTransform(),
    )
    torch.testing.assert_close(log_probs, distribution.log_prob(actions).sum(1), atol=0.25, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("target_entropy", [-1.5, 0.0])
def test_sac_converges_to_target_entropy(target_entropy):
    settings = SACSettings(hidden=(32,), entropy=target_entropy, actor_rate=0.01, actor_every=1)
    learner = SAC(settings, SpaceSpec(1, 1, 1), make_rng())
    observations, zeros = torch.ones(128, 1), torch.zeros(128)
    for _ in range(1200):
        actions = learner.act(observations)
        rewards = -5 * (actions[:, 0] - 0.3).square()
        learner.update(Batch(observations, actions, rewards, observations, zeros, zeros))
    _, log_probs = learner.sample_actions(torch.ones(4000, 1))
    assert -log_probs.mean().item() == pytest.approx(target_entropy, abs=0.3)
