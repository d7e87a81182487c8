"""Checks the autopilot link and the lidar, by sampling both for a second."""

from lgflight.autopilot.protocol import Autopilot
from lgflight.core.check_result import CheckResult, CheckStatus, make_check_result
from lgflight.core.clock import poll_until, sleep
from lgflight.core.records import Scan
from lgflight.preflight.lidar_checks import check_lidar, estimate_scan_rate_hz
from lgflight.runtime.flight_loop import MAX_LINK_LATENCY_S
from lgflight.runtime.resources import FlightResources

_FIRST_SCAN_TIMEOUT_S = 4.0
_SAMPLE_DURATION_S = 1.0  # on the vehicle's clock
_MIN_STATE_RATE_HZ = 7.0
_RECOMMENDED_STATE_RATE_HZ = 20.0


async def check_link_and_lidar(resources: FlightResources) -> tuple[list[CheckResult], list[Scan]]:
    """Check whichever of the two is open. Return the results and the sampled scans."""
    autopilot, lidar = resources.autopilot, resources.lidar
    if lidar:
        await poll_until(
            resources.clock, lambda: lidar.get_counters()["scans"] >= 2, _FIRST_SCAN_TIMEOUT_S
        )

    start_s = resources.get_time_s()
    initial_state_count = autopilot.states.total_count if autopilot else 0
    previous_scan = lidar.get_latest() if lidar else None
    scans: list[Scan] = []
    scan_numbers: list[int] = []  # with gaps, since a slow link wakes us for only some scans
    while (elapsed_s := resources.get_time_s() - start_s) < _SAMPLE_DURATION_S:
        await (autopilot.wait_for_state() if autopilot else sleep(resources.clock))
        if lidar and (scan := lidar.get_latest()) and scan is not previous_scan:
            scans.append(previous_scan := scan)
            scan_numbers.append(lidar.get_counters()["scans"])

    results = []
    if autopilot:
        state_rate_hz = (autopilot.states.total_count - initial_state_count) / elapsed_s
        results += _check_link(autopilot, state_rate_hz)
    if len(scans) > 1:
        in_air = bool(autopilot and autopilot.get_status().in_air)
        rate_hz = estimate_scan_rate_hz(scans, scan_numbers)
        results += check_lidar(scans, rate_hz, resources.vehicle, in_air)
    elif lidar:
        results.append(
            _report_silent_lidar(lidar.get_counters(), resources.vehicle.required_lidar.address)
        )
    return results, scans


def _check_link(autopilot: Autopilot, state_rate_hz: float) -> list[CheckResult]:
    latency_s = autopilot.get_status().latency_s
    return [
        CheckResult("link", CheckStatus.OK, autopilot.describe_vehicle()),
        make_check_result(
            "state rate",
            state_rate_hz >= _RECOMMENDED_STATE_RATE_HZ,
            f"{state_rate_hz:.0f} states a second",
            "use 921600 baud, with MAV_1_RATE at 0",
            CheckStatus.WARN if state_rate_hz >= _MIN_STATE_RATE_HZ else CheckStatus.FAIL,
        ),
        make_check_result(
            "link lag",
            latency_s is not None and latency_s < MAX_LINK_LATENCY_S,
            "no answer to TIMESYNC" if latency_s is None else f"{latency_s * 1000:.0f} ms",
            f"it must be under {MAX_LINK_LATENCY_S * 1000:.0f} ms",
        ),
        *autopilot.check_telemetry(),
    ]


def _report_silent_lidar(counters: dict[str, int], address: str) -> CheckResult:
    counts = [f"{count} {name.replace('_', ' ')}" for name, count in counters.items() if count]
    detail = f"no steady scans from {address} ({', '.join(counts) or 'no packets'})"
    return CheckResult("lidar", CheckStatus.FAIL, detail)
