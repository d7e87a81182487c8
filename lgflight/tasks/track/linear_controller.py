"""The classical baseline: linear feedback on the Kalman-filtered capture point and on the tilt."""

import numpy as np

from lgflight.core.array_types import Floats
from lgflight.tasks.track.observation import CapturePointEncoder, velocity_changes_to_actions

# The velocity change in m/s per unit of each observed 2-vector, keyed by its label in the
# observation layout. Tuned by tools/tune_linear_controller.py.
FEEDBACK_GAINS = {
    "picture_offset": -5.939,
    "capture_point": 11.21,
    "relative_velocity": 0.051,
    "lean_beyond_trim": 0.697,
    "lean_change": -1.567,
    "quick_capture_point_gap": 0.027,
    "calm_capture_point_gap": 0.742,
    "last_change": 0.076,
}
# Beyond this, the capture point's gain is reduced, or the tilt would move the target out of view.
CAPTURE_POINT_SOFT_LIMIT = 0.322
_GAIN_REDUCTION_FRACTION = 0.4  # beyond the soft limit


class LinearTrackController:
    def __init__(
        self,
        gains: dict[str, float] = FEEDBACK_GAINS,
        capture_point_soft_limit: float = CAPTURE_POINT_SOFT_LIMIT,
    ) -> None:
        # The layout starts with its 2-vectors, each divided by its divisor.
        layout = CapturePointEncoder.layout
        divisors = {label: divisor for label, count, divisor in layout if count == 2}
        self._weights = np.array([gains.get(label, 0.0) * divisors[label] for label in divisors])
        self._capture_point_index = list(divisors).index("capture_point")
        self._soft_limit = capture_point_soft_limit / divisors["capture_point"]

    def __call__(self, observations: Floats) -> Floats:
        """Map (B, size) observations to (B, 2) actions."""
        vectors = observations[:, : 2 * len(self._weights)].reshape(len(observations), -1, 2)
        capture_points = vectors[:, self._capture_point_index]
        excess_fractions = 1 - 1 / np.maximum(np.hypot(*capture_points.T) / self._soft_limit, 1)
        excesses = capture_points * excess_fractions[:, None]
        gain_reduction = _GAIN_REDUCTION_FRACTION * self._weights[self._capture_point_index]
        return velocity_changes_to_actions(self._weights @ vectors - gain_reduction * excesses)
