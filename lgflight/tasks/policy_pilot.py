"""A base class for the pilot of a simple task with continuous actions."""

from abc import abstractmethod

import numpy as np

from lgflight.control.pilot import (
    NO_GEOFENCE_POINTS,
    Pilot,
    compute_direct_velocity,
    limit_horizontal_speed,
)
from lgflight.core.array_types import Floats
from lgflight.core.records import Decision, Leg, State, Velocity
from lgflight.policy.bundle import Bundle
from lgflight.policy.compatibility import check_dynamics
from lgflight.tasks.options import PilotOptions
from lgflight.vehicle.config import Vehicle, VelocityLimits
from lgflight.vehicle.dynamics import state_to_model_state


class PolicyPilot(Pilot):
    """Flies the actor's commands through the safety filter, and vertical legs without the actor.

    The vehicle must have a lidar. `limits` are the fastest commands that the policy can give.
    """

    def __init__(
        self, bundle: Bundle, vehicle: Vehicle, limits: VelocityLimits, options: PilotOptions
    ) -> None:
        check_dynamics(bundle, vehicle)
        vehicle.required_lidar  # noqa: B018 (raises without one, since the safety filter needs it)
        super().__init__(bundle, vehicle, limits, options.use_safety_filter)
        self.limits = limits

    @abstractmethod
    def make_observation(self, leg: Leg, state: State) -> Floats:
        """Return this tick's observation, shape (size,), as the training environment builds it."""

    @abstractmethod
    def actions_to_commands(self, actions: Floats) -> Floats:
        """Convert (K, A) actions in [-1, 1] to (K, 4) forward, left, up and yaw rate."""

    @abstractmethod
    def commands_to_actions(self, commands: Floats) -> Floats:
        """Invert `actions_to_commands`, so that LifeGuard can rank the filter's candidates."""

    def _fly(self, leg: Leg, state: State) -> Decision:
        observation = self.make_observation(leg, state)
        if leg.vertical:
            proposal = compute_direct_velocity(leg.goal_m, state)
        else:
            proposal = self.actions_to_commands(self._bundle.act(observation[None]))[0]
        if not np.isfinite(proposal).all():
            raise ValueError("the policy's action is not finite")
        proposed = Velocity(*proposal.tolist())
        if not self._safety_filter:
            return Decision(proposed, proposed)

        def predict_risk(commands: Floats) -> Floats:
            return self._bundle.predict_risk(observation, self.commands_to_actions(commands))

        geofence = leg.geofence
        command, risk, reasons = self._filter_command(
            limit_horizontal_speed(proposal, leg.speed_m_s),
            predict_risk,
            state_to_model_state(state, self._previous_state),
            leg,
            geofence.sample_wall_points(state.position_m) if geofence else NO_GEOFENCE_POINTS,
        )
        return Decision(Velocity(*command.tolist()), proposed, risk, reasons)
