"""Exports flights as CSV, with one row for each tick."""

import csv
import math
from collections.abc import Iterator, Sequence
from typing import TextIO

import numpy as np

from lgflight.logs.messages import SECTOR_COUNT
from lgflight.reporting.flight_table import FlightTable

_COMMAND_COMPONENTS = ("forward_m_s", "left_m_s", "up_m_s", "yaw_rate_rad_s")
_LEADING_COLUMNS = (
    "log",
    "time_s",
    "vehicle_time_s",
    "overruled",
    "phase",
    "reasons",
    "action",
    "gap_m",
)
# By field of TICK_DTYPE.
_NUMERIC_COLUMNS = {
    "position_m": ("east_m", "north_m", "up_m"),
    "velocity_m_s": ("east_m_s", "north_m_s", "up_m_s"),
    "attitude_rad": ("roll_rad", "pitch_rad", "yaw_rad"),
    **{
        field: tuple(f"{field}_{component}" for component in _COMMAND_COMPONENTS)
        for field in ("proposed", "decided", "sent")
    },
    **{
        field: (field,)
        for field in ("yaw_rate_rad_s", "risk", "nearest_m", "scan_age_s", "tick_ms")
    },
    "target_m": ("target_east_m", "target_north_m", "target_up_m"),
    "sectors_m": tuple(f"sector_{index}_m" for index in range(SECTOR_COUNT)),
}


def write_tick_csv(tables: Sequence[FlightTable], file: TextIO) -> None:
    writer = csv.writer(file)
    numeric_columns = [column for columns in _NUMERIC_COLUMNS.values() for column in columns]
    writer.writerow([*_LEADING_COLUMNS, *numeric_columns])
    for table in tables:
        writer.writerows(_iter_rows(table))


def _iter_rows(table: FlightTable) -> Iterator[list[object]]:
    columns = [table.clearances_m, *(table.ticks[field] for field in _NUMERIC_COLUMNS)]
    numeric_rows = np.column_stack(columns).round(4).tolist()
    log_name, start_time_s = _escape_formula(table.path.name), table.start_time_s
    for tick, values in zip(table.ticks, numeric_rows, strict=True):
        yield [
            log_name,
            round(tick["time_s"] - start_time_s, 3),
            round(tick["time_s"], 3),
            int(tick["overruled"]),
            _escape_formula(tick["phase"]),
            _escape_formula(" ".join(tick["reasons"])),
            _escape_formula(tick["action"]),
            *("" if math.isnan(value) else value for value in values),
        ]


def _escape_formula(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `text` as a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
