"""The command `report`: reads logs and ULogs, and writes the HTML page and the CSV file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from lgflight.autopilot.px4.ulog import ULOG_SUFFIXES
from lgflight.autopilot.px4.ulog_summary import read_ulog
from lgflight.core.errors import LgflightError
from lgflight.core.files import make_unique_path, open_atomic_write
from lgflight.logs.reader import LOG_SUFFIX, LogReader, find_logs
from lgflight.perception.range.sectors import SECTOR_DIRECTIONS
from lgflight.reporting.flight_table import (
    ULOG_MAX_POSITION_ERROR_M,
    FlightTable,
    build_flight_table,
    build_flight_table_from_ulog,
)
from lgflight.reporting.report_page import render_report_page
from lgflight.reporting.tick_csv import write_tick_csv

_MAX_LOG_COUNT = 200
_PAGE_IMAGE_BUDGET = 1000  # divided equally among the flights
_MIN_FLIGHT_IMAGE_BUDGET = 30


@dataclass(frozen=True, slots=True)
class FlightReportSet:
    flight_tables: list[FlightTable]
    read_errors: list[str]  # a message for each log that was skipped

    def write_html(self, output_path: Path | None) -> Path:
        """Write the page, and return its path.

        `output_path` is a file or a directory. The default is the first log's directory.
        """
        if output_path and output_path.suffix and not output_path.is_dir():
            path = output_path
        else:
            first_log = self.flight_tables[0].path
            name = f"{first_log.stem}.html" if len(self.flight_tables) == 1 else "report.html"
            path = make_unique_path((output_path or first_log.parent) / name)
        _prepare_output_path(path, (".html", ".htm"))
        with open_atomic_write(path) as temporary_path:
            html = render_report_page(self.flight_tables, self.read_errors, SECTOR_DIRECTIONS)
            temporary_path.write_text(html, "utf-8")
        return path

    def write_csv(self, path: Path) -> None:
        _prepare_output_path(path, (".csv",))
        with (
            open_atomic_write(path) as temporary_path,
            temporary_path.open("w", encoding="utf-8", errors="replace", newline="") as file,
        ):
            write_tick_csv(self.flight_tables, file)


def read_report_set(
    input_paths: Sequence[Path],
    ulog_paths: Sequence[Path],
    on_progress: Callable[[str, float], None],
) -> FlightReportSet:
    """Read the logs, sort them by start time, and attach each of `ulog_paths` to its flight.

    `input_paths` are logs, ULogs or directories of logs. An unreadable file is skipped unless none
    is readable. `on_progress` takes a status text and the completed fraction.
    """
    paths = _expand_directories(input_paths)
    max_images = max(_PAGE_IMAGE_BUDGET // len(paths), _MIN_FLIGHT_IMAGE_BUDGET)
    tables, read_errors = [], []
    for index, path in enumerate(paths):
        report_progress = partial(on_progress, f"reading {path.name}", index / len(paths))
        try:
            if path.suffix.lower() in ULOG_SUFFIXES:
                tables.append(build_flight_table_from_ulog(read_ulog(path)))
            else:
                tables.append(build_flight_table(LogReader(path), max_images, report_progress))
        except LgflightError as error:
            if not path.exists():
                raise
            read_errors.append(str(error))
    if not tables:
        raise LgflightError(read_errors[0])
    tables.sort(key=lambda table: table.header.utc if table.header else "")
    for path in ulog_paths:
        _attach_ulog(path, tables)
    return FlightReportSet(tables, read_errors)


def _expand_directories(input_paths: Sequence[Path]) -> list[Path]:
    """Replace each directory with the logs under it, and remove duplicates."""
    paths = []
    for path in input_paths:
        paths += find_logs(path) if path.is_dir() else [path]
    paths = list(dict.fromkeys(paths))
    if not paths:
        raise LgflightError(f"{input_paths[0]}: contains no {LOG_SUFFIX} log")
    if len(paths) > _MAX_LOG_COUNT:
        raise LgflightError(f"{len(paths)} logs exceed the limit of {_MAX_LOG_COUNT}")
    return paths


def _attach_ulog(path: Path, tables: Sequence[FlightTable]) -> None:
    """Attach the ULog to each flight whose trajectory it matches.

    Timestamps alone do not identify a flight, since PX4's clock restarts at each boot.
    """
    ulog = read_ulog(path)
    matching_tables = [table for table in tables if table.header and table.matches_ulog(ulog)]
    if not matching_tables:
        raise LgflightError(
            f"{path}: is of another flight: no log's trajectory is within "
            f"{ULOG_MAX_POSITION_ERROR_M:g} m of it at the same timestamps"
        )
    for table in matching_tables:
        if table.ulog:
            raise LgflightError(f"{path} and {table.ulog.path} both match {table.path}")
        table.attach_ulog(ulog)


def _prepare_output_path(path: Path, allowed_suffixes: tuple[str, ...]) -> None:
    """Create the parent directory. Check the suffix, so that a typo cannot overwrite a log."""
    if path.suffix.lower() not in allowed_suffixes:
        raise LgflightError(f"{path}: the file name must end in {allowed_suffixes[0]}")
    path.parent.mkdir(parents=True, exist_ok=True)
