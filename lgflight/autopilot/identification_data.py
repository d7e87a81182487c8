"""Reads command and velocity series for system identification from a CSV or a PX4 ULog.

The files are in north-east-down and forward-right-down; `FlightData` is in east-north-up and
forward-left-up.
"""

import csv
import math
import re
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Self

import numpy as np

from lgflight.autopilot.mavlink.ned import convert_frd_flu, convert_ned_enu, convert_yaw_ned_enu
from lgflight.autopilot.px4.ulog import ULOG_SUFFIXES, read_offboard_table
from lgflight.core.array_types import Floats
from lgflight.core.errors import LgflightError
from lgflight.core.files import read_lines
from lgflight.core.records import TICK_S
from lgflight.vehicle.identification import FlightData

FLIGHT_CSV_COLUMNS = (
    "t",
    "cmd_forward",
    "cmd_right",
    "cmd_down",
    "cmd_yaw_rate",
    "v_north",
    "v_east",
    "v_down",
    "yaw",
    "yaw_rate",
)
MAX_SAMPLE_INTERVAL_S = 0.5

_MAX_CSV_SIZE_MB = 100
_MAX_CSV_ROWS = 500_000
_MAX_LINE_LENGTH = 100_000
_HEADER_SEARCH_LINES = 20  # the header may follow a title
_DELIMITERS = ",;\t|"
_SI_UNITS = ("s", "m/s", "rad", "rad/s")
_MIN_DURATION_S = 5.0
# Larger values indicate wrong units.
_MAX_SPEED_M_S = 50.0
_MAX_YAW_RATE_RAD_S = 15.0


def read_flight_data(path: Path) -> FlightData:
    if path.suffix.lower() in ULOG_SUFFIXES:
        # A ULog's setpoints are already in the world frame, so they are rotated on every step.
        return parse_flight_table(read_offboard_table(path), path, command_period_s=0.0)
    return parse_flight_table(_read_csv_table(path), path)


def make_flight_csv_row(
    time_s: float,
    command: list[float],
    velocity_m_s: list[float],
    yaw_rad: float,
    yaw_rate_rad_s: float,
) -> list[float]:
    """Convert a level-frame command and world-frame motion to a row of `FLIGHT_CSV_COLUMNS`."""
    motion = *convert_ned_enu(velocity_m_s), convert_yaw_ned_enu(yaw_rad), -yaw_rate_rad_s
    return [time_s, *convert_frd_flu(command[:3]), -command[3], *motion]


def parse_flight_table(table: Floats, path: Path, command_period_s: float = TICK_S) -> FlightData:
    """Validate and convert rows of `FLIGHT_CSV_COLUMNS` that were read from `path`."""
    time_s, commanded_velocity, commanded_yaw_rate = table[:, 0], table[:, 1:4], table[:, 4]
    velocity, yaw, yaw_rate = table[:, 5:8], table[:, 8], table[:, 9]
    if len(table) < 2 or time_s[-1] - time_s[0] < _MIN_DURATION_S:
        raise LgflightError(f"{path}: contains less than {_MIN_DURATION_S:g} s of offboard flight")

    intervals_s = np.diff(time_s)
    invalid_indices = np.flatnonzero((intervals_s <= 0) | (intervals_s > MAX_SAMPLE_INTERVAL_S))
    if invalid_indices.size:
        index = invalid_indices[0]
        raise LgflightError(
            f"{path}: t goes from {time_s[index]:g} to {time_s[index + 1]:g}; it must be in "
            f"seconds, and increase by at most {MAX_SAMPLE_INTERVAL_S} per row"
        )

    yaw = np.unwrap(yaw)
    mean_yaw_derivative = np.abs(np.diff(yaw) / intervals_s).mean()
    max_yaw_rate = max(np.abs((commanded_yaw_rate, yaw_rate)).max(), mean_yaw_derivative)
    if max_yaw_rate > _MAX_YAW_RATE_RAD_S:
        raise LgflightError(
            f"{path}: a yaw rate of {max_yaw_rate:g} exceeds the limit of "
            f"{_MAX_YAW_RATE_RAD_S:g}; angles must be in radians"
        )
    max_speed = np.abs((commanded_velocity, velocity)).max()
    if max_speed > _MAX_SPEED_M_S:
        raise LgflightError(
            f"{path}: a velocity of {max_speed:g} exceeds the limit of {_MAX_SPEED_M_S:g}; "
            "velocities must be in m/s"
        )

    return FlightData(
        source=str(path),
        time_s=time_s,
        commands=np.column_stack((convert_frd_flu(commanded_velocity), -commanded_yaw_rate)),
        velocity_m_s=convert_ned_enu(velocity),
        yaw_rad=convert_yaw_ned_enu(yaw),
        yaw_rate_rad_s=-yaw_rate,
        command_period_s=command_period_s,
    )


@dataclass(frozen=True, slots=True)
class _CsvLayout:
    column_indices: list[int]  # of each of FLIGHT_CSV_COLUMNS in a row
    column_count: int

    @classmethod
    def from_header(cls, header: list[str], path: Path) -> Self:
        names = [_normalize_column_name(cell) for cell in header]
        for name in FLIGHT_CSV_COLUMNS:
            if names.count(name) != 1:
                raise LgflightError(
                    f"{path}: needs one column named {name}, and has {names.count(name)}"
                )
        return cls([names.index(name) for name in FLIGHT_CSV_COLUMNS], len(names))

    def is_data_row(self, row: list[str]) -> bool:
        """Return False for an empty row, a comment or a row of SI units.

        A row of other units counts as data and fails to parse, since the values would be misread.
        """
        if not "".join(row).strip() or row[0].startswith("# "):
            return False
        return not all(
            index < len(row) and row[index].strip(" ()[]").lower() in _SI_UNITS
            for index in self.column_indices
        )

    def parse_row(self, row: list[str], location: str) -> list[float]:
        """Return the values of `FLIGHT_CSV_COLUMNS`. `location` prefixes error messages."""
        if len(row) <= max(self.column_indices) or "".join(row[self.column_count :]).strip():
            raise LgflightError(
                f"{location}: has {len(row)} values, but the header has {self.column_count}"
            )
        values = []
        for name, index in zip(FLIGHT_CSV_COLUMNS, self.column_indices, strict=True):
            try:
                value = float(row[index].replace(",", ".").replace("\N{MINUS SIGN}", "-"))
            except ValueError:
                value = math.nan
            if not math.isfinite(value):
                raise LgflightError(f"{location}: {name} is {row[index][:40]!r}, not a number")
            values.append(value)
        return values


def _read_csv_table(path: Path) -> Floats:
    """Return rows of `FLIGHT_CSV_COLUMNS`. The delimiter is detected from the header line."""
    lines = read_lines(path, _MAX_CSV_SIZE_MB, _MAX_LINE_LENGTH)
    first_lines = [*islice(lines, _HEADER_SEARCH_LINES)]
    if not any(map(str.strip, first_lines)):
        raise LgflightError(f"{path}: is empty, at least in its first {_HEADER_SEARCH_LINES} lines")
    header_index = _find_header_index(first_lines)
    delimiter = max(_DELIMITERS, key=first_lines[header_index].count)
    reader = csv.reader(
        chain(first_lines[header_index:], lines), delimiter=delimiter, skipinitialspace=True
    )
    try:
        layout = _CsvLayout.from_header(next(reader, []), path)
        rows = (
            layout.parse_row(row, f"{path}: line {header_index + reader.line_num}")
            for row in reader
            if layout.is_data_row(row)
        )
        row_dtype = np.dtype((float, len(FLIGHT_CSV_COLUMNS)))
        table = np.fromiter(islice(rows, _MAX_CSV_ROWS + 1), row_dtype)
    except csv.Error as error:
        raise LgflightError(f"{path}: not a CSV file: {error}") from None
    if len(table) > _MAX_CSV_ROWS:
        raise LgflightError(f"{path}: exceeds the limit of {_MAX_CSV_ROWS:,} rows")
    return table.view(float)


def _find_header_index(lines: list[str]) -> int:
    """Return the index of the first line that names the column `v_north`, or 0."""
    return next(
        (index for index, line in enumerate(lines) if "v_north" in _normalize_column_name(line)), 0
    )


def _normalize_column_name(cell: str) -> str:
    return re.sub(r"[ -]", "_", cell.strip().lstrip("# ").lower())
