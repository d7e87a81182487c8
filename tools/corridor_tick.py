"""Time the corridor pilot from frame to command, and its segmenter alone, on one core.

python -m tools.corridor_tick [BUNDLE]
"""

import sys
import timeit

import numpy as np

from lgflight import api
from lgflight.evaluation.backends import run_fast_episode
from lgflight.perception.vision.segmentation import SEGMENTATION_SIZE
from lgflight.tasks.corridor.world import generate_corridor_worlds


def main(policy_source: str = "corridor") -> None:
    policy, tick_times_ms = api.load_bundle(policy_source), []
    for world in generate_corridor_worlds(5, 1):
        pilot = api.pilot_for(policy, "x500-corridor")
        run_fast_episode(
            world, pilot, 0, lambda status: tick_times_ms.append(1000 * status.compute_time_s)
        )
    median_ms, p99_ms = np.percentile(tick_times_ms, (50, 99))
    print(f"{len(tick_times_ms)} ticks: median {median_ms:.2f} ms, 99th percentile {p99_ms:.2f} ms")
    if segmenter := policy.segmenter:
        image = np.zeros((1, *SEGMENTATION_SIZE[::-1], 3), np.uint8)
        segmenter_ms = 1000 * np.median(
            timeit.repeat(lambda: segmenter(image), number=1, repeat=100)
        )
        print(f"the segmenter alone: {segmenter_ms:.2f} ms, {len(segmenter.model) / 1e6:.1f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
