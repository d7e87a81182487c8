"""Reading a plan, turning it into legs, and flying them."""

import math
from itertools import pairwise

import numpy as np
import pytest
import shapely

from lgflight.autopilot.mavlink.ground_truth import DEFAULT_HOME_POSITION
from lgflight.autopilot.mavlink.qgc_plan import read_plan
from lgflight.core.errors import LgflightError
from lgflight.core.records import Leg
from lgflight.mission.geofence import Geofence
from lgflight.mission.plan import GeodeticOrigin, GeofenceZone
from lgflight.mission.waypoint_sequencer import WaypointSequencer
from lgflight.sim.single_vehicle import SingleVehicleSimulator
from lgflight.tasks.navigate.baselines import make_random_baseline, make_straight_baseline
from lgflight.tasks.navigate.pilot import NavigatePilot
from lgflight.vehicle.config import FlightEnvelope
from tests.support.helpers import (
    enu_to_lat_lon,
    make_box,
    make_plan_item,
    make_plan_json,
    make_state,
    make_world,
    require_shared_path,
)

# MAV_CMD values.
WAYPOINT = 16
RETURN = 20
TAKEOFF = 22
CHANGE_SPEED = 178

HOME = GeodeticOrigin(np.zeros(3), *DEFAULT_HOME_POSITION)


@pytest.fixture
def make_sequencer(tmp_path):
    def make_from_items(*items, home=HOME, **fence):
        (tmp_path / "a.plan").write_text(make_plan_json(items, **fence))
        return WaypointSequencer.from_plan(
            read_plan(tmp_path / "a.plan"), make_state(), home, FlightEnvelope()
        )

    return make_from_items


def fly_mission(sequencer, world, vehicle, duration_s):
    pilot = NavigatePilot(make_straight_baseline(vehicle), vehicle)
    simulator, states = SingleVehicleSimulator(world, vehicle, np.random.default_rng(0)), []
    while len(states) < duration_s * 10 and not (sequencer.is_finished or sequencer.is_stuck):
        state, scan = simulator.read_sensors()
        sequencer.update(pilot, state)
        simulator.step(pilot.step(state.time_s, state, scan).command)
        states.append(state)
    return states


@pytest.mark.parametrize(
    ("name", "count", "first", "last", "zones"),
    [
        ("simple", 3, (47.3977711, 8.5466122, 50), (47.3982784, 8.5456082, 50), []),
        ("survey", 8, (47.3977060, 8.5463397, 50), (47.3974811, 8.5463421, 50), []),
        (
            "geofence",
            3,
            (47.3965456, 8.5444908, 20),
            (47.3944660, 8.5405644, 20),
            [(False, 4, 0), (True, 4, 0), (False, 1, 111.05)],
        ),
    ],
)
def test_real_plan_is_parsed(name, count, first, last, zones):
    plan = read_plan(require_shared_path(f"samples/plans/{name}.plan"))
    coordinates = [
        waypoint.coordinates for waypoint in plan.waypoints if "WAYPOINT" in waypoint.name
    ]
    assert len(coordinates) == count
    np.testing.assert_allclose([coordinates[0], coordinates[-1]], [first, last], atol=1e-7, rtol=0)
    assert [(z.inclusion, len(z.corners_deg), round(z.radius_m, 2)) for z in plan.zones] == zones
    assert bool(plan.skipped_items) == (name != "geofence")


def test_structure_scan_is_refused_by_name():
    with pytest.raises(LgflightError, match="the StructureScan item cannot be flown"):
        read_plan(require_shared_path("samples/plans/structure_scan.plan"))


def test_legs_of_real_plan_avoid_its_exclusion_zones():
    plan = read_plan(require_shared_path("samples/plans/geofence.plan"))
    legs = [
        segment.leg
        for segment in WaypointSequencer.from_plan(
            plan, make_state(), HOME, FlightEnvelope()
        ).segments
    ]
    path = shapely.LineString([(0, 0), *(leg.goal_m[:2] for leg in legs)])
    polygon, inclusion, circle = (HOME.geodetic_to_local(zone.corners_deg) for zone in plan.zones)
    assert shapely.Polygon(inclusion).contains(path)
    assert path.distance(shapely.Polygon(polygon)) > 1
    assert 112 < path.distance(shapely.Point(circle[0])) < 115
    assert np.hypot(*legs[-1].goal_m[:2]) == 0


def test_projection_preserves_distances_and_bearings():
    origin = GeodeticOrigin(np.array([5.0, -3, 0]), -33.9, 179.999, 0)
    north, across_the_date_line = origin.geodetic_to_local(
        np.array([[-33.891, 179.999], [-33.9, -179.99]])
    )
    np.testing.assert_allclose(north, (5, -3 + 1000.75), atol=0.01)
    np.testing.assert_allclose(across_the_date_line, (5 + 1015.22, -3.05), atol=0.02)


def test_level_leg_is_flown_at_higher_of_two_altitudes(make_sequencer):
    shifted_home = GeodeticOrigin(np.array([1.0, 2, -0.5]), *DEFAULT_HOME_POSITION)
    segments = make_sequencer(
        make_plan_item(WAYPOINT, 20, 0, 10),
        make_plan_item(WAYPOINT, 20, 9, DEFAULT_HOME_POSITION[2] + 4, frame=0),
        make_plan_item(RETURN),
        home=shifted_home,
    ).segments
    goals = [(*segment.leg.goal_m.round(1), segment.leg.vertical) for segment in segments]
    up, across, high, down, back = goals
    assert (up, across) == ((0, 0, 9.5, True), (21, 2, 9.5, False))
    assert (high, down, back) == ((21, 11, 9.5, False), (21, 11, 3.5, True), (1, 2, 3.5, False))


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        (
            [make_plan_item(WAYPOINT, 5, 0, 4), make_plan_item(177)],
            r"item 2 \(DO_JUMP\) cannot be flown",
        ),
        ([make_plan_item(WAYPOINT, 5, 0, 4, frame=10)], "not above home or the sea"),
        (
            [make_plan_item(RETURN), make_plan_item(WAYPOINT, 5, 0, 4)],
            "follows a landing or a return",
        ),
        ([make_plan_item(WAYPOINT, 5, 0, None)], "has no height"),
        ([make_plan_item(2000)], "holds no waypoints"),
        ([make_plan_item(WAYPOINT, 5000, 0, 4)], "5,000 m from home"),
        ([make_plan_item(WAYPOINT, 5, 0, 0)], "0.0 m above home"),
        ([make_plan_item(WAYPOINT, 5, 0, 200)], "200.0 m above home"),
        ([make_plan_item(WAYPOINT, 5, 0, 4) | {"params": [0]}], "not a QGroundControl plan"),
        ([make_plan_item(WAYPOINT, 5, 0, 4)] * 5001, "more than 5,000 items"),
    ],
)
def test_invalid_plan_is_refused(make_sequencer, items, cause):
    with pytest.raises(LgflightError, match=cause):
        make_sequencer(*items)


def test_excluded_or_unreachable_waypoint_is_refused(make_sequencer):
    def make_strip(inclusion, west, east, half):
        corners = (west, -half), (east, -half), (east, half), (west, half)
        return {"inclusion": inclusion, "polygon": [enu_to_lat_lon(*corner) for corner in corners]}

    with pytest.raises(LgflightError, match=r"item 1 .* inside the geofence"):
        make_sequencer(make_plan_item(WAYPOINT, 9, 0, 4), polygons=[make_strip(False, 5, 12, 20)])
    with pytest.raises(LgflightError, match="leaves no path to item 1"):
        make_sequencer(
            make_plan_item(WAYPOINT, 20, 0, 4),
            polygons=[make_strip(False, 5, 12, 20), make_strip(True, -9, 30, 15)],
        )


def test_flight_obeys_speed_limit_wait_time_and_altitudes(make_sequencer, vehicle):
    slow, waiting = (
        make_plan_item(CHANGE_SPEED, command_params=(1, 0.8, -1, 0)),
        make_plan_item(WAYPOINT, 8, 0, 7, command_params=(4, 0, 0, None)),
    )
    sequencer = make_sequencer(slow, waiting, make_plan_item(WAYPOINT, 8, 5, 2))
    states = fly_mission(sequencer, make_world(), vehicle, 60)
    assert sequencer.is_finished
    assert math.dist(states[-1].position_m, (8, 5, 2)) < 0.6
    assert max(state.speed_m_s for state in states) < 1
    assert sum(math.dist(state.position_m, (8, 0, 7)) < 0.55 for state in states) >= 40


def test_climb_under_observed_roof_gets_stuck(make_sequencer, vehicle):
    sequencer = make_sequencer(
        make_plan_item(WAYPOINT, 10, 0, 3.5), make_plan_item(TAKEOFF, 0, 0, 9)
    )
    states = fly_mission(sequencer, make_world(make_box([11, 0, 5], [4, 30, 0.4])), vehicle, 90)
    assert sequencer.is_stuck
    assert max(state.position_m[2] for state in states) < 4.4


def test_random_policy_stays_inside_geofence(vehicle):
    corners = np.array([enu_to_lat_lon(*corner) for corner in ((-4, -3), (6, -5), (1, 0), (3, 6))])
    fence = Geofence([GeofenceZone(corners, True)], HOME)
    area = shapely.Polygon(HOME.geodetic_to_local(corners))
    for seed in range(4):
        pilot = NavigatePilot(make_random_baseline(vehicle, seed), vehicle, use_planner=False)
        pilot.begin(
            Leg(np.array([99.0, 0, 3.5]), make_world().episode_spec["fence"], geofence=fence)
        )
        simulator = SingleVehicleSimulator(
            make_world(start=[-1, 0, 3.5]), vehicle, np.random.default_rng(0)
        )
        positions_m = []
        for _ in range(400):
            state, scan = simulator.read_sensors()
            simulator.step(pilot.step(state.time_s, state, scan).command)
            positions_m.append(state.position_m[:2])
        assert area.buffer(-0.2).contains(shapely.LineString(positions_m))
        assert sum(math.dist(*pair) for pair in pairwise(positions_m)) > 10


def test_unreachable_goal_is_reported_before_progress_timeout(make_sequencer, vehicle):
    sequencer = make_sequencer(make_plan_item(WAYPOINT, 12, 0, 3.5))
    states = fly_mission(sequencer, make_world(make_box([12, 0, 4], [3, 3, 8])), vehicle, 90)
    assert sequencer.get_fault(states[-1], HOME) == "no way to the goal"
    assert states[-1].time_s < 40


def test_takeoff_item_never_descends(make_sequencer):
    assert {
        segment.leg.goal_m[2]
        for segment in make_sequencer(make_plan_item(TAKEOFF, 0, 0, 2)).segments
    } == {3.5}


def test_geofence_breach_or_home_shift_is_fault(make_sequencer):
    circle = {"inclusion": True, "circle": {"center": enu_to_lat_lon(0, 0), "radius": 20}}
    sequencer = make_sequencer(make_plan_item(WAYPOINT, 5, 0, 4), circles=[circle])
    assert sequencer.get_fault(make_state((19.5, 0, 4)), HOME) is None
    assert sequencer.get_fault(make_state((20.1, 0, 4)), HOME) == "outside the geofence"
    assert (
        sequencer.get_fault(
            make_state(), GeodeticOrigin(np.array([0, 0, 1.1]), *DEFAULT_HOME_POSITION)
        )
        == "home has moved"
    )


def test_waypoint_just_overhead_is_reached_beside_wall(make_sequencer, vehicle):
    sequencer = make_sequencer(
        make_plan_item(WAYPOINT, 2, 0, 3.95), make_plan_item(WAYPOINT, 2, 2, 4.4)
    )
    fly_mission(sequencer, make_world(make_box([3.3, 0, 4], [0.4, 30, 8])), vehicle, 30)
    assert sequencer.is_finished
