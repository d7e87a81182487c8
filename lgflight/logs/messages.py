"""The JSON messages of the flight log and the MQTT telemetry.

Non-finite floats are written as null. A field's alias is its stored key, which must never change.
"""

import math
from typing import Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from lgflight.core.array_types import Floats
from lgflight.core.records import Command, Decision, Detection, Hold, ProcessedScan, Velocity
from lgflight.core.step_record import Status, StepRecord

FORMAT_VERSION = 1
SECTOR_COUNT = 32

# Values of `EventEntry.phase` that are not phases of the flight state machine.
LOG_WARNING_PHASE = "log"  # the recorder has started to drop data
ENDED_PHASE = "ended"  # the program is exiting

_FAILSAFE_MODE_SUFFIX = " (failsafe)"  # the format stores this flag in `HealthEntry.mode`
_JSON_TYPE_NAMES = {bool: "boolean", int: "integer", float: "number"}

NullableFloat = Annotated[
    float, BeforeValidator(lambda value: math.nan if value is None else value)
]
FloatList3 = Annotated[list[NullableFloat], Field(min_length=3, max_length=3)]
FloatList4 = Annotated[list[NullableFloat], Field(min_length=4, max_length=4)]
SectorRanges = Annotated[
    list[NullableFloat], Field(min_length=SECTOR_COUNT, max_length=SECTOR_COUNT)
]


class JsonMessage(BaseModel):
    """A JSON object in a log: an entry, a part of an entry, or the header."""

    model_config = ConfigDict(
        defer_build=True,
        ser_json_bytes="base64",
        val_json_bytes="base64",
        serialize_by_alias=True,
        validate_by_name=True,
    )

    def encode(self) -> bytes:
        return self.model_dump_json(exclude_none=True).encode()

    @classmethod
    def build_json_schema(cls) -> dict[str, Any]:
        """Return a JSON schema without references or unions, which Foxglove cannot read."""
        properties = {
            field.alias or name: _build_field_schema(field.annotation)
            for name, field in cls.model_fields.items()
        }
        return {"type": "object", "properties": properties}


class LogEntry(JsonMessage):
    """A message with a channel of its own."""

    topic: ClassVar[str]  # the last level of its MCAP and MQTT topics
    schema_name: ClassVar[str]  # the name of its MCAP schema


class LogHeader(JsonMessage):
    """The flight's metadata, attached at the start of the log."""

    version: int = FORMAT_VERSION
    utc: str
    task: str
    vehicle: str
    policy: str  # the command that trains it, or a baseline's name
    shadow: bool = False
    simulated: bool = False  # written by `demo`
    notes: list[str] = []
    versions: dict[str, str] = {}  # see `logs.versions`
    pilot: dict[str, Any] = {}  # the task's pilot settings, which a replay needs


class DetectionMessage(JsonMessage):
    label: str = ""
    marker: int | None = None
    score: NullableFloat = 1.0
    box_px: FloatList4  # centre column, centre row, width, height

    @classmethod
    def from_detection(cls, detection: Detection) -> Self:
        return cls(
            label=detection.label,
            marker=detection.marker,
            score=detection.score,
            box_px=list(detection[:4]),
        )

    def to_detection(self) -> Detection:
        column, row, width, height = self.box_px
        return Detection(column, row, width, height, self.label, self.marker, self.score)


class CommandMessage(JsonMessage):
    """A velocity setpoint or a position hold; exactly one field is set."""

    velocity: FloatList4 | None = None
    hold: FloatList4 | None = None

    @classmethod
    def from_command(cls, command: Command) -> Self:
        values = list(command)  # not rounded, since replaying the next step depends on them
        return cls(hold=values) if isinstance(command, Hold) else cls(velocity=values)

    def to_command(self) -> Command:
        return Hold(*self.hold) if self.hold else Velocity(*(self.velocity or [math.nan] * 4))


class TickEntry(LogEntry):
    """The vehicle state and the pilot's decision at one tick, rounded for display."""

    topic = "tick"
    schema_name = "lgflight.Tick"

    time_s: NullableFloat  # on the vehicle's clock
    unix_s: float  # on the computer's clock
    phase: str
    position_m: FloatList3
    velocity_m_s: FloatList3
    attitude_rad: FloatList3
    yaw_rate_rad_s: NullableFloat
    sent: CommandMessage | None = None
    # The remaining fields are set only on ticks that ran `Pilot.step`.
    decided: CommandMessage | None = None
    proposed: FloatList4 | None = None
    risk: NullableFloat | None = None
    reasons: list[str] = []  # `Reason` values, or any string that a user's task adds
    overruled: bool = False
    error: str | None = None
    tick_ms: float | None = None
    scan_age_s: NullableFloat | None = None
    sectors_m: SectorRanges | None = None
    nearest_m: NullableFloat | None = None
    detections: list[DetectionMessage] | None = None
    target_m: FloatList3 | None = None
    action: str | None = None

    @classmethod
    def from_status(cls, status: Status, unix_s: float) -> Self:
        state = status.state
        entry = cls(
            time_s=state.time_s,
            unix_s=round(unix_s, 3),
            phase=status.phase,
            position_m=_round_values(state.position_m),
            velocity_m_s=_round_values(state.velocity_m_s),
            attitude_rad=_round_values(state.attitude_rad, 4),
            yaw_rate_rad_s=round(state.yaw_rate_rad_s, 4),
            sent=CommandMessage.from_command(status.sent) if status.sent else None,
        )
        if status.step:
            entry._set_step_fields(status.step, status.compute_time_s)
        return entry

    @classmethod
    def make_empty(cls) -> Self:
        """Return an entry at time zero whose state is all NaN."""
        unknown_vector = [math.nan] * 3
        return cls(
            time_s=0.0,
            unix_s=0.0,
            phase="",
            position_m=unknown_vector,
            velocity_m_s=unknown_vector,
            attitude_rad=unknown_vector,
            yaw_rate_rad_s=math.nan,
        )

    def to_decision(self) -> Decision | None:
        if self.decided is None:
            return None
        proposed = Velocity(*self.proposed) if self.proposed else None
        return Decision(
            self.decided.to_command(), proposed, self.risk, tuple(self.reasons), self.error
        )

    def _set_step_fields(self, step: StepRecord, compute_time_s: float) -> None:
        self._set_decision_fields(step.decision)
        self.tick_ms = round(compute_time_s * 1000, 2)
        if step.scan_time_s is not None:
            self.scan_age_s = round(step.now_s - step.scan_time_s, 3)
        if step.sighting:
            self.detections = list(map(DetectionMessage.from_detection, step.sighting.detections))
        if step.processed_scan:
            self._set_scan_fields(step.processed_scan)

    def _set_decision_fields(self, decision: Decision) -> None:
        self.decided = CommandMessage.from_command(decision.command)
        self.proposed = _round_values(decision.proposed) if decision.proposed else None
        self.risk = None if decision.risk is None else round(decision.risk, 4)
        self.reasons = list(decision.reasons)
        self.overruled = decision.overruled
        self.error = decision.error
        self.target_m = _round_values(decision.target_m) if decision.target_m else None
        self.action = decision.action

    def _set_scan_fields(self, scan: ProcessedScan) -> None:
        self.sectors_m = _round_values(scan.sectors_m, 2)
        ranges_m = np.linalg.norm(scan.returns_m, axis=1)
        self.nearest_m = round(float(ranges_m.min()), 3) if len(ranges_m) else None


class EventEntry(LogEntry):
    """A phase transition or a warning."""

    topic = "events"
    schema_name = "lgflight.Event"

    time_s: NullableFloat
    phase: str
    reason: str  # a `PhaseReason`, a `Fault`, or free text
    is_nominal: Annotated[bool, Field(alias="calm")]  # expected in a flight without faults


class HealthEntry(LogEntry):
    """Autopilot status and error counters: once a second, and when the mode changes."""

    topic = "health"
    schema_name = "lgflight.Health"

    time_s: NullableFloat
    mode: str
    armed: bool
    battery_fraction: Annotated[NullableFloat | None, Field(alias="battery_share")] = None
    counters: dict[str, NullableFloat]
    event: EventEntry | None = None  # the one that began this phase, for late subscribers

    @property
    def in_failsafe(self) -> bool:
        return self.mode.endswith(_FAILSAFE_MODE_SUFFIX)


class AutopilotEntry(LogEntry):
    """The autopilot's version, and the parameters received since the previous such entry."""

    topic = "autopilot"
    schema_name = "lgflight.Autopilot"

    time_s: NullableFloat
    version: str | None = None
    parameters: dict[str, int | NullableFloat] = {}


class CheckEntry(LogEntry):
    """The result of one preflight check."""

    topic = "checks"
    schema_name = "lgflight.Check"

    time_s: NullableFloat
    name: str
    grade: str  # a `CheckStatus` value
    detail: str


def _round_values(values: Floats | tuple[float, ...], decimals: int = 3) -> list[float]:
    return np.array(values, float).round(decimals).tolist()


def _build_field_schema(annotation: Any) -> dict[str, Any]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is list:
        return {"type": "array", "items": _build_field_schema(arguments[0])}
    if origin is dict:
        return {"type": "object", "properties": {}}
    if origin is Literal:
        return {"type": "string"}
    if origin:  # Annotated[X, ...] or X | None
        return _build_field_schema(arguments[0])
    if issubclass(annotation, JsonMessage):
        return annotation.build_json_schema()
    return {"type": _JSON_TYPE_NAMES.get(annotation, "string")}
