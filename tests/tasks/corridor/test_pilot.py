from dataclasses import replace

import numpy as np
import pytest

from lgflight import api
from lgflight.core.errors import LgflightError
from lgflight.core.reasons import Reason
from lgflight.core.records import STOP, Frame, Leg, Sighting, Velocity
from lgflight.evaluation.backends import run_fast_episode
from lgflight.policy.mlp import NumbaMLP
from lgflight.tasks.corridor.baselines import make_ahead_baseline
from lgflight.tasks.corridor.config import Action
from lgflight.tasks.corridor.episode import CorridorEpisode
from lgflight.tasks.corridor.pilot import CorridorPilot
from lgflight.tasks.corridor.world import generate_corridor_worlds
from lgflight.tasks.navigate.pilot import NavigatePilot
from lgflight.vehicle.config import Vehicle
from tests.support.helpers import make_state

(WORLD,) = generate_corridor_worlds(1, 5)
NOISE_IMAGE = np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8)
FENCE_M = np.array([[-5, -5, 0], [10, 5, 3.0]])


def start_pilot(bundle, vehicle, leg=None):
    pilot = CorridorPilot(bundle, vehicle)
    pilot.begin(leg or WORLD.make_leg())
    return pilot


def step_pilot(pilot, tick, pixels=None, age_s=0.0, position=(0, 0, 1.5), attitude=(0, 0, 0)):
    """Step with `pixels`, or with a rendering of `WORLD`, captured `age_s` ago."""
    state = make_state(position, attitude, time_s=tick / 10)
    if pixels is None:
        frame = CorridorEpisode(WORLD, pilot.vehicle, tick).render_frame(state)
    else:
        frame = Frame(state.time_s, pixels)
    return pilot.step(state.time_s + age_s, state, None, Sighting(state, (), frame))


def make_vetoing_baseline(vehicle, *vetoed_actions):
    """Return the `ahead` baseline with a LifeGuard that vetoes these actions."""
    bundle = make_ahead_baseline(vehicle)
    weights = np.zeros((bundle.lifeguard.input_size, 1))
    weights[[action - len(Action) for action in vetoed_actions]] = 20
    return replace(
        bundle,
        manifest=bundle.manifest.model_copy(update={"veto_risk": 0.5}),
        lifeguard=NumbaMLP([(weights, np.array([-10.0]))]),
    )


@pytest.fixture
def pilot(corridor_bundle, corridor_vehicle):
    return start_pilot(corridor_bundle, corridor_vehicle)


def test_shipped_policy_flies_from_rgb_images(corridor_bundle):
    metrics = api.evaluate(corridor_bundle, episodes=4, seed=77)
    assert metrics["distance_share"] > 0.85
    assert metrics["collision"] == 0
    assert metrics["pixel_accuracy"] > 0.97


def test_vetoed_action_is_replaced_by_next_best(corridor_vehicle):
    assert (
        step_pilot(
            start_pilot(make_vetoing_baseline(corridor_vehicle), corridor_vehicle), 0
        ).command.forward_m_s
        == 1.0
    )
    decision = step_pilot(
        start_pilot(make_vetoing_baseline(corridor_vehicle, Action.FASTER), corridor_vehicle), 0
    )
    assert (decision.command.forward_m_s, decision.action) == (0.5, "straight")
    assert decision.overruled


def test_brakes_when_every_action_is_vetoed(corridor_vehicle):
    decision = step_pilot(
        start_pilot(make_vetoing_baseline(corridor_vehicle, *Action), corridor_vehicle), 0
    )
    assert (decision.command.forward_m_s, decision.action) == (0, "brake")
    assert decision.reasons == (Reason.LIFEGUARD,)


def test_stops_on_late_or_missing_image(pilot):
    assert step_pilot(pilot, 0).proposed
    assert step_pilot(pilot, 1, age_s=0.35).command == STOP
    assert pilot.step(0.15, make_state(time_s=0.15), None).reasons == (Reason.STALE_IMAGE,)


def test_holds_while_camera_is_covered(pilot):
    assert step_pilot(pilot, 0, NOISE_IMAGE // 64).reasons == (Reason.BLIND_CAMERA,)
    assert step_pilot(pilot, 1, NOISE_IMAGE).proposed


def test_holds_while_image_is_frozen(pilot):
    assert step_pilot(pilot, 0, NOISE_IMAGE).proposed
    for tick in (1, 2):  # at the second, the vehicle has stopped
        decision = step_pilot(pilot, tick, NOISE_IMAGE, position=(0.3, 0, 1.5))
        assert decision.reasons == (Reason.BLIND_CAMERA,)
    assert step_pilot(pilot, 3).proposed


def test_wrong_image_size_is_reported_as_error(pilot):
    assert "160 x 240" in step_pilot(pilot, 0, NOISE_IMAGE[:, ::2]).error
    assert step_pilot(pilot, 1).proposed


def test_stops_on_frame_or_state_from_different_time(pilot, corridor_vehicle):
    old_state, state = (make_state((0, 0, 1.5), time_s=time_s) for time_s in (0, 9))
    old_frame = CorridorEpisode(WORLD, corridor_vehicle, 0).render_frame(old_state)
    frame = CorridorEpisode(WORLD, corridor_vehicle, 0).render_frame(state)
    decision = pilot.step(9, state, None, Sighting(state, (), old_frame))
    assert decision.reasons == (Reason.BLIND_CAMERA,)
    decision = pilot.step(9, old_state, None, Sighting(state, (), frame))
    assert decision.reasons == (Reason.STALE_STATE,)


def test_aligns_with_course_before_moving(pilot):
    decision = step_pilot(pilot, 0, attitude=(0, 0, 1.0))
    assert (decision.command, decision.reasons) == (Velocity(0, 0, 0, -0.5), (Reason.ALIGNING,))


def test_stops_at_fence_without_lidar(corridor_vehicle):
    pilot = start_pilot(
        make_ahead_baseline(corridor_vehicle),
        corridor_vehicle,
        Leg(np.array([50, 0, 1.5]), FENCE_M),
    )
    assert step_pilot(pilot, 0, position=(9, 0, 1.5)).reasons == (Reason.FENCE,)


def test_new_leg_is_complete_abeam_of_its_goal(corridor_vehicle):
    pilot = start_pilot(
        make_ahead_baseline(corridor_vehicle),
        corridor_vehicle,
        Leg(np.array([50, 0, 1.5]), FENCE_M),
    )
    step_pilot(pilot, 0, position=(9, 0, 1.5))
    pilot.begin(Leg(np.array([8, 0, 1.5]), FENCE_M))
    step_pilot(pilot, 1)
    assert step_pilot(pilot, 2, position=(7.8, 3, 1.5)).reasons == (Reason.ARRIVED,)


def test_lidar_safety_filter_prevents_collision_of_open_loop_policy(corridor_vehicle, vehicle):
    lidar_vehicle = corridor_vehicle.model_copy(
        update={"lidar": vehicle.lidar, "no_geometric_brake": False}
    )
    unfiltered, filtered = (
        run_fast_episode(WORLD, CorridorPilot(make_ahead_baseline(config), config), 0)
        for config in (corridor_vehicle, lidar_vehicle)
    )
    assert (unfiltered.outcome_name, filtered.outcome_name) == ("collision", "success")
    assert filtered.distance_m > unfiltered.distance_m


def test_no_geometric_brake_must_match_absence_of_lidar(corridor_vehicle, vehicle):
    with pytest.raises(LgflightError, match="set no_geometric_brake = true"):
        Vehicle.parse(corridor_vehicle.model_dump() | {"no_geometric_brake": False}, "file")
    with pytest.raises(LgflightError, match=r"no \[lidar\]"):
        Vehicle.parse(vehicle.model_dump() | {"no_geometric_brake": True}, "file")


def test_navigate_rejects_vehicle_without_lidar(corridor_vehicle, bundle):
    with pytest.raises(LgflightError, match="which this task needs"):
        NavigatePilot(bundle, corridor_vehicle)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"field_of_view_deg": 60}, "camera's width in degrees is 59"),
        ({"width": 480}, "camera's height"),
        ({"roll_pitch_yaw_deg": (0, 30, 0)}, "upright and look ahead"),
        ({"rate_hz": 5}, "rate_hz of 10"),
    ],
)
def test_incompatible_camera_is_rejected(corridor_bundle, corridor_vehicle, changes, message):
    vehicle = corridor_vehicle.model_copy(
        update={"camera": corridor_vehicle.camera.model_copy(update=changes)}
    )
    with pytest.raises(LgflightError, match=message):
        CorridorPilot(corridor_bundle, vehicle)
