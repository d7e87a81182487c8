"""What flying needs: the observation, the actions and the pilot. It imports no torch."""

import numpy as np

from lgflight.control.pilot import transform_to_level_frame
from lgflight.core.schema import Positive, Schema
from lgflight.policy.compatibility import check_layout, parse_task_config
from lgflight.tasks.policy_pilot import PolicyPilot
from lgflight.tasks.waypoint_spec import WaypointTaskSpec
from lgflight.vehicle.config import VelocityLimits

OBSERVATION_LAYOUT = (("goal_offset", 2, 1.0),)  # name, size, scale
ACTION_SIZE = 2  # forward and left velocity, as fractions of the speed limit


class HomingConfig(Schema):
    """The table `[env.task]`: the settings that training and the pilot share."""

    speed_m_s: Positive = 1.5
    range_m: Positive = 2.0  # a farther goal is observed at this distance

    def make_observations(self, goal_offsets_m):
        """Encode (B, 2) level-frame offsets as vectors of at most unit length."""
        distances_m = np.linalg.norm(goal_offsets_m, axis=1, keepdims=True)
        return (goal_offsets_m / np.maximum(distances_m, self.range_m)).astype(np.float32)


class HomingPilot(PolicyPilot):
    def __init__(self, config, bundle, vehicle, options):
        super().__init__(bundle, vehicle, VelocityLimits(horizontal_m_s=config.speed_m_s), options)
        self._config = config

    def make_observation(self, leg, state):
        goal_offset_m = transform_to_level_frame(state, leg.goal_m[:, None])
        return self._config.make_observations(goal_offset_m[:2].T)[0]

    def actions_to_commands(self, actions):
        return self.limits.clip(np.pad(actions * self._config.speed_m_s, ((0, 0), (0, 2))))

    def commands_to_actions(self, commands):
        return commands[:, :2] / self._config.speed_m_s


class HomingTask(WaypointTaskSpec):
    name = "homing"

    def load_config(self, bundle):
        config = parse_task_config(bundle, self.name, HomingConfig)
        check_layout(bundle, OBSERVATION_LAYOUT, ACTION_SIZE)
        return config

    def make_pilot(self, bundle, vehicle, options):
        return HomingPilot(self.load_config(bundle), bundle, vehicle, options)

    def load_evaluation(self):
        from homing.evaluation import HomingEvaluation

        return HomingEvaluation()

    def load_training(self):
        from homing.training import HomingTraining

        return HomingTraining()
