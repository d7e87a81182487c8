"""The `calibrate` command: reads recorded flights and fits the dynamics model to them."""

from pathlib import Path

import numpy as np

from lgflight.autopilot.identification_data import (
    FLIGHT_CSV_COLUMNS,
    MAX_SAMPLE_INTERVAL_S,
    make_flight_csv_row,
    parse_flight_table,
    read_flight_data,
)
from lgflight.logs.messages import TickEntry
from lgflight.logs.reader import LOG_SUFFIX, LogReader
from lgflight.vehicle.identification import FlightData, IdentificationResult, fit_dynamics


def identify_dynamics(
    flight_path: Path, validation_path: Path | None = None
) -> IdentificationResult:
    """Fit the model to the flight in `flight_path`, and measure its error on `validation_path`.

    Each file is an MCAP flight log, a ULog or a CSV.
    """
    flight = _read_flight(flight_path)
    return fit_dynamics(flight, _read_flight(validation_path) if validation_path else None)


def _read_flight(path: Path) -> FlightData:
    return _read_flight_log(path) if path.suffix.lower() == LOG_SUFFIX else read_flight_data(path)


def _read_flight_log(path: Path) -> FlightData:
    """Return the longest continuous segment of an MCAP log that flew on velocity setpoints."""
    segments: list[list[list[float]]] = []
    previous_time_s: float | None = None  # None between segments
    for tick in LogReader(path).read([TickEntry]):
        assert isinstance(tick, TickEntry)
        command = tick.sent.velocity if tick.sent else None
        if not (command and tick.phase == "flying" and np.isfinite(tick.velocity_m_s).all()):
            previous_time_s = None
            continue
        if previous_time_s is not None and tick.time_s <= previous_time_s:
            continue
        # Written so that a NaN time also starts a new segment.
        if previous_time_s is None or not tick.time_s - previous_time_s <= MAX_SAMPLE_INTERVAL_S:
            segments.append([])
        row = make_flight_csv_row(
            tick.time_s, command, tick.velocity_m_s, tick.attitude_rad[2], tick.yaw_rate_rad_s
        )
        segments[-1].append(row)
        previous_time_s = tick.time_s
    rows = max(segments, key=len, default=[])
    return parse_flight_table(np.reshape(rows, (-1, len(FLIGHT_CSV_COLUMNS))), path)
