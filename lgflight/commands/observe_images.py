"""`observe` for images: the detections in each, and the one that the pilot would follow."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from lgflight.core.array_types import Floats
from lgflight.core.errors import LgflightError
from lgflight.core.records import Detection, Frame, Sighting, State
from lgflight.perception.vision.camera_model import CameraModel
from lgflight.perception.vision.target_tracker import TargetTracker, Wanted
from lgflight.sensors.camera.detection_source import Detector
from lgflight.vehicle.config import CameraConfig

# A recording has no pose, so the tracker assumes a hover with the camera pointing down.
_HOVER_ALTITUDE_M = 40.0
_NADIR_ORIENTATION_DEG = (0.0, 90.0, 0.0)
_TARGET_COLOR = "red"
_OTHER_COLOR = "yellow"


@dataclass(frozen=True, slots=True)
class ImageResult:
    frame: Frame
    detections: tuple[Detection, ...]
    ray_slopes: Floats  # (N, 2) normalised image coordinates of the detections' centres
    target_index: int | None  # into `detections`

    def to_dict(self) -> dict[str, Any]:
        height, width, _ = self.frame.pixels.shape
        detections = [
            {
                "label": detection.label,
                "marker": detection.marker,
                "score": round(detection.score, 3),
                "pixel": [round(detection.column_px, 2), round(detection.row_px, 2)],
                "box": [round(side, 1) for side in _get_bounding_box(detection)],
                "ray": slope.round(4).tolist() if np.isfinite(slope).all() else None,
            }
            for detection, slope in zip(self.detections, self.ray_slopes, strict=True)
        ]
        size = {"time_s": round(self.frame.time_s, 3), "width": width, "height": height}
        return size | {"detections": detections, "target": self.target_index}

    def format_summary(self) -> str:
        lines = (
            f"{_format_label(detection)} at {detection.column_px:.1f}, {detection.row_px:.1f}"
            + (" (the target)" if index == self.target_index else "")
            for index, detection in enumerate(self.detections)
        )
        return "; ".join(lines) or "nothing found"

    def save_plot(self, path: Path) -> None:
        image = Image.fromarray(self.frame.pixels)
        draw, line_px = ImageDraw.Draw(image), max(image.width // 400, 1)
        for index, detection in enumerate(self.detections):
            colour, box = (
                _TARGET_COLOR if index == self.target_index else _OTHER_COLOR,
                _get_bounding_box(detection),
            )
            draw.rectangle(box, outline=colour, width=line_px)
            corner = max(box[0], 0) + 2 * line_px, max(box[1], 0) + line_px
            size_px = 6 * line_px + 6
            draw.text(
                corner,
                _format_label(detection),
                colour,
                font_size=size_px,
                stroke_width=1,
                stroke_fill="black",
            )
        image.save(path)


def _format_label(detection: Detection) -> str:
    return (
        detection.label
        if detection.marker is None
        else f"marker {detection.marker} of {detection.label}"
    )


def observe_images(
    frames: Iterable[Frame],
    detect: Detector,
    selector: Wanted,
    camera: CameraConfig | None,
    calibration: Path | None,
) -> Iterator[ImageResult]:
    tracker, model = None, None
    position_m = np.array([0.0, 0.0, _HOVER_ALTITUDE_M])
    for frame in frames:
        model = model or CameraModel(
            _make_nadir_camera(frame, camera or CameraConfig(), calibration)
        )
        tracker = tracker or TargetTracker(model, selector, 0.0, min_confirmation_hits=1)
        detections = detect(frame.pixels)
        hover = State(frame.time_s, position_m, np.zeros(3), np.zeros(3))
        tracker.update(Sighting(hover, detections))
        target_index = next(
            (index for index, detection in enumerate(detections) if detection is tracker.detection),
            None,
        )
        centres_px = np.reshape([detection[:2] for detection in detections], (-1, 2))
        yield ImageResult(frame, detections, model.pixels_to_normalized(centres_px), target_index)


def _make_nadir_camera(
    frame: Frame, camera: CameraConfig, calibration: Path | None
) -> CameraConfig:
    height, width, _ = frame.pixels.shape
    if camera.lens and not calibration and (width, height) != (camera.width, camera.height):
        raise LgflightError(
            f"the vehicle's lens is for {camera.width} x {camera.height} images, and these are "
            f"{width} x {height}; give --calibration"
        )
    changes = {"width": width, "height": height, "roll_pitch_yaw_deg": _NADIR_ORIENTATION_DEG}
    camera = camera.model_copy(update=changes)
    return camera.with_calibration(calibration) if calibration else camera


def _get_bounding_box(detection: Detection) -> tuple[float, float, float, float]:
    """Return the left, top, right and bottom pixel coordinates."""
    half_width_px, half_height_px = abs(detection.width_px) / 2, abs(detection.height_px) / 2
    return (
        detection.column_px - half_width_px,
        detection.row_px - half_height_px,
        detection.column_px + half_width_px,
        detection.row_px + half_height_px,
    )
