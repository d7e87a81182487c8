"""The recent state estimates, for aligning sensor data with them."""

import math
from bisect import bisect_left
from collections import deque
from dataclasses import replace

from lgflight.core.records import State

_CAPACITY = 128
_MAX_EXTRAPOLATION_S = 0.05  # for this long after it, the latest state is used as it is


class StateHistory:
    """One thread appends, in order of time; any thread may read."""

    def __init__(self) -> None:
        self.total_count = 0  # including those that have been discarded
        self._states: deque[State] = deque(maxlen=_CAPACITY)

    @property
    def latest(self) -> State:
        return self._states[-1]

    def append(self, state: State) -> None:
        self._states.append(state)
        self.total_count += 1

    def get_nearest_state(self, time_s: float) -> State:
        return min(self._states.copy(), key=lambda state: abs(state.time_s - time_s))

    def interpolate_state(self, time_s: float) -> State | None:
        """Return the state with its pose interpolated to `time_s`.

        Returns None if `time_s` is outside the history or spans an estimator reset.
        """
        states = list(self._states.copy())
        index = bisect_left(states, time_s, 1, key=lambda state: state.time_s)
        before, after = states[index - 1], states[min(index, len(states) - 1)]
        if not before.time_s <= time_s <= after.time_s + _MAX_EXTRAPOLATION_S:
            return None
        if before.reset_count != after.reset_count:
            return None
        interval_s = after.time_s - before.time_s
        fraction = 0.0 if before is after else (time_s - before.time_s) / interval_s
        rotation_rad = (after.attitude_rad - before.attitude_rad + math.pi) % math.tau - math.pi
        return replace(
            before,
            time_s=time_s,
            position_m=before.position_m + fraction * (after.position_m - before.position_m),
            attitude_rad=before.attitude_rad + fraction * rotation_rad,
        )
