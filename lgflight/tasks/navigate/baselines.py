"""The scripted policies `straight` and `random`.

They ignore obstacles and use the vehicle's full limits, so they test the safety filter alone.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from lgflight.core.array_types import Floats
from lgflight.perception.range.sectors import SECTOR_COUNT
from lgflight.policy.baseline import make_baseline_parts
from lgflight.policy.bundle import Bundle, Manifest
from lgflight.policy.mlp import NumbaMLP
from lgflight.tasks.navigate.config import NAME, NavigateConfig
from lgflight.tasks.navigate.sector_observation import ACTION_SIZE, SectorEncoder
from lgflight.vehicle.config import Vehicle

_MAX_ACTION_HOLD_TICKS = 20


@dataclass(frozen=True)
class _StraightPolicy(Bundle):
    is_stateless = True

    def act(self, observations: Floats) -> Floats:
        height_error = observations[:, SECTOR_COUNT]
        bearing_rad = observations[:, SECTOR_COUNT + 1] * math.pi
        actions = np.cos(bearing_rad), np.sin(bearing_rad), -height_error, bearing_rad
        return np.stack(actions, axis=1).clip(-1, 1)


@dataclass(frozen=True)
class _RandomPolicy(Bundle):
    """Holds each action for up to two seconds, since a vehicle hardly responds to white noise."""

    rng: np.random.Generator
    pending_actions: list[Floats] = field(default_factory=list)

    def act(self, observations: Floats) -> Floats:
        if not self.pending_actions:
            actions = self.rng.uniform(-1, 1, (len(observations), ACTION_SIZE))
            tick_count = int(self.rng.integers(1, _MAX_ACTION_HOLD_TICKS + 1))
            self.pending_actions.extend([actions] * tick_count)
        return self.pending_actions.pop()


def make_straight_baseline(vehicle: Vehicle, seed: int = 0) -> Bundle:
    return _StraightPolicy(*_make_parts("straight", vehicle, seed))


def make_random_baseline(vehicle: Vehicle, seed: int = 0) -> Bundle:
    return _RandomPolicy(*_make_parts("random", vehicle, seed), np.random.default_rng(seed))


def _make_parts(name: str, vehicle: Vehicle, seed: int) -> tuple[Manifest, NumbaMLP, NumbaMLP]:
    config = NavigateConfig(kind="paper", frames=1, own_state=False, limits=vehicle.limits)
    layout = SectorEncoder(config, 1).layout
    return make_baseline_parts(name, NAME, config, layout, ACTION_SIZE, vehicle, seed)
