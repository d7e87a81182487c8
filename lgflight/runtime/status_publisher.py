"""Sends a flight's events and ticks to the log, the ground station and the console."""

import math
from collections.abc import Callable

from lgflight.autopilot.protocol import Autopilot
from lgflight.core.clock import Clock
from lgflight.core.reasons import PhaseReason
from lgflight.core.step_record import Status
from lgflight.logs.messages import LOG_WARNING_PHASE
from lgflight.runtime.flight_logger import FlightLogger
from lgflight.runtime.flight_loop import SHADOW_PHASE
from lgflight.safety.state_machine import Phase

_NOMINAL_PHASES = (Phase.READY, Phase.FLYING, SHADOW_PHASE)
_NOMINAL_REASONS = (
    PhaseReason.TAKE_OFF,
    PhaseReason.GETTING_READY,
    PhaseReason.ARRIVED,
    PhaseReason.OPERATOR_TAKEOVER,
    PhaseReason.QUIT_REQUESTED,
)
_MIN_REPEAT_INTERVAL_S = 5.0  # an intermittent fault must not flood the radio
_PARAMETER_LOG_PERIOD_S = 2.0


class StatusPublisher:
    """The `FlightObserver` of `fly`."""

    def __init__(
        self,
        logger: FlightLogger,
        autopilot: Autopilot,
        clock: Clock,
        get_sensor_counters: Callable[[], dict[str, int]],
        notify: Callable[[str], None],
        on_status: Callable[[Status], None],
    ) -> None:
        self._logger = logger
        self._autopilot = autopilot
        self._clock = clock
        self._get_sensor_counters = get_sensor_counters
        self._notify = notify
        self._on_status = on_status
        self._notification_times_s: dict[str, float] = {}
        self._last_parameter_log_s = -math.inf
        if not autopilot.get_status().armed:  # in flight, the download would delay the states
            autopilot.request_all_parameters()

    def publish_event(self, phase: str, reason: str) -> None:
        self._logger.time_s = self._autopilot.states.latest.time_s
        is_nominal = phase in _NOMINAL_PHASES or reason in _NOMINAL_REASONS
        self._logger.record_event(phase, reason, is_nominal=is_nominal)
        self._notify_operator(phase, reason)

    def publish_status(self, status: Status) -> None:
        if status.health:
            status.health.counters.update(self._get_sensor_counters())
        if drop_reason := self._logger.record_tick(status):
            self._notify_operator(LOG_WARNING_PHASE, drop_reason)
        if status.state.time_s - self._last_parameter_log_s >= _PARAMETER_LOG_PERIOD_S:
            self._last_parameter_log_s = status.state.time_s
            self._logger.record_autopilot_info(
                self._autopilot.get_version(), self._autopilot.get_parameters()
            )
        self._on_status(status)

    def _notify_operator(self, phase: str, reason: str) -> None:
        text, now_s = f"{phase}: {reason}", self._clock.get_monotonic_s()
        if now_s - self._notification_times_s.get(text, -math.inf) < _MIN_REPEAT_INTERVAL_S:
            return
        self._notification_times_s[text] = now_s
        self._autopilot.send_status_text(f"lgflight {text}", urgent=phase not in _NOMINAL_PHASES)
        self._notify(text)
