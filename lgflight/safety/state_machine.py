"""The flight state machine, which decides whether lgflight has control. No I/O and no clock.

    LOCKED_OUT -> WAITING <-> READY -> FLYING <-> PAUSED
                                         |          |
                                         +> HOLDING <+        any -> RELEASED, which is final

The only way into FLYING is the operator's request for external control while the phase is READY.
"""

from dataclasses import dataclass
from enum import StrEnum

from lgflight.core.reasons import Fault, PhaseReason

PAUSE_TIMEOUT_S = 10.0  # after this, a transient fault counts as persistent
_MIN_WAITING_S = 0.6  # before a stream starts, so that a change of mode has time to be reported


class Phase(StrEnum):
    LOCKED_OUT = "locked out"  # sends nothing, since any setpoint would start external control
    WAITING = "waiting"  # sends nothing, so that the autopilot refuses external control
    READY = "ready"  # sends stops, so that the autopilot accepts external control
    FLYING = "flying"
    PAUSED = "paused"  # holds, and resumes if the fault clears
    HOLDING = "holding"  # holds until the operator takes over
    RELEASED = "released"  # has sent a stop, and sends nothing more

    @property
    def has_control(self) -> bool:
        return self in (Phase.FLYING, Phase.PAUSED, Phase.HOLDING)


@dataclass(frozen=True, slots=True)
class StateMachineInputs:
    time_s: float
    airborne: bool  # armed, and off the ground
    external_control_requested: bool  # the operator's last choice; a failsafe does not change it
    external_control_active: bool
    stream_alive: bool = True
    transient_fault: Fault | None = None
    # The mission is over, but the vehicle can hold. A Fault, or why the mission cannot be built.
    persistent_fault: str | None = None
    fatal_fault: Fault | None = None  # not even a hold can be trusted
    arrived: bool = False
    quit_requested: bool = False


@dataclass(frozen=True, slots=True)
class StateMachineState:
    phase: Phase = Phase.LOCKED_OUT
    reason: str = PhaseReason.STARTING  # a PhaseReason, or the fault
    phase_start_s: float = 0.0


def compute_next_state(state: StateMachineState, inputs: StateMachineInputs) -> StateMachineState:
    if state.phase == Phase.RELEASED:
        return state
    is_handover = state.phase == Phase.READY and inputs.external_control_requested
    reason: str
    if inputs.quit_requested:
        phase, reason = Phase.RELEASED, PhaseReason.QUIT_REQUESTED
    elif state.phase.has_control or is_handover:
        phase, reason = _compute_phase_in_control(state, inputs)
    else:
        phase, reason = _compute_phase_on_standby(state, inputs)
    phase_start_s = state.phase_start_s if phase == state.phase else inputs.time_s
    return StateMachineState(phase, reason, phase_start_s)


def detect_control_loss(inputs: StateMachineInputs) -> Fault | PhaseReason | None:
    """Return why a sender of setpoints must release the vehicle, or None if it may continue."""
    if not inputs.external_control_requested:
        return PhaseReason.OPERATOR_TAKEOVER
    if not inputs.stream_alive:
        return Fault.SETPOINTS_LATE
    if not inputs.external_control_active:
        return Fault.FAILSAFE
    if not inputs.airborne:
        return PhaseReason.ON_GROUND
    return inputs.fatal_fault


def _compute_phase_on_standby(
    state: StateMachineState, inputs: StateMachineInputs
) -> tuple[Phase, str]:
    if inputs.external_control_requested:
        return Phase.LOCKED_OUT, PhaseReason.LEAVE_OFFBOARD
    if fault := inputs.fatal_fault or inputs.persistent_fault or inputs.transient_fault:
        return Phase.WAITING, fault
    if not inputs.airborne:
        return Phase.WAITING, PhaseReason.TAKE_OFF
    is_waiting = state.phase == Phase.WAITING
    has_waited = is_waiting and inputs.time_s - state.phase_start_s > _MIN_WAITING_S
    if has_waited or (state.phase == Phase.READY and inputs.stream_alive):
        return Phase.READY, PhaseReason.SELECT_OFFBOARD
    return Phase.WAITING, state.reason if is_waiting else PhaseReason.GETTING_READY


def _compute_phase_in_control(
    state: StateMachineState, inputs: StateMachineInputs
) -> tuple[Phase, str]:
    if reason := detect_control_loss(inputs):
        return Phase.RELEASED, reason
    if state.phase == Phase.HOLDING:
        return Phase.HOLDING, inputs.persistent_fault or state.reason
    if inputs.persistent_fault or inputs.arrived:
        return Phase.HOLDING, inputs.persistent_fault or PhaseReason.ARRIVED
    if inputs.transient_fault:
        phase_duration_s = inputs.time_s - state.phase_start_s
        has_timed_out = state.phase == Phase.PAUSED and phase_duration_s > PAUSE_TIMEOUT_S
        return Phase.HOLDING if has_timed_out else Phase.PAUSED, inputs.transient_fault
    return Phase.FLYING, PhaseReason.ON_ROUTE
