import numpy as np
import pytest

from lgflight.tasks.navigate import Reward
from lgflight.tasks.navigate.config import NavigateConfig
from lgflight.tasks.navigate.sector_observation import FRAME_SIZE, SectorEncoder
from lgflight.training.preset import load_preset


def make_pose_errors(batch_size, z, h, g):
    """Return the pose errors of observations that end in these scaled values."""
    observations = np.zeros((batch_size, FRAME_SIZE))
    observations[:, 32:] = z, h, g
    return SectorEncoder(NavigateConfig(kind="paper"), batch_size).compute_pose_errors(observations)


def test_reward_matches_hand_calculation():
    reward = Reward(crash=8, nearness=0.6, nearness_m=0.8, heading=0.1, height=0.01, roughness=0.02)
    rewards = reward(
        progress_m=np.array([0.2]),
        gap_m=np.array([0.4]),
        posture=make_pose_errors(1, -0.4, 0.5, 0),
        action_changes=np.array([[1.0, 0, 0, 0]]),
        arrived=np.array([False]),
        crashed=np.array([True]),
    )
    assert rewards[0] == pytest.approx(0.2 - 8 - 0.15 - 0.05 - 0.01 - 0.02)


@pytest.mark.parametrize(
    ("preset_name", "arrival_reward", "crash_reward"),
    [("paper", 0, -10), ("td3-abr", 0, -50), ("fork-tr", 50, -50)],
)
def test_preset_reward_matches_equation_8(preset_name, arrival_reward, crash_reward):
    """The altitude is 2.8 m, the heading error 315 degrees and the course error 90 degrees."""
    rewards = load_preset("navigate", preset_name).env.reward(
        progress_m=np.full(3, 0.15),
        gap_m=np.full(3, 0.1),
        posture=make_pose_errors(3, -0.7 / 2.5, -45 / 180, 90 / 180),
        action_changes=np.ones((3, 4)),
        arrived=np.array([False, True, False]),
        crashed=np.array([False, False, True]),
    )
    shaping = 8 * 0.15 + (1 - 0.7 / 3.5) + 0.5 * (1 - (360 - 315) / 180) + 0.5 * (1 - 90 / 180)
    assert rewards == pytest.approx([shaping, shaping + arrival_reward, crash_reward])
