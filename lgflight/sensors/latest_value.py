"""The base class of sensors that are read on a background thread."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self


class LatestValueReader[Value]:
    """Keeps only the latest value, so that a slow consumer skips values and never falls behind.

    The polling thread is the only writer of `_latest` and `_counters`, and consumers never block.
    """

    def __init__(self, *counter_names: str) -> None:
        self._latest: Value | None = None
        self._counters = Counter(dict.fromkeys(counter_names, 0))
        self._stop_event = threading.Event()

    def get_latest(self) -> Value | None:
        return self._latest

    def get_counters(self) -> dict[str, int]:
        return dict(self._counters)

    @contextmanager
    def _start_polling(
        self,
        poll: Callable[[], None],
        thread_name: str,
        join_timeout_s: float,
        interrupt: Callable[[], None] | None = None,
    ) -> Iterator[Self]:
        """Call `poll` in a loop on a daemon thread until the context exits.

        On exit, `interrupt` is called to unblock `poll`. A thread that is still blocked after
        `join_timeout_s` is abandoned.
        """

        def run_loop() -> None:
            while not self._stop_event.is_set():
                poll()

        thread = threading.Thread(target=run_loop, name=thread_name, daemon=True)
        thread.start()
        try:
            yield self
        finally:
            self._stop_event.set()
            if interrupt:
                interrupt()
            thread.join(join_timeout_s)
