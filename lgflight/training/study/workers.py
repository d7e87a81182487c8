"""Runs a study's trials in local processes or on a Ray cluster."""

import os
from collections.abc import Generator, Sequence
from contextlib import closing
from logging import getLogger

from loky import cpu_count

from lgflight.core.enums import Backend
from lgflight.core.errors import LgflightError, require_extra
from lgflight.core.process_pool import parallel_map_unordered
from lgflight.training.study.config import Trial
from lgflight.training.study.trial import TrialOutput, run_trial

# Each trial as it finishes; and None periodically, so that the consumer can handle a Ctrl-C.
type TrialOutputStream = Generator[tuple[Trial, TrialOutput | LgflightError] | None]

_POLL_INTERVAL_S = 0.5
_GAZEBO_CORE_COUNT = 2
_MAX_RETRIES = 3  # of a trial whose Ray worker is lost

_log = getLogger(__name__)


def run_trials_in_processes(trials: Sequence[Trial], max_workers: int | None) -> TrialOutputStream:
    """`max_workers` defaults to as many trials as there are cores for."""
    max_workers = max_workers or max(cpu_count() // max(map(_get_core_count, trials)), 1)
    worker_count = min(max_workers, len(trials))
    with closing(parallel_map_unordered(run_trial, trials, worker_count)) as completions:
        for completion in completions:
            if completion is None:
                yield None
            else:
                index, output = completion
                yield trials[index], output


def run_trials_on_ray(trials: Sequence[Trial], address: str) -> TrialOutputStream:
    """Every node needs lgflight with its `train` extra."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    with require_extra("ray"):
        import ray
    try:
        ray.init(address, log_to_driver=False, logging_level="error")
    except (ConnectionError, ValueError) as error:
        raise LgflightError(f"cannot connect to a Ray cluster at {address}: {error}") from None
    try:
        max_cores = max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])
        if not max_cores:
            _log.warning("the cluster has no cores yet; waiting for a node")
        remote_function = ray.remote(max_retries=_MAX_RETRIES)(run_trial)
        pending = {}
        for trial in trials:
            core_count = min(_get_core_count(trial), max_cores or 1)
            pending[remote_function.options(num_cpus=core_count).remote(trial)] = trial
        while pending:
            finished, _ = ray.wait(list(pending), timeout=_POLL_INTERVAL_S)
            yield from ((pending.pop(reference), ray.get(reference)) for reference in finished)
            yield None
    except ray.exceptions.RayTaskError as error:
        raise LgflightError(f"on the cluster: {error.cause}") from None
    except ray.exceptions.RayError as error:
        raise LgflightError(f"the cluster failed: {error}") from None
    finally:
        ray.shutdown()


def _get_core_count(trial: Trial) -> int:
    min_core_count = _GAZEBO_CORE_COUNT if trial.run_config.backend == Backend.GAZEBO else 1
    return max(trial.run_config.preset.loop.threads, min_core_count)
