"""Parallel map over worker processes that exit with their parent.

It uses loky directly because `joblib.Parallel` cannot be polled for a stop request between results,
passes Ctrl-C to its workers, and leaves them running when the parent is killed.
"""

import os
import signal
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import closing, contextmanager
from functools import cache
from itertools import islice
from multiprocessing import current_process, resource_tracker
from pathlib import Path
from tempfile import NamedTemporaryFile
from threading import Thread
from typing import Any

import cloudpickle

# Unlike the standard library's, these respect a container's CPU quota and do not re-run `__main__`.
from loky import ProcessPoolExecutor, cpu_count
from loky.backend.context import LokyContext

from lgflight.core.errors import LgflightError

_POLL_INTERVAL_S = 0.25
_MAX_PENDING_PER_WORKER = 4  # `wait` slows down with the number of futures
_MIN_PARALLEL_WORK_S = 5.0  # a worker takes 1 to 2 s to start
_MAX_WORKER_COUNT = 16  # each uses about 250 MB


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], on_poll: Callable[[], None]
) -> Generator[Result]:
    """Yield `function(item)` for each item, in order.

    Starts in this process, and moves to workers once the estimated remaining time justifies their
    start-up. `on_poll` is called periodically while they run, and may raise to stop them.
    """
    can_have_children = not current_process().daemon
    core_count = min(cpu_count(), _MAX_WORKER_COUNT) if can_have_children else 1
    for done_count, item in enumerate(items, 1):
        start_s = time.monotonic()
        result = function(item)
        remaining_count = len(items) - done_count
        remaining_s = remaining_count * (time.monotonic() - start_s)
        worker_count = min(core_count, remaining_count)
        yield result
        # The first item's duration includes loading the kernels, so it is no estimate.
        if done_count > 1 and worker_count > 1 and remaining_s > _MIN_PARALLEL_WORK_S:
            completions = parallel_map_unordered(function, items[done_count:], worker_count)
            with closing(completions):
                yield from _restore_order(completions, on_poll)
            return


def parallel_map_unordered[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], worker_count: int
) -> Generator[tuple[int, Result] | None]:
    """Yield `(index, result)` as each item completes, and None at least every `_POLL_INTERVAL_S`.

    Closing the generator kills the workers.
    """
    unsubmitted = enumerate(items)
    pending_indices: dict[Future[Result], int] = {}
    # `function` may hold a complete policy. It is passed by file because loky hangs if a worker
    # dies while a large payload is being sent to it.
    with NamedTemporaryFile(prefix="lgflight-work-") as function_file:
        cloudpickle.dump(function, function_file)
        function_file.flush()
        pool = ProcessPoolExecutor(
            worker_count,
            # Once scikit-learn is imported, the name "loky" selects joblib's vendored context.
            context=LokyContext(),
            initializer=_start_parent_watchdog,
            initargs=(os.getpid(),),
        )
        try:
            while True:
                free_slot_count = _MAX_PENDING_PER_WORKER * worker_count - len(pending_indices)
                with _block_sigint():
                    for index, item in islice(unsubmitted, free_slot_count):
                        future = pool.submit(_call_pickled_function, function_file.name, item)
                        pending_indices[future] = index
                if not pending_indices:
                    return
                completed, _ = wait(pending_indices, _POLL_INTERVAL_S, FIRST_COMPLETED)
                for future in completed:
                    yield pending_indices.pop(future), future.result()
                yield None
        except BrokenExecutor:
            yield None  # if a signal killed the workers, the caller received it too and stops here
            raise LgflightError(
                "a worker was killed, possibly for lack of memory; use fewer cores"
            ) from None
        finally:
            pool.shutdown(kill_workers=True)


@contextmanager
def _block_sigint() -> Iterator[None]:
    """Block SIGINT. Workers started meanwhile inherit the mask, so only the parent gets Ctrl-C."""
    resource_tracker.ensure_running()  # starting it inside the block would unblock the signal
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _restore_order[Result](
    completions: Iterable[tuple[int, Result] | None], on_poll: Callable[[], None]
) -> Generator[Result]:
    buffered_results: dict[int, Result] = {}
    next_index = 0
    for completion in completions:
        if completion is None:
            on_poll()
        else:
            index, result = completion
            buffered_results[index] = result
        while next_index in buffered_results:
            yield buffered_results.pop(next_index)
            next_index += 1


def _start_parent_watchdog(parent_pid: int) -> None:
    def exit_when_orphaned() -> None:
        while os.getppid() == parent_pid:
            time.sleep(_POLL_INTERVAL_S)
        os._exit(1)

    Thread(target=exit_when_orphaned, daemon=True).start()


def _call_pickled_function(function_path: str, item: Any) -> Any:
    return _load_function(function_path)(item)


@cache
def _load_function(path: str) -> Callable[[Any], Any]:
    return cloudpickle.loads(Path(path).read_bytes())
