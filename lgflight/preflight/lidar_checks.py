"""Checks live scans against the vehicle file."""

import math
from collections.abc import Sequence

import numpy as np

from lgflight.core.array_types import Floats
from lgflight.core.check_result import CheckResult, CheckStatus, make_check_result
from lgflight.core.records import SWEEP_WEDGE_COUNT, TICK_S, Scan
from lgflight.perception.range.scan_health import MAX_LOST_FRACTION
from lgflight.vehicle.config import LidarConfig, Vehicle

_RELATIVE_RATE_TOLERANCE = 0.2
_ELEVATION_TOLERANCE_DEG = 3.0
_MIN_RANGE_M = 1.0  # nearer, a point's elevation is not that of its beam
_BODY_MASK_MARGIN_M = 0.02
_PLANE_TOLERANCE_M = 0.25
_MIN_OVERHEAD_RATIO = 3  # of the points on a plane above the vehicle to all those below it


def estimate_scan_rate_hz(scans: Sequence[Scan], scan_numbers: Sequence[int]) -> float:
    """Return the rate of two or more `scans`, whose sequence numbers may have gaps.

    It uses the lidar's own timestamps if they advance. `Scan.time_s` derives from the arrival times
    of scans and states, which bunch on a busy computer. The estimate is the median slope over all
    pairs (Theil-Sen), so that neither bunching nor a wrapped timestamp biases it.
    """
    times_s = np.array([math.nan if scan.stamp_s is None else scan.stamp_s for scan in scans])
    if not np.median(np.diff(times_s)) > 0:
        times_s = np.array([scan.time_s for scan in scans])
    first_indices, second_indices = np.triu_indices(len(scans), 1)
    intervals_s, numbers = times_s[second_indices] - times_s[first_indices], np.array(scan_numbers)
    is_valid = intervals_s > 0
    rates_hz = (numbers[second_indices] - numbers[first_indices])[is_valid] / intervals_s[is_valid]
    return float(np.median(rates_hz)) if len(rates_hz) else 0.0


def check_lidar(
    scans: Sequence[Scan], rate_hz: float, vehicle: Vehicle, in_air: bool
) -> list[CheckResult]:
    lidar, clouds_m = vehicle.required_lidar, [scan.get_valid_points() for scan in scans]
    wedge_azimuths_deg = (np.arange(SWEEP_WEDGE_COUNT) + 0.5) * 360 / SWEEP_WEDGE_COUNT
    is_visible = lidar.compute_visibility_mask(wedge_azimuths_deg)
    received_fraction = np.mean([scan.wedge_received_mask[is_visible].mean() for scan in scans])
    return_count = round(np.mean([len(cloud_m) for cloud_m in clouds_m]))
    results = [
        make_check_result(
            "lidar rate",
            abs(rate_hz * TICK_S - 1) <= _RELATIVE_RATE_TOLERANCE,
            f"{rate_hz:.1f} scans a second",
            f"set the lidar to {1 / TICK_S:g} Hz",
        ),
        make_check_result(
            "lidar coverage",
            received_fraction >= 1 - MAX_LOST_FRACTION / 2,
            f"{received_fraction:.0%} of each sweep arrives",
            "check the cable and net.core.rmem_max; list any window in lidar.blind_azimuths_deg",
        ),
        make_check_result(
            "lidar returns",
            return_count > 0,
            f"{return_count:,} a scan",
            "is it covered?",
            CheckStatus.WARN if in_air else CheckStatus.FAIL,  # at altitude, none may be in range
        ),
        _check_elevation_range(clouds_m[-1], lidar),
    ]
    if not in_air:
        results.append(_check_mount_orientation(clouds_m[-1], lidar))
    return [*results, _check_airframe_returns(clouds_m, vehicle)]


def _check_elevation_range(cloud_m: Floats, lidar: LidarConfig) -> CheckResult:
    distant_m = cloud_m[np.linalg.norm(cloud_m, axis=1) > _MIN_RANGE_M]
    if not len(distant_m):
        return CheckResult("lidar band", CheckStatus.OK, "too few distant returns to check")
    horizontal_ranges_m = np.hypot(distant_m[:, 0], distant_m[:, 1])
    elevations_deg = np.degrees(np.arctan2(distant_m[:, 2], horizontal_ranges_m))
    low_deg, high_deg = np.percentile(elevations_deg, (0.5, 99.5))
    excess_deg = max(lidar.lowest_deg - low_deg, high_deg - lidar.highest_deg)
    return make_check_result(
        "lidar band",
        excess_deg <= _ELEVATION_TOLERANCE_DEG,
        f"returns from {low_deg:.0f} to {high_deg:.0f} degrees",
        "lidar.lowest_deg and highest_deg describe another lidar",
    )


def _check_mount_orientation(cloud_m: Floats, lidar: LidarConfig) -> CheckResult:
    """Detect an inverted lidar on a landed vehicle: a plane overhead, with few points below."""
    body_m = cloud_m @ lidar.compute_sensor_to_body_rotation().T
    slopes = body_m[:, 2] / np.maximum(np.hypot(body_m[:, 0], body_m[:, 1]), _MIN_RANGE_M)
    # Use only the elevations that the lidar covers both above and below the horizon.
    max_slope = math.tan(math.radians(min(-lidar.lowest_deg, lidar.highest_deg, 45)))
    heights_m = body_m[(np.abs(slopes) > max_slope / 3) & (np.abs(slopes) <= max_slope), 2]
    above_m = heights_m[heights_m > 0]
    plane_count = (
        np.sum(np.abs(above_m - np.median(above_m)) < _PLANE_TOLERANCE_M) if len(above_m) else 0
    )
    below_count = np.sum(heights_m < 0)
    is_inverted = plane_count > _MIN_OVERHEAD_RATIO * below_count and 2 * plane_count > len(above_m)
    return make_check_result(
        "lidar mount",
        not is_inverted,
        f"the ground is {'overhead' if is_inverted else 'not overhead'}",
        "is the roll in lidar.roll_pitch_yaw_deg correct?",
    )


def _check_airframe_returns(clouds_m: Sequence[Floats], vehicle: Vehicle) -> CheckResult:
    """Propose a body mask if most scans have unmasked returns inside the vehicle's radius."""
    lidar, extents_m = vehicle.required_lidar, []
    for cloud_m in clouds_m:
        body_m = np.abs(cloud_m @ lidar.compute_sensor_to_body_rotation().T + lidar.position_m)
        inside_m = body_m[np.linalg.norm(body_m, axis=1) < vehicle.radius_m]
        if len(unmasked_m := inside_m[(inside_m >= lidar.body_mask_m).any(axis=1)]):
            extents_m.append(unmasked_m.max(axis=0))
    if 2 * len(extents_m) <= len(clouds_m):
        return CheckResult("airframe returns", CheckStatus.OK, "none outside lidar.body_mask_m")
    mask_m = np.maximum(np.max(extents_m, axis=0) + _BODY_MASK_MARGIN_M, lidar.body_mask_m)
    mask = [min(math.ceil(round(side * 100, 6)) / 100, vehicle.radius_m) for side in mask_m]
    detail = f"something is inside radius_m; if it is the airframe, set lidar.body_mask_m = {mask}"
    return CheckResult("airframe returns", CheckStatus.FAIL, detail)
