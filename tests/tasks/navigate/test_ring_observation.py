from typing import NamedTuple

import numpy as np
import pytest

from lgflight.core.transforms import rotate_2d
from lgflight.tasks.navigate.config import NavigateConfig
from lgflight.tasks.navigate.encoder import NavigateInputs
from lgflight.tasks.navigate.ring_observation import RingEncoder
from lgflight.vehicle.dynamics import state_to_model_state
from tests.support.helpers import make_state

NO_FENCE_M = np.array([[-np.inf] * 3, [np.inf] * 3])
DELAYS_S = np.array([0.1])


class ObservationParts(NamedTuple):
    proximity: np.ndarray
    imminence: np.ndarray
    predicted_proximity: np.ndarray
    ego_state: np.ndarray


def make_ring_encoder():
    return RingEncoder(NavigateConfig(), 1)


def encode_points(points, state=None, goal_m=(0, 10, 3.5), fence_m=NO_FENCE_M, encoder=None):
    """Encode a first tick. Each point is an east and north offset, and then a velocity."""
    encoder = encoder or make_ring_encoder()
    states = state_to_model_state(state or make_state())
    points = np.array(points, np.float32).reshape(1, -1, 4)
    inputs = NavigateInputs(states, np.array([goal_m]), fence_m[None], DELAYS_S, None, points)
    (observation,) = encoder(np.array([True]), inputs, np.zeros((1, 4)))
    return ObservationParts(*np.split(observation, [32, 64, 96]))


def test_static_point_towards_goal_appears_only_in_first_direction():
    proximity, imminence, predicted_proximity, ego_state = encode_points([[0, 3, 0, 0]])
    assert proximity[0] == 0.25
    assert not proximity[1:].any()
    assert not predicted_proximity.any()
    assert imminence[0] == pytest.approx(1 - (3 - 0.55) / 2 / 3)
    assert not imminence[1:].any()
    assert ego_state.tolist() == [0, 0, 0, 0, 1, 0.5, 0, 0]


def test_obstacle_crossing_from_left_is_predicted_ahead():
    parts = encode_points([[-2.4, 2, 1.0, 0], [-1.4, 2, 1.0, 0]])
    assert np.flatnonzero(parts.proximity).tolist() == [3, 4]
    assert np.flatnonzero(parts.predicted_proximity).tolist() == [1, 3]
    assert parts.imminence[0] > 0.7
    assert not parts.imminence[16]


def test_fence_appears_as_obstacle():
    proximity = encode_points([], fence_m=np.array([[-99, -99, 0], [1.75, 99, 9]])).proximity
    assert (proximity.argmax(), proximity.max()) == (24, pytest.approx(0.5))


def test_observation_is_invariant_to_world_rotation():
    vectors = np.random.default_rng(0).uniform(-3, 3, (40, 2))
    observations = []
    for angle_rad in (0.0, 1.0, -2.5):
        rotated = np.array([rotate_2d(x, y, angle_rad) for x, y in vectors])
        state = make_state(attitude=(0.1, 0.1, angle_rad + 1), velocity=(*rotated[0], 0))
        observations.append(np.concatenate(encode_points(rotated, state, (*3 * rotated[1], 3.5))))
    np.testing.assert_allclose(observations[1:], [observations[0]] * 2, atol=1e-4)


def test_forward_action_commands_motion_towards_goal():
    encoder = make_ring_encoder()
    encode_points([], goal_m=(0, 10, 3.8), encoder=encoder)  # to the left of the nose, and above
    commands = encoder.actions_to_commands(np.array([[0.4, 0.0]]))
    assert commands[0] == pytest.approx((0, 1, 0.3, 1))
    assert encoder.commands_to_actions(commands)[0] == pytest.approx((0.4, 0))


@pytest.mark.parametrize("seed", range(5))
def test_mirrored_world_gives_mirrored_observation(seed):
    rng = np.random.default_rng(seed)
    points = rng.uniform(-4, 4, (1, 30, 4)).astype(np.float32)
    last_commands = rng.normal(size=(1, 4))
    goal_m, velocity_m_s, tilt_m_s2, yaw_rad = (rng.normal(size=size) for size in (3, 3, 2, 1))

    def encode_with_signs(signs):
        states = state_to_model_state(make_state())
        states["position"] = 0
        states["velocity"] = velocity_m_s * signs[:3]
        states["tilt_acceleration"] = tilt_m_s2 * signs[:2]
        states["yaw"] = yaw_rad * signs[1]
        goals_m, signed_points = (goal_m * signs[:3])[None], points * signs.astype(np.float32)
        inputs = NavigateInputs(states, goals_m, NO_FENCE_M[None], DELAYS_S, None, signed_points)
        return make_ring_encoder()(np.array([True]), inputs, last_commands * signs)

    original = encode_with_signs(np.array([1, 1, 1, 1]))
    mirrored = encode_with_signs(np.array([1, -1, 1, -1]))
    np.testing.assert_allclose(mirrored, RingEncoder.symmetry.inputs(original), atol=1e-5)
