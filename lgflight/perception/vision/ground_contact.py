"""Estimates obstacle distances from a segmented image, by inverse perspective mapping.

An obstacle on level ground is as far away as its ground-contact point. A ray's *depression slope*
is its downward component divided by its forward component, so the slope to that point is the
camera's height divided by the obstacle's forward distance.
"""

import math

import numpy as np

from lgflight.core.array_types import Bools, Floats, Ints, Pixels
from lgflight.core.jit import kernel
from lgflight.core.transforms import euler_to_matrix
from lgflight.perception.range.preprocessing import rotate_3d
from lgflight.perception.vision.camera_model import CameraModel
from lgflight.perception.vision.segmentation import SEGMENTATION_SIZE, SemanticClass

BEARING_TANGENTS = np.tan(np.radians(np.linspace(-45, 45, 72)))  # left divided by forward
_SLOPE_STEP = 0.01  # slightly less than a pixel
_DEPRESSION_SLOPES = np.arange(0.04, 1.2, _SLOPE_STEP)  # starts a margin below the horizon
_LOOKUP_SIZE = 512  # per side of the table from normalized coordinates to pixel indices
_GROUND_CLASSES = (SemanticClass.ROAD, SemanticClass.GRASS)


class GroundContactEstimator:
    def __init__(self, camera: CameraModel) -> None:
        self._camera_to_body = camera.camera_to_body
        self._half_fov_tangents = camera.compute_half_fov_tangents()
        self._pixel_lookup = _build_pixel_lookup(camera, self._half_fov_tangents)

    def __call__(self, labels: Pixels, attitude_rad: Floats, height_m: float) -> Floats:
        """Return the (72,) forward distance in m at which the ground ends on each bearing.

        Forward is the direction of zero yaw. A bearing outside the image gives NaN, and a contact
        point below the image is taken to be at its bottom edge.
        """
        expected_shape = SEGMENTATION_SIZE[::-1]
        if labels.shape != expected_shape:  # the kernel checks no bounds
            raise ValueError(f"labels has shape {labels.shape}; expected {expected_shape}")
        camera_to_world = euler_to_matrix(*attitude_rad) @ self._camera_to_body
        return height_m / _compute_contact_slopes(
            np.isin(labels.ravel(), _GROUND_CLASSES),
            self._pixel_lookup,
            self._half_fov_tangents,
            np.ascontiguousarray(camera_to_world.T),
        )


def _build_pixel_lookup(camera: CameraModel, half_fov_tangents: Floats) -> Ints:
    """Return the flat label index of each cell of a grid over the field of view, or -1 if none."""
    cell_centres = (np.arange(_LOOKUP_SIZE) + 0.5) * 2 / _LOOKUP_SIZE - 1
    grid = np.stack(np.meshgrid(cell_centres, cell_centres), axis=2).reshape(-1, 2)
    camera_pixels = camera.normalized_to_pixels(grid * half_fov_tangents)
    label_pixels = np.floor((camera_pixels + 0.5) / camera.size_px * SEGMENTATION_SIZE)
    inside_mask = ((label_pixels >= 0) & (label_pixels < SEGMENTATION_SIZE)).all(axis=1)
    return np.where(inside_mask, label_pixels @ (1, SEGMENTATION_SIZE[0]), -1).astype(np.int16)


@kernel
def _compute_contact_slopes(
    ground_mask: Bools, pixel_lookup: Ints, half_fov_tangents: Floats, world_to_camera: Floats
) -> Floats:
    """Return the (72,) depression slope of each bearing's ground-contact point, or NaN.

    Counts the non-ground samples below the horizon instead of finding an edge, which tolerates
    isolated label errors. Assumes that obstacles are taller than the camera.
    """
    contact_slopes = np.full(len(BEARING_TANGENTS), np.nan)
    for bearing in range(len(BEARING_TANGENTS)):
        for slope in _DEPRESSION_SLOPES:
            forward, left, up = rotate_3d(world_to_camera, 1.0, BEARING_TANGENTS[bearing], -slope)
            right = -left / forward / half_fov_tangents[0]
            down = -up / forward / half_fov_tangents[1]
            if not (forward > 0 and abs(right) < 1 and abs(down) < 1):
                continue
            row = int((down + 1) / 2 * _LOOKUP_SIZE)
            column = int((right + 1) / 2 * _LOOKUP_SIZE)
            pixel_index = pixel_lookup[row * _LOOKUP_SIZE + column]
            if pixel_index >= 0:
                if math.isnan(contact_slopes[bearing]):
                    contact_slopes[bearing] = slope - _SLOPE_STEP / 2
                contact_slopes[bearing] += 0.0 if ground_mask[pixel_index] else _SLOPE_STEP
    return contact_slopes
