"""Checks that a `navigate` bundle fits this version's observations and a vehicle's lidar."""

import math

from lgflight.perception.range.sectors import SECTOR_RANGE_M
from lgflight.policy.bundle import Bundle, ValueRange
from lgflight.policy.compatibility import (
    IncompatibleVehicleError,
    RangeChecks,
    check_layout,
    check_radius,
    check_ranges,
    parse_task_config,
)
from lgflight.tasks.navigate.config import NAME, NavigateConfig
from lgflight.tasks.navigate.observation import make_encoder
from lgflight.tasks.navigate.ring_observation import RING_RANGE_M
from lgflight.vehicle.config import LidarConfig, Vehicle

_ANGLE_TOLERANCE_DEG = 2.0
_MOUNT_TOLERANCE_M = 0.2
# What the ring observation requires of any lidar.
_MIN_TILT_MARGIN_DEG = 5.0  # of vertical field of view on each side of the horizon
_MAX_RING_SPACING_DEG = 4.0
_MAX_BLIND_RANGE_M = 0.5


def load_navigate_config(bundle: Bundle) -> NavigateConfig:
    """Return the bundle's task settings. Raise if its observation layout is not this version's."""
    config = parse_task_config(bundle, NAME, NavigateConfig)
    encoder = make_encoder(config, 1)
    check_layout(bundle, encoder.layout, encoder.action_size)
    return config


def check_lidar(bundle: Bundle, config: NavigateConfig, vehicle: Vehicle) -> None:
    """Raise if the vehicle's size or lidar would give observations unlike those of training."""
    training_vehicle, lidar = bundle.training_domain.vehicle, vehicle.required_lidar
    check_radius(bundle, vehicle)
    if config.kind == "ring" and _supports_ring_observation(lidar):
        return
    check_ranges(vehicle, _make_lidar_checks(lidar, training_vehicle.required_lidar))
    if lidar.blind_azimuths_deg != training_vehicle.required_lidar.blind_azimuths_deg:
        raise IncompatibleVehicleError(vehicle, "its lidar.blind_azimuths_deg differ")


def _supports_ring_observation(lidar: LidarConfig) -> bool:
    """Return whether the lidar covers the whole horizon densely, even while the vehicle tilts."""
    tilt_cosine = lidar.compute_sensor_to_body_rotation()[2, 2]
    mount_tilt_deg = math.degrees(math.acos(min(abs(tilt_cosine), 1.0)))
    tilt_margin_deg = min(-lidar.lowest_deg, lidar.highest_deg) - mount_tilt_deg
    ring_spacing_deg = (lidar.highest_deg - lidar.lowest_deg) / lidar.rings
    return (
        tilt_margin_deg >= _MIN_TILT_MARGIN_DEG
        and ring_spacing_deg <= _MAX_RING_SPACING_DEG
        and lidar.min_range_m <= _MAX_BLIND_RANGE_M
        and lidar.max_range_m >= RING_RANGE_M
        and math.hypot(*lidar.position_m) <= _MOUNT_TOLERANCE_M
        and not lidar.blind_azimuths_deg
    )


def _make_lidar_checks(lidar: LidarConfig, trained: LidarConfig) -> RangeChecks:
    spin_axis = lidar.compute_sensor_to_body_rotation()[:, 2]
    axis_cosine = float(spin_axis @ trained.compute_sensor_to_body_rotation()[:, 2])
    if lidar.lowest_deg == -lidar.highest_deg:  # a symmetric field of view may be upside down
        axis_cosine = abs(axis_cosine)
    tilt_deg = math.degrees(math.acos(min(max(axis_cosine, -1.0), 1.0)))
    offset_m = math.dist(lidar.position_m, trained.position_m)
    required_range_m = min(trained.max_range_m, SECTOR_RANGE_M)
    return {
        "lidar.lowest_deg": (lidar.lowest_deg, _get_tolerance_range(trained.lowest_deg)),
        "lidar.highest_deg": (lidar.highest_deg, _get_tolerance_range(trained.highest_deg)),
        "lidar.rings": (lidar.rings, (trained.rings / 2, math.inf)),
        "lidar.min_range_m": (lidar.min_range_m, (0.0, trained.min_range_m)),
        "lidar.max_range_m": (lidar.max_range_m, (required_range_m, math.inf)),
        "lidar's tilt from the trained mount in degrees": (tilt_deg, (0.0, _ANGLE_TOLERANCE_DEG)),
        "lidar's distance from the trained mount in m": (offset_m, (0.0, _MOUNT_TOLERANCE_M)),
    }


def _get_tolerance_range(angle_deg: float) -> ValueRange:
    return angle_deg - _ANGLE_TOLERANCE_DEG, angle_deg + _ANGLE_TOLERANCE_DEG
