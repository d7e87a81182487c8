"""No pilot commands more than the vehicle's limits, with or without a safety filter."""

import math
from dataclasses import replace

import numpy as np
import pytest

from lgflight.control.pilot import Pilot, make_warmup_state
from lgflight.core.reasons import Reason
from lgflight.core.records import Decision, Hold, Scan, Velocity
from lgflight.tasks.corridor.baselines import make_ahead_baseline
from lgflight.tasks.corridor.pilot import CorridorPilot
from lgflight.tasks.navigate.pilot import NavigatePilot
from lgflight.tasks.track.pilot import TrackPilot
from lgflight.vehicle.config import VelocityLimits

LOW_LIMITS = VelocityLimits(horizontal_m_s=0.3, up_m_s=0.05, down_m_s=0.04, yaw_rate_rad_s=0.1)


class ConstantPilot(Pilot):
    """A user's pilot that bypasses the safety filter."""

    def __init__(self, bundle, vehicle, command):
        super().__init__(bundle, vehicle, VelocityLimits(), use_safety_filter=False)
        self._command = command

    def _fly(self, leg, state):
        return Decision(self._command, self._command)


def step_pilot(pilot, state):
    scan = Scan.whole(state.time_s, np.empty((0, 3)))
    return pilot.step(state.time_s, state, scan, pilot.make_warmup_observation(state))


def test_corridor_without_lidar_clips_climb_and_yaw_rate(corridor_vehicle):
    limits = corridor_vehicle.limits.model_copy(update={"up_m_s": 0.2, "yaw_rate_rad_s": 0.1})
    vehicle = corridor_vehicle.model_copy(update={"limits": limits})
    pilot = CorridorPilot(make_ahead_baseline(vehicle), vehicle)
    pilot.begin(pilot.make_warmup_leg())
    state = replace(
        make_warmup_state(0), position_m=np.array([0, 0, 39.0]), attitude_rad=np.array([0, 0, -1.0])
    )
    decision = step_pilot(pilot, state)
    assert decision.proposed == Velocity(0, 0, 0.5, 0.5)
    assert decision.command == Velocity(0, 0, 0.2, 0.1)
    assert decision.reasons == (Reason.ALIGNING, Reason.SPEED_LIMIT)


def test_custom_pilot_is_clipped_along_its_heading(bundle, vehicle):
    vehicle = vehicle.model_copy(update={"limits": LOW_LIMITS})
    pilot = ConstantPilot(bundle, vehicle, Velocity(3.0, -4.0, -9.0, -9.0))
    pilot.begin(pilot.make_warmup_leg())
    decision = step_pilot(pilot, make_warmup_state(0))
    assert decision.command == pytest.approx((0.18, -0.24, -0.04, -0.1))
    assert decision.overruled


def test_non_finite_command_of_custom_pilot_gives_hold(bundle, vehicle):
    pilot = ConstantPilot(bundle, vehicle, Velocity(0.0, 0.0, math.nan, 0.0))
    pilot.begin(pilot.make_warmup_leg())
    decision = step_pilot(pilot, make_warmup_state(0))
    assert decision.command == Hold(0, 0, 40, 0)
    assert "not finite" in decision.error


@pytest.mark.parametrize("use_safety_filter", [True, False])
@pytest.mark.parametrize("is_vertical", [False, True])
@pytest.mark.parametrize("case", ["navigate", "track", "corridor", "corridor_with_lidar"])
def test_no_command_exceeds_vehicle_limits(request, case, is_vertical, use_safety_filter):
    pilot_class, bundle_fixture, vehicle_fixture = {
        "navigate": (NavigatePilot, "bundle", "vehicle"),
        "track": (TrackPilot, "track_bundle", "track_vehicle"),
    }.get(case, (CorridorPilot, "corridor_bundle", "corridor_vehicle"))
    bundle, vehicle = map(request.getfixturevalue, (bundle_fixture, vehicle_fixture))
    changes = {"limits": LOW_LIMITS}
    if pilot_class is CorridorPilot:  # which rejects a lower horizontal limit
        changes["limits"] = LOW_LIMITS.model_copy(update={"horizontal_m_s": 4.2})
    if case == "corridor_with_lidar":
        changes |= {"lidar": request.getfixturevalue("vehicle").lidar, "no_geometric_brake": False}
    vehicle = vehicle.model_copy(update=changes)
    pilot = pilot_class(bundle, vehicle, use_safety_filter=use_safety_filter)
    pilot.begin(replace(pilot.make_warmup_leg(), vertical=is_vertical))

    rng, commands = np.random.default_rng(0), []
    for tick in range(30):
        state = make_warmup_state(tick)
        state.position_m[2] += rng.uniform(-0.7, 0.7)
        state.attitude_rad[2] = rng.uniform(-0.4, 0.4)
        decision = step_pilot(pilot, state)
        assert decision.error is None
        if decision.proposed:
            commands.append(decision.command)
    assert len(commands) > 20
    np.testing.assert_allclose(commands, vehicle.limits.clip(np.array(commands)), rtol=0, atol=1e-9)
