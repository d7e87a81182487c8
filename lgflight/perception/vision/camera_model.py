"""Projection and back-projection between a camera's pixels and the world frame.

*Normalized* image coordinates are a direction's right and down components divided by its forward
component, without lens distortion. Pixels are (column, row), from the centre of the top left one.
"""

import math

import numpy as np

from lgflight.core.array_types import Floats
from lgflight.core.errors import require_extra
from lgflight.core.jit import kernel
from lgflight.core.records import State
from lgflight.core.transforms import euler_to_matrix
from lgflight.perception.range.preprocessing import rotate_3d
from lgflight.vehicle.camera_intrinsics import CameraIntrinsics
from lgflight.vehicle.config import CameraConfig

# Minimum forward component of a unit direction: a point behind the camera projects far to the side.
_MIN_FORWARD_COMPONENT = 0.05
_MIN_DEPRESSION_SIN = 0.05  # of a ray's angle below the horizon, for it to intersect the ground
_MAX_NEWTON_ITERATIONS = 20
_FINITE_DIFFERENCE_STEP = 1e-6
_REPROJECTION_TOLERANCE_PX = 1e-3
_FOV_GRID_SIZE = 96, 72  # columns and rows sampled to find the field of view

Attitude = tuple[float, float, float]  # roll, pitch and yaw


@kernel
def project_to_normalized(
    camera_to_body: Floats, attitude_rad: Attitude, east: float, north: float, up: float
) -> tuple[float, float]:
    """Return the normalized coordinates of a world-frame offset from the camera."""
    x, y, z = rotate_3d(euler_to_matrix(*attitude_rad).T, east, north, up)
    forward, left, above = rotate_3d(camera_to_body.T, x, y, z)
    forward = max(forward, _MIN_FORWARD_COMPONENT * math.sqrt(x * x + y * y + z * z))
    return -left / forward, -above / forward


@kernel
def intersect_ground_plane(
    camera_to_body: Floats, attitude_rad: Attitude, right: float, down: float, height_m: float
) -> tuple[float, float]:
    """Return the east and north offset in m from the camera to where a ray meets level ground.

    `right` and `down` are the ray's normalized coordinates, and `height_m` is the camera's height
    above the ground. Returns NaN if there is no intersection.
    """
    x, y, z = rotate_3d(camera_to_body, 1.0, -right, -down)
    east, north, up = rotate_3d(euler_to_matrix(*attitude_rad), x, y, z)
    if not (-up > _MIN_DEPRESSION_SIN * math.sqrt(x * x + y * y + z * z) and height_m > 0):
        return math.nan, math.nan
    return -east / up * height_m, -north / up * height_m


@kernel
def _compute_ground_offsets(
    camera_to_body: Floats, attitude_rad: Attitude, normalized: Floats, height_m: float
) -> Floats:
    """Apply `intersect_ground_plane` to (N, 2) normalized coordinates."""
    offsets_m = np.empty((len(normalized), 2))
    for index in range(len(normalized)):
        offsets_m[index, 0], offsets_m[index, 1] = intersect_ground_plane(
            camera_to_body, attitude_rad, normalized[index, 0], normalized[index, 1], height_m
        )
    return offsets_m


class CameraModel:
    """The intrinsics and extrinsics of one camera."""

    def __init__(self, camera: CameraConfig) -> None:
        self.size_px = np.array([camera.width, camera.height])
        self.mount_rad = np.radians(camera.roll_pitch_yaw_deg)
        self.camera_to_body = euler_to_matrix(*self.mount_rad)
        self.mount_m = np.array(camera.position_m)
        self._intrinsics = camera.lens or _make_pinhole_intrinsics(camera)
        self.focal_px: Floats = np.array(self._intrinsics.focal_px)
        self.centre_px: Floats = np.array(self._intrinsics.centre_px)  # the principal point
        self._is_distorted = any(self._intrinsics.distortion) or self._intrinsics.model == "fisheye"
        if self._is_distorted:
            with require_extra("camera"):  # fail here, not at the first projection
                import cv2  # noqa: F401

    def normalized_to_pixels(self, normalized: Floats) -> Floats:
        """Convert (N, 2) normalized coordinates to (N, 2) pixels."""
        if self._is_distorted and len(normalized):
            normalized = _apply_distortion(normalized, self._intrinsics)
        return self.centre_px + self.focal_px * normalized

    def pixels_to_normalized(self, pixels: Floats) -> Floats:
        """Convert (N, 2) pixels to normalized coordinates; NaN where no ray maps to a pixel.

        Uses Newton's method, because OpenCV's undistortion does not converge for a wide lens.
        """
        normalized = (pixels - self.centre_px) / self.focal_px
        for _ in range(_MAX_NEWTON_ITERATIONS if self._is_distorted else 0):
            projected = self.normalized_to_pixels(normalized)
            if (np.abs(projected - pixels) < _REPROJECTION_TOLERANCE_PX).all():
                return normalized
            differences = [
                self.normalized_to_pixels(normalized + step) - projected
                for step in _FINITE_DIFFERENCE_STEP * np.eye(2)
            ]
            jacobians = np.stack(differences, axis=2) / _FINITE_DIFFERENCE_STEP
            corrections = (np.linalg.pinv(jacobians) @ (pixels - projected)[..., None])[..., 0]
            normalized = normalized + corrections.clip(-1, 1)
        errors_px = np.abs(self.normalized_to_pixels(normalized) - pixels)
        converged_mask = errors_px.max(axis=1, keepdims=True) < _REPROJECTION_TOLERANCE_PX
        return np.where(converged_mask, normalized, np.nan)

    def compute_normalized_grid(self, size: tuple[int, int]) -> Floats:
        """Return the normalized coordinates of each pixel of the image when resized to `size`.

        `size` is (columns, rows), and the result is (rows, columns, 2).
        """
        indices = np.stack(np.meshgrid(*map(np.arange, size)), axis=2)
        pixels = (indices.reshape(-1, 2) + 0.5) * self.size_px / size - 0.5
        return np.nan_to_num(self.pixels_to_normalized(pixels)).reshape(indices.shape)

    def compute_half_fov_tangents(self) -> Floats:
        """Return the (2,) largest absolute normalized coordinates: horizontal, then vertical."""
        return np.abs(self.compute_normalized_grid(_FOV_GRID_SIZE)).max(axis=(0, 1))

    def project_point(self, state: State, point_m: Floats) -> tuple[Floats, bool]:
        """Return the (2,) pixel of a (3,) world point, and whether it is inside the image."""
        offset_m = point_m - self._compute_position_m(state)
        normalized = np.array(
            [project_to_normalized(self.camera_to_body, _get_attitude(state), *offset_m)]
        )
        pixels = self.normalized_to_pixels(normalized)
        if self._is_distorted and not np.allclose(
            self.pixels_to_normalized(pixels), normalized, atol=0.01
        ):
            # The distortion polynomial is not monotonic outside the image that it was fitted to.
            return (self.centre_px + self.focal_px * normalized)[0], False
        return pixels[0], self._contains_pixel(pixels[0])

    def backproject_to_ground(self, state: State, pixels: Floats, ground_m: float) -> Floats:
        """Return the (N, 2) world points where the rays of (N, 2) pixels meet the ground, or NaN.

        The ground is a level plane at the height `ground_m`.
        """
        position_m = self._compute_position_m(state)
        normalized = self.pixels_to_normalized(pixels)
        return position_m[:2] + _compute_ground_offsets(
            self.camera_to_body, _get_attitude(state), normalized, position_m[2] - ground_m
        )

    def compute_boresight_point_m(self, state: State, ground_m: float) -> Floats:
        """Return the (2,) world point where the optical axis meets the ground at zero tilt."""
        level_attitude_rad = state.attitude_rad * (0, 0, 1)
        level_state = State(0.0, state.position_m, state.velocity_m_s, level_attitude_rad)
        return self.backproject_to_ground(level_state, self.centre_px[None], ground_m)[0]

    def _contains_pixel(self, pixel: Floats) -> bool:
        return bool(((pixel >= -0.5) & (pixel <= self.size_px - 0.5)).all())

    def _compute_position_m(self, state: State) -> Floats:
        """Return the camera's (3,) world position."""
        return state.position_m + euler_to_matrix(*_get_attitude(state)) @ self.mount_m


def _get_attitude(state: State) -> Attitude:
    roll, pitch, yaw = state.attitude_rad.tolist()
    return roll, pitch, yaw


def _make_pinhole_intrinsics(camera: CameraConfig) -> CameraIntrinsics:
    focal_px = camera.width / 2 / math.tan(math.radians(camera.field_of_view_deg) / 2)
    centre_px = (camera.width - 1) / 2, (camera.height - 1) / 2
    return CameraIntrinsics(focal_px=(focal_px, focal_px), centre_px=centre_px)


def _apply_distortion(normalized: Floats, intrinsics: CameraIntrinsics) -> Floats:
    import cv2

    points = np.column_stack((normalized, np.ones(len(normalized))))[:, None]
    project = cv2.fisheye.projectPoints if intrinsics.model == "fisheye" else cv2.projectPoints
    coefficients = np.array(intrinsics.distortion)
    distorted, _ = project(points, np.zeros(3), np.zeros(3), np.eye(3), coefficients)
    return distorted.reshape(-1, 2)
