"""The latest telemetry of each vehicle on the live dashboard."""

import json
import math
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from lgflight.logs.messages import EventEntry, HealthEntry, LogEntry, TickEntry
from lgflight.telemetry.mqtt import STATUS_ENDED, STATUS_ONLINE, STATUS_TOPIC

DASHBOARD_ENTRY_TYPES = TickEntry, HealthEntry, EventEntry
_ENTRY_TYPES_BY_TOPIC = {entry_type.topic: entry_type for entry_type in DASHBOARD_ENTRY_TYPES}

_MAX_VEHICLES = 50
_MAX_PAYLOAD_BYTES = 65_536
_MAX_STATUS_BYTES = 20
_MAX_EVENTS = 8
_MAX_PATH_POINTS = 1000
_INITIAL_PATH_SPACING_M = 0.25
_CLOCK_OFFSET_WINDOW_TICKS = 300  # one minute, after which a clock adjustment has no effect


@dataclass(slots=True)
class _VehicleTelemetry:
    status: str = STATUS_ONLINE
    tick: TickEntry | None = None
    tick_created_at: float = -math.inf  # on this computer's monotonic clock
    health: HealthEntry | None = None
    events: deque[EventEntry] = field(default_factory=lambda: deque(maxlen=_MAX_EVENTS))
    path_m: list[list[float]] = field(default_factory=list)  # east, north
    path_spacing_m: float = _INITIAL_PATH_SPACING_M
    raw_ages_s: deque[float] = field(
        default_factory=lambda: deque(maxlen=_CLOCK_OFFSET_WINDOW_TICKS)
    )

    def add_tick(self, tick: TickEntry, same_clock: bool) -> None:
        raw_age_s = time.time() - tick.unix_s
        age_s = max(raw_age_s, 0.0) if same_clock else self._remove_clock_offset(raw_age_s)
        self.tick = tick
        self.tick_created_at = time.monotonic() - age_s
        self._extend_path(tick.position_m[:2])

    def add_event(self, event: EventEntry) -> None:
        if event not in self.events:  # each health entry repeats the latest event
            self.events.append(event)

    def to_dict(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "age_s": time.monotonic() - self.tick_created_at if self.tick else None,
            "tick": self.tick and json.loads(self.tick.encode()),
            "health": self.health and json.loads(self.health.encode()),
            "events": [json.loads(event.encode()) for event in self.events],
            "path_m": list(self.path_m),
        }

    def _remove_clock_offset(self, raw_age_s: float) -> float:
        """Subtract the offset between two computers' clocks, taken as the minimum recent age."""
        if not math.isfinite(raw_age_s):
            return 0.0
        self.raw_ages_s.append(raw_age_s)
        return raw_age_s - min(self.raw_ages_s)

    def _extend_path(self, position_m: list[float]) -> None:
        """Append a point. A full path is decimated, so that it always spans the whole flight."""
        if not all(map(math.isfinite, position_m)):
            return
        if not self.path_m or math.dist(position_m, self.path_m[-1]) >= self.path_spacing_m:
            self.path_m.append(position_m)
        if len(self.path_m) > _MAX_PATH_POINTS:
            self.path_m = self.path_m[::2]
            self.path_spacing_m *= 2


class DashboardState:
    """A thread-safe store of telemetry, by vehicle name."""

    def __init__(self) -> None:
        self._vehicles: dict[str, _VehicleTelemetry] = {}
        self._lock = threading.Lock()

    def handle_message(self, vehicle_name: str, topic: str, payload: bytes) -> None:
        """Apply an MQTT message. One with an unknown topic or an invalid payload is ignored."""
        if topic == STATUS_TOPIC and payload:
            self.set_status(vehicle_name, payload[:_MAX_STATUS_BYTES].decode(errors="replace"))
        elif topic in _ENTRY_TYPES_BY_TOPIC and len(payload) <= _MAX_PAYLOAD_BYTES:
            with suppress(ValidationError):
                entry = _ENTRY_TYPES_BY_TOPIC[topic].model_validate_json(payload)
                self.add_entry(vehicle_name, entry, same_clock=False)

    def set_status(self, vehicle_name: str, status: str) -> None:
        with self._lock:
            previous_status = self._get_or_add_vehicle(vehicle_name).status
            if (previous_status, status) == (STATUS_ENDED, STATUS_ONLINE):
                del self._vehicles[vehicle_name]  # a new flight has started
            self._get_or_add_vehicle(vehicle_name).status = status

    def remove_vehicle(self, vehicle_name: str) -> None:
        with self._lock:
            self._vehicles.pop(vehicle_name, None)

    def add_entry(self, vehicle_name: str, entry: LogEntry, same_clock: bool = True) -> None:
        """Apply `entry`. `same_clock` means that this computer's clock timestamped it."""
        with self._lock:
            vehicle = self._get_or_add_vehicle(vehicle_name)
            match entry:
                case TickEntry():
                    vehicle.add_tick(entry, same_clock)
                case HealthEntry():
                    vehicle.health = entry
                    if entry.event:
                        vehicle.add_event(entry.event)
                case EventEntry():
                    vehicle.add_event(entry)

    def get_snapshot(self) -> list[dict[str, Any]]:
        """Return each vehicle's telemetry as JSON values, sorted by name."""
        with self._lock:
            return [
                {"name": name, **self._vehicles[name].to_dict()} for name in sorted(self._vehicles)
            ]

    def _get_or_add_vehicle(self, vehicle_name: str) -> _VehicleTelemetry:
        """Return the vehicle's telemetry. When the store is full, evict the stalest vehicle."""
        vehicles = self._vehicles
        if vehicle_name not in vehicles and len(vehicles) >= _MAX_VEHICLES:
            del vehicles[min(vehicles, key=lambda name: vehicles[name].tick_created_at)]
        return vehicles.setdefault(vehicle_name, _VehicleTelemetry())
