"""Builds the bundle of a scripted policy, which has no trained weights."""

import numpy as np

from lgflight.core.array_types import VectorLayout
from lgflight.core.records import TICK_S
from lgflight.core.schema import Schema
from lgflight.policy.bundle import Manifest, TrainingDomain
from lgflight.policy.mlp import NumbaMLP
from lgflight.vehicle.config import Vehicle

_UNBOUNDED = 1e9
_ZERO_RISK_LOGIT = -30.0


def make_baseline_parts(
    name: str,
    task_name: str,
    config: Schema,
    layout: VectorLayout,
    action_size: int,
    vehicle: Vehicle,
    seed: int = 0,
) -> tuple[Manifest, NumbaMLP, NumbaMLP]:
    """Return the manifest, actor and LifeGuard of a `Bundle`.

    The manifest fits any dynamics, the actor outputs zeros, and LifeGuard predicts no risk.
    """
    any_value = 0.0, _UNBOUNDED
    manifest = Manifest(
        task=task_name,
        task_settings=config.model_dump(),
        observation=layout,
        layer_norm=False,
        rate_hz=1 / TICK_S,
        veto_risk=1.0,
        stray_m=_UNBOUNDED,
        trained_for=TrainingDomain(
            vehicle=vehicle, delay_s=any_value, rise_time_s=any_value, stopping_distance_m=any_value
        ),
        seed=seed,
        steps=0,
        command=name,
        preset={},
        scores={},
    )
    observation_size = sum(count for _, count, _ in layout)
    actor = NumbaMLP([(np.zeros((observation_size, action_size)), np.zeros(action_size))])
    risk_weights = np.zeros((observation_size + action_size, 1))
    return manifest, actor, NumbaMLP([(risk_weights, np.array([_ZERO_RISK_LOGIT]))])
