"""One simulated vehicle that flies one episode after another, between a take-off and a landing.

Teleporting a vehicle upsets PX4's estimator, so each world is placed around the vehicle instead.
"""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AsyncExitStack, contextmanager
from typing import Any, Final

from lgflight.autopilot.px4.adapter import Px4Autopilot, connect_px4
from lgflight.control.pilot import Pilot
from lgflight.core.array_types import Seed
from lgflight.core.clock import SYSTEM_CLOCK, Clock
from lgflight.core.step_record import Status
from lgflight.sim.episode import Episode
from lgflight.sim.world import World
from lgflight.sitl.backend import SimBackend
from lgflight.sitl.episode_flight import EpisodeFlight
from lgflight.sitl.offboard_commander import ControlLostError, OffboardCommander

_LANDED_STATE_RATE_HZ = 2  # low, to leave room on a slow serial link


class SitlSession[Backend: SimBackend]:
    def __init__(
        self,
        runner: asyncio.Runner,
        autopilot: Px4Autopilot,
        backend: Backend,
        report_status: Callable[[Status], None],
    ) -> None:
        self.autopilot = autopilot
        self.backend: Final = backend
        self.commander = OffboardCommander(autopilot, report_status)
        self.is_released = False  # to a failsafe or to a human, from whom it is never taken back
        self._runner = runner
        self._report_status = report_status
        self._has_taken_off = False
        self._is_commander_in_control = False

    @property
    def can_fly(self) -> bool:
        return not (self.is_released or self.backend.crashed)

    def run[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        return self._runner.run(coroutine)

    def run_episode(self, episode: Episode, pilot: Pilot, seed: Seed) -> None:
        """Fly `episode` through the flight loop until it is done."""
        self.run(self._run_episode(episode, pilot, seed))

    def land(self) -> None:
        """Land after `run_episode`."""
        self._check_not_released()
        self.run(self.commander.land())

    async def move_to_start(self, world: World, height_tolerance_m: float | None = None) -> None:
        """Hover at the start's height and heading, with `commander` in control.

        With `height_tolerance_m`, keep the heading, and only brake if the height is within it.
        """
        self._check_not_released()
        commander, spec = self.commander, world.episode_spec
        is_first = not self._has_taken_off
        if is_first:
            await commander.take_off()
            self._has_taken_off = True
        if not self._is_commander_in_control:
            await commander.enter_offboard()
            self._is_commander_in_control = True
        if is_first:  # the estimate errs over a long climb, which the second hover corrects
            await commander.hover(spec["start"][2] - self.backend.height_m, spec["yaw"])
        await commander.brake()
        climb_m = spec["start"][2] - self.backend.height_m
        if height_tolerance_m is None:
            await commander.hover(climb_m, spec["yaw"])
        elif abs(climb_m) > height_tolerance_m:
            await commander.hover(climb_m, self.autopilot.states.latest.yaw_rad)

    def _check_not_released(self) -> None:
        if self.is_released:
            raise ControlLostError("the vehicle was released, and lgflight does not take it back")

    async def _run_episode(self, episode: Episode, pilot: Pilot, seed: Seed) -> None:
        await self.move_to_start(episode.world)
        await self.commander.leave_offboard()
        self._is_commander_in_control = False
        autopilot, backend = self.autopilot, self.backend
        leg = backend.load_episode(episode, seed, autopilot.states.latest)
        flight = EpisodeFlight(autopilot, backend, episode, leg, pilot, self._report_status)
        self.is_released = True  # unless the flight ends normally
        self.is_released = not await flight.run()


@contextmanager
def open_sitl_session[Backend: SimBackend](
    url: str,
    backend: Backend,
    timeout_s: float,
    report_status: Callable[[Status], None] = lambda _: None,
    clock: Clock = SYSTEM_CLOCK,
) -> Iterator[SitlSession[Backend]]:
    """Connect to the autopilot at `url`, whose vehicle must be on the ground."""
    with asyncio.Runner() as runner:
        exit_stack = AsyncExitStack()

        async def connect() -> SitlSession[Backend]:
            connection = connect_px4(url, timeout_s, clock=clock)
            autopilot = await exit_stack.enter_async_context(connection)
            await autopilot.connection.request_stream("EXTENDED_SYS_STATE", _LANDED_STATE_RATE_HZ)
            await backend.attach_autopilot(autopilot)
            return SitlSession(runner, autopilot, backend, report_status)

        try:
            yield runner.run(connect())
        finally:
            runner.run(exit_stack.aclose())
