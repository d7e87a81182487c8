"""The flight loop of `fly`, and of `eval` and `demo` on every backend with an autopilot."""

import asyncio
from collections.abc import Callable
from threading import Event
from typing import Protocol

from lgflight.autopilot.protocol import Autopilot, AutopilotStatus, SetpointWriter
from lgflight.control.pilot import Pilot
from lgflight.core.clock import Clock
from lgflight.core.errors import LgflightError
from lgflight.core.reasons import SENSOR_FAULTS, Fault, PhaseReason
from lgflight.core.records import STOP, Command, Decision, State
from lgflight.core.step_record import Status, StepRecord
from lgflight.mission.plan import GeodeticOrigin
from lgflight.mission.protocol import Mission
from lgflight.runtime.synchronizer import SensorSnapshot, SensorSynchronizer
from lgflight.safety.state_machine import (
    Phase,
    StateMachineInputs,
    StateMachineState,
    compute_next_state,
)
from lgflight.safety.velocity_error_monitor import VelocityErrorMonitor
from lgflight.vehicle.config import FlightEnvelope
from lgflight.vehicle.step_response import compute_step_response

SHADOW_PHASE = "shadow"  # reported instead of a Phase in shadow mode
MAX_LINK_LATENCY_S = 0.3
_LINK_LATE_TIMEOUT_S = 0.5  # since the autopilot's last reply
# Ends the stream before the autopilot's failsafe starts, since a later setpoint would undo that.
_UPLINK_LOST_TIMEOUT_S = 0.8
_MAX_POSITION_ERROR_M = 3.0

# Builds the mission from the vehicle's state and home at the handover.
MissionFactory = Callable[[State, GeodeticOrigin | None, FlightEnvelope], Mission]


class FlightObserver(Protocol):
    def publish_event(self, phase: str, reason: str) -> None:
        """Receive a change of phase or reason, or the watchdog's timeout. Any thread may call."""

    def publish_status(self, status: Status) -> None:
        """Receive the status of each tick, after its command has been sent."""


class FlightLoop:
    """Flies one mission, from the operator's handover until the vehicle is released.

    It neither arms the vehicle nor changes its flight mode.
    """

    def __init__(
        self,
        autopilot: Autopilot,
        synchronizer: SensorSynchronizer,
        pilot: Pilot,
        make_mission: MissionFactory,
        observer: FlightObserver,
        clock: Clock,
    ) -> None:
        self.machine_state = StateMachineState()
        self.arrived = False
        self.hold_reason: str | None = None  # why the mission ended, if it did before the release
        self._autopilot = autopilot
        self._synchronizer = synchronizer
        self._pilot = pilot
        self._make_mission = make_mission
        self._observer = observer
        self._clock = clock
        self._rise_time_s = compute_step_response(pilot.vehicle.response.to_record()).rise_time_s
        self._stream: SetpointWriter | None = None
        # These are set at the handover.
        self._mission_future: asyncio.Future[Mission] | None = None
        self._runaway_monitor: VelocityErrorMonitor | None = None
        self._handover_reset_count = 0
        self._handover_exit_count = 0

    async def run_mission(
        self, stop_event: Event, on_tick: Callable[[StateMachineState], None] = lambda _: None
    ) -> None:
        """Run until the phase is RELEASED. However this ends, the setpoint stream ends with it."""
        try:
            while self.machine_state.phase != Phase.RELEASED:
                snapshot = await self._synchronizer.wait_for_snapshot()
                self._run_tick(snapshot, stop_event)
                on_tick(self.machine_state)
        finally:
            if self._stream:
                self._stream.end()

    async def run_shadow_mode(self, stop_event: Event) -> None:
        """Run and report the pilot on every tick while the operator flies. Send no setpoints."""
        self._observer.publish_event(SHADOW_PHASE, "sending no commands")
        while not stop_event.is_set():
            snapshot = await self._synchronizer.wait_for_snapshot()
            state = snapshot.current_state
            has_reset = state.reset_count != self._handover_reset_count
            if state.is_finite() and (self._mission_future is None or has_reset):
                self._start_mission(state, self._autopilot.get_status(), is_shadow=True)
            self._publish_status(SHADOW_PHASE, snapshot, *self._run_pilot(snapshot), None)
        self.machine_state = StateMachineState(Phase.RELEASED, PhaseReason.QUIT_REQUESTED)

    @property
    def _mission(self) -> Mission | None:
        future = self._mission_future
        return future.result() if future and future.done() and not future.exception() else None

    def _run_tick(self, snapshot: SensorSnapshot, stop_event: Event) -> None:
        step, compute_time_s = self._run_pilot(snapshot)
        state, status = snapshot.current_state, self._autopilot.get_status()
        inputs = self._collect_inputs(state, status, step.decision, stop_event.is_set())
        previous = self.machine_state
        current = self.machine_state = compute_next_state(previous, inputs)

        self._apply_transition(previous.phase, state, status)
        is_link_late = inputs.transient_fault == Fault.LINK_LATE
        command = self._send_command(previous.phase, state, step.decision, is_link_late)

        if (current.phase, current.reason) != (previous.phase, previous.reason):
            self._observer.publish_event(current.phase, current.reason)
        self._publish_status(current.phase, snapshot, step, compute_time_s, command)

    def _run_pilot(self, snapshot: SensorSnapshot) -> tuple[StepRecord, float]:
        if (mission := self._mission) and self.machine_state.phase != Phase.HOLDING:
            mission.update(self._pilot, snapshot.current_state)
            self.arrived = mission.is_finished
        if not self.machine_state.phase.has_control:
            self._pilot.clear_hold_position()
        return snapshot.run_control_step(self._pilot)

    def _collect_inputs(
        self, state: State, status: AutopilotStatus, decision: Decision, quit_requested: bool
    ) -> StateMachineInputs:
        was_interrupted = (
            self._mission_future is not None
            and status.external_control_exit_count != self._handover_exit_count
        )
        return StateMachineInputs(
            state.time_s,
            airborne=status.airborne,
            # While this is unknown, assume the case in which a setpoint would take control.
            external_control_requested=status.external_control_requested is not False,
            external_control_active=status.external_control_active and not was_interrupted,
            stream_alive=self._stream is not None and not self._stream.ended,
            transient_fault=_detect_transient_fault(status, decision),
            persistent_fault=self._detect_persistent_fault(state, status, decision),
            fatal_fault=self._detect_fatal_fault(state, status),
            arrived=self.arrived,
            quit_requested=quit_requested,
        )

    def _detect_persistent_fault(
        self, state: State, status: AutopilotStatus, decision: Decision
    ) -> str | None:
        battery, future = status.battery_fraction, self._mission_future
        if decision.error:
            return Fault.POLICY_ERROR
        if battery is not None and battery < self._pilot.vehicle.bounds.battery_share:
            return Fault.BATTERY_LOW
        if future and state.reset_count != self._handover_reset_count:
            return Fault.ESTIMATOR_RESET
        if future and future.done() and (error := future.exception()):
            return str(error) if isinstance(error, LgflightError) else repr(error)
        if status.position_error_m > _MAX_POSITION_ERROR_M:
            return Fault.POSITION_UNCERTAIN
        return self._mission.get_fault(state, status.home) if self._mission else None

    def _detect_fatal_fault(self, state: State, status: AutopilotStatus) -> Fault | None:
        if not state.is_finite():
            return Fault.INVALID_STATE
        if status.time_since_reply_s > _UPLINK_LOST_TIMEOUT_S:
            return Fault.UPLINK_LOST
        if self._runaway_monitor and self._runaway_monitor.is_error_exceeded:
            return Fault.RUNAWAY
        return None

    def _apply_transition(
        self, previous_phase: Phase, state: State, status: AutopilotStatus
    ) -> None:
        phase = self.machine_state.phase
        if phase == Phase.READY and previous_phase != Phase.READY:
            self._stream = self._autopilot.open_setpoint_stream(self._report_watchdog_timeout)
        if phase.has_control and not previous_phase.has_control:
            self._start_mission(state, status)
            self._runaway_monitor = VelocityErrorMonitor(state, self._rise_time_s)
        if phase == Phase.HOLDING:
            self._pilot.abort_leg()
            self.hold_reason = self.hold_reason or self.machine_state.reason

    def _send_command(
        self, previous_phase: Phase, state: State, decision: Decision, is_link_late: bool
    ) -> Command | None:
        """Send what the phase permits, and return it."""
        phase = self.machine_state.phase
        if self._stream is None:
            return None
        if not (phase == Phase.READY or phase.has_control):
            self._stream.end()
            return None
        # A hold position is invalid if it predates the handover or came over a late link.
        is_position_valid = previous_phase.has_control and not is_link_late
        if not is_position_valid:
            self._pilot.clear_hold_position()
        is_permitted = is_position_valid and (phase == Phase.FLYING or decision.proposed is None)
        command = decision.command if is_permitted else STOP
        self._stream.send(command)
        if self._runaway_monitor:
            self._runaway_monitor.update(command, state)
        return command

    def _start_mission(
        self, state: State, status: AutopilotStatus, is_shadow: bool = False
    ) -> None:
        """Build it on another thread, since a path through a large geofence takes over a tick."""

        def build_mission() -> Mission:
            mission = self._make_mission(state, status.home, self._pilot.vehicle.bounds)
            return mission.drop_vertical_legs() if is_shadow else mission

        self._handover_reset_count = state.reset_count
        self._handover_exit_count = status.external_control_exit_count
        self._mission_future = self._clock.run_in_thread(build_mission)

    def _publish_status(
        self,
        phase: str,
        snapshot: SensorSnapshot,
        step: StepRecord,
        compute_time_s: float,
        command: Command | None,
    ) -> None:
        state, health = snapshot.current_state, self._autopilot.get_health()
        status = Status(phase, state, health, step, command, compute_time_s, snapshot.scan)
        self._observer.publish_status(status)

    def _report_watchdog_timeout(self) -> None:
        self._observer.publish_event("watchdog", "sent a stop")


def _detect_transient_fault(status: AutopilotStatus, decision: Decision) -> Fault | None:
    latency_s = status.latency_s or 0.0
    if latency_s > MAX_LINK_LATENCY_S or status.time_since_reply_s > _LINK_LATE_TIMEOUT_S:
        return Fault.LINK_LATE
    faults = (SENSOR_FAULTS[reason] for reason in decision.reasons if reason in SENSOR_FAULTS)
    return next(faults, None)
