"""Emulates the operator who hands a simulated vehicle to the flight loop and takes it back."""

import math
from contextlib import suppress
from threading import Event

from lgflight.autopilot.protocol import Autopilot
from lgflight.autopilot.px4.adapter import Px4Autopilot
from lgflight.autopilot.px4.modes import Mode
from lgflight.core.errors import LgflightError
from lgflight.runtime.flight_loop import FlightLoop
from lgflight.safety.state_machine import Phase, StateMachineState
from lgflight.sitl.offboard_commander import OffboardCommander

# On the vehicle's clock.
_HUMAN_REACTION_TIME_S = 2.0
_HANDOVER_TIMEOUT_S = 30.0
_LANDING_TIMEOUT_S = 600.0


class SimulatedOperator:
    """Operates one run of a flight loop. It requests each mode at most once."""

    def __init__(self, autopilot: Px4Autopilot, reaction_time_s: float) -> None:
        """Create it once the vehicle is airborne in Hold."""
        self.takeover_time_s: float | None = None  # when it took the vehicle back, if it has
        self._autopilot = autopilot
        self._reaction_time_s = reaction_time_s
        self._handover_deadline_s = autopilot.states.latest.time_s + _HANDOVER_TIMEOUT_S
        self._has_handed_over = False

    def hand_over_when_ready(self, machine_state: StateMachineState) -> None:
        """Select Offboard once the loop is READY. Call this on each tick."""
        if machine_state.phase.has_control:
            self._handover_deadline_s = math.inf
        if self._autopilot.states.latest.time_s > self._handover_deadline_s:
            raise LgflightError(f"Offboard did not begin: {machine_state.reason}")
        if (
            not self._has_handed_over
            and self.has_noticed(Phase.READY, machine_state)
            and self._autopilot.telemetry.intended_mode == Mode.HOLD
        ):
            self._has_handed_over = True
            self._autopilot.request_mode(Mode.OFFBOARD)

    def has_noticed(self, phase: Phase, machine_state: StateMachineState) -> bool:
        """Return whether the loop has been in `phase` for longer than the reaction time."""
        duration_s = self._autopilot.states.latest.time_s - machine_state.phase_start_s
        return machine_state.phase == phase and duration_s > self._reaction_time_s

    def take_over(self, mode: Mode) -> None:
        if self.takeover_time_s is None:
            self.takeover_time_s = self._autopilot.states.latest.time_s
            self._autopilot.request_mode(mode)


class _TakeoffInterruptedError(Exception):
    pass


async def fly_with_simulated_operator(
    autopilot: Autopilot, flight_loop: FlightLoop, stop_event: Event
) -> None:
    """Take off, hand the vehicle to `flight_loop`, and land once it holds."""
    assert isinstance(autopilot, Px4Autopilot), "only PX4 is simulated"

    def check_stop_event(_status: object) -> None:
        if stop_event.is_set():
            raise _TakeoffInterruptedError

    def operate(machine_state: StateMachineState) -> None:
        operator.hand_over_when_ready(machine_state)
        if operator.has_noticed(Phase.HOLDING, machine_state):
            operator.take_over(Mode.LAND)

    with suppress(_TakeoffInterruptedError):  # the loop then releases on its first tick
        await OffboardCommander(autopilot, check_stop_event).take_off()
    operator = SimulatedOperator(autopilot, _HUMAN_REACTION_TIME_S)
    await flight_loop.run_mission(stop_event, operate)
    if operator.takeover_time_s is not None:
        await autopilot.wait_until(
            lambda: not autopilot.get_status().armed or stop_event.is_set(),
            _LANDING_TIMEOUT_S,
            "the vehicle did not land",
        )
