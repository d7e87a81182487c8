"""The Offboard setpoint stream, and the watchdog that ends it."""

import math
import threading
from collections.abc import Callable

from lgflight.autopilot.mavlink.dialect import mavlink
from lgflight.autopilot.mavlink.ned import convert_frd_flu, convert_ned_enu, convert_yaw_ned_enu
from lgflight.autopilot.mavlink.transport import MavlinkChannel
from lgflight.autopilot.px4.modes import Mode
from lgflight.autopilot.px4.telemetry import Telemetry
from lgflight.core.clock import SYSTEM_CLOCK, Clock
from lgflight.core.records import STOP, Command, Hold

# The type mask of SET_POSITION_TARGET_LOCAL_NED lists the fields to ignore.
VELOCITY_MASK = 0b0101_1100_0111  # all but velocity and yaw rate
HOLD_MASK = 0b1001_1111_1000  # all but position and yaw

# Both on the computer's clock, since the last setpoint.
WATCHDOG_TIMEOUT_S = 0.25
_STOP_DEADLINE_S = 0.7  # PX4 leaves Offboard at 1 s, and any later setpoint would re-enter it

_STOP_REPEAT_COUNT = 3  # in case a datagram is lost


class SetpointStream:
    """Sends each command once.

    PX4 keeps flying the last setpoint for a second. So when commands cease, a watchdog outside the
    event loop sends a stop and ends the stream for good. PX4's failsafe then takes over, and no
    late setpoint can return it to Offboard.
    """

    def __init__(
        self,
        channel: MavlinkChannel,
        telemetry: Telemetry,
        on_watchdog_timeout: Callable[[], None] = lambda: None,
        *,
        clock: Clock = SYSTEM_CLOCK,
        watchdog_enabled: bool = True,
    ) -> None:
        self._channel = channel
        self._telemetry = telemetry
        self._on_watchdog_timeout = on_watchdog_timeout
        self._clock = clock
        self._watchdog_enabled = watchdog_enabled
        self._lock = threading.RLock()
        self._ended = threading.Event()
        self._last_send_s: float | None = None

    @property
    def ended(self) -> bool:
        return self._ended.is_set()

    def send(self, command: Command) -> None:
        """Send `command`, or a stop if it is not finite. Does nothing after the stream's end."""
        with self._lock:
            if self._get_idle_time_s() > WATCHDOG_TIMEOUT_S:  # the watchdog was stalled too
                self.end()
            if self.ended:
                return
            self._transmit(command if all(map(math.isfinite, command)) else STOP)
            is_first = self._last_send_s is None
            self._last_send_s = self._clock.get_monotonic_s()
            if is_first and self._watchdog_enabled:
                self._clock.start_worker("watchdog", self._poll_watchdog)

    def end(self) -> None:
        """End the stream, with a stop if the vehicle is still following it."""
        with self._lock:
            is_followed = self._last_send_s is not None and self._telemetry.mode == Mode.OFFBOARD
            if is_followed and not self.ended and self._get_idle_time_s() < _STOP_DEADLINE_S:
                for _ in range(_STOP_REPEAT_COUNT):
                    self._transmit(STOP)
            self._ended.set()

    def _get_idle_time_s(self) -> float:
        if self._last_send_s is None or not self._watchdog_enabled:
            return 0.0
        return self._clock.get_monotonic_s() - self._last_send_s

    def _poll_watchdog(self, timeout_s: float) -> bool:
        if (remaining_s := WATCHDOG_TIMEOUT_S - self._get_idle_time_s()) > 0:
            return not self._ended.wait(min(remaining_s, timeout_s))
        self.end()
        self._on_watchdog_timeout()
        return False

    def _transmit(self, command: Command) -> None:
        position = velocity = acceleration = (0.0, 0.0, 0.0)
        yaw = yaw_rate = 0.0
        if isinstance(command, Hold):
            frame, mask = mavlink.MAV_FRAME_LOCAL_NED, HOLD_MASK
            position = tuple(convert_ned_enu(command[:3]))
            yaw = math.remainder(convert_yaw_ned_enu(command.yaw_rad), math.tau)
        else:
            frame, mask = mavlink.MAV_FRAME_BODY_NED, VELOCITY_MASK
            velocity, yaw_rate = tuple(convert_frd_flu(command[:3])), -command.yaw_rate_rad_s
        self._channel.send(
            "SET_POSITION_TARGET_LOCAL_NED",
            *(0, self._telemetry.system_id, mavlink.MAV_COMP_ID_AUTOPILOT1, frame, mask),
            *(*position, *velocity, *acceleration, yaw, yaw_rate),
        )
