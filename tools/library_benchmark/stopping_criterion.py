"""Decides when a run has reached the target score. Validation time is not counted."""

import math
import time
from typing import NamedTuple

from lgflight.tasks.registry import get_training_spec
from lgflight.tasks.validation import ActionFunction
from lgflight.vehicle.config import load_vehicle

_VALIDATION_TIME_RATIO = 1.12  # of each validation's elapsed time to the previous one's


class _Target(NamedTuple):
    metric: str
    sign: int  # 1 if higher is better, -1 if lower is
    value: float
    screening_value: float  # a short validation must reach this before the full one is run
    screening_episode_count: int
    episode_count: int


_TARGETS = {
    "navigate": _Target("success", 1, 0.95, 0.9, 60, 500),
    "track": _Target("mean_error_px", -1, 28.0, 33.0, 30, 200),
}


class StoppingCriterion:
    def __init__(self, task: str, start_time_s: float, time_limit_s: float) -> None:
        self._task, self._start_time_s, self._time_limit_s = task, start_time_s, time_limit_s
        self._target = _TARGETS[task]
        self._next_validation_s = 0.0
        self._best_score = self._best_screening_score = -math.inf
        self._time_to_target_s = math.inf

    @property
    def is_validation_due(self) -> bool:
        return time.monotonic() - self._start_time_s >= self._next_validation_s

    def should_stop(self, act: ActionFunction) -> bool:
        """Validate the policy, and return whether it reached the target or the time limit."""
        target, elapsed_s = self._target, time.monotonic() - self._start_time_s
        is_out_of_time = elapsed_s >= self._time_limit_s
        score = self._compute_score(act, target.screening_episode_count)
        is_best = score > self._best_screening_score and elapsed_s > self._time_limit_s / 8
        self._best_screening_score = max(self._best_screening_score, score)
        if is_out_of_time or is_best or score >= target.sign * target.screening_value:
            self._best_score = max(self._best_score, self._compute_score(act, target.episode_count))
        if self._best_score >= target.sign * target.value:
            self._time_to_target_s = elapsed_s
        self._next_validation_s = min(elapsed_s * _VALIDATION_TIME_RATIO, self._time_limit_s)
        self._start_time_s = time.monotonic() - elapsed_s
        return is_out_of_time or self._time_to_target_s < math.inf

    def get_result(self) -> dict[str, float]:
        return {
            "time_to_target_s": round(self._time_to_target_s, 2),
            "best": float(self._target.sign * self._best_score),
        }

    def _compute_score(self, act: ActionFunction, episode_count: int) -> float:
        """Return the target metric, signed so that higher is better."""
        spec = get_training_spec(self._task)
        preset, vehicle = spec.preset_type(), load_vehicle(spec.default_vehicle_name)
        scores = spec.validate_actor(act, preset, vehicle, episode_count)
        return self._target.sign * scores[self._target.metric]
