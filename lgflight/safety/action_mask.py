"""LifeGuard's veto for a policy with discrete actions."""

import numpy as np

from lgflight.core.array_types import Floats


def select_best_allowed_action(q_values: Floats, risks: Floats, veto_risk: float) -> int | None:
    """Return the index of the highest of (A,) Q-values whose risk is at most `veto_risk`.

    Returns None if every action is vetoed.
    """
    if not np.isfinite(risks).all():
        raise ValueError("LifeGuard's collision probability is not finite")
    is_allowed = risks <= veto_risk
    return int(np.where(is_allowed, q_values, -np.inf).argmax()) if is_allowed.any() else None
