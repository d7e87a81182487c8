"""Console output for a flight loop that must neither block nor raise.

`logging.handlers` does not fit: `QueueHandler` reports a full queue on standard error, which can
block, and `QueueListener.stop` waits for a stalled terminal with no timeout.
"""

import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_MAX_QUEUED_MESSAGES = 100
_CLOSE_TIMEOUT_S = 1.0


@contextmanager
def open_nonblocking_output(write: Callable[[str], None]) -> Iterator[Callable[[str], None]]:
    """Yield a function that queues a message for a thread that calls `write`.

    A terminal can stall and a disk can fill, so a message is dropped if the queue is full or
    `write` raises OSError.
    """
    messages: queue.Queue[str] = queue.Queue(_MAX_QUEUED_MESSAGES)

    def enqueue_message(message: str) -> None:
        with suppress(queue.Full, queue.ShutDown):
            messages.put_nowait(message)

    def write_messages() -> None:
        with suppress(queue.ShutDown):
            while True:
                with suppress(OSError):
                    write(messages.get())

    thread = threading.Thread(target=write_messages, name="console", daemon=True)
    thread.start()
    try:
        yield enqueue_message
    finally:
        messages.shutdown()
        thread.join(_CLOSE_TIMEOUT_S)
