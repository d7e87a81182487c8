"""The scripted policy `ahead`, which flies straight at full speed and ignores the camera."""

from lgflight.policy.baseline import make_baseline_parts
from lgflight.policy.bundle import Bundle
from lgflight.tasks.corridor.config import NAME, Action, CorridorConfig
from lgflight.tasks.corridor.observation import FrameStackEncoder
from lgflight.vehicle.config import Vehicle


def make_ahead_baseline(vehicle: Vehicle, seed: int = 0) -> Bundle:
    config = CorridorConfig(sees="pixels")
    layout = FrameStackEncoder(config, 1).layout
    manifest, actor, lifeguard = make_baseline_parts(
        "ahead", NAME, config, layout, len(Action), vehicle
    )
    _, biases = actor.layers[0]
    biases[Action.FASTER] = 1.0
    return Bundle(manifest, actor, lifeguard)
