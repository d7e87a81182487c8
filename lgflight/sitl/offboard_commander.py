"""Takes off, positions and lands a simulated vehicle, outside any mission."""

import math
from collections.abc import Callable

from lgflight.autopilot.px4.adapter import Px4Autopilot
from lgflight.autopilot.px4.failsafe_checks import check_offboard_loss_action
from lgflight.autopilot.px4.modes import Mode, get_mode_name
from lgflight.autopilot.px4.setpoints import SetpointStream
from lgflight.core.errors import LgflightError
from lgflight.core.reasons import Fault
from lgflight.core.records import STOP, TICK_S, Command, Hold, State
from lgflight.core.step_record import Status
from lgflight.safety.state_machine import StateMachineInputs, detect_control_loss

# On the vehicle's clock.
_MANEUVER_TIMEOUT_S = 60.0
_LANDING_TIMEOUT_S = 300.0
_STATUS_TIMEOUT_S = 5.0
_STREAM_LEAD_TIME_S = 2 * TICK_S  # PX4 refuses Offboard until a setpoint has reached its commander

_MIN_TAKEOFF_HEIGHT_M = 1.4  # by default, PX4 ends Takeoff mode at 1.7 m
_POSITION_TOLERANCE_M = 0.15
_YAW_TOLERANCE_RAD = 0.05
_HOVER_SPEED_M_S = 0.15
_BRAKED_SPEED_M_S = 0.4


class ControlLostError(LgflightError):
    """An operator, a failsafe or the watchdog has taken the vehicle. It is never taken back."""


class OffboardCommander:
    """Between `enter_offboard` and `leave_offboard`, a pause in commands trips the watchdog.

    Each setpoint answers a new state from the autopilot, so a dead link ends the stream too.
    """

    def __init__(
        self, autopilot: Px4Autopilot, report_status: Callable[[Status], None] = lambda _: None
    ) -> None:
        self._autopilot = autopilot
        self._telemetry = autopilot.telemetry
        self._report_status = report_status
        self._stream: SetpointStream | None = None

    async def take_off(self) -> None:
        """Arm, take off, and return once the vehicle is in Hold."""
        autopilot, telemetry = self._autopilot, self._telemetry
        if telemetry.armed:
            raise LgflightError("the vehicle is already armed")
        if (check := await check_offboard_loss_action(autopilot.connection.command_client)).failed:
            raise LgflightError(check.detail)
        await autopilot.set_mode(Mode.TAKEOFF)
        await self._wait_until(
            "preflight", lambda: telemetry.ready_to_arm and telemetry.state.is_finite()
        )
        ground_m = telemetry.state.position_m[2]
        await autopilot.arm()
        await self._wait_until("taking off", lambda: telemetry.mode != Mode.TAKEOFF)
        self._check_mode(Mode.HOLD)
        if (height_m := telemetry.state.position_m[2] - ground_m) < _MIN_TAKEOFF_HEIGHT_M:
            raise ControlLostError(
                f"the take-off ended at {height_m:.1f} m, below {_MIN_TAKEOFF_HEIGHT_M:g} m; "
                "lgflight has released the vehicle"
            )

    async def enter_offboard(self) -> None:
        """Change from Hold to Offboard, while commanding a stop."""
        autopilot, telemetry = self._autopilot, self._telemetry

        def is_airborne_in_hold() -> bool:
            if telemetry.mode != Mode.HOLD:
                raise self._release("the mode changed unexpectedly")
            # These arrive in other messages than the mode does, and may lag it.
            return bool(telemetry.in_air) and telemetry.intended_mode == Mode.HOLD

        await autopilot.wait_until(
            is_airborne_in_hold,
            _STATUS_TIMEOUT_S,
            "the vehicle did not report being airborne in Hold",
        )
        stream = self._stream = autopilot.open_setpoint_stream()

        def send_stop() -> None:
            self._check_mode(Mode.HOLD, Mode.OFFBOARD)
            if stream.ended:
                raise self._release(Fault.SETPOINTS_LATE)
            stream.send(STOP)

        request_time_s = telemetry.state.time_s + _STREAM_LEAD_TIME_S
        send_stop()
        while (await autopilot.wait_for_state()).time_s < request_time_s:
            send_stop()
        send_stop()  # the latest state may report a takeover
        await autopilot.set_mode(Mode.OFFBOARD, on_state=send_stop)
        while telemetry.intended_mode != Mode.OFFBOARD:
            if (await autopilot.wait_for_state()).time_s > request_time_s + _STATUS_TIMEOUT_S:
                break  # `send_command` reports it
            send_stop()

    async def leave_offboard(self) -> None:
        """Change from Offboard to Hold, and end the setpoint stream."""

        def send_stop() -> None:
            self._check_mode(Mode.OFFBOARD, Mode.HOLD)
            self._open_stream.send(STOP)

        self.send_command(STOP)
        await self._autopilot.set_mode(Mode.HOLD, on_state=send_stop)
        self._open_stream.end()

    def send_command(self, command: Command) -> None:
        """Send one setpoint in Offboard. Raise if control has been lost."""
        status, stream = self._autopilot.get_status(), self._open_stream
        inputs = StateMachineInputs(
            self._telemetry.state.time_s,
            airborne=status.airborne,
            external_control_requested=bool(status.external_control_requested),
            external_control_active=status.external_control_active,
            stream_alive=not stream.ended,
        )
        if reason := detect_control_loss(inputs):
            raise self._release(reason)
        stream.send(command)

    async def brake(self) -> None:
        def send_stop() -> bool:
            self.send_command(STOP)
            return self._telemetry.state.speed_m_s < _BRAKED_SPEED_M_S

        await self._wait_until("braking", send_stop)

    async def hover(self, climb_m: float, yaw_rad: float) -> None:
        """Come to rest `climb_m` above the current position."""
        target = _HoverTarget(self._telemetry.state, climb_m, yaw_rad)

        def send_target() -> bool:
            state = self._telemetry.state
            self.send_command(target.get_setpoint(state))
            return target.is_reached(state)

        await self._wait_until("climbing", send_target)

    async def land(self) -> None:
        """Land from Hold, and return once PX4 has disarmed."""

        def has_stopped() -> bool:
            self._check_mode(Mode.HOLD)
            return self._telemetry.state.speed_m_s < _BRAKED_SPEED_M_S

        await self._wait_until("braking", has_stopped)
        await self._autopilot.set_mode(Mode.LAND)
        await self._wait_until("landing", lambda: not self._telemetry.armed, _LANDING_TIMEOUT_S)

    @property
    def _open_stream(self) -> SetpointStream:
        assert self._stream, "enter_offboard() must be called first"
        return self._stream

    def _check_mode(self, *expected_modes: Mode) -> None:
        """Raise if someone else has changed the mode during one of our own mode changes."""
        if not self._telemetry.armed:
            raise self._release("the vehicle is disarmed")
        if self._telemetry.mode not in expected_modes or self._telemetry.in_failsafe:
            raise self._release("the mode changed unexpectedly")

    def _release(self, reason: str) -> ControlLostError:
        if self._stream:
            self._stream.end()
        mode_name = get_mode_name(self._telemetry.mode)
        return ControlLostError(f"{reason}; lgflight has released the vehicle in {mode_name}")

    async def _wait_until(
        self, phase: str, condition: Callable[[], bool], timeout_s: float = _MANEUVER_TIMEOUT_S
    ) -> None:
        def report_and_check() -> bool:
            self._report_status(Status(phase, self._telemetry.state, self._autopilot.get_health()))
            return condition()

        await self._autopilot.wait_until(
            report_and_check, timeout_s, f"the vehicle did not finish {phase}"
        )


class _HoverTarget:
    """A pose straight above or below the vehicle, which follows the estimator's resets."""

    def __init__(self, state: State, climb_m: float, yaw_rad: float) -> None:
        current = Hold.from_state(state)
        self._setpoint = current._replace(up_m=current.up_m + climb_m, yaw_rad=yaw_rad)
        self._previous_state = state

    def get_setpoint(self, state: State) -> Hold:
        if state.reset_count != self._previous_state.reset_count:
            jump_m = state.position_m - self._previous_state.position_m
            east_m, north_m, up_m = self._setpoint[:3] + jump_m
            self._setpoint = Hold(east_m, north_m, up_m, self._setpoint.yaw_rad)
        self._previous_state = state
        return self._setpoint

    def is_reached(self, state: State) -> bool:
        yaw_error_rad = math.remainder(state.yaw_rad - self._setpoint.yaw_rad, math.tau)
        return (
            math.dist(state.position_m, self._setpoint[:3]) < _POSITION_TOLERANCE_M
            and abs(yaw_error_rad) < _YAW_TOLERANCE_RAD
            and state.speed_m_s < _HOVER_SPEED_M_S
        )
