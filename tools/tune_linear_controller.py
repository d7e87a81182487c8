"""Tune the linear controller for the conditions of `eval track`, on other seeds.

python -m tools.tune_linear_controller [COMMAND_HZ]
"""

import sys

import numpy as np
from scipy.optimize import minimize

from lgflight.core.array_types import Floats
from lgflight.tasks.track.config import TrackConfig
from lgflight.tasks.track.env import TrackVectorEnv
from lgflight.tasks.track.linear_controller import (
    CAPTURE_POINT_SOFT_LIMIT,
    FEEDBACK_GAINS,
    LinearTrackController,
)
from lgflight.tasks.track.randomization import TrackRandomization
from lgflight.tasks.track.target_motion import PAPER_STOP_TIMING_S, TARGET_MOTIONS
from lgflight.tasks.track.training import NOMINAL_DETECTOR_NOISE

ENV_COUNT = 240
DURATION_S = 150
TRIAL_COUNT = 300
PARAMETER_SCALES = np.array([1, 1, 0.1, 0.2, 0.5, 1, 1, 0.2, 0.05])  # the gains, then the limit


def tune_gains(command_hz: int = 10, trials: int = TRIAL_COUNT) -> tuple[dict[str, float], float]:
    """Return the gains and soft limit that minimise the product of the motions' mean errors."""
    env = TrackVectorEnv(
        ENV_COUNT,
        task=TrackConfig.parse({"command_hz": command_hz}, "COMMAND_HZ"),
        pursuits={"stops_s": PAPER_STOP_TIMING_S, "other_heights": 0, "seconds": 1e9},
        sight=NOMINAL_DETECTOR_NOISE,
        variation=dict.fromkeys(TrackRandomization.model_fields, 0.0),
    )

    def decode_parameters(offsets: Floats) -> tuple[dict[str, float], float]:
        *gains, soft_limit = (
            ([*FEEDBACK_GAINS.values(), CAPTURE_POINT_SOFT_LIMIT] + offsets * PARAMETER_SCALES)
            .round(3)
            .tolist()
        )
        return dict(zip(FEEDBACK_GAINS, gains, strict=True)), max(soft_limit, 0.01)

    def compute_cost(offsets: Floats) -> float:
        controller, (observations, _) = (
            LinearTrackController(*decode_parameters(offsets)),
            env.reset(seed=2**41),
        )
        errors_px = np.zeros(len(TARGET_MOTIONS))
        for _ in range(DURATION_S * command_hz):
            observations, *_, info = env.step(controller(observations))
            errors_px += np.bincount(
                env.batch_sim.targets["motion_type"], info["error_px"], len(TARGET_MOTIONS)
            )
        return np.log(errors_px).sum()

    options = {"maxfev": trials, "initial_tr_radius": 1.0}
    return decode_parameters(
        minimize(compute_cost, np.zeros(len(PARAMETER_SCALES)), method="COBYQA", options=options).x
    )


if __name__ == "__main__":
    print(*tune_gains(*map(int, sys.argv[1:])))
