"""python -m tools.library_benchmark TASK [SEEDS] [RUNNER...]

Each run is a new process with every core to itself. Needs `pip install sbx-rl`.
"""

import json
import math
import subprocess
import sys
import time
from collections import defaultdict
from statistics import median

LIMITS_S = {"lgflight": 25, "sbx": 25, "sb3": 25, "sb3-ppo": 25, "sb3-defaults": 90}
_WARM_UP_S = 10


def run_trial(task: str, runner: str, seed: int, limit_s: float) -> dict[str, float]:
    arguments = {"task": task, "runner": runner, "seed": seed, "started_at": time.monotonic()}
    arguments["limit_s"] = limit_s
    output = subprocess.check_output(
        [sys.executable, "-m", "tools.library_benchmark.runner", json.dumps(arguments)]
    )
    return json.loads(output.splitlines()[-1])


def format_row(runner: str, results: list[dict[str, float]]) -> str:
    def format_time(seconds: float) -> str:
        return f"{seconds:.1f} s" if seconds < math.inf else f"over {LIMITS_S[runner]} s"

    times_s = [result["time_to_target_s"] for result in results]
    best_scores = ", ".join(
        f"{result['best']:.3g}" for result in results if result["time_to_target_s"] == math.inf
    )
    time_range = f"{format_time(min(times_s))} to {format_time(max(times_s))}"
    return f"| `{runner}` | {format_time(median(times_s))} | {time_range} | {best_scores} |"


def main() -> None:
    task, seeds, runners = sys.argv[1], int([*sys.argv, "5"][2]), sys.argv[3:] or [*LIMITS_S]
    for compiler in sorted({"lgflight", "sbx"}.intersection(runners)):
        run_trial(task, compiler, seeds, _WARM_UP_S)  # fills numba's cache, and then JAX's
    results = defaultdict(list)
    for seed in range(seeds):
        for runner in runners:
            results[runner].append(run_trial(task, runner, seed, LIMITS_S[runner]))
            print(runner, seed, results[runner][-1], file=sys.stderr, flush=True)
    print("| Runner | Median | Range | Best scores, if under the target |\n|---|---|---|---|")
    print(*(format_row(runner, results[runner]) for runner in runners), sep="\n")


main()
