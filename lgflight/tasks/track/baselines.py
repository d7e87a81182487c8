"""The scripted policy `classical`: the linear controller that a trained policy must beat."""

from dataclasses import dataclass

from lgflight.core.array_types import Floats
from lgflight.policy.baseline import make_baseline_parts
from lgflight.policy.bundle import Bundle
from lgflight.tasks.track.config import NAME, TrackConfig
from lgflight.tasks.track.linear_controller import LinearTrackController
from lgflight.tasks.track.observation import CapturePointEncoder
from lgflight.vehicle.config import Vehicle


@dataclass(frozen=True)
class _LinearPolicy(Bundle):
    is_stateless = True

    controller: LinearTrackController

    def act(self, observations: Floats) -> Floats:
        return self.controller(observations)


def make_classical_baseline(vehicle: Vehicle, seed: int = 0) -> Bundle:
    """Return the tuned controller, with the vehicle's full limits."""
    return make_linear_baseline(
        LinearTrackController(), TrackConfig(limits=vehicle.limits), vehicle
    )


def make_linear_baseline(
    controller: LinearTrackController, config: TrackConfig, vehicle: Vehicle
) -> Bundle:
    layout, action_size = CapturePointEncoder.layout, CapturePointEncoder.action_size
    parts = make_baseline_parts("classical", NAME, config, layout, action_size, vehicle)
    return _LinearPolicy(*parts, controller)
