"""Cooperative handling of Ctrl-C and termination signals."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, current_thread, main_thread


@contextmanager
def capture_stop_signals() -> Iterator[Event]:
    """Yield an event that is set by SIGINT, SIGTERM and, except under nohup, SIGHUP.

    KeyboardInterrupt is avoided because it can interrupt a step halfway, or be swallowed inside
    numba. Outside the main thread, no handler is installed.
    """
    stop_event = Event()
    signal_numbers: list[signal.Signals] = []
    if current_thread() is main_thread():
        signal_numbers += signal.SIGINT, signal.SIGTERM
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            signal_numbers.append(signal.SIGHUP)
    previous_handlers = {
        number: signal.signal(number, lambda *_: stop_event.set()) for number in signal_numbers
    }
    try:
        yield stop_event
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
