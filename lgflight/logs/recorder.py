"""Writes the log on a background thread, with rate limiting and load shedding.

When the disk is slow or full, point clouds and images are dropped first, then ticks, and events
last.
"""

import logging
import math
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from lgflight.core.records import TICK_S
from lgflight.core.step_record import Status
from lgflight.logs.messages import HealthEntry, LogEntry
from lgflight.logs.retrying_file import RetryingFile
from lgflight.logs.writer import LogWriter, TickSnapshot

DISK_RESERVE_MB = 80  # kept for a long flight's ticks: below it, no cloud or image is written
_SENSOR_DATA_INTERVAL_S = 2.0  # between clouds, and between images, unless `full_log`
_INTERVAL_TOLERANCE = 0.95  # so that timing jitter does not skip a whole tick
_FLUSH_INTERVAL_S = 0.35  # on the vehicle's clock or the computer's, whichever elapses first
_MAX_QUEUED_TICKS = 1300  # health entries count as ticks
_RESERVED_EVENT_SLOTS = 1000  # additional queue capacity, for the other entries
_MAX_WRITE_LAG_S = 0.4  # queued data is lost if the process is killed
_LAG_RECOVERY_S = 5.0  # clouds and images are dropped for this long after a lag
_CLOSE_TIMEOUT_S = 5.0
_DRAIN_POLL_INTERVAL_S = 0.0005

_log = logging.getLogger(__name__)

_QueueItem = TickSnapshot | tuple[LogEntry, float]  # an entry has its time on the vehicle's clock


class _RateLimiter:
    def __init__(self, interval_s: float) -> None:
        self._interval_s = interval_s
        self._accepted_s = -math.inf

    def try_accept(self, time_s: float) -> bool:
        """Accept a sample if the interval has elapsed, or if the clock has jumped backwards."""
        if 0 <= time_s - self._accepted_s <= _INTERVAL_TOLERANCE * self._interval_s:
            return False
        self._accepted_s = time_s
        return True


class Recorder:
    """Queues ticks and entries without blocking. A background thread encodes and writes them."""

    def __init__(self, path: Path, file: RetryingFile, writer: LogWriter, full_log: bool) -> None:
        self.path = path
        self._file = file
        self._writer = writer
        self._full_log = full_log
        # Items with the monotonic time at which they were queued. None stops the thread.
        self._queue: queue.Queue[tuple[float, _QueueItem] | None] = queue.Queue(
            _MAX_QUEUED_TICKS + _RESERVED_EVENT_SLOTS
        )
        self._counters = Counter(dropped_clouds=0, dropped_pictures=0, dropped_ticks=0)
        self._step_count = 0
        sensor_interval_s = 0.0 if full_log else _SENSOR_DATA_INTERVAL_S
        self._tick_limiter = _RateLimiter(TICK_S)
        self._cloud_limiter = _RateLimiter(sensor_interval_s)
        self._image_limiter = _RateLimiter(sensor_interval_s)
        self._is_disk_low = False
        self._current_item_queued_at = time.monotonic()  # of the item that is being written
        self._last_lag_at = -math.inf
        self._close_event = threading.Event()
        self._thread = threading.Thread(target=self._run_write_loop, name="recorder", daemon=True)

    @property
    def drop_reason(self) -> str | None:
        """Why data is being dropped, or None if it is not."""
        if write_error := self._file.write_error:
            return f"cannot write: {write_error.lower()}"
        if self._is_disk_low:
            return "the disk is nearly full"
        now = time.monotonic()
        if self._queue.qsize() > 2 and now - self._current_item_queued_at > _MAX_WRITE_LAG_S:
            self._last_lag_at = now
        return "the disk is slow" if now - self._last_lag_at < _LAG_RECOVERY_S else None

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        """Write the queued items and close the file. Warn if that fails or times out."""
        self._close_event.set()
        with suppress(queue.Full):
            self._queue.put(None, timeout=_CLOSE_TIMEOUT_S)
        self._thread.join(_CLOSE_TIMEOUT_S)
        if self._thread.is_alive() or self._file.write_error:
            cause = self._file.write_error or "the disk is too slow"
            _log.warning("%s is truncated: %s", self.path, cause)

    def wait_until_drained(self) -> None:
        """Block until the queue is empty, for a simulator that would outrun the writer."""
        while self._queue.qsize() and not self._file.write_error:
            time.sleep(_DRAIN_POLL_INTERVAL_S)

    def get_counters(self) -> dict[str, int]:
        return dict(self._counters)

    def add_entry(self, entry: LogEntry, time_s: float) -> None:
        """Queue `entry` at `time_s` on the vehicle's clock. Thread-safe."""
        if not isinstance(entry, HealthEntry) or self._queue.qsize() < _MAX_QUEUED_TICKS:
            self._enqueue((entry, time_s))

    def record_tick(self, status: Status) -> None:
        """Queue a tick. Only ticks without a pilot step are rate-limited."""
        step, scan, time_s = status.step, status.scan, status.state.time_s
        if not (self._tick_limiter.try_accept(time_s) or step):
            return
        if step:
            self._step_count += 1
        image = step.sighting.frame if step and step.sighting else None
        include_cloud = scan is not None and self._cloud_limiter.try_accept(time_s)
        include_image = image is not None and self._image_limiter.try_accept(image.time_s)
        if self.drop_reason:
            self._counters.update(dropped_clouds=include_cloud, dropped_pictures=include_image)
            include_cloud = include_image = False
        if self._queue.qsize() >= _MAX_QUEUED_TICKS:
            self._counters["dropped_ticks"] += 1
            return
        if step and step.sighting:  # otherwise the queue would keep every image in memory
            step = replace(step, sighting=replace(step.sighting, frame=None))
        snapshot = TickSnapshot(
            replace(status, step=step, scan=None),
            time.time(),
            self._step_count,
            include_downsampled_cloud=include_cloud and not self._full_log,
            scan=scan if include_cloud and self._full_log else None,
            image=image if include_image else None,
        )
        self._enqueue(snapshot)

    def _enqueue(self, item: _QueueItem) -> None:
        if self._queue.empty():
            self._current_item_queued_at = time.monotonic()
        with suppress(queue.Full):
            self._queue.put_nowait((time.monotonic(), item))

    def _run_write_loop(self) -> None:
        vehicle_time_s = 0.0
        flushed_vehicle_time_s = flushed_at = -math.inf
        while True:
            if (
                abs(vehicle_time_s - flushed_vehicle_time_s) >= _FLUSH_INTERVAL_S
                or time.monotonic() - flushed_at >= _FLUSH_INTERVAL_S
            ):
                self._flush()
                flushed_vehicle_time_s, flushed_at = vehicle_time_s, time.monotonic()
            with suppress(queue.Empty):
                if (queued := self._queue.get(timeout=_FLUSH_INTERVAL_S / 3)) is None:
                    break
                self._current_item_queued_at, item = queued
                if isinstance(item, TickSnapshot):
                    vehicle_time_s = item.status.state.time_s
                self._write_item(item)
        self._writer.finish()
        self._file.close()

    def _write_item(self, item: _QueueItem) -> None:
        try:
            if isinstance(item, TickSnapshot):
                self._writer.add_tick_snapshot(item)
            else:
                self._writer.add_entry(*item)
        except Exception as error:  # one invalid record must not end the log
            self._counters["dropped_ticks"] += 1
            if self._counters["dropped_ticks"] == 1:
                _log.warning("%s is missing a record: %r", self.path, error)

    def _flush(self) -> None:
        """Flush, retrying until the write succeeds. Meanwhile, items wait in the bounded queue."""
        self._writer.flush()
        self._is_disk_low = self._file.get_free_space_mb() < DISK_RESERVE_MB
        while self._file.write_error and not self._close_event.wait(_FLUSH_INTERVAL_S):
            self._file.flush()


@contextmanager
def open_recorder(
    path: Path, make_writer: Callable[[RetryingFile], LogWriter], full_log: bool
) -> Iterator[Recorder]:
    """Create the log at `path`. `full_log` keeps every tick's complete point cloud and image."""
    file = RetryingFile(path)
    recorder = Recorder(path, file, make_writer(file), full_log)
    recorder.start()
    try:
        yield recorder
    finally:
        recorder.close()
