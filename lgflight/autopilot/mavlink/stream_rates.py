"""Frees bandwidth by disabling the streams that lgflight does not read."""

import math
from collections import Counter

from lgflight.autopilot.mavlink.dialect import get_message_id, mavlink
from lgflight.autopilot.mavlink.transport import MavlinkChannel, Message
from lgflight.core.clock import Clock

_ALWAYS_REQUIRED = ("HEARTBEAT", "SYS_STATUS", "COMMAND_ACK", "PARAM_VALUE", "TIMESYNC")
_MAX_ATTEMPTS = 3  # some messages are not streams, and cannot be disabled
_RETRY_INTERVAL_S = 1.0
_MIN_COMMAND_INTERVAL_S = 0.02  # PX4 queues only a few commands
_DISABLED_INTERVAL = -1


class StreamDisabler:
    """PX4 slows all streams equally to fit a link, so disabling one speeds up the rest."""

    def __init__(self, channel: MavlinkChannel, clock: Clock) -> None:
        self.required_message_ids = set(map(get_message_id, _ALWAYS_REQUIRED))
        self._channel = channel
        self._clock = clock
        self._attempt_counts: Counter[int] = Counter()
        self._attempt_times_s: dict[int, float] = {}

    def handle_message(self, message: Message) -> None:
        message_id = message.get_msgId()
        if message_id in self.required_message_ids:
            return
        now_s = self._clock.get_monotonic_s()
        if (
            self._attempt_counts[message_id] == _MAX_ATTEMPTS
            or now_s - max(self._attempt_times_s.values(), default=-math.inf)
            <= _MIN_COMMAND_INTERVAL_S
            or now_s - self._attempt_times_s.get(message_id, -math.inf) <= _RETRY_INTERVAL_S
        ):
            return
        self._attempt_counts[message_id] += 1
        self._attempt_times_s[message_id] = now_s
        self._channel.send(
            "COMMAND_LONG",
            *(message.get_srcSystem(), message.get_srcComponent()),
            *(mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, 0),
            *(message_id, _DISABLED_INTERVAL, 0, 0, 0, 0, 0),
        )
