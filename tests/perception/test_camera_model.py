import numpy as np
import pytest

from lgflight.perception.vision.camera_model import CameraModel
from lgflight.vehicle.camera_intrinsics import CameraIntrinsics
from lgflight.vehicle.config import CameraConfig
from tests.support.helpers import make_state

RADIAL_INTRINSICS = CameraIntrinsics(
    focal_px=(500, 510), centre_px=(330, 250), distortion=(-0.2, 0.05, 0, 0, 0.01)
)
FISHEYE_INTRINSICS = CameraIntrinsics(
    focal_px=(300, 300), centre_px=(320, 240), model="fisheye", distortion=(0.02, 0, 0, 0)
)


def make_camera(mount_deg=(0, 90, 0), **overrides):
    config = CameraConfig(
        width=640, height=480, field_of_view_deg=90, roll_pitch_yaw_deg=mount_deg, **overrides
    )
    return CameraModel(config)


def test_nadir_camera_has_forward_at_the_top_of_the_image():
    state = make_state((0, 0, 32), (0, 0, np.pi / 2))
    pixel, _ = make_camera().project_point(state, np.array([1.0, 2.0, 0.0]))
    assert pixel == pytest.approx((329.5, 219.5))


def test_pitching_nose_down_moves_the_ground_up_in_a_nadir_image():
    state = make_state((0, 0, 32), (0, np.arctan(0.1), 0))
    pixel, _ = make_camera().project_point(state, np.zeros(3))
    assert pixel == pytest.approx((319.5, 207.5))


def test_boresight_of_an_oblique_camera_meets_the_ground_ahead():
    point_m = make_camera((0, 20, 0)).compute_boresight_point_m(make_state((5, 0, 12)), 2.0)
    assert point_m == pytest.approx((5 + 10 / np.tan(np.radians(20)), 0))


def test_pixel_above_the_horizon_backprojects_to_nan():
    pixels = np.array([[320.0, 0.0]])
    points_m = make_camera((0, 20, 0)).backproject_to_ground(make_state((5, 0, 12)), pixels, 0.0)
    assert np.isnan(points_m).all()


def test_point_behind_the_camera_is_outside_the_image():
    point_m = np.array([-50.0, 0.0, 0.0])
    _, is_in_image = make_camera((0, 20, 0)).project_point(make_state((5, 0, 12)), point_m)
    assert not is_in_image


@pytest.mark.parametrize(
    "intrinsics",
    [None, RADIAL_INTRINSICS, FISHEYE_INTRINSICS],
    ids=["pinhole", "radial", "fisheye"],
)
def test_projection_inverts_backprojection(intrinsics):
    rng = np.random.default_rng(0)
    checked_count = 0
    for _ in range(100):
        mount_deg = rng.uniform((-180, 30, -180), (180, 90, 180))
        camera = make_camera(mount_deg, lens=intrinsics, position_m=rng.uniform(-0.3, 0.3, 3))
        state = make_state(rng.uniform(10, 50, 3), rng.uniform(-1, 1, 3) * (0.4, 0.4, 3))
        pixel = rng.uniform(0, (639, 479))
        (point_m,) = camera.backproject_to_ground(state, pixel[None], 3.0)
        if np.isfinite(point_m).all():
            projected_pixel, is_in_image = camera.project_point(state, np.array([*point_m, 3.0]))
            assert projected_pixel == pytest.approx(pixel, abs=0.01)
            assert is_in_image
            checked_count += 1
    assert checked_count > 80
