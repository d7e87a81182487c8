import math

import numpy as np
import pytest

from lgflight.tasks.navigate.config import NavigateConfig
from lgflight.tasks.navigate.encoder import NavigateInputs
from lgflight.tasks.navigate.sector_observation import FRAME_SIZE, UNOBSERVED_VALUE, SectorEncoder
from lgflight.vehicle.dynamics import state_to_model_state
from tests.support.helpers import make_state

GOALS_M = np.array([[0, 10, 3.0]])
FENCES_M = np.array([[[-9, -9, 1], [1, 99, 99.0]]])
CLEAR_SECTORS_M = [4] * 32


def make_sector_encoder(**settings):
    return SectorEncoder(NavigateConfig(kind="paper", **settings), 1)


def encode_tick(encoder, sectors_m, state, is_first_tick=True):
    sectors_m = np.array([sectors_m], np.float32)
    inputs = NavigateInputs(state_to_model_state(state), GOALS_M, FENCES_M, None, sectors_m, None)
    return encoder(np.array([is_first_tick]), inputs, np.zeros((1, 4)))[0]


def test_frame_holds_sectors_then_pose_errors():
    state = make_state((0, 0, 4.25), attitude=(0, 0, math.pi), velocity=(1, 1, 0))
    sectors_m = [1, 4, np.nan] + [4] * 29
    observation = encode_tick(make_sector_encoder(own_state=False), sectors_m, state)
    np.testing.assert_allclose(observation[:3], [0.75, 0, UNOBSERVED_VALUE])
    np.testing.assert_allclose(observation[32:35], [0.5, -0.5, 0.25])
    assert (observation.reshape(3, FRAME_SIZE) == observation[:FRAME_SIZE]).all()


def test_frames_are_ordered_latest_first():
    encoder = make_sector_encoder(own_state=False, frame_gap_ticks=2)
    for tick, range_m in enumerate((4, 3, 4, 2, 4, 1)):
        observation = encode_tick(encoder, [range_m] * 32, make_state(), is_first_tick=tick == 0)
    np.testing.assert_allclose(observation[::FRAME_SIZE], [0.75, 0.5, 0.25])


def test_ego_state_is_in_level_frame():
    facing_north = make_state(attitude=(0, 0, math.pi / 2), velocity=(1, 2, 0))
    ego_state = encode_tick(make_sector_encoder(), CLEAR_SECTORS_M, facing_north)[105:]
    np.testing.assert_allclose(ego_state[:3], [1, -0.5, 0], atol=1e-6)
    np.testing.assert_allclose(ego_state[7:10], [0, -0.6, 0], atol=1e-6)  # fence 1 m to the right


@pytest.mark.parametrize("settings", [{}, {"frames": 1, "own_state": False}])
def test_layout_size_equals_observation_size(settings):
    encoder = make_sector_encoder(**settings)
    observation = encode_tick(encoder, CLEAR_SECTORS_M, make_state())
    assert sum(count for _, count, _ in encoder.layout) == len(observation)


@pytest.fixture
def random_commands():
    actions = np.random.default_rng(0).uniform(-2, 2, (200, 4))
    return make_sector_encoder().actions_to_commands(actions)


def test_commands_are_clipped_to_speed_limit(random_commands):
    assert np.hypot(*random_commands.T[:2]).max() <= 2 + 1e-9


def test_commands_round_trip_through_actions(random_commands):
    encoder = make_sector_encoder()
    actions = encoder.commands_to_actions(random_commands)
    np.testing.assert_allclose(encoder.actions_to_commands(actions), random_commands)
