"""Runs episodes on each backend, with the same pilot and the same mission sequencer."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import Self

import numpy as np

from lgflight.control.pilot import Pilot
from lgflight.core.array_types import Seed
from lgflight.core.clock import SYSTEM_CLOCK
from lgflight.core.enums import Backend
from lgflight.core.errors import LgflightError
from lgflight.core.real_time_factor import DEFAULT_REAL_TIME_FACTOR
from lgflight.core.records import Sighting, State
from lgflight.core.step_record import Status
from lgflight.runtime.synchronizer import SensorSnapshot
from lgflight.safety.state_machine import Phase
from lgflight.sim.disturbances import NO_DISTURBANCE, Disturbance
from lgflight.sim.episode import Episode, warm_up_episode
from lgflight.sim.single_vehicle import SingleVehicleSimulator
from lgflight.sim.world import World
from lgflight.sitl.backend import SimBackend
from lgflight.sitl.gazebo.session import attach_gazebo_session, start_gazebo_session
from lgflight.sitl.mock_autopilot.server import make_lockstep_clock, start_lockstep_autopilot
from lgflight.sitl.px4_launcher import start_px4_sitl
from lgflight.sitl.session import SitlSession, open_sitl_session
from lgflight.sitl.synthetic_backend import SyntheticBackend
from lgflight.tasks.registry import get_task
from lgflight.vehicle.config import Vehicle

_BOOT_TIMEOUT_S = 10.0
_MIN_START_HEIGHT_M = 0.8
_MAX_ATTEMPTS = 3  # for one world

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class BackendConfig:
    backend: Backend = Backend.FAST
    real_time_factor: float = DEFAULT_REAL_TIME_FACTOR  # the limit for a simulator that we start
    connection_url: str | None = None  # of a PX4 that is already running
    sdf_world_path: Path | None = None
    gui: bool = False
    disturbance: Disturbance = NO_DISTURBANCE

    def __post_init__(self) -> None:
        # These name the flags, since each is about a combination of them.
        if self.connection_url and self.backend not in (Backend.PX4, Backend.GAZEBO):
            raise LgflightError("--connect needs --backend px4 or gazebo")
        if self.disturbance != NO_DISTURBANCE and self.backend != Backend.FAST:
            raise LgflightError("--hardship needs --backend fast")
        for flag, is_given in (("--world", self.sdf_world_path), ("--gui", self.gui)):
            if is_given and self.backend != Backend.GAZEBO:
                raise LgflightError(f"{flag} needs --backend gazebo")
            if is_given and self.connection_url:
                raise LgflightError(f"{flag} is for a Gazebo that lgflight starts, not --connect")


class EpisodeRunner:
    """Keeps a vehicle airborne from one episode to the next, and lands it on exit.

    If a simulator that it started fails, it starts another and retries that episode. An episode
    that the flight loop aborts is scored, and never retried.
    """

    def __init__(
        self,
        backend_config: BackendConfig,
        vehicle: Vehicle,
        report_status: Callable[[Status], None] = lambda _: None,
    ) -> None:
        self.backend_config = backend_config
        self.vehicle = vehicle
        self.retry_count = 0
        self.abort_count = 0
        self._report_status = report_status
        self._has_started = False  # until then, a failure is a set-up error and is not retried
        self._exit_stack = ExitStack()
        self._session: SitlSession[SimBackend] | None = None

    @property
    def state_ages_s(self) -> list[float]:
        return self._session.autopilot.connection.state_ages_s if self._session else []

    def run_episode(self, world: World, make_pilot: Callable[[], Pilot], seed: Seed) -> Episode:
        config = self.backend_config
        if config.backend == Backend.FAST:
            pilot = make_pilot()
            return run_fast_episode(world, pilot, seed, self._report_status, config.disturbance)
        if (height_m := world.episode_spec["start"][2]) < _MIN_START_HEIGHT_M:
            raise LgflightError(
                f"{world.name}: its start is a hover, and must be {_MIN_START_HEIGHT_M:g} m up or "
                f"more, not {height_m:g}"
            )
        for _ in range(0 if config.connection_url else _MAX_ATTEMPTS - 1):
            try:
                return self._run_sitl_episode(world, make_pilot, seed)
            except LgflightError as error:
                if not self._has_started:
                    raise
                self.retry_count += 1
                _log.warning("flying %s again in a new simulator, since %s", world.name, error)
                self._close_session()
        return self._run_sitl_episode(world, make_pilot, seed)

    def __reduce__(self) -> tuple[type[Self], tuple[BackendConfig, Vehicle]]:
        """Pickle without `report_status`."""
        return type(self), (self.backend_config, self.vehicle)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error:
            self._exit_stack.__exit__(error_type, error, traceback)
            return
        with self._exit_stack:
            if self._session and self._session.can_fly:
                try:
                    self._session.land()
                except LgflightError as landing_error:  # the scores are still valid
                    _log.warning("the landing failed: %s", landing_error)

    def _run_sitl_episode(
        self, world: World, make_pilot: Callable[[], Pilot], seed: Seed
    ) -> Episode:
        session, pilot = self._get_session(world, make_pilot, seed), make_pilot()
        episode = _make_episode(world, pilot, seed)
        try:
            session.run_episode(episode, pilot, seed)
        except LgflightError as error:
            # A retry must not replace an outcome that is already decided.
            if not (episode.is_done or (episode.abort_reason and episode.path)):
                raise
            episode.record_timeout()
            _log.warning("the simulator failed after %s had ended: %s", world.name, error)
        episode.detections = None  # it may hold a frame
        if episode.abort_reason:
            self.abort_count += 1
            _log.warning("the flight loop aborted %s: %s", world.name, episode.abort_reason)
        return episode

    def _get_session(
        self, world: World, make_pilot: Callable[[], Pilot], seed: Seed
    ) -> SitlSession[SimBackend]:
        """Return the open session if it can fly `world`, or else start a new one."""
        session, config = self._session, self.backend_config
        if session and not session.can_fly and config.connection_url:
            cause = "has crashed" if session.backend.crashed else "was released"
            raise LgflightError(f"the vehicle {cause}; land it or restart the simulator")
        # An SDF world cannot be moved to the vehicle, so the vehicle is spawned at each start.
        if session and (not session.can_fly or config.sdf_world_path):
            self._close_session()
        if self._session is None:
            pilot = make_pilot()
            pilot.warm_up()
            warm_up_episode(_make_episode(world, pilot, seed))
            self._session = self._exit_stack.enter_context(self._open_session(world))
            self._has_started = True
        return self._session

    def _close_session(self) -> None:
        self._session = None
        self._exit_stack.close()

    @contextmanager
    def _open_session(self, world: World) -> Iterator[SitlSession[SimBackend]]:
        config, vehicle, report_status = self.backend_config, self.vehicle, self._report_status
        url, real_time_factor = config.connection_url, config.real_time_factor
        with ExitStack() as stack:
            if config.backend == Backend.GAZEBO and url:
                yield stack.enter_context(attach_gazebo_session(url, vehicle, report_status))
            elif config.backend == Backend.GAZEBO:
                sdf_path = config.sdf_world_path
                site = (sdf_path, world.episode_spec["start"][:2]) if sdf_path else None
                yield stack.enter_context(
                    start_gazebo_session(
                        vehicle, real_time_factor, report_status, site=site, gui=config.gui
                    )
                )
            else:
                backend, clock = SyntheticBackend(vehicle.lidar, vehicle.delay_s), SYSTEM_CLOCK
                if config.backend == Backend.EMBEDDED:
                    clock = make_lockstep_clock(real_time_factor)
                    url = stack.enter_context(start_lockstep_autopilot(vehicle.response, clock))
                elif not url:
                    url = stack.enter_context(start_px4_sitl(real_time_factor))
                yield stack.enter_context(
                    open_sitl_session(url, backend, _BOOT_TIMEOUT_S, report_status, clock)
                )


def run_fast_episode(
    world: World,
    pilot: Pilot,
    seed: Seed,
    report_status: Callable[[Status], None] = lambda _: None,
    disturbance: Disturbance = NO_DISTURBANCE,
) -> Episode:
    """Fly `world` synchronously. With no flight loop, no fault of the mission ends it early."""
    rng = np.random.default_rng(seed)
    simulator = SingleVehicleSimulator(world, pilot.vehicle, rng, disturbance)
    episode = _make_episode(world, pilot, seed)
    states_by_time: dict[float, State] = {}
    mission = scan = None
    while True:
        true_state, new_scan = simulator.read_sensors()
        states_by_time[true_state.time_s] = state = simulator.estimate_state(true_state)
        episode.record_ground_truth(true_state.time_s, true_state)
        if episode.is_done:
            episode.detections = None  # it may hold a frame
            return episode
        if not simulator.sample_scan_dropout():
            scan = new_scan
        sighting = None
        if detections := episode.detections:
            capture_state = states_by_time[detections.time_s]
            sighting = Sighting(capture_state, detections.detections, detections.frame)
        snapshot = SensorSnapshot(
            state, states_by_time[scan.time_s] if scan else state, scan, sighting
        )

        mission = mission or episode.make_mission(world.make_leg(), state)
        mission.update(pilot, state)
        step, compute_time_s = snapshot.run_control_step(pilot)
        episode.record_step(step)
        simulator.step(command := step.decision.command)
        report_status(Status(Phase.FLYING, state, None, step, command, compute_time_s, scan))


def _make_episode(world: World, pilot: Pilot, seed: Seed) -> Episode:
    return get_task(pilot.task_name).evaluation.make_episode(world, pilot.vehicle, seed)
