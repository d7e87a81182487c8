"""Feeds the dashboard from log files that are being written on this computer."""

import time
from contextlib import suppress
from pathlib import Path

from lgflight.core.errors import LgflightError
from lgflight.logs.messages import LogEntry
from lgflight.logs.reader import LogReader, find_logs
from lgflight.telemetry.dashboard_state import DASHBOARD_ENTRY_TYPES, DashboardState
from lgflight.telemetry.mqtt import STATUS_ENDED, STATUS_ONLINE

_MAX_LOG_AGE_S = 600.0  # since the last modification
_SEARCH_INTERVAL_S = 1.0


class LogTailer:
    """Tails one log file, or each vehicle's latest log under a directory."""

    def __init__(self, path: Path, dashboard: DashboardState) -> None:
        self._path = path
        self._dashboard = dashboard
        self._readers: dict[str, LogReader] = {}  # by vehicle name
        self._opened_paths: set[Path] = set()
        self._searched_at = -_SEARCH_INTERVAL_S
        if path.is_file():
            self._open_log(path)

    def poll(self) -> None:
        """Pass the entries that were written since the previous call to the dashboard."""
        if self._path.is_dir() and time.monotonic() - self._searched_at >= _SEARCH_INTERVAL_S:
            self._searched_at = time.monotonic()
            self._open_new_logs()
        for vehicle_name, reader in self._readers.items():
            with suppress(OSError):  # the log was moved or deleted, so the vehicle becomes stale
                for entry in reader.read(DASHBOARD_ENTRY_TYPES):
                    assert isinstance(entry, LogEntry)
                    self._dashboard.add_entry(vehicle_name, entry)
            status = STATUS_ENDED if reader.is_finished else STATUS_ONLINE
            self._dashboard.set_status(vehicle_name, status)

    def _open_new_logs(self) -> None:
        with suppress(OSError):
            new_paths = set(find_logs(self._path)) - self._opened_paths
            modified_at = {path: path.stat().st_mtime for path in new_paths}
            for path in sorted(new_paths, key=modified_at.__getitem__):
                if time.time() - modified_at[path] < _MAX_LOG_AGE_S:
                    with suppress(LgflightError):  # its header may not be written yet
                        self._open_log(path)

    def _open_log(self, path: Path) -> None:
        """Start tailing `path`, replacing the same vehicle's previous log."""
        reader = LogReader(path)
        self._opened_paths.add(path)
        self._dashboard.remove_vehicle(reader.header.vehicle)
        self._readers[reader.header.vehicle] = reader
