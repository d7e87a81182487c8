"""The stored tensor names that the checkpoints of tests/test_stored_formats.py do not cover."""

import onnx
import torch

from lgflight.learn.dqn import DQN, DQNSettings
from lgflight.learn.learner import SpaceSpec
from lgflight.learn.segmentation_trainer import SegmenterLearner, SegmenterSettings
from lgflight.learn.td3 import TD3, TD3Settings


def make_conv_dqn():
    spaces = SpaceSpec(129, action_size=2, frame_size=129, image_shape=(2, 8, 8))
    return DQN(DQNSettings(hidden=(4,)), spaces, torch.Generator().manual_seed(0))


def make_segmenter_learner(seed=0):
    return SegmenterLearner(SegmenterSettings(), image_size=(32, 16), class_count=3, seed=seed)


def get_onnx_weight_names(network):
    return {tensor.name for tensor in onnx.load_from_string(network.model).graph.initializer}


def test_dqn_state_uses_stored_keys():
    assert make_conv_dqn().state_dict().keys() >= {
        "updates",
        "values.looking.0.weight",
        "target_values.deciding.0.weight",
        "average_values.deciding.2.bias",
        "optimiser.means",
        "optimiser.squares",
        "optimiser.steps",
    }


def test_reference_actor_uses_stored_key():
    learner = TD3(TD3Settings(), SpaceSpec(1, 1, 1), torch.Generator(), anchor_weight=1.0)
    assert "anchor.weights" in learner.state_dict()


def test_conv_q_network_exports_stored_weight_names():
    names = get_onnx_weight_names(make_conv_dqn().flying_actor())
    assert names >= {"looking.0.weight", "deciding.0.weight"}


def test_segmenter_exports_stored_weight_names():
    names = get_onnx_weight_names(make_segmenter_learner().export())
    assert names >= {"narrowings.0.weight", "encoder.places"}


def test_segmenter_state_round_trips_under_stored_keys():
    state = make_segmenter_learner(seed=0).state_dict()
    assert state.keys() >= {"network.narrowings.0.weight", "average.encoder.places"}
    restored = make_segmenter_learner(seed=1)
    restored.load_state_dict(state)
    torch.testing.assert_close(restored.state_dict(), state)
