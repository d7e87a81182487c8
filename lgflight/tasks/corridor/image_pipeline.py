"""Converts a forward camera's frames to the features that a `corridor` policy observes."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lgflight.core.array_types import Floats, Pixels
from lgflight.core.errors import LgflightError
from lgflight.core.records import TICK_S, Sighting
from lgflight.perception.vision.camera_model import CameraModel
from lgflight.perception.vision.ground_contact import GroundContactEstimator
from lgflight.perception.vision.segmentation import (
    SEGMENTATION_SIZE,
    THUMBNAIL_SIZE,
    resize_area,
    resize_nearest,
)
from lgflight.policy.onnx_network import OnnxNetwork
from lgflight.tasks.corridor.config import CorridorConfig
from lgflight.tasks.corridor.observation import compute_ground_contacts_m

_MIN_PIXEL_STD = 1.5  # of 255; below it in every channel, the lens is covered
_FROZEN_IMAGE_DISTANCE_M = 0.15  # an image that is unchanged after this much motion is frozen


class ImagePipeline:
    """Resizes and segments frames, and detects a covered or frozen camera."""

    def __init__(
        self, config: CorridorConfig, camera: CameraModel, segmenter: OnnxNetwork | None
    ) -> None:
        # Reading `input_size` also fails early if ONNX Runtime is not installed.
        if segmenter and segmenter.input_size != 3:
            raise LgflightError(
                f"the policy is damaged: its segmenter takes {segmenter.input_size} channels, not 3"
            )
        self._config = config
        self._camera = camera
        self._segmenter = segmenter
        self._contact_estimator = GroundContactEstimator(camera)
        # The latest frame that differed from its predecessor, its position, and its result.
        self._pixels: Pixels = np.empty(0, np.uint8)
        self._capture_position_m: Floats = np.zeros(3)
        self._processed_image: Pixels | None = None

    def preprocess_sighting(self, sighting: Sighting) -> Sighting:
        """Set `processed_image`: None if the frame is blank, frozen, or not from the state's time.

        A sighting without a frame, such as a replayed one, is returned unchanged.
        """
        if (frame := sighting.frame) is None:
            return sighting
        position_m = sighting.state.position_m
        if not np.array_equal(frame.pixels, self._pixels):
            self._processed_image = self._process_image(frame.pixels)
            self._pixels = frame.pixels.copy()
            self._capture_position_m = position_m.copy()
        is_frozen = math.dist(position_m, self._capture_position_m) > _FROZEN_IMAGE_DISTANCE_M
        is_out_of_sync = abs(frame.time_s - sighting.state.time_s) > TICK_S
        image = None if is_frozen or is_out_of_sync else self._processed_image
        return replace(sighting, processed_image=image)

    def extract_features(
        self, processed_image: Pixels, attitude_rad: Floats, height_m: float
    ) -> NDArray[Any]:
        """Return the observation encoder's input.

        The yaw in `attitude_rad` is relative to the course, and `height_m` is above the ground.
        """
        if self._config.sees == "lanes":
            mount_m = self._camera.mount_m
            contacts = self._contact_estimator(processed_image, attitude_rad, height_m + mount_m[2])
            return compute_ground_contacts_m(contacts, mount_m)
        if self._config.sees == "labels":
            return resize_nearest(processed_image, THUMBNAIL_SIZE)
        return processed_image

    def _process_image(self, pixels: Pixels) -> Pixels | None:
        """Return class labels, or an RGB thumbnail without a segmenter. None if it is blank."""
        height, width = pixels.shape[:2]
        expected_width, expected_height = self._camera.size_px
        if (width, height) != (expected_width, expected_height):
            raise ValueError(
                f"the frame is {width} x {height} pixels, but the vehicle's camera is "
                f"{expected_width:g} x {expected_height:g}"
            )
        resized = resize_area(pixels, SEGMENTATION_SIZE if self._segmenter else THUMBNAIL_SIZE)
        if resized[::2, ::2].reshape(-1, 3).std(axis=0).max() < _MIN_PIXEL_STD:
            return None
        return self._segmenter(resized[None])[0] if self._segmenter else resized
