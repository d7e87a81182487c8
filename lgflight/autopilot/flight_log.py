"""An autopilot's own flight log, in a form that does not depend on the autopilot."""

from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from lgflight.core.array_types import Floats


class Severity(IntEnum):
    INFO = 0
    WARNING = 1
    CRITICAL = 2


class LogMessage(NamedTuple):
    time_s: float  # on the vehicle's clock
    text: str
    severity: Severity


@dataclass(frozen=True, slots=True)
class AutopilotLog:
    path: Path
    start_time_s: float  # on the vehicle's clock
    duration_s: float
    time_s: Floats  # (N,) on the vehicle's clock
    position_m: Floats  # (N, 3) world frame
    velocity_m_s: Floats  # (N, 3) world frame
    yaw_rad: Floats  # (N,)
    log_messages: list[LogMessage]
    reset_times_s: dict[str, list[float]]  # by estimated quantity, relative to `start_time_s`
    parameters: dict[str, float]
    dataset_count: int
    dropout_count: int
    hardware: str
