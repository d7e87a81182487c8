"""`doctor`: opens what a task needs on a vehicle, and runs the preflight checks on it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from lgflight.autopilot.protocol import Autopilot
from lgflight.control.pilot import Pilot
from lgflight.core.check_result import CheckResult, CheckStatus
from lgflight.core.records import Scan
from lgflight.policy.bundle import Bundle
from lgflight.preflight.camera_checks import (
    check_control_camera,
    check_detections,
    check_recording_camera,
)
from lgflight.preflight.computer_checks import check_disk_space, check_tick_time
from lgflight.preflight.link_checks import check_link_and_lidar
from lgflight.preflight.report import PreflightReport
from lgflight.runtime.resources import FlightResources
from lgflight.tasks.options import PilotOptions
from lgflight.tasks.spec import TaskSpec
from lgflight.vehicle.config import Vehicle

_HOME_TIMEOUT_S = 10.0
_NO_LIDAR_WARNING = (
    "no lidar, so no geometric brake: only the policy and LifeGuard keep it off obstacles"
)


class PreflightSession(NamedTuple):
    checks: list[CheckResult]
    resources: FlightResources
    pilot: Pilot | None  # None only if a check has failed


@asynccontextmanager
async def open_preflight_session[Request](
    task: TaskSpec[Request],
    bundle: Bundle,
    vehicle: Vehicle,
    request: Request | None,
    log_directory: Path,
    *,
    for_flight: bool,
) -> AsyncIterator[PreflightSession]:
    """Run every check, and keep the resources open. Sends the autopilot only requests for data."""
    report, pilot = PreflightReport(), None
    async with aclosing(FlightResources(vehicle)) as resources:
        with report.capture_error("policy"):
            make_pilot = partial(_make_warm_pilot, task, bundle, vehicle, request)
            pilot = await resources.clock.run_in_thread(make_pilot)
            detail = f"compatible with the vehicle {vehicle.name}"
            report.add_results(CheckResult("policy", CheckStatus.OK, detail))

        scans = await _open_and_check_link_and_lidar(resources, report)
        if autopilot := resources.autopilot:
            with report.capture_error("parameters"):
                report.add_results(*await autopilot.check_failsafes())
            if request:
                with report.capture_error("plan"):
                    report.add_results(await _check_mission(task, request, autopilot, vehicle))
        if pilot and (scans or not vehicle.lidar):
            report.add_results(check_tick_time(pilot, scans, resources.clock))

        detector = task.get_detector_request(request) if request else None
        if vehicle.camera and detector:
            with report.capture_error("detector"):
                source = await resources.open_detector(detector.name, detector.target_selector)
                report.add_results(await check_detections(source, resources, detector.max_age_s))
        elif vehicle.camera and task.requires_camera_frames and pilot:
            with report.capture_error("camera"):
                report.add_results(await check_control_camera(resources.open_camera(), resources))
        elif vehicle.camera and vehicle.camera.source:
            with report.capture_error("camera", CheckStatus.WARN):  # its images are only logged
                if for_flight:
                    resources.open_camera()
                else:
                    result = await check_recording_camera(vehicle.camera, resources.clock)
                    report.add_results(result)

        report.add_results(check_disk_space(log_directory))
        yield PreflightSession(report.results, resources, pilot)


def run_preflight_checks[Request](
    task: TaskSpec[Request],
    bundle: Bundle,
    vehicle: Vehicle,
    request: Request | None,
    log_directory: Path,
) -> list[CheckResult]:
    async def run_checks() -> list[CheckResult]:
        async with open_preflight_session(
            task, bundle, vehicle, request, log_directory, for_flight=False
        ) as session:
            return session.checks

    return asyncio.run(run_checks())


def _make_warm_pilot[Request](
    task: TaskSpec[Request], bundle: Bundle, vehicle: Vehicle, request: Request | None
) -> Pilot:
    settings = task.get_pilot_settings(request) if request else {}
    pilot = task.make_pilot(bundle, vehicle, PilotOptions(settings=settings))
    if request:
        task.check_pilot(pilot, request)
    pilot.warm_up()
    return pilot


async def _open_and_check_link_and_lidar(
    resources: FlightResources, report: PreflightReport
) -> list[Scan]:
    """Return the scans that were sampled."""
    with report.capture_error("link"):
        await resources.open_autopilot()
    if resources.vehicle.lidar:
        with report.capture_error("lidar"):
            resources.open_lidar()
    else:
        report.add_results(CheckResult("brake", CheckStatus.WARN, _NO_LIDAR_WARNING))
    scans: list[Scan] = []
    with report.capture_error("link"):
        results, scans = await check_link_and_lidar(resources)
        report.add_results(*results)
    return scans


async def _check_mission[Request](
    task: TaskSpec[Request], request: Request, autopilot: Autopilot, vehicle: Vehicle
) -> CheckResult:
    if task.requires_home(request):
        await autopilot.wait_until(
            lambda: autopilot.get_status().home,
            _HOME_TIMEOUT_S,
            "the autopilot sent no home position",
        )
    home = autopilot.get_status().home
    return task.check_mission(request, autopilot.states.latest, home, vehicle.bounds)
