"""Loads a flight log or a ULog into columns, for reports."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from lgflight.autopilot.flight_log import AutopilotLog, LogMessage, Severity
from lgflight.core.array_types import Bools, Floats, Struct
from lgflight.core.errors import LgflightError
from lgflight.core.reasons import Reason
from lgflight.core.records import Leg
from lgflight.core.step_record import StepRecord
from lgflight.core.transforms import euler_to_matrix
from lgflight.logs.messages import (
    LOG_WARNING_PHASE,
    SECTOR_COUNT,
    AutopilotEntry,
    CheckEntry,
    EventEntry,
    HealthEntry,
    LogHeader,
    TickEntry,
)
from lgflight.logs.reader import LoggedImage, LogItem, LogReader, ReplayStep
from lgflight.safety.state_machine import Phase
from lgflight.vehicle.config import Vehicle

MAX_TICK_COUNT = 6 * 36_000  # six hours
IN_CONTROL_PHASES = tuple(phase.value for phase in Phase if phase.has_control)
_WARNING_PHASES = (Phase.WAITING, Phase.LOCKED_OUT, LOG_WARNING_PHASE)  # faults are not critical
_AIRBORNE_HEIGHT_M = 1.0  # above the lowest position in the log

_MAP_STEP_STRIDE = 3  # the obstacle map uses every third scan
_MAP_MAX_RANGE_M = 25.0
_MAP_HEIGHT_BAND_M = 1.5  # above and below the vehicle
_MAP_CELL_SIZE_M = 0.2

ULOG_MAX_POSITION_ERROR_M = 0.5  # between a log and the ULog of the same flight
_ULOG_MIN_TRAVEL_M = 2.0  # any two logs agree while the vehicle is on the ground
_STATUS_TEXT_PREFIX = "lgflight "  # of lgflight's STATUSTEXT messages, which PX4 logs too

# Vectors are in the world frame, and commands in the level frame. Unknown values are NaN.
TICK_DTYPE = np.dtype(
    [
        ("time_s", float),
        ("unix_s", float),
        ("yaw_rate_rad_s", float),
        ("risk", float),
        ("tick_ms", float),
        ("scan_age_s", float),
        ("nearest_m", float),
        ("position_m", float, 3),
        ("velocity_m_s", float, 3),
        ("attitude_rad", float, 3),
        ("target_m", float, 3),
        ("proposed", float, 4),
        ("decided", float, 4),  # zero for a hold
        ("sent", float, 4),  # zero for a hold
        ("sectors_m", np.float32, SECTOR_COUNT),
        ("overruled", bool),
        ("phase", object),  # str
        ("reasons", object),  # list[str]
        ("action", object),  # str, empty if there is none
        ("error", object),  # str, empty if there is none
        ("boxes", object),  # a list of `DetectionMessage.box_px`
    ]
)


@dataclass(slots=True)
class FlightTable:
    path: Path
    ticks: Struct  # (N,) TICK_DTYPE
    header: LogHeader | None = None  # None if the table was built from a ULog alone
    vehicle: Vehicle | None = None
    is_complete: bool = True
    missing_tick_count: int = 0
    corrupt_chunk_count: int = 0
    events: list[EventEntry] = field(default_factory=list)
    log_messages: list[LogMessage] = field(default_factory=list)  # the timeline, for display
    checks: list[CheckEntry] = field(default_factory=list)
    counters: dict[str, float] = field(default_factory=dict)  # their final values
    px4_version: str | None = None
    parameters: dict[str, float] = field(default_factory=dict)
    obstacles_m: Floats = field(default_factory=lambda: np.empty((0, 2)))  # (K, 2) east, north
    legs: list[Leg] = field(default_factory=list)
    images: list[LoggedImage] = field(default_factory=list)
    ulog: AutopilotLog | None = None

    @property
    def start_time_s(self) -> float:
        if self.ulog and not self.header:
            return self.ulog.start_time_s
        return float(self.ticks["time_s"][0]) if len(self.ticks) else 0.0

    @property
    def in_control(self) -> Bools:
        """(N,) whether lgflight had control of the vehicle."""
        return np.isin(self.ticks["phase"], IN_CONTROL_PHASES)

    @property
    def airborne(self) -> Bools:
        heights_m = self.ticks["position_m"][:, 2]
        ground_m = np.nanmin(heights_m, initial=np.inf)
        return self.in_control | (heights_m > ground_m + _AIRBORNE_HEIGHT_M)

    @property
    def clearances_m(self) -> Floats:
        """(N,) the distance from the vehicle's surface to the nearest return; NaN on the ground."""
        radius_m = self.vehicle.radius_m if self.vehicle else 0.0
        return np.where(self.airborne, self.ticks["nearest_m"] - radius_m, np.nan)

    @property
    def level_velocity_m_s(self) -> Floats:
        """(N, 3) the velocity in the level frame."""
        velocity_m_s, yaw_rad = self.ticks["velocity_m_s"], self.ticks["attitude_rad"][:, 2]
        horizontal = velocity_m_s[:, :2] @ (1, 1j) * np.exp(-1j * yaw_rad)
        return np.column_stack((horizontal.real, horizontal.imag, velocity_m_s[:, 2]))

    @property
    def follows_target(self) -> bool:
        """Whether the pilot ever estimated a target's position, or waited for a target."""
        return bool(
            np.isfinite(self.ticks["target_m"]).any()
            or make_reason_mask(self.ticks, Reason.NO_TARGET).any()
        )

    def compute_position_error_m(self, ulog: AutopilotLog) -> float:
        """Return the 95th percentile of the distance between the two logs' positions.

        Both are on the vehicle's clock. The result is infinite unless the vehicle moves while
        they overlap.
        """
        time_s = self.ticks["time_s"]
        overlap_mask = (time_s >= ulog.time_s[0]) & (time_s <= ulog.time_s[-1])
        if not overlap_mask.any():
            return math.inf
        positions_m = self.ticks["position_m"][overlap_mask]
        if not np.ptp(np.nan_to_num(positions_m), axis=0).max() > _ULOG_MIN_TRAVEL_M:
            return math.inf
        ulog_positions_m = np.column_stack(
            [np.interp(time_s[overlap_mask], ulog.time_s, axis_m) for axis_m in ulog.position_m.T]
        )
        errors_m = np.linalg.norm(ulog_positions_m - positions_m, axis=1)
        return float(np.percentile(np.nan_to_num(errors_m, nan=1e9), 95))

    def matches_ulog(self, ulog: AutopilotLog) -> bool:
        return self.compute_position_error_m(ulog) < ULOG_MAX_POSITION_ERROR_M

    def attach_ulog(self, ulog: AutopilotLog) -> None:
        """Add the ULog's trajectory, parameters and messages."""
        self.ulog = ulog
        self.parameters = ulog.parameters | self.parameters
        ulog_messages = (
            message._replace(text=f"PX4's log: {message.text}")
            for message in ulog.log_messages
            if not message.text.startswith(_STATUS_TEXT_PREFIX)
        )
        self.log_messages = sorted((*self.log_messages, *ulog_messages))


def make_reason_mask(ticks: Struct, reason: str) -> Bools:
    """Return (N,) whether each tick's decision lists `reason`."""
    return np.array([reason in reasons for reasons in ticks["reasons"]], bool)


def build_flight_table(
    log: LogReader, max_images: int, on_progress: Callable[[], None]
) -> FlightTable:
    """Read the whole log, keeping at most `max_images` evenly spaced images."""
    builder = _FlightTableBuilder(log, max_images, on_progress)
    for item in log.read(builder.ITEM_TYPES):
        builder.add_item(item)
    return builder.finish()


def build_flight_table_from_ulog(ulog: AutopilotLog) -> FlightTable:
    ticks = np.array([_make_row(TickEntry.make_empty())] * len(ulog.time_s), TICK_DTYPE)
    ticks["time_s"] = ulog.time_s
    ticks["position_m"] = ulog.position_m
    ticks["velocity_m_s"] = ulog.velocity_m_s
    ticks["attitude_rad"][:, 2] = ulog.yaw_rad
    return FlightTable(
        ulog.path, ticks, log_messages=ulog.log_messages, parameters=ulog.parameters, ulog=ulog
    )


class _FlightTableBuilder:
    ITEM_TYPES = (
        TickEntry,
        ReplayStep,
        LoggedImage,
        EventEntry,
        HealthEntry,
        AutopilotEntry,
        CheckEntry,
    )

    def __init__(self, log: LogReader, max_images: int, on_progress: Callable[[], None]) -> None:
        self._log = log
        self._max_images = max_images
        self._on_progress = on_progress
        self._table = FlightTable(log.path, np.empty(0, TICK_DTYPE), log.header, log.vehicle)
        self._rows: list[tuple[object, ...]] = []
        self._occupied_cells: set[complex] = set()
        self._step_number = 0
        self._image_count = 0
        self._image_stride = 1
        self._armed_and_mode: tuple[bool, str] | None = None

    def add_item(self, item: LogItem) -> None:
        match item:
            case TickEntry():
                self._add_tick(item)
            case ReplayStep():
                self._add_step(item.step_number, item.step)
            case LoggedImage():
                self._add_image(item)
            case EventEntry():
                self._add_event(item)
            case HealthEntry():
                self._add_health(item)
            case AutopilotEntry():
                self._table.px4_version = item.version
                self._table.parameters |= item.parameters
            case CheckEntry():
                self._table.checks.append(item)

    def finish(self) -> FlightTable:
        table = self._table
        table.ticks = np.array(self._rows, TICK_DTYPE)
        table.is_complete = self._log.is_finished
        table.corrupt_chunk_count = self._log.corrupt_chunk_count
        cell_indices = np.array(list(self._occupied_cells), complex).view(float).reshape(-1, 2)
        table.obstacles_m = cell_indices * _MAP_CELL_SIZE_M
        return table

    def _add_tick(self, tick: TickEntry) -> None:
        self._rows.append(_make_row(tick))
        if len(self._rows) > MAX_TICK_COUNT:
            raise LgflightError(
                f"{self._log.path}: longer than the limit of {MAX_TICK_COUNT:,} ticks"
            )

    def _add_step(self, step_number: int, step: StepRecord) -> None:
        self._table.missing_tick_count += step_number - self._step_number - 1
        self._step_number = step_number
        self._table.legs += [event.leg for event in step.events if event.leg]
        if step_number % _MAP_STEP_STRIDE == 0:
            self._occupied_cells.update(_compute_occupied_cells(step))
            self._on_progress()

    def _add_image(self, image: LoggedImage) -> None:
        """Keep every `_image_stride`-th image, doubling the stride whenever there are too many."""
        if self._image_count % self._image_stride == 0:
            self._table.images.append(image)
        self._image_count += 1
        if len(self._table.images) > self._max_images:
            self._table.images = self._table.images[::2]
            self._image_stride *= 2

    def _add_event(self, event: EventEntry) -> None:
        self._table.events.append(event)
        text = f"{event.phase}: {event.reason}"
        self._table.log_messages.append(LogMessage(event.time_s, text, _get_severity(event)))

    def _add_health(self, health: HealthEntry) -> None:
        self._table.counters = health.counters
        if (health.armed, health.mode) != self._armed_and_mode:
            self._armed_and_mode = health.armed, health.mode
            text = f"PX4 is {'armed' if health.armed else 'disarmed'}, in {health.mode}"
            severity = Severity.CRITICAL if health.in_failsafe else Severity.INFO
            self._table.log_messages.append(LogMessage(health.time_s, text, severity))


def _get_severity(event: EventEntry) -> Severity:
    if event.is_nominal:
        return Severity.INFO
    return Severity.WARNING if event.phase in _WARNING_PHASES else Severity.CRITICAL


def _make_row(tick: TickEntry) -> tuple[object, ...]:
    """Return the tick's values in the order of TICK_DTYPE. A scalar fills a whole vector field."""
    values = vars(tick) | {
        "decided": tick.decided and (tick.decided.velocity or 0.0),
        "sent": tick.sent and (tick.sent.velocity or 0.0),
        "action": tick.action or "",
        "error": tick.error or "",
        "boxes": [detection.box_px for detection in tick.detections or ()],
    }
    return tuple(
        math.nan if (value := values[name]) is None else value for name in TICK_DTYPE.names or ()
    )


def _compute_occupied_cells(step: StepRecord) -> list[complex]:
    """Return the cells that contain a return near the vehicle's height, while the policy flies.

    A cell is the complex number (east index + north index * 1j), which is cheap to hash.
    """
    if not (step.processed_scan and step.decision.proposed):
        return []
    returns_m = step.processed_scan.returns_m
    in_band = np.abs(returns_m[:, 2]) < _MAP_HEIGHT_BAND_M
    in_range = np.hypot(*returns_m.T[:2]) < _MAP_MAX_RANGE_M
    level_to_world = euler_to_matrix(0.0, 0.0, step.state.yaw_rad)
    points_m = returns_m[in_band & in_range] @ level_to_world.T + step.state.position_m
    return (np.round(points_m[:, :2] / _MAP_CELL_SIZE_M) @ (1, 1j)).tolist()
