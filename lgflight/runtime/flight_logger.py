"""Sends ticks and events to the log and to MQTT, and derives the health and autopilot entries."""

import math
from collections.abc import Mapping

from lgflight.core.step_record import AutopilotHealth, Status
from lgflight.logs.messages import (
    LOG_WARNING_PHASE,
    AutopilotEntry,
    EventEntry,
    HealthEntry,
    LogEntry,
)
from lgflight.logs.recorder import Recorder
from lgflight.telemetry.mqtt import MqttPublisher

_HEALTH_INTERVAL_S = 1.0


class FlightLogger:
    def __init__(self, recorder: Recorder, publisher: MqttPublisher | None = None) -> None:
        self.recorder = recorder
        self.time_s = 0.0  # on the vehicle's clock; the timestamp of new entries
        self._sinks: list[Recorder | MqttPublisher] = [recorder]
        if publisher:
            self._sinks.append(publisher)
        self._latest_health = HealthEntry(time_s=-math.inf, mode="", armed=False, counters={})
        self._latest_events: dict[str, EventEntry] = {}  # by phase
        self._drop_reason: str | None = None
        self._autopilot_version: str | None = None
        self._parameters: dict[str, float] = {}

    def add_entry(self, entry: LogEntry) -> None:
        for sink in self._sinks:
            sink.add_entry(entry, self.time_s)

    def record_event(self, phase: str, reason: str, is_nominal: bool) -> None:
        """Record an event at `time_s`. Thread-safe."""
        event = EventEntry(time_s=self.time_s, phase=phase, reason=reason, is_nominal=is_nominal)
        self._latest_events[phase] = event
        self.add_entry(event)

    def record_tick(self, status: Status) -> str | None:
        """Record a tick. Return the recorder's `drop_reason` if it is new on this tick."""
        self.time_s = status.state.time_s
        for sink in self._sinks:
            sink.record_tick(status)
        if status.health and self._is_health_due(status.health):
            self._record_health(status.health, status.phase)

        previous_reason, self._drop_reason = self._drop_reason, self.recorder.drop_reason
        if self._drop_reason is None or self._drop_reason == previous_reason:
            return None
        self.record_event(LOG_WARNING_PHASE, self._drop_reason, is_nominal=False)
        return self._drop_reason

    def record_autopilot_info(self, version: str | None, parameters: Mapping[str, float]) -> None:
        """Record the parameters that are new since the previous call, and the version."""
        # Compared by identity, since a NaN value does not equal itself.
        new_parameters = {
            name: value
            for name, value in parameters.items()
            if self._parameters.get(name) is not value
        }
        if new_parameters or version != self._autopilot_version:
            self._autopilot_version, self._parameters = version, dict(parameters)
            self.add_entry(
                AutopilotEntry(time_s=self.time_s, version=version, parameters=new_parameters)
            )

    def _is_health_due(self, health: AutopilotHealth) -> bool:
        previous = self._latest_health
        has_changed = (health.mode, health.armed) != (previous.mode, previous.armed)
        return has_changed or not 0 <= self.time_s - previous.time_s < _HEALTH_INTERVAL_S

    def _record_health(self, health: AutopilotHealth, phase: str) -> None:
        for sink in self._sinks:
            health.counters.update(sink.get_counters())
        self._latest_health = HealthEntry(
            time_s=self.time_s,
            mode=health.mode,
            armed=health.armed,
            battery_fraction=health.battery_fraction,
            counters=health.counters,
            event=self._latest_events.get(phase),
        )
        self.add_entry(self._latest_health)
