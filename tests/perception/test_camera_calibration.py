import cv2
import numpy as np
import pytest

from lgflight.core.errors import LgflightError
from lgflight.perception.vision.camera_model import CameraModel
from lgflight.vehicle.camera_intrinsics import CameraIntrinsics, read_calibration
from lgflight.vehicle.config import CameraConfig, load_vehicle
from tests.support.helpers import require_shared_path

CAMERA_MATRIX = np.array([[500, 0, 330], [0, 510, 250], [0, 0, 1.0]])
DISTORTION = [-0.2, 0.05, 0, 0, 0.01]
INTRINSICS = CameraIntrinsics(focal_px=(500, 510), centre_px=(330, 250), distortion=DISTORTION)
ROS_YAML = f"""image_width: 640
image_height: 480
camera_matrix: {{rows: 3, cols: 3, data: {CAMERA_MATRIX.ravel().tolist()}}}
distortion_model: plumb_bob
distortion_coefficients: {{rows: 1, cols: 5, data: {DISTORTION}}}
"""
VEHICLE_TOML = """name = "a"
radius_m = 1
[lidar]
rings = 1
lowest_deg = 0
highest_deg = 0
min_range_m = 0
max_range_m = 9
[camera]
width = 320
height = 240
calibration = "lens.yaml"
"""


@pytest.mark.parametrize(
    ("filename", "focal_px", "centre_px", "expected_normalized"),
    [
        ("opencv_left_intrinsics.yml", (535.916, 535.916), (342.283, 235.571), (0.5322, 0.3387)),
        ("ros_camera_info.yaml", (1168.68, 1169.01), (295.015, 252.247), (0.2794, 0.1389)),
        ("clover_fisheye.yaml", (332.479, 333.176), (320, 240), (1.3581, 0.7754)),
    ],
)
def test_real_calibration_undistorts_a_pixel(filename, focal_px, centre_px, expected_normalized):
    intrinsics = read_calibration(require_shared_path(f"samples/calibrations/{filename}"), 640, 480)
    assert intrinsics.focal_px == pytest.approx(focal_px, abs=1e-3)
    assert intrinsics.centre_px == pytest.approx(centre_px, abs=1e-3)
    camera = CameraModel(CameraConfig(width=640, height=480, field_of_view_deg=90, lens=intrinsics))
    (normalized,) = camera.pixels_to_normalized(np.array([[600.0, 400.0]]))
    assert normalized == pytest.approx(expected_normalized, abs=1e-4)


@pytest.mark.parametrize("suffix", ["yml", "xml", "json"])
def test_each_opencv_format_is_read(tmp_path, suffix):
    path = tmp_path / f"camera.{suffix}"
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    storage.write("cameraMatrix", CAMERA_MATRIX)
    storage.write("distCoeffs", np.array([DISTORTION]))
    storage.release()
    assert read_calibration(path, 640, 480) == INTRINSICS


@pytest.mark.parametrize(
    "text",
    [
        ROS_YAML,
        "\ufeff# front camera\r\n\r\n" + ROS_YAML.upper().replace("\n", "\r\n"),
        f"height: 480\nwidth: 640\nd: {DISTORTION}\nk: {CAMERA_MATRIX.ravel().tolist()}\n---\n",
    ],
    ids=["calibration_file", "bom_crlf_upper_case", "topic_echo"],
)
def test_each_ros_format_is_read(tmp_path, text):
    path = tmp_path / "camera.yaml"
    path.write_text(text, newline="")
    assert read_calibration(path, 640, 480) == INTRINSICS


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "holds no keys"),
        ("[" * 100_000, "not a camera calibration"),
        ("image_width: 640", "no camera matrix"),
        (ROS_YAML.replace("plumb_bob", "omni"), "'omni' is not one of"),
        (ROS_YAML.replace("0.05, 0, 0, ", ""), "2 coefficients"),
        (ROS_YAML.replace("500.0", "nan"), "finite"),
        (ROS_YAML.replace("330.0", "960.0"), "far from the middle"),
        (ROS_YAML.replace("480", "360"), "is for 640 x 360 images"),
    ],
    ids=lambda value: value[-20:],
)
def test_invalid_calibration_error_names_the_cause(tmp_path, text, expected_message):
    path = tmp_path / "camera.yaml"
    path.write_text(text)
    with pytest.raises(LgflightError, match=expected_message):
        read_calibration(path, 640, 480)


def test_calibration_beside_the_vehicle_file_is_scaled_to_the_image_size(tmp_path):
    (tmp_path / "lens.yaml").write_text(ROS_YAML)
    (tmp_path / "vehicle.toml").write_text(VEHICLE_TOML)
    intrinsics = load_vehicle(tmp_path / "vehicle.toml").camera.lens
    assert intrinsics.focal_px == (250, 255)
    assert intrinsics.centre_px == (164.75, 124.75)
