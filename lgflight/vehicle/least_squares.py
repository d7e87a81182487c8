"""Bounded nonlinear least squares by the Levenberg-Marquardt method.

`scipy.optimize.least_squares` is not used because `lgflight calibrate` must work in the plain
install, which has no SciPy: it would add a fifth to the install size on a companion computer.
"""

from collections.abc import Callable

import numpy as np

from lgflight.core.array_types import Floats

_FINITE_DIFFERENCE_STEP = 1e-6  # relative to the initial values
_COST_TOLERANCE = 1e-6  # a smaller relative decrease of the cost ends the search
_MAX_ITERATIONS = 100
_INITIAL_DAMPING = 100.0
_DAMPING_FACTORS = 10.0 ** np.arange(-1, 9)  # tried in order, times the last accepted damping


def solve_least_squares(
    compute_residuals: Callable[[Floats], Floats],
    initial_values: Floats,
    lower_bounds: Floats,
    upper_bounds: Floats,
) -> Floats:
    """Return the (N,) values within the bounds that minimise the sum of squared residuals.

    `initial_values` also sets the scale of each variable, so all of them must be positive.
    """
    values, residuals, damping = initial_values, compute_residuals(initial_values), _INITIAL_DAMPING
    perturbations = np.diag(_FINITE_DIFFERENCE_STEP * initial_values)
    for _ in range(_MAX_ITERATIONS):
        # One row per variable, in units of its initial value.
        jacobian = np.array([compute_residuals(values + row) - residuals for row in perturbations])
        jacobian /= _FINITE_DIFFERENCE_STEP
        negative_gradient = -jacobian @ residuals
        is_at_bound = np.where(
            negative_gradient < 0, values <= lower_bounds, values >= upper_bounds
        )
        jacobian[is_at_bound] = negative_gradient[is_at_bound] = 0.0
        hessian = jacobian @ jacobian.T  # Gauss-Newton approximation
        previous_cost = residuals @ residuals
        for trial_damping in damping * _DAMPING_FACTORS:
            step = np.linalg.solve(hessian + trial_damping * np.eye(len(values)), negative_gradient)
            trial_values = (values + step * initial_values).clip(lower_bounds, upper_bounds)
            trial_residuals = compute_residuals(trial_values)
            if trial_residuals @ trial_residuals < previous_cost:
                values, residuals, damping = trial_values, trial_residuals, trial_damping
                break
        if previous_cost - residuals @ residuals <= _COST_TOLERANCE * previous_cost:
            break
    return values
