"""The checks, common to all tasks, that a bundle fits its task and a vehicle."""

import math

from lgflight.core.array_types import VectorLayout
from lgflight.core.errors import LgflightError
from lgflight.core.records import TICK_S
from lgflight.core.schema import Schema
from lgflight.policy.bundle import Bundle, ValueRange
from lgflight.vehicle.config import Vehicle
from lgflight.vehicle.step_response import compute_step_response

_RANGE_TOLERANCE = 1e-9

type RangeChecks = dict[str, tuple[float, ValueRange]]  # name: (value, allowed range)


class IncompatibleVehicleError(LgflightError):
    """The bundle is valid, but was trained for a different vehicle."""

    def __init__(self, vehicle: Vehicle, problem: str) -> None:
        super().__init__(
            f"the policy was not trained for the vehicle {vehicle.name!r}: {problem}; "
            "train one for this vehicle"
        )


def parse_task_config[Config: Schema](
    bundle: Bundle, task_name: str, schema: type[Config]
) -> Config:
    if bundle.manifest.task != task_name:
        raise LgflightError(
            f"the policy is for the task {bundle.manifest.task!r}, not {task_name!r}"
        )
    return schema.parse(bundle.manifest.task_settings, "the policy's task settings")


def check_layout(bundle: Bundle, layout: VectorLayout, action_size: int) -> None:
    """Raise unless the bundle was trained with this observation layout, action size and rate."""
    manifest = bundle.manifest
    if manifest.observation != layout or bundle.actor.output_size != action_size:
        raise LgflightError("the policy's observation or action layout is not this task's")
    if not math.isclose(rate_hz := manifest.rate_hz or 0.0, 1 / TICK_S):
        raise LgflightError(f"the policy runs at {rate_hz:g} Hz, not {1 / TICK_S:g} Hz")


def check_dynamics(bundle: Bundle, vehicle: Vehicle) -> None:
    """Raise if the vehicle's delay or step response is outside the training domain."""
    domain, response = bundle.training_domain, compute_step_response(vehicle.response.to_record())
    checks = {
        "delay_s": (vehicle.delay_s, domain.delay_s),
        "rise time in s": (response.rise_time_s, domain.rise_time_s),
        "stopping distance in m": (response.stopping_distance_m, domain.stopping_distance_m),
    }
    check_ranges(vehicle, checks)


def check_radius(bundle: Bundle, vehicle: Vehicle) -> None:
    """Raise if the vehicle is larger than the one that the policy was trained for."""
    max_radius_m = bundle.training_domain.vehicle.radius_m
    check_ranges(vehicle, {"radius_m": (vehicle.radius_m, (0.0, max_radius_m))})


def check_ranges(vehicle: Vehicle, checks: RangeChecks) -> None:
    for name, (value, (low, high)) in checks.items():
        if not low - _RANGE_TOLERANCE <= value <= high + _RANGE_TOLERANCE:
            problem = f"its {name} is {value:.3g}, outside {low:.3g} to {high:.3g}"
            raise IncompatibleVehicleError(vehicle, problem)
