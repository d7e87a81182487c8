"""A buffered file whose content on disk is always a prefix of the bytes written to it."""

import os
import threading
from contextlib import suppress
from pathlib import Path

from lgflight.core.files import MEGABYTE

_FSYNC_INTERVAL_S = 0.25


class RetryingFile:
    """Keeps the bytes of a failed write in memory, and retries them at the next flush."""

    def __init__(self, path: Path) -> None:
        self.write_error: str | None = None  # why the last flush failed
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
        self._buffer = bytearray()
        self._flushed_byte_count = 0
        self._close_event = threading.Event()
        # A separate thread, so that a slow fsync does not delay writes to the page cache.
        self._fsync_thread = threading.Thread(
            target=self._run_fsync_loop, args=(path.parent,), daemon=True
        )
        self._fsync_thread.start()

    def write(self, data: bytes) -> None:
        self._buffer += data

    def tell(self) -> int:
        return self._flushed_byte_count + len(self._buffer)

    def flush(self) -> None:
        """Write the buffer. A failure sets `write_error` instead of raising."""
        try:
            while self._buffer:
                byte_count = os.write(self._descriptor, self._buffer)
                self._flushed_byte_count += byte_count
                del self._buffer[:byte_count]
            self.write_error = None
        except OSError as error:
            self.write_error = error.strerror

    def get_free_space_mb(self) -> float:
        try:
            filesystem = os.fstatvfs(self._descriptor)
        except OSError:
            return 0.0
        return filesystem.f_bavail * filesystem.f_frsize / MEGABYTE

    def close(self) -> None:
        self.flush()
        self._close_event.set()
        self._fsync_thread.join()
        with suppress(OSError):
            os.close(self._descriptor)

    def _run_fsync_loop(self, directory: Path) -> None:
        with suppress(OSError):  # without this, a power failure could lose the directory entry
            os.fsync(directory_descriptor := os.open(directory, os.O_RDONLY))
            os.close(directory_descriptor)
        is_closing = False
        while not is_closing:
            is_closing = self._close_event.wait(_FSYNC_INTERVAL_S)
            with suppress(OSError):
                os.fsync(self._descriptor)
