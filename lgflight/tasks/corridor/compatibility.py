"""Checks that a `corridor` bundle fits this version's observations and a vehicle's camera."""

import math

from lgflight.core.errors import LgflightError
from lgflight.core.records import TICK_S
from lgflight.policy.bundle import Bundle
from lgflight.policy.compatibility import (
    check_layout,
    check_radius,
    check_ranges,
    parse_task_config,
)
from lgflight.tasks.corridor.config import (
    LIMITS,
    MAX_FOV_RATIO,
    NAME,
    CorridorConfig,
    make_forward_camera,
)
from lgflight.tasks.corridor.observation import make_encoder
from lgflight.vehicle.config import Vehicle


def load_corridor_config(bundle: Bundle) -> CorridorConfig:
    """Return the bundle's task settings. Raise if its observation layout is not this version's."""
    config = parse_task_config(bundle, NAME, CorridorConfig)
    check_layout(bundle, make_encoder(config, 1).layout, config.action_count)
    if (config.sees == "pixels") != (bundle.segmenter is None):
        raise LgflightError(
            f"the policy is damaged: its segmenter does not match sees = {config.sees!r}"
        )
    return config


def check_camera(bundle: Bundle, vehicle: Vehicle) -> None:
    """Raise if the vehicle's speed limit, size or camera differs too much from training."""
    tangents = make_forward_camera(vehicle).compute_half_fov_tangents()
    trained_tangents = make_forward_camera(
        bundle.training_domain.vehicle
    ).compute_half_fov_tangents()
    if vehicle.limits.horizontal_m_s < LIMITS.horizontal_m_s:
        raise LgflightError(
            f"corridor flies at up to {LIMITS.horizontal_m_s:g} m/s, and the vehicle "
            f"{vehicle.name!r} has limits.horizontal_m_s of {vehicle.limits.horizontal_m_s:g}"
        )
    if vehicle.required_camera.rate_hz < 1 / TICK_S:
        raise LgflightError(f"corridor needs a camera.rate_hz of {1 / TICK_S:g} or more")
    check_radius(bundle, vehicle)
    for axis, tangent, trained in zip(("width", "height"), tangents, trained_tangents, strict=True):
        fov_deg, min_deg, max_deg = (
            2 * math.degrees(math.atan(value))
            for value in (tangent, trained / MAX_FOV_RATIO, trained * MAX_FOV_RATIO)
        )
        check_ranges(vehicle, {f"camera's {axis} in degrees": (fov_deg, (min_deg, max_deg))})
