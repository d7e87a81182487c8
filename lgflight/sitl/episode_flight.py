"""Flies one scored episode through the flight loop, with a simulated operator."""

from collections.abc import Callable
from threading import Event

from lgflight.autopilot.px4.adapter import Px4Autopilot
from lgflight.autopilot.px4.modes import Mode, get_mode_name
from lgflight.control.pilot import Pilot
from lgflight.core.errors import LgflightError
from lgflight.core.reasons import PhaseReason
from lgflight.core.records import Leg
from lgflight.core.step_record import Status
from lgflight.runtime.flight_loop import FlightLoop
from lgflight.runtime.synchronizer import SensorSynchronizer
from lgflight.safety.state_machine import Phase, StateMachineState
from lgflight.sim.episode import Episode
from lgflight.sim.world import Outcome
from lgflight.sitl.backend import SimBackend
from lgflight.sitl.offboard_commander import ControlLostError
from lgflight.sitl.simulated_operator import SimulatedOperator

# On the vehicle's clock.
_OPERATOR_REACTION_TIME_S = 0.25  # for a setpoint to reach the autopilot before the handover
_TAKEOVER_TIMEOUT_S = 5.0
_GROUND_TRUTH_TIMEOUT_S = 5.0


class EpisodeFlight:
    """The episode's time starts at the handover, and the operator takes over when it is done.

    If the loop holds or releases first, the episode is aborted, but still recorded to its end.
    """

    def __init__(
        self,
        autopilot: Px4Autopilot,
        backend: SimBackend,
        episode: Episode,
        leg: Leg,
        pilot: Pilot,
        report_status: Callable[[Status], None],
    ) -> None:
        """`backend` has loaded `episode`, whose leg is `leg`. The vehicle hovers in Hold."""
        self._backend = backend
        self._episode = episode
        self._leg = leg
        self._report_status = report_status
        self._operator = SimulatedOperator(autopilot, _OPERATOR_REACTION_TIME_S)
        self._synchronizer = SensorSynchronizer(
            autopilot, backend, pilot.vehicle, backend.get_latest_detections
        )
        self._flight_loop = FlightLoop(
            autopilot,
            self._synchronizer,
            pilot,
            lambda state, _home, _envelope: episode.make_mission(leg, state),
            observer=self,
            clock=autopilot.clock,
        )
        self._autopilot = autopilot
        self._stop_event = Event()
        self._has_started = False
        self._start_time_s = 0.0  # on the vehicle's clock

    async def run(self) -> bool:
        """Fly until the episode is done. Return whether the operator has the vehicle back.

        Raises only if the simulator fails, or if the episode cannot be started.
        """
        await self._flight_loop.run_mission(self._stop_event, self._operate)
        if not self._has_started:
            raise LgflightError(f"Offboard did not begin: {self._flight_loop.machine_state.reason}")
        while not self._episode.is_done:  # a released vehicle can still drift into an obstacle
            state = (await self._synchronizer.wait_for_snapshot()).current_state
            self._check_ground_truth(state.time_s)
            self._report_status(Status(Phase.RELEASED, state, self._autopilot.get_health()))
        self._backend.end_episode()
        has_taken_over = (
            self._operator.takeover_time_s is not None and not self._stop_event.is_set()
        )
        return has_taken_over and self._autopilot.telemetry.mode == Mode.HOLD

    def publish_event(self, phase: str, reason: str) -> None:
        """Ignore it: `_operate` reads the same from the state machine."""

    def publish_status(self, status: Status) -> None:
        if status.step and self._episode.path and not self._episode.is_done:
            self._episode.record_step(status.step)
        self._report_status(status)

    def _operate(self, machine_state: StateMachineState) -> None:
        state, phase = self._autopilot.states.latest, machine_state.phase
        if not self._has_started:
            if state.reset_count != self._leg.reset_count:
                raise LgflightError("the estimator was reset before the episode started")
            if (mode := self._autopilot.telemetry.mode) not in (Mode.HOLD, Mode.OFFBOARD):
                raise ControlLostError(
                    f"the vehicle changed to {get_mode_name(mode)} before the episode started"
                )
            self._operator.hand_over_when_ready(machine_state)
            if not phase.has_control:
                return
            self._has_started, self._start_time_s = True, state.time_s
            self._backend.start_episode()

        self._check_ground_truth(state.time_s)
        has_ended = phase in (Phase.HOLDING, Phase.RELEASED)
        if has_ended and machine_state.reason != PhaseReason.ARRIVED:
            self._episode.abort(machine_state.reason)
        if (takeover_time_s := self._operator.takeover_time_s) is not None:
            if state.time_s - takeover_time_s > _TAKEOVER_TIMEOUT_S:
                self._stop_event.set()
        elif phase.has_control and self._is_takeover_due(phase):
            self._backend.end_episode()
            self._operator.take_over(Mode.HOLD)

    def _check_ground_truth(self, time_s: float) -> None:
        """Raise if the recording has fallen behind, since the episode would then never end."""
        recorded_s = self._episode.path[-1][0] if self._episode.path else 0.0
        is_stalled = time_s - self._start_time_s - recorded_s > _GROUND_TRUTH_TIMEOUT_S
        if is_stalled and self._operator.takeover_time_s is None:
            raise LgflightError(
                f"the simulator has sent no ground truth for {_GROUND_TRUTH_TIMEOUT_S:g} s"
            )

    def _is_takeover_due(self, phase: Phase) -> bool:
        episode = self._episode
        if not episode.is_done:
            return False
        # An episode succeeds a little before its pilot arrives; let the pilot finish.
        is_arriving = episode.outcome == Outcome.SUCCESS and phase != Phase.HOLDING
        return not is_arriving or episode.path[-1][0] >= episode.world.episode_spec["time_limit"]
