"""The worlds of `eval`, `demo` and `study`."""

import numpy as np

from lgflight.sim.scenario import make_empty_world
from lgflight.tasks.evaluation_spec import GoalEvaluationSpec

_START_M = np.array([0.0, 0.0, 3.5])
_GOAL_DISTANCE_M = 6.0


class HomingEvaluation(GoalEvaluationSpec):
    def make_worlds(self, options, count, seed):
        rng = np.random.default_rng(seed)
        bearings_rad = rng.uniform(-np.pi, np.pi, count or self.default_episode_count)
        worlds = []
        for index, bearing_rad in enumerate(bearings_rad):
            direction = np.array([np.cos(bearing_rad), np.sin(bearing_rad), 0.0])
            goal_m = _START_M + _GOAL_DISTANCE_M * direction
            worlds.append(make_empty_world(f"homing-{index}", _START_M, goal_m))
        return worlds
