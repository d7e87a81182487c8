"""Checks that this computer is fast enough, and has space for the log."""

import os
import shutil
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np

from lgflight.control.pilot import Pilot, make_warmup_state
from lgflight.core.check_result import CheckResult, CheckStatus, make_check_result
from lgflight.core.clock import Clock
from lgflight.core.files import MEGABYTE
from lgflight.core.records import Scan

_MAX_TICK_TIME_MS = 50.0  # at the 80th percentile
_TIMED_TICK_COUNT = 20
_MIN_FREE_SPACE_MB = 100


def check_tick_time(pilot: Pilot, scans: Sequence[Scan], clock: Clock) -> CheckResult:
    """Time a copy of `pilot` on the live `scans`."""
    pilot = deepcopy(pilot)
    pilot.begin(pilot.make_warmup_leg())
    tick_times_ms = []
    for tick in range(_TIMED_TICK_COUNT):
        state = make_warmup_state(tick)
        scan = replace(scans[tick % len(scans)], time_s=state.time_s) if scans else None
        sighting = pilot.make_warmup_observation(state)
        start_s = clock.get_monotonic_s()
        if error := pilot.step(state.time_s, state, scan, sighting).error:
            detail = f"the pilot failed on these scans: {error}"
            return CheckResult("tick", CheckStatus.FAIL, detail)
        tick_times_ms.append(1000 * (clock.get_monotonic_s() - start_s))
    percentile_ms = np.percentile(tick_times_ms, 80)
    return make_check_result(
        "tick",
        percentile_ms < _MAX_TICK_TIME_MS,
        f"one tick in five takes {percentile_ms:.1f} ms or more",
        f"the limit is {_MAX_TICK_TIME_MS:g} ms, so this computer is too slow or busy",
    )


def check_disk_space(log_directory: Path) -> CheckResult:
    """Check `log_directory` or, if it does not exist yet, its nearest ancestor that does."""
    resolved_path = log_directory.resolve()
    directory = next(path for path in (resolved_path, *resolved_path.parents) if path.exists())
    if not (directory.is_dir() and os.access(directory, os.W_OK)):
        return CheckResult("disk", CheckStatus.FAIL, f"{directory} is not a writable directory")
    free_mb = shutil.disk_usage(directory).free // MEGABYTE
    return make_check_result(
        "disk",
        free_mb >= _MIN_FREE_SPACE_MB,
        f"{free_mb:,} MB free in {directory}",
        f"the log needs at least {_MIN_FREE_SPACE_MB} MB",
    )
