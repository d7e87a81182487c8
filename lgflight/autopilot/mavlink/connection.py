"""A companion computer's MAVLink connection to one autopilot, whatever its firmware."""

import math
from collections.abc import Callable
from statistics import median

from lgflight.autopilot.mavlink.command_client import CommandClient, pad_command_parameters
from lgflight.autopilot.mavlink.dialect import get_message_id, mavlink
from lgflight.autopilot.mavlink.stream_rates import StreamDisabler
from lgflight.autopilot.mavlink.timesync import LatencyEstimator
from lgflight.autopilot.mavlink.transport import MavlinkChannel, Message, Port, SerialPort
from lgflight.core.clock import Clock, sleep

_HEARTBEAT_PERIOD_S = 1.0
_MAX_STATUS_TEXT_BYTES = 50
_MAX_READS_PER_POLL = 256  # so that a flooded port cannot starve the heartbeat or `close`


class MavlinkConnection:
    """Owns a port. A worker drains it, so telemetry stays fresh however busy the event loop is."""

    def __init__(
        self,
        port: Port,
        key: bytes | None,
        clock: Clock,
        accept_message: Callable[[Message], bool],
        on_data_handled: Callable[[], None],
    ) -> None:
        """`accept_message` handles a message, and returns whether our autopilot sent it.

        The callbacks and the `listeners` run on the worker, between `start` and `close`.
        """
        self.channel = MavlinkChannel(port, 0, mavlink.MAV_COMP_ID_ONBOARD_COMPUTER, key)
        self.listeners: list[Callable[[Message], None]] = []  # for our autopilot's messages
        self.latency_estimator = LatencyEstimator(self.channel, clock.get_monotonic_s)
        self.system_id: int | None = None  # the autopilot's, once a message has been accepted
        self.received_byte_count = 0
        self._port = port
        self._clock = clock
        self._accept_message = accept_message
        self._on_data_handled = on_data_handled
        self._command_client: CommandClient | None = None
        self._stream_disabler = StreamDisabler(self.channel, clock)
        self._next_heartbeat_s = -math.inf
        self._is_closed = False

    @property
    def command_client(self) -> CommandClient:
        assert self._command_client is not None, "discover_autopilot() must succeed first"
        return self._command_client

    @property
    def is_serial(self) -> bool:
        return isinstance(self._port, SerialPort)

    @property
    def state_ages_s(self) -> list[float]:
        """The ages of states on arrival. Empty unless the link is serial."""
        return list(self.latency_estimator.state_ages_s.copy()) if self.is_serial else []

    @property
    def transport_delay_s(self) -> float:
        """The median age of recent states on arrival. Zero unless the link is serial."""
        ages_s = self.latency_estimator.recent_state_ages_s.copy()
        return median(ages_s) if ages_s and self.is_serial else 0.0

    def start(self) -> None:
        self._join_worker = self._clock.start_worker("mavlink", self._poll)

    async def discover_autopilot(self, timeout_s: float) -> bool:
        """Return whether the autopilot was found within `timeout_s`."""
        deadline_s = self._clock.get_monotonic_s() + timeout_s
        while not (self._command_client and await self._command_client.discover_autopilot()):
            if self._clock.get_monotonic_s() >= deadline_s:
                return False
            await sleep(self._clock)
        return True

    def get_counters(self) -> dict[str, float]:
        return {
            "link_lag_s": self.latency_estimator.latency_s or 0.0,
            "bad_bytes": self.channel.bad_byte_count,
            "refused_frames": self.channel.rejected_frame_count,
        }

    def set_latency_clock(self, get_time_s: Callable[[], float]) -> None:
        """Restart the latency measurement on another clock."""
        self.latency_estimator = LatencyEstimator(self.channel, get_time_s)

    def require_stream(self, message_type: str) -> None:
        """Exempt a stream from `disable_unused_streams`."""
        self._stream_disabler.required_message_ids.add(get_message_id(message_type))

    async def request_stream(self, message_type: str, rate_hz: float) -> None:
        self.require_stream(message_type)
        await self.command_client.send_command(
            f"send {message_type}",
            mavlink.MAV_CMD_SET_MESSAGE_INTERVAL,
            get_message_id(message_type),
            1e6 / rate_hz,
        )

    def disable_unused_streams(self) -> None:
        """Make the autopilot stop, on this link, each stream that was not requested."""
        self.listeners.append(self._stream_disabler.handle_message)

    def send_command_once(self, command: int, *parameters: float) -> None:
        """Send a COMMAND_LONG without retries, unlike `command_client`."""
        target = self.system_id, mavlink.MAV_COMP_ID_AUTOPILOT1
        self.channel.send("COMMAND_LONG", *target, command, 0, *pad_command_parameters(parameters))

    def request_all_parameters(self) -> None:
        self.channel.send("PARAM_REQUEST_LIST", self.system_id, mavlink.MAV_COMP_ID_AUTOPILOT1)

    def send_status_text(self, text: str, urgent: bool) -> None:
        severity = mavlink.MAV_SEVERITY_WARNING if urgent else mavlink.MAV_SEVERITY_NOTICE
        encoded_text = text.encode("ascii", "replace")[:_MAX_STATUS_TEXT_BYTES]
        self.channel.send("STATUSTEXT", severity, encoded_text)

    def close(self) -> None:
        self._is_closed = True
        self._join_worker()
        if self._command_client:
            self._command_client.close()
        self._port.close()

    def _poll(self, timeout_s: float) -> bool:
        if self._is_closed:
            return False
        if (now_s := self._clock.get_monotonic_s()) >= self._next_heartbeat_s:
            self._next_heartbeat_s = now_s + _HEARTBEAT_PERIOD_S
            self._send_heartbeat()
        for read_index in range(_MAX_READS_PER_POLL):
            if self._command_client:
                self.latency_estimator.send_request_if_due()
            if not (data := self._port.read(0.0 if read_index else timeout_s)):
                break
            self._handle_data(data)
        return True

    def _handle_data(self, data: bytes) -> None:
        self.received_byte_count += len(data)
        for message, frame in self.channel.parse(data):
            if not self._accept_message(message):
                continue
            if self._command_client is None:
                self.system_id = system_id = message.get_srcSystem()
                self.channel.set_system_id(system_id)
                self._command_client = CommandClient(system_id, self.channel.write, self._clock)
            # Only our autopilot's frames, so that MAVSDK cannot select another.
            self._command_client.feed_bytes(frame)
            self.latency_estimator.handle_message(message)
            for listener in self.listeners:
                listener(message)
        self._on_data_handled()

    def _send_heartbeat(self) -> None:
        """Identify as a companion: a ground station's heartbeat would mask the real one's loss."""
        identity = mavlink.MAV_TYPE_ONBOARD_CONTROLLER, mavlink.MAV_AUTOPILOT_INVALID
        self.channel.send("HEARTBEAT", *identity, 0, 0, mavlink.MAV_STATE_ACTIVE)
