"""The `lgflight` command, with an internal fault that each of four signals triggers."""

import math
import signal
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lgflight.cli.main import main
from lgflight.policy.bundle import Bundle
from lgflight.runtime.status_publisher import StatusPublisher

RAISE, RETURN_NAN, HANG, BLOCK_LOOP = range(signal.SIGRTMIN, signal.SIGRTMIN + 4)
_BLOCK_DURATION_S = 1.5


class MethodPatch(NamedTuple):
    owner: type
    name: str
    replacement: Callable[..., object]


def make_fault_patches(block: Callable[[float], None]) -> dict[int, MethodPatch]:
    """Return the patch for each signal. `block` blocks the event loop for that many seconds."""

    def raise_error(*_: Any) -> None:
        raise RuntimeError("a fault in the policy")

    return {
        RAISE: MethodPatch(Bundle, "act", raise_error),
        RETURN_NAN: MethodPatch(Bundle, "act", lambda *_: np.full((1, 4), np.nan)),
        HANG: MethodPatch(Bundle, "act", lambda *_: block(math.inf)),
        BLOCK_LOOP: MethodPatch(
            StatusPublisher, "publish_status", lambda *_: block(_BLOCK_DURATION_S)
        ),
    }


def _block_in_real_time(duration_s: float) -> None:
    while duration_s == math.inf:  # a busy loop, which competes with the watchdog for the GIL
        pass
    time.sleep(duration_s)


if __name__ == "__main__":
    patches = make_fault_patches(_block_in_real_time)
    for signal_number in patches:
        signal.signal(signal_number, lambda number, _: setattr(*patches[number]))
    main()
