"""A batch of training vehicles, each with its own PX4 and Gazebo, stepped together."""

import logging
import math
import weakref
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from lgflight.core.array_types import Bools, Floats, Struct
from lgflight.core.errors import LgflightError
from lgflight.core.records import ARRIVAL_RADIUS_M, Frame, Leg, State, Velocity
from lgflight.mapping.obstacle_tracker import MAX_TRACKED_POINTS, ObstacleTracker
from lgflight.perception.range.preprocessing import NO_RETURN_RANGE_M, ScanPreprocessor
from lgflight.perception.range.sectors import SECTOR_COUNT
from lgflight.runtime.synchronizer import SensorSynchronizer
from lgflight.sim.episode import Episode
from lgflight.sim.world import (
    EPISODE_SPEC_DTYPE,
    Outcome,
    World,
    compute_clearance,
    compute_outcome,
)
from lgflight.sim.world_generator import ObstacleCounts, generate_worlds
from lgflight.sitl.gazebo.backend import GazeboBackend
from lgflight.sitl.gazebo.launch import check_gazebo_installed
from lgflight.sitl.gazebo.session import start_gazebo_session
from lgflight.sitl.session import SitlSession
from lgflight.tasks.navigate.batch_sim import MAX_CLEARANCE_M, NAVIGATE_EPISODE_DTYPE
from lgflight.vehicle.config import Vehicle
from lgflight.vehicle.dynamics import VEHICLE_STATE_DTYPE, state_to_model_state

_MAX_START_ATTEMPTS = 5
_START_HEIGHT_TOLERANCE_M = 0.5

_log = logging.getLogger(__name__)


class GazeboBatchSim:
    """Provides the arrays of `NavigateBatchSim` that an environment reads.

    A simulator that fails ends its episode as a timeout, and is restarted for the next.
    """

    def __init__(
        self,
        size: int,
        vehicle: Vehicle,
        obstacle_counts: Sequence[ObstacleCounts],
        *,
        ticks_per_step: int,
        real_time_factor: float,
        gui: bool,
        use_camera: bool,
    ) -> None:
        check_gazebo_installed(gui)
        self.estimates = np.zeros(size, VEHICLE_STATE_DTYPE)
        self.episodes = np.zeros(size, NAVIGATE_EPISODE_DTYPE)
        self.episode_specs = np.zeros(size, EPISODE_SPEC_DTYPE)  # in the estimator's frame
        self.sectors_m: Floats = np.zeros((size, SECTOR_COUNT), np.float32)
        self.points: Floats = np.zeros((size, 0, 4), np.float32)
        self.episodes["assumed_delay"] = vehicle.delay_s
        self.dynamics_samples = np.array([vehicle.response.to_record()])
        self.delay_range_s = vehicle.delay_s, vehicle.delay_s
        self.simulator_lost = np.zeros(size, bool)  # during the last step
        self._obstacle_counts = obstacle_counts
        self._ticks_per_step = ticks_per_step
        self._instances = [
            _GazeboInstance(vehicle, real_time_factor, gui and index == 0, use_camera)
            for index in range(size)
        ]
        self._executor = ThreadPoolExecutor(size, "gazebo")
        self._finalizer = weakref.finalize(self, _close_instances, self._executor, self._instances)

    @property
    def frames(self) -> list[Frame | None]:
        return [instance.frame for instance in self._instances]

    def step(self, rng: np.random.Generator, commands: Floats, restart: Bools) -> None:
        worlds = [self._sample_world(rng) if is_restarted else None for is_restarted in restart]
        self.points = np.full((len(worlds), MAX_TRACKED_POINTS, 4), NO_RETURN_RANGE_M, np.float32)
        results = self._executor.map(
            _GazeboInstance.step, self._instances, commands, worlds, repeat(self._ticks_per_step)
        )
        for index, result in enumerate(results):
            episode, spec = self.episodes[index], self.episode_specs[index]
            self.simulator_lost[index] = result is None
            if result is None:
                episode["progress"], episode["outcome"] = 0.0, Outcome.TIMEOUT
                continue
            self.estimates[index] = state_to_model_state(result.estimate)[0]
            self.sectors_m[index] = result.sectors_m
            self.points[index, : len(result.points)] = result.points
            spec["goal"], spec["fence"] = result.leg.goal_m, result.leg.fence_m
            episode["progress"], episode["clearance"] = result.progress_m, result.clearance_m
            episode["outcome"] = result.outcome

    def close(self) -> None:
        if self._finalizer.alive:
            # On another thread, since this one may be running an event loop.
            with ThreadPoolExecutor(1) as executor:
                executor.submit(self._finalizer).result()

    def arrays(self) -> dict[str, Struct]:
        """Return nothing to checkpoint, since a flight in PX4 cannot be resumed."""
        return {}

    def _sample_world(self, rng: np.random.Generator) -> World:
        counts = self._obstacle_counts[int(rng.integers(len(self._obstacle_counts)))]
        return generate_worlds(1, int(rng.integers(2**32)), counts)[0]


@dataclass(frozen=True, slots=True)
class _StepResult:
    estimate: State
    sectors_m: Floats
    points: Floats
    leg: Leg
    progress_m: float
    clearance_m: float
    outcome: int


class _GazeboInstance:
    """Sends the learner's commands directly: exploration needs no pilot and no flight loop."""

    def __init__(
        self, vehicle: Vehicle, real_time_factor: float, gui: bool, use_camera: bool
    ) -> None:
        self._vehicle = vehicle
        self._real_time_factor = real_time_factor
        self._gui = gui
        self._use_camera = use_camera
        self._preprocess_scan = ScanPreprocessor(vehicle.required_lidar, vehicle.height_band_m)
        self._exit_stack = ExitStack()
        self._session: SitlSession[GazeboBackend] | None = None
        self._has_started = False  # until then, a failure is a set-up error and is not retried

    @property
    def frame(self) -> Frame | None:
        return self._session.backend.frame if self._session else None

    def step(self, command: Floats, world: World | None, tick_count: int) -> _StepResult | None:
        """Reset to `world` or, without one, fly `command`. Return None if the simulator failed."""
        if world:
            return self._reset_with_retries(world)
        assert self._session is not None, "a failed step is followed by a reset"
        first_path_index = len(self._episode.path) - 1
        try:
            for _ in range(tick_count):
                self._session.commander.send_command(Velocity(*command.tolist()))
                result = self._session.run(self._observe(first_path_index))
                if result.outcome != Outcome.FLYING:
                    break
        except LgflightError as error:
            self._discard_simulator(error)
            return None
        return result

    def close(self) -> None:
        self._session = None
        self._exit_stack.close()

    def _reset_with_retries(self, world: World) -> _StepResult:
        if self._session and not self._session.can_fly:
            self.close()
        for _ in range(_MAX_START_ATTEMPTS - 1 if self._has_started else 0):
            try:
                return self._reset(world)
            except LgflightError as error:
                self._discard_simulator(error)
        return self._reset(world)

    def _reset(self, world: World) -> _StepResult:
        if self._session is None:
            self._session = self._exit_stack.enter_context(
                start_gazebo_session(self._vehicle, self._real_time_factor, gui=self._gui)
            )
            self._has_started = True
            if self._use_camera:
                self._session.backend.subscribe_to_camera()
        session, autopilot = self._session, self._session.autopilot
        session.backend.end_episode()
        session.run(session.move_to_start(world, _START_HEIGHT_TOLERANCE_M))
        self._episode = Episode(world, self._vehicle.radius_m)
        self._leg = session.backend.load_episode(self._episode, 0, autopilot.states.latest)
        session.backend.start_episode()
        self._obstacle_tracker = ObstacleTracker(self._vehicle)
        self._synchronizer = SensorSynchronizer(autopilot, session.backend, self._vehicle)
        return session.run(self._observe(first_path_index=-1))

    async def _observe(self, first_path_index: int) -> _StepResult:
        while (snapshot := await self._synchronizer.wait_for_snapshot()).scan is None:
            pass
        state = snapshot.state
        if state.reset_count != self._leg.reset_count or not state.is_finite():
            raise LgflightError("PX4's estimator was reset")
        processed_scan = self._preprocess_scan(snapshot.scan, state)
        self._obstacle_tracker.update(processed_scan, state)
        points = self._obstacle_tracker.get_relative_points(state.position_m)
        score = _score_step(self._episode, first_path_index)
        return _StepResult(state, processed_scan.sectors_m, points, self._leg, *score)

    def _discard_simulator(self, error: LgflightError) -> None:
        _log.warning("starting a new simulator, since %s", error)
        self.close()


def _score_step(episode: Episode, first_path_index: int) -> tuple[float, float, int]:
    """Return the progress since that path point, the clearance and the Outcome, as in training."""
    spec, path = episode.world.episode_spec, np.array(episode.path[first_path_index:])
    time_s, position_m, radius_m = path[-1, 0], path[-1, 1:], episode.radius_m
    progress_m = math.dist(path[0, 1:], spec["goal"]) - math.dist(position_m, spec["goal"])
    max_distance_m = radius_m + MAX_CLEARANCE_M
    distance_m = compute_clearance(episode.world.obstacles, position_m, time_s, max_distance_m)
    clearance_m = distance_m - radius_m
    if episode.outcome == Outcome.COLLISION:  # possibly between two ticks
        return progress_m, clearance_m, Outcome.COLLISION
    outcome = compute_outcome(spec, position_m, time_s, clearance_m, ARRIVAL_RADIUS_M)
    return progress_m, clearance_m, outcome


def _close_instances(executor: ThreadPoolExecutor, instances: list[_GazeboInstance]) -> None:
    executor.shutdown(cancel_futures=True)
    for instance in instances:
        instance.close()
