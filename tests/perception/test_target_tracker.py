import math

import numpy as np
import pytest

from lgflight.core.records import Detection, Sighting
from lgflight.perception.vision.camera_model import CameraModel
from lgflight.perception.vision.kalman_filter import NOMINAL_Q
from lgflight.perception.vision.target_tracker import TargetTracker, Wanted
from lgflight.tasks.track.config import TRAINING_CAMERA
from tests.support.helpers import make_state

NADIR_CAMERA = CameraModel(TRAINING_CAMERA)


def run_tracker(get_objects, duration_s, selector=None, seed=0):
    """Track noisy detections from a hover, and return the target's final record, or None.

    `get_objects(time_s)` returns the visible objects as tuples: east, north, and optionally the
    label and the marker id.
    """
    tracker = TargetTracker(NADIR_CAMERA, selector or Wanted(), 0.0)
    rng = np.random.default_rng(seed)
    for time_s in np.arange(0, duration_s, 0.1).tolist():
        state = make_state((0, 0, 40), rng.normal(0, 0.05, 3), time_s=time_s)
        detections = []
        for east_m, north_m, *identity in get_objects(time_s):
            pixel, _ = NADIR_CAMERA.project_point(state, np.array([east_m, north_m, 0.0]))
            detections.append(Detection(*rng.normal(pixel, 2), 8, 8, *identity))
        shuffled = tuple(detections[index] for index in rng.permutation(len(detections)))
        tracker.update(Sighting(state, shuffled))
    return None if tracker.tracks is None else tracker.tracks[0]


@pytest.mark.parametrize(
    ("selector", "expected_position_m"),
    [
        (Wanted(), (2, 0)),
        (Wanted(label=" Person"), (-9, 0)),
        (Wanted(marker=0), (0, 12)),
        (Wanted(pixel=(480, 240)), (0, -20)),
    ],
)
def test_selector_chooses_the_target(selector, expected_position_m):
    objects = [(2, 0, "car"), (-9, 0, "person"), (0, 12, "4x4_50", 0), (0, -20, "car")]
    track = run_tracker(lambda _: objects, 1, selector)
    assert math.dist(track["last_measurement"], expected_position_m) < 1.5


@pytest.mark.parametrize("selector", [Wanted(label="person"), Wanted(pixel=(30, 30))])
def test_object_that_does_not_match_the_selector_is_not_selected(selector):
    assert run_tracker(lambda _: [(0, 0, "car")], 1, selector) is None


def test_unconfirmed_track_is_not_selected():
    assert run_tracker(lambda time_s: [(0, 0)] if time_s < 0.15 else [], 1) is None


def test_pixel_selection_times_out():
    selector = Wanted(pixel=(320, 240))
    assert run_tracker(lambda time_s: [(0, 0)] if time_s > 3 else [], 5, selector) is None


@pytest.mark.parametrize("merge_detections", [False, True])
@pytest.mark.parametrize("angle_deg", [60, 90, 180])
def test_target_is_retained_when_a_distractor_crosses(angle_deg, merge_detections):
    direction = np.array([math.cos(math.radians(angle_deg)), math.sin(math.radians(angle_deg))])

    def get_objects(time_s):
        target_m = np.array([1.5 * (time_s - 5), 0])
        distractor_m = 1.5 * (time_s - 5) * direction
        if time_s < 1:
            return [target_m]
        if merge_detections and math.dist(target_m, distractor_m) < 0.8:
            return [(target_m + distractor_m) / 2]
        return [target_m, distractor_m]

    tracks = [run_tracker(get_objects, 10, seed=seed) for seed in range(20)]
    assert sum(math.dist(track["last_measurement"], (7.4, 0)) < 1.5 for track in tracks) >= 19


def get_occlusion_scene_objects(time_s):
    """Return a distractor that appears at 1 s, and a target that is occluded from 2 to 12 s."""
    objects = [(0, -6 + time_s)] if time_s > 1 else []
    if not 2 < time_s < 12:
        objects.append((time_s, 0))
    return objects


def test_known_distractor_does_not_replace_an_occluded_target():
    assert run_tracker(get_occlusion_scene_objects, 11)["time"] < 2.05


def test_target_is_reacquired_after_an_occlusion():
    track = run_tracker(get_occlusion_scene_objects, 16)
    assert track["last_measurement"] == pytest.approx((16, 0), abs=1)
    assert track["velocity"][NOMINAL_Q] == pytest.approx((1, 0), abs=1)


@pytest.mark.parametrize(
    ("distractor", "is_visible"),
    [
        ((10, 0, "", 4), lambda time_s: 3.75 < time_s < 3.85),
        ((15, 0, "", 4), lambda time_s: not 3 < time_s < 9),
        ((3, 0, "", 7), lambda time_s: time_s > 4),
    ],
    ids=["false_positive", "returning_distractor", "different_marker"],
)
def test_other_detections_do_not_update_a_lost_target(distractor, is_visible):
    def get_objects(time_s):
        objects = [(0, 0, "", 4)] if time_s < 2 else []
        return [*objects, distractor] if is_visible(time_s) else objects

    assert run_tracker(get_objects, 12)["time"] < 2
