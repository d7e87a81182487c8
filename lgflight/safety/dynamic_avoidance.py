"""Scores commands by whether an escape trajectory remains among dynamic obstacles.

Stopping is not safe when obstacles move, so each command is held briefly and then followed by each
of several escape velocities. The dynamics are linearised about a hover: a trajectory is the
stopping trajectory plus the unit responses to the command and to the escape velocity.
"""

import math

import numpy as np

from lgflight.core.array_types import Floats, Struct
from lgflight.core.jit import kernel
from lgflight.core.transforms import euler_to_matrix
from lgflight.safety.stopping_trajectory import (
    FILTER_CONTEXT_DTYPE,
    SAMPLE_INTERVAL_S,
    predict_trajectory,
)
from lgflight.vehicle.dynamics import VEHICLE_STATE_DTYPE

_SAMPLE_COUNT = 20  # per trajectory
_COMMAND_SAMPLE_COUNT = 4  # for which the command is held before the escape begins
_ESCAPE_DIRECTION_COUNT = 8  # at maximum speed; stopping and continuing are also tried
_DISCOUNT_TIME_CONSTANT_S = 1.0  # an earlier violation costs more
_DYNAMIC_OBSTACLE_WEIGHT_1_M = 2.0  # of the squared violation
_SEARCH_MARGIN_M = 1.0  # beyond the safety radius; covers the largest extra clearance below
# An obstacle usually continues, but may reverse. Each hypothesis is: the sign of its velocity, a
# weight, the extra clearance beyond the safety radius in m, and that clearance's growth in m/s.
_MOTION_HYPOTHESES = ((1.0, 1.0, 0.15, 0.2), (-1.0, 0.5, 0.1, 0.0))


class DynamicObstacleAvoider:
    def __init__(self, dynamics: Struct) -> None:
        """`dynamics` is a `DYNAMICS_DTYPE` record."""
        self._dynamics = dynamics
        hover_states = np.zeros(1, VEHICLE_STATE_DTYPE)
        context = np.zeros(1, FILTER_CONTEXT_DTYPE)[0]
        unit_command = np.array([1.0, 0.0, 0.0, 0.0])
        step_response_s = self._predict_trajectory(hover_states, context, unit_command)[:, 0]
        delayed_response_s = np.concatenate(
            (np.zeros(_COMMAND_SAMPLE_COUNT), step_response_s[:-_COMMAND_SAMPLE_COUNT])
        )
        # (2, _SAMPLE_COUNT) displacement per m/s of the command, and of the escape velocity.
        self._unit_responses_s = np.array(
            [step_response_s - delayed_response_s, delayed_response_s]
        )
        directions = np.exp(
            1j * np.arange(_ESCAPE_DIRECTION_COUNT) * math.tau / _ESCAPE_DIRECTION_COUNT
        )
        # (_ESCAPE_DIRECTION_COUNT + 1, 2) unit vectors, then a zero vector for stopping.
        self._escape_directions = np.append(directions, 0.0).view(float).reshape(-1, 2)

    def compute_threat_costs(
        self,
        commands: Floats,
        model_states: Struct,
        context: Struct,
        points: Floats,
        max_speed_m_s: float,
    ) -> Floats:
        """Return the (K,) costs of (K, 4) level-frame commands.

        A cost is zero if, under each motion hypothesis, some trajectory keeps its clearance from
        all obstacles and stays inside the fence. Otherwise it is the best trajectory's violation,
        discounted and summed over its samples.

        `model_states` is (1,) of `VEHICLE_STATE_DTYPE`, and `context` a `FILTER_CONTEXT_DTYPE`
        record. `points` is (N, 4): metres east and north of the vehicle, then velocity in m/s.
        """
        model_state = model_states[0]
        position_m = model_state["position"][:2]
        yaw_rad = model_state["yaw"] + model_state["yaw_rate"] * context["delay"]
        trajectories_m = _build_trajectories(
            commands[:, :2] @ euler_to_matrix(0.0, 0.0, -yaw_rad)[:2, :2],
            self._escape_directions * max_speed_m_s,
            self._predict_trajectory(model_states, context, np.zeros(4))[:, :2] - position_m,
            self._unit_responses_s,
        )
        fence_m = context["fence"][:, :2] - position_m
        costs = _compute_trajectory_costs(trajectories_m, points, fence_m, context)
        return costs.reshape(len(_MOTION_HYPOTHESES), len(commands), -1).min(axis=2).sum(axis=0)

    def _predict_trajectory(self, model_states: Struct, context: Struct, command: Floats) -> Floats:
        """Return (_SAMPLE_COUNT, 3) world positions with `command` held throughout."""
        trajectory_m = np.empty((_SAMPLE_COUNT, 3))
        predict_trajectory(
            model_states.copy()[0], self._dynamics, context, command, _SAMPLE_COUNT, trajectory_m
        )
        return trajectory_m


@kernel
def _build_trajectories(
    commands_m_s: Floats,
    escape_velocities_m_s: Floats,
    stopping_trajectory_m: Floats,
    unit_responses_s: Floats,
) -> Floats:
    """Return (_SAMPLE_COUNT, 2, T) positions east and north of the vehicle.

    Each command has consecutive trajectories: one that continues it, then one per escape velocity.
    """
    branch_count = len(escape_velocities_m_s) + 1
    trajectories_m = np.empty((_SAMPLE_COUNT, 2, len(commands_m_s) * branch_count), np.float32)
    for sample, axis, command, branch in np.ndindex(
        _SAMPLE_COUNT, 2, len(commands_m_s), branch_count
    ):
        command_m_s = commands_m_s[command, axis]
        escape_m_s = escape_velocities_m_s[branch - 1, axis] if branch else command_m_s
        displacement_m = (
            unit_responses_s[0, sample] * command_m_s + unit_responses_s[1, sample] * escape_m_s
        )
        trajectories_m[sample, axis, command * branch_count + branch] = (
            stopping_trajectory_m[sample, axis] + displacement_m
        )
    return trajectories_m


@kernel
def _compute_trajectory_costs(
    trajectories_m: Floats, points: Floats, fence_m: Floats, context: Struct
) -> Floats:
    """Return the (hypotheses, T) discounted violations of clearance and of the (2, 2) fence."""
    trajectory_count = trajectories_m.shape[2]
    costs = np.zeros((len(_MOTION_HYPOTHESES), trajectory_count))
    squared_distances = np.empty((1 + len(_MOTION_HYPOTHESES), trajectory_count), np.float32)
    search_radius_m = context.safety_radius + _SEARCH_MARGIN_M
    for sample in range(_SAMPLE_COUNT):
        time_s = context.delay + (sample + 1) * SAMPLE_INTERVAL_S
        _fill_squared_distances(
            squared_distances, trajectories_m[sample], points, time_s, search_radius_m
        )
        discount = math.exp(-time_s / _DISCOUNT_TIME_CONSTANT_S)
        for trajectory in range(trajectory_count):
            static_distance_m = math.sqrt(squared_distances[0, trajectory])
            static_violation_m = max(context.safety_radius - static_distance_m, 0.0)
            for axis in range(2):
                coordinate_m = trajectories_m[sample, axis, trajectory]
                static_violation_m += max(
                    fence_m[0, axis] - coordinate_m, coordinate_m - fence_m[1, axis], 0.0
                )
            for hypothesis, (_, weight, margin_m, growth_m_s) in enumerate(_MOTION_HYPOTHESES):
                clearance_m = context.safety_radius + margin_m + growth_m_s * time_s
                dynamic_distance_m = math.sqrt(squared_distances[1 + hypothesis, trajectory])
                dynamic_violation_m = max(clearance_m - dynamic_distance_m, 0.0)
                cost = static_violation_m + _DYNAMIC_OBSTACLE_WEIGHT_1_M * dynamic_violation_m**2
                costs[hypothesis, trajectory] += weight * discount * cost
    return costs


@kernel
def _fill_squared_distances(
    squared_distances: Floats,
    positions_m: Floats,
    points: Floats,
    time_s: float,
    search_radius_m: float,
) -> None:
    """Fill (1 + hypotheses, T) squared distances from (2, T) positions to the nearest obstacle.

    Row 0 is for static points. The others are for moving points, predicted `time_s` ahead under
    each hypothesis. A distance beyond `search_radius_m` may be reported as infinite.
    """
    squared_distances[:] = math.inf
    easts_m, norths_m = positions_m[0], positions_m[1]
    min_m = easts_m.min() - search_radius_m, norths_m.min() - search_radius_m
    max_m = easts_m.max() + search_radius_m, norths_m.max() + search_radius_m
    for index in range(len(points)):
        is_moving = points[index, 2] != 0 or points[index, 3] != 0
        for hypothesis in range(len(_MOTION_HYPOTHESES) if is_moving else 1):
            sign = _MOTION_HYPOTHESES[hypothesis][0]
            east_m = np.float32(points[index, 0] + points[index, 2] * time_s * sign)
            north_m = np.float32(points[index, 1] + points[index, 3] * time_s * sign)
            if min_m[0] < east_m < max_m[0] and min_m[1] < north_m < max_m[1]:
                row = 1 + hypothesis if is_moving else 0
                for column in range(len(easts_m)):  # innermost, so that it is vectorised
                    squared = (easts_m[column] - east_m) ** 2 + (norths_m[column] - north_m) ** 2
                    squared_distances[row, column] = min(squared, squared_distances[row, column])
