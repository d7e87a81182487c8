import math
from dataclasses import replace

import numpy as np
import pytest

from lgflight.core.errors import LgflightError
from lgflight.core.reasons import Reason
from lgflight.core.records import Detection, Hold, Leg, Sighting
from lgflight.evaluation.backends import BackendConfig, EpisodeRunner
from lgflight.evaluation.evaluate import evaluate_policy
from lgflight.perception.vision.target_tracker import Wanted
from lgflight.sim.single_vehicle import SingleVehicleSimulator
from lgflight.sim.world import compute_clearance
from lgflight.tasks.track.baselines import make_classical_baseline
from lgflight.tasks.track.metrics import compute_track_metrics
from lgflight.tasks.track.pilot import TrackPilot, make_tracking_camera
from lgflight.vehicle.camera_intrinsics import CameraIntrinsics
from tests.support.helpers import make_box, make_task_worlds, make_world

FENCE_M = np.array([(-900, -900, 5), (900, 900, 100)], float)


def update_vehicle_table(vehicle, table, **changes):
    return vehicle.model_copy(update={table: getattr(vehicle, table).model_copy(update=changes)})


def simulate_tracking(
    pilot, get_target_m, duration_s, height_m=40.0, obstacles=(), visible_until_s=math.inf
):
    """Yield each tick's state and decision. Detections are exact, even outside the image."""
    bounds = {"min": FENCE_M[0].tolist(), "max": FENCE_M[1].tolist()}
    world = make_world(*obstacles, start=[0, 0, height_m], goal=[1, 0, height_m], bounds=bounds)
    simulator = SingleVehicleSimulator(world, pilot.vehicle, np.random.default_rng(0))
    camera = make_tracking_camera(pilot.vehicle)
    pilot.begin(Leg(world.episode_spec["start"], FENCE_M))
    for _ in range(round(duration_s * 10)):
        state, scan = simulator.read_sensors()
        pixel, _ = camera.project_point(state, np.array([*get_target_m(state.time_s), 0.0]))
        detections = (Detection(*pixel),) if state.time_s < visible_until_s else ()
        decision = pilot.step(state.time_s, state, scan, Sighting(state, detections))
        assert decision.error is None
        simulator.step(decision.command)
        yield state, decision


def evaluate_tracking(bundle, vehicle, **world_options):
    worlds = make_task_worlds("track", 3, 77, minutes=2, **world_options)
    runner = EpisodeRunner(BackendConfig(), vehicle)
    return compute_track_metrics(list(evaluate_policy(worlds, bundle, runner)))


@pytest.mark.parametrize("is_classical", [False, True])
def test_walking_target_stays_near_image_centre(track_bundle, track_vehicle, is_classical):
    bundle = make_classical_baseline(track_vehicle) if is_classical else track_bundle
    metrics = evaluate_tracking(bundle, track_vehicle)
    assert metrics["mean_error_px"] < 25
    assert metrics["in_frame"] > 0.98


@pytest.mark.parametrize("mount_deg", [(0, 45, 0), (0, 30, 90), (0, 90, 180)])
@pytest.mark.slow
def test_different_camera_is_mapped_to_training_camera(track_bundle, track_vehicle, mount_deg):
    lens = CameraIntrinsics(
        focal_px=(700, 700), centre_px=(650, 350), distortion=(-0.2, 0.04, 0, 0, 0)
    )
    vehicle = update_vehicle_table(
        track_vehicle, "camera", width=1280, height=720, lens=lens, roll_pitch_yaw_deg=mount_deg
    )
    metrics = evaluate_tracking(track_bundle, vehicle, heights="20,25")
    assert metrics["error_share"] < 0.1
    assert metrics["in_frame"] > 0.96


def test_lost_target_leads_to_prediction_then_search_then_hold(track_bundle, track_vehicle):
    pilot = TrackPilot(track_bundle, track_vehicle)
    ticks = simulate_tracking(pilot, lambda time_s: (1.5 * time_s, 0), 120, visible_until_s=20)
    states, decisions = zip(*ticks, strict=True)
    expected_reasons = {
        0: (Reason.NO_TARGET,),
        19: (),
        21: (Reason.PREDICTING,),
        23: (Reason.SEARCHING,),
        109: (Reason.SEARCHING,),
        111: (Reason.TARGET_LOST,),
    }
    reasons = {time_s: decisions[time_s * 10].reasons[:1] for time_s in expected_reasons}
    assert reasons == expected_reasons
    assert states[218].velocity_m_s[0] == pytest.approx(1.5, abs=0.4)
    assert isinstance(decisions[-1].command, Hold)
    assert states[-1].speed_m_s < 0.2
    assert max(abs(state.position_m[2] - 40) for state in states) < 0.5


def test_stale_image_gives_hold_instead_of_search(track_bundle, track_vehicle):
    pilot = TrackPilot(track_bundle, track_vehicle)
    *_, (image_state, _) = simulate_tracking(pilot, lambda time_s: (time_s, 0), 5)
    _, scan = SingleVehicleSimulator(
        make_world(), track_vehicle, np.random.default_rng(0)
    ).read_sensors()
    state, scan = replace(image_state, time_s=6.5), replace(scan, time_s=6.5)
    assert pilot.step(6.5, state, scan, Sighting(image_state, ())).reasons == (Reason.STALE_IMAGE,)


def test_standoff_is_kept_when_target_reverses_towards_vehicle(track_bundle, track_vehicle):
    def get_target_m(time_s):
        return 14 + 3 * min(time_s, 20) - 3 * max(time_s - 20, 0), 0

    def measure_min_distance_m(standoff_m):
        vehicle = update_vehicle_table(track_vehicle, "camera", roll_pitch_yaw_deg=(0, 25, 0))
        pilot = TrackPilot(track_bundle, vehicle, Wanted(), standoff_m)
        return min(
            math.dist(state.position_m, (*get_target_m(state.time_s), 0))
            for state, _ in simulate_tracking(pilot, get_target_m, 35, height_m=6.0)
        )

    assert measure_min_distance_m(1.0) < 13 <= measure_min_distance_m(13.0)


@pytest.mark.parametrize(
    ("lidar_range_m", "target_speed_m_s", "peak_speed_range_m_s"),
    [(100.0, 9.5, (9, math.inf)), (12.0, 6.0, (0, 5.5))],
)
@pytest.mark.parametrize("width_m", [400, 0.5], ids=["wall", "pole"])
def test_safety_filter_avoids_obstacle_at_full_speed(
    track_bundle, track_vehicle, lidar_range_m, target_speed_m_s, peak_speed_range_m_s, width_m
):
    # Only the classical controller flies straight enough to meet a pole.
    bundle = track_bundle if width_m > 1 else make_classical_baseline(track_vehicle)
    pilot = TrackPilot(
        bundle, update_vehicle_table(track_vehicle, "lidar", max_range_m=lidar_range_m)
    )
    box = make_box([200, 0, 50], [0.5, width_m, 100])
    ticks = simulate_tracking(
        pilot, lambda time_s: (target_speed_m_s * time_s, 0), 70, obstacles=[box]
    )
    states, obstacles = [state for state, _ in ticks], make_world(box).obstacles
    clearances_m = [compute_clearance(obstacles, state.position_m, 0.0, 99.0) for state in states]
    assert 1 < min(clearances_m) < 5
    min_speed_m_s, max_speed_m_s = peak_speed_range_m_s
    assert min_speed_m_s < max(state.speed_m_s for state in states) < max_speed_m_s


def test_bundle_of_different_task_is_rejected(bundle, track_vehicle):
    with pytest.raises(LgflightError, match="for the task 'navigate'"):
        TrackPilot(bundle, track_vehicle)


def test_horizontal_camera_is_rejected(track_bundle, vehicle):
    with pytest.raises(LgflightError, match="looks 0 degrees below"):
        TrackPilot(track_bundle, vehicle)


@pytest.mark.parametrize(
    ("heights_m", "message"), [((40, 120), "trained for"), ((6, 9), "stay 10 m away")]
)
def test_unsuitable_heights_are_rejected(track_bundle, track_vehicle, heights_m, message):
    with pytest.raises(LgflightError, match=message):
        TrackPilot(track_bundle, track_vehicle).check_heights(*heights_m)
