"""What the flight loop and the preflight checks need from an autopilot.

External control is the flight mode in which the autopilot follows our setpoints.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from lgflight.autopilot.state_history import StateHistory
from lgflight.core.check_result import CheckResult
from lgflight.core.records import Command, State
from lgflight.core.step_record import AutopilotHealth
from lgflight.mission.plan import GeodeticOrigin


@dataclass(frozen=True, slots=True)
class AutopilotStatus:
    """The latest values that the autopilot has reported. None means not reported yet."""

    armed: bool
    in_air: bool | None
    external_control_requested: bool | None  # the operator's choice; a failsafe leaves it as it is
    external_control_active: bool  # False during a failsafe
    external_control_exit_count: int  # it can end and resume between two ticks
    battery_fraction: float | None
    position_error_m: float  # the estimator's horizontal standard deviation; NaN if unknown
    home: GeodeticOrigin | None
    is_simulated: bool  # False until the vehicle has proved otherwise
    latency_s: float | None
    time_since_reply_s: float  # since the autopilot last answered us

    @property
    def airborne(self) -> bool:
        return bool(self.armed and self.in_air)


class SetpointWriter(Protocol):
    """A stream of setpoints. When commands cease, a watchdog sends a stop and ends it for good."""

    @property
    def ended(self) -> bool: ...

    def send(self, command: Command) -> None:
        """Send `command` once. Does nothing after the stream has ended."""

    def end(self) -> None:
        """End the stream, with a stop if the vehicle is still following it."""


class Autopilot(Protocol):
    """A connected autopilot. Nothing here arms it or changes its flight mode."""

    @property
    def states(self) -> StateHistory:
        """The recent state estimates. Never empty."""

    @property
    def transport_delay_s(self) -> float:
        """The typical age of a state on arrival, or zero if unknown."""

    async def wait_for_state(self) -> State:
        """Wait for a new state and return the latest. Raise if the autopilot is silent."""

    async def wait_until(
        self, condition: Callable[[], object], timeout_s: float, error_message: str
    ) -> None:
        """Check `condition` on each state. Raise after `timeout_s` on the vehicle's clock."""

    def get_time_s(self) -> float:
        """Return the vehicle's time, extrapolated from the latest state."""

    def get_status(self) -> AutopilotStatus: ...

    def get_health(self) -> AutopilotHealth: ...

    def get_version(self) -> str | None: ...

    def get_parameters(self) -> dict[str, float]:
        """Return a copy of the parameters that have been received so far."""

    def request_all_parameters(self) -> None:
        """Start downloading every parameter. This loads the link for seconds."""

    def open_setpoint_stream(self, on_watchdog_timeout: Callable[[], None]) -> SetpointWriter:
        """End any previous stream, and open another. The callback may run on any thread."""

    def send_status_text(self, text: str, urgent: bool) -> None:
        """Send a line for the operator's ground station."""

    def describe_vehicle(self) -> str:
        """Return the vehicle's identity and flight mode, for the operator."""

    def check_telemetry(self) -> list[CheckResult]:
        """Check that the messages behind `AutopilotStatus` arrive."""

    async def check_failsafes(self) -> list[CheckResult]:
        """Check the parameters that decide what happens if lgflight fails."""
