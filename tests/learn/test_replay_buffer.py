from typing import NamedTuple

import numpy as np
import pytest

from lgflight.learn.replay_buffer import ReplayBuffer
from lgflight.tasks.navigate.observation import make_encoder
from lgflight.training.preset import load_preset


class Transition(NamedTuple):
    discounted_return: float
    next_observation: float
    discount: float
    collision_label: float


def make_filled_buffer(capacity, step_count, terminated=(), truncated=(), truncate_before=None):
    """Fill a buffer in which step n has observation n, action -n and reward n.

    `terminated` and `truncated` are step indices, and every termination is a collision.
    """
    replay = ReplayBuffer(capacity, env_count=1, observation_size=1, action_size=1)
    for step in range(step_count):
        observation = np.array([[step]], np.float32)
        if step == truncate_before:
            replay.truncate_episodes(-observation)
        replay.add(
            observation,
            -observation,
            observation[0],
            terminated=np.array([step in terminated]),
            truncated=np.array([step in truncated]),
            collided=np.array([step in terminated]),
        )
    return replay


def sample_transitions(replay):
    """Sample every transition, and return them by the index of their first step."""
    rng = np.random.default_rng(0)
    batch = replay.sample(rng, batch_size=500, return_steps=3, discount=0.5, horizon_steps=2)
    assert (batch.actions == -batch.observations).all()
    columns = batch.returns, batch.next_observations[:, 0], batch.discounts, batch.collision_labels
    transitions = map(Transition, *(column.tolist() for column in columns), strict=True)
    return dict(zip(batch.observations[:, 0].tolist(), transitions, strict=True))


def test_returns_stop_at_episode_end():
    transitions = sample_transitions(make_filled_buffer(100, 14, terminated={4}, truncated={8}))
    assert transitions[1] == (1 + 1 + 0.75, 4, 0.125, 0)
    # A termination zeroes the discount. A truncation does not.
    assert transitions[2] == (2 + 1.5 + 1, 5, 0, 0)
    assert transitions[3] == (3 + 2, 5, 0, 1)
    assert transitions[7] == (7 + 4, 9, 0.25, 0)


def test_autoreset_steps_are_not_sampled():
    transitions = sample_transitions(make_filled_buffer(100, 14, terminated={4}, truncated={8}))
    assert sorted(transitions) == [0, 1, 2, 3, 4, 6, 7, 8, 10]


def test_transitions_do_not_wrap_from_latest_row_to_oldest():
    transitions = sample_transitions(make_filled_buffer(10, 25))
    assert sorted(transitions) == list(range(15, 22))
    for step, transition in transitions.items():
        assert transition.next_observation == step + 3


def test_sampling_without_complete_transition_raises():
    with pytest.raises(ValueError, match="has 3 rows, but a transition needs 4"):
        sample_transitions(make_filled_buffer(10, 3))


def test_truncate_episodes_ends_transition_at_final_observation():
    transitions = sample_transitions(make_filled_buffer(99, 12, truncate_before=4))
    assert transitions[3] == (3, -4, 0.5, 0)
    assert sorted(transitions) == list(range(9))


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_million_transitions_fit_in_500_mb(preset):
    encoder = make_encoder(load_preset("navigate", preset).env.task, 1)
    observation_size = sum(count for _, count, _ in encoder.layout)
    replay = ReplayBuffer(10_000, 100, observation_size, encoder.action_size)
    replay.rows_added = 100
    assert 100 * sum(array.nbytes for array in replay.arrays().values()) < 500e6
