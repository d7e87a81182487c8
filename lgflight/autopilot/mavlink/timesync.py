"""Measures link latency with TIMESYNC. Arrival times alone cannot reveal a constant delay."""

from collections import deque
from collections.abc import Callable

from lgflight.autopilot.mavlink.transport import MavlinkChannel, Message

_REQUEST_PERIOD_S = 0.1
_MAX_AGE_COUNT = 10_000
_RECENT_AGE_COUNT = 50
_MAX_PENDING_REQUESTS = 100


class LatencyEstimator:
    """Requests the vehicle's time. The reply queues with the telemetry, and is delayed as much."""

    def __init__(self, channel: MavlinkChannel, get_time_s: Callable[[], float]) -> None:
        self.latency_s: float | None = None  # at the last reply; valid at any real-time factor
        # The ages of states on arrival, valid if the vehicle runs in real time. They are upper
        # bounds, since a reply is assumed to be stamped at the time of its request.
        self.state_ages_s: deque[float] = deque(maxlen=_MAX_AGE_COUNT)
        self.recent_state_ages_s: deque[float] = deque(maxlen=_RECENT_AGE_COUNT)
        self._channel = channel
        self._get_time_s = get_time_s
        self._last_reply_s = self._next_request_s = get_time_s()
        self._request_times_ns: deque[int] = deque(maxlen=_MAX_PENDING_REQUESTS)
        self._clock_offset_s: float | None = None  # the vehicle's clock minus ours
        self._state_time_s: float | None = None

    @property
    def time_since_reply_s(self) -> float:
        return self._get_time_s() - self._last_reply_s

    def send_request_if_due(self) -> None:
        if (now_s := self._get_time_s()) >= self._next_request_s:
            self._next_request_s = now_s + _REQUEST_PERIOD_S
            self._request_times_ns.append(round(now_s * 1e9))
            self._channel.send("TIMESYNC", 0, self._request_times_ns[-1])

    def handle_message(self, message: Message) -> None:
        match message.get_type():
            case "TIMESYNC" if (
                message.tc1 and message.ts1 in self._request_times_ns and self._state_time_s
            ):
                self._clock_offset_s = (message.tc1 - message.ts1) / 1e9
                self._last_reply_s = self._get_time_s()
                round_trip_s = self._last_reply_s - message.ts1 / 1e9
                self.latency_s = max(round_trip_s, message.tc1 / 1e9 - self._state_time_s)
            case "ODOMETRY":
                self._state_time_s = message.time_usec / 1e6
                if self._clock_offset_s is not None:
                    age_s = self._get_time_s() + self._clock_offset_s - self._state_time_s
                    self.state_ages_s.append(age_s)
                    self.recent_state_ages_s.append(age_s)
                    self._clock_offset_s = None
