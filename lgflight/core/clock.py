"""The computer's clock, which serves only to detect silence, and its simulated counterpart.

Control and logging use the vehicle's clock, which arrives with each `State`.
"""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from typing import Any, Protocol

# One iteration of a background worker. It takes the number of seconds for which it may block,
# and returns whether to be called again.
type PollFunction = Callable[[float], bool]

_WORKER_TIMEOUT_S = 0.05
_SLEEP_POLL_PERIOD_S = 0.01
_THREAD_POLL_PERIOD_S = 0.002
_MAX_CATCH_UP_S = 0.02  # after a longer stall, simulated time slips instead of racing


class Clock(Protocol):
    def get_monotonic_s(self) -> float: ...

    def get_unix_time_s(self) -> float: ...

    async def wait_for_event(self, event: asyncio.Event, timeout_s: float) -> None:
        """Return once `event` is set or `timeout_s` has elapsed."""

    def run_in_thread[T](
        self, function: Callable[[], T], executor: Executor | None = None
    ) -> asyncio.Future[T]:
        """Run a blocking function outside the event loop."""

    def start_worker(self, name: str, poll: PollFunction) -> Callable[[], None]:
        """Call `poll` until it returns False, even while the event loop is blocked.

        Returns a function that joins the worker.
        """


class SystemClock:
    """Real time. Each worker is a thread."""

    def get_monotonic_s(self) -> float:
        return time.monotonic()

    def get_unix_time_s(self) -> float:
        return time.time()

    async def wait_for_event(self, event: asyncio.Event, timeout_s: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                await event.wait()

    def run_in_thread[T](
        self, function: Callable[[], T], executor: Executor | None = None
    ) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(executor, function)

    def start_worker(self, name: str, poll: PollFunction) -> Callable[[], None]:
        def run_worker() -> None:
            while poll(_WORKER_TIMEOUT_S):
                pass

        thread = threading.Thread(target=run_worker, name=name, daemon=True)
        thread.start()
        return thread.join


SYSTEM_CLOCK: Clock = SystemClock()


class LockstepClock:
    """Simulated time, for a simulator in this process. Never use it with a real vehicle.

    Time advances only while the event loop waits on this clock, so computation takes none, however
    busy the computer is. Workers have no threads: they are polled before and after each step.
    """

    def __init__(self, step_s: float, max_real_time_factor: float = math.inf) -> None:
        self.step_callbacks: list[Callable[[], None]] = []  # each advances a simulator by `step_s`
        self._step_s = step_s
        self._step_count = 0
        self._min_real_step_s = step_s / max_real_time_factor
        self._next_step_real_s = -math.inf
        self._workers: list[PollFunction] = []
        self._thread_calls: set[asyncio.Future[Any]] = set()

    def get_monotonic_s(self) -> float:
        return self._step_count * self._step_s

    def get_unix_time_s(self) -> float:
        return self.get_monotonic_s()

    async def wait_for_event(self, event: asyncio.Event, timeout_s: float) -> None:
        deadline_s = self.get_monotonic_s() + timeout_s
        while not event.is_set() and self.get_monotonic_s() < deadline_s:
            await self._wait_until_step_is_due()
            self.step()
            await asyncio.sleep(0)  # runs the callbacks that the workers have scheduled

    def run_in_thread[T](
        self, function: Callable[[], T], executor: Executor | None = None
    ) -> asyncio.Future[T]:
        """Time stands still until `function` returns, but its requests are served."""

        async def serve_requests() -> T:
            while not call.done():
                self._poll_workers()
                await asyncio.wait([call], timeout=_THREAD_POLL_PERIOD_S)
            return call.result()

        call = asyncio.get_running_loop().run_in_executor(executor, function)
        task = asyncio.ensure_future(serve_requests())
        self._thread_calls.add(task)
        task.add_done_callback(self._thread_calls.discard)
        return task

    def start_worker(self, name: str, poll: PollFunction) -> Callable[[], None]:
        self._workers.append(poll)
        return lambda: None

    def step(self) -> None:
        """Deliver what has been sent, advance the simulators, and deliver their output."""
        self._poll_workers()
        self._step_count += 1
        for callback in self.step_callbacks:
            callback()
        self._poll_workers()

    async def _wait_until_step_is_due(self) -> None:
        while self._thread_calls:
            await asyncio.wait(self._thread_calls)
        now_s = time.monotonic()
        due_s = max(self._next_step_real_s, now_s - _MAX_CATCH_UP_S)
        self._next_step_real_s = due_s + self._min_real_step_s
        if due_s > now_s:
            await asyncio.sleep(due_s - now_s)

    def _poll_workers(self) -> None:
        for poll in self._workers.copy():
            if not poll(0.0):
                self._workers.remove(poll)


async def sleep(clock: Clock, duration_s: float = _SLEEP_POLL_PERIOD_S) -> None:
    await clock.wait_for_event(asyncio.Event(), duration_s)


async def poll_until(clock: Clock, condition: Callable[[], object], timeout_s: float) -> bool:
    """Wait until `condition` is true or `timeout_s` has elapsed. Return whether it is true."""
    deadline_s = clock.get_monotonic_s() + timeout_s
    while not condition():
        if clock.get_monotonic_s() >= deadline_s:
            return False
        await sleep(clock)
    return True
