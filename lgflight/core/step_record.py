"""Records of a control step and of the flight status, for logging, telemetry and replay."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from lgflight.core.array_types import Floats
from lgflight.core.records import (
    STOP,
    Command,
    Decision,
    Hold,
    Leg,
    ProcessedScan,
    Scan,
    Sighting,
    State,
)


class PilotEvent(NamedTuple):
    """A call that changed a pilot between two steps. The event types are stored in logs.

    "new" is its construction, "begin" is `Pilot.begin`, "halt" is `Pilot.abort_leg`, and "unlatch"
    is `Pilot.clear_hold_position`.
    """

    event_type: Literal["new", "begin", "halt", "unlatch"]
    leg: Leg | None = None  # for "begin"
    reason: str = ""  # for "halt"


@dataclass(frozen=True, slots=True)
class StepRecord:
    """A decision, and every input that it depended on apart from the previous steps."""

    events: tuple[PilotEvent, ...]  # since the previous step
    now_s: float
    state: State  # at the scan's time
    scan_time_s: float | None
    processed_scan: ProcessedScan | None  # None if the scan was missing, stale or malformed
    sighting: Sighting | None
    decision: Decision


class AutopilotHealth(NamedTuple):
    mode: str  # the name of the autopilot's flight mode
    armed: bool
    battery_fraction: float | None
    counters: dict[str, float]


@dataclass(frozen=True, slots=True)
class Status:
    """The flight status at one tick."""

    phase: str
    state: State  # the latest estimate
    health: AutopilotHealth | None = None  # None without an autopilot
    step: StepRecord | None = None  # None if no control step ran
    sent: Command | None = None
    compute_time_s: float = 0.0  # of the control step
    scan: Scan | None = None

    @property
    def decision(self) -> Decision | None:
        return self.step.decision if self.step else None


def command_to_velocity(command: Command) -> Floats:
    """Return the command's (4,) level-frame velocity, which is zero for a `Hold`."""
    return np.array(STOP if isinstance(command, Hold) else command)
