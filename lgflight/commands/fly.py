"""`fly`: the preflight checks and one logged flight, on a real or a simulated vehicle."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from threading import Event

from lgflight.commands.doctor import PreflightSession, open_preflight_session
from lgflight.core.check_result import CheckStatus
from lgflight.core.errors import LgflightError
from lgflight.core.step_record import Status
from lgflight.logs.messages import CheckEntry
from lgflight.policy.bundle import Bundle
from lgflight.runtime.flight_logger import FlightLogger
from lgflight.runtime.flight_loop import FlightLoop, MissionFactory
from lgflight.runtime.log_setup import LogOptions, open_flight_logger
from lgflight.runtime.status_publisher import StatusPublisher
from lgflight.runtime.synchronizer import SensorSynchronizer
from lgflight.safety.state_machine import Phase
from lgflight.sitl.simulated_operator import fly_with_simulated_operator
from lgflight.tasks.spec import TaskSpec
from lgflight.vehicle.config import Vehicle


@dataclass(frozen=True, slots=True)
class FlyOptions:
    shadow: bool
    wait_for_operator: bool  # a human one, even if the vehicle is simulated and on the ground
    stop_event: Event
    notify: Callable[[str], None]  # receives each message for the operator
    on_tick: Callable[[Status], None] = lambda _: None


@dataclass(frozen=True, slots=True)
class FlightResult:
    arrived: bool
    reason: str
    log: Path


async def run_flight[Request](
    task: TaskSpec[Request],
    bundle: Bundle,
    vehicle: Vehicle,
    request: Request,
    log_options: LogOptions,
    options: FlyOptions,
) -> FlightResult:
    pilot_settings = task.get_pilot_settings(request)
    with open_flight_logger(
        log_options, bundle, vehicle, shadow=options.shadow, pilot=pilot_settings
    ) as logger:
        async with open_preflight_session(
            task, bundle, vehicle, request, log_options.directory, for_flight=True
        ) as session:
            _enforce_checks(session, logger, options.notify)
            make_mission = partial(task.make_mission, request)
            flight_loop = await _run_flight_loop(session, make_mission, logger, options)
    reason = flight_loop.hold_reason or flight_loop.machine_state.reason
    return FlightResult(flight_loop.arrived, str(reason), logger.recorder.path)


def _enforce_checks(
    session: PreflightSession, logger: FlightLogger, notify: Callable[[str], None]
) -> None:
    """Log every check, report the warnings, and raise if any has failed."""
    autopilot = session.resources.autopilot
    logger.time_s = autopilot.get_time_s() if autopilot else 0.0
    for check in session.checks:
        logger.add_entry(CheckEntry(time_s=logger.time_s, **asdict(check)))
        if check.grade == CheckStatus.WARN:
            notify(f"warning: {check.name}: {check.detail}")
    if failures := [check for check in session.checks if check.failed]:
        if autopilot:
            autopilot.send_status_text(f"lgflight will not fly: {failures[0].name}", urgent=True)
        raise LgflightError("will not fly: " + ". ".join(check.detail for check in failures))


async def _run_flight_loop(
    session: PreflightSession,
    make_mission: MissionFactory,
    logger: FlightLogger,
    options: FlyOptions,
) -> FlightLoop:
    resources, pilot = session.resources, session.pilot
    autopilot, clock = resources.autopilot, resources.clock
    assert autopilot and pilot, "a check fails if either is missing"
    publisher = StatusPublisher(
        logger, autopilot, clock, resources.get_sensor_counters, options.notify, options.on_tick
    )
    get_detections = resources.detections.get_latest if resources.detections else None
    synchronizer = SensorSynchronizer(autopilot, resources.lidar, pilot.vehicle, get_detections)
    flight_loop = FlightLoop(autopilot, synchronizer, pilot, make_mission, publisher, clock)

    status = autopilot.get_status()
    try:
        if options.shadow:
            if not status.in_air:
                options.notify(
                    "in shadow mode nothing takes off: fly it yourself, and end with Ctrl-C"
                )
            await flight_loop.run_shadow_mode(options.stop_event)
        elif status.is_simulated and not (options.wait_for_operator or status.armed):
            options.notify("taking off, since the vehicle is simulated")
            await fly_with_simulated_operator(autopilot, flight_loop, options.stop_event)
        else:
            await flight_loop.run_mission(options.stop_event)
    except LgflightError as error:
        publisher.publish_event(Phase.RELEASED, str(error))
        raise
    return flight_loop
