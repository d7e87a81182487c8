"""Builds a detector from its name: a marker family, an ONNX file, a hub model or a UDP URL."""

import difflib
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from lgflight.core.errors import LgflightError, require_extra
from lgflight.perception.vision.target_tracker import Wanted
from lgflight.sensors.camera.detection_source import (
    DetectionSource,
    start_detection_receiver,
    start_detector,
)
from lgflight.sensors.camera.reader import open_camera_reader
from lgflight.vehicle.config import CameraConfig

if TYPE_CHECKING:
    from lgflight.perception.vision.fiducial_detector import MarkerDetector
    from lgflight.perception.vision.onnx_detector import OnnxDetector

_HUB_SCHEME = "hf://"
_EXTERNAL_DETECTOR_SCHEME = "udp://"
_DEFAULT_HUB_FILENAME = "onnx/model.onnx"


def load_detector(name: str | None, target_selector: Wanted) -> MarkerDetector | OnnxDetector:
    """Load the detector `name`, or by default one for the common marker families."""
    detector: MarkerDetector | OnnxDetector
    if name and (name.lower().startswith(_HUB_SCHEME) or name.lower().endswith(".onnx")):
        if target_selector.marker is not None:
            raise LgflightError(
                f"marker={target_selector.marker} needs a marker detector; "
                f"select a class for the model {name}"
            )
        detector = _load_onnx_detector(name)
    else:
        detector = _load_marker_detector(name)
    labels = [label.casefold() for label in detector.labels]
    if target_selector.label and (label := target_selector.label.strip().casefold()) not in labels:
        (closest_label,) = difflib.get_close_matches(label, labels, n=1, cutoff=0)
        raise LgflightError(
            f"the detector has no class {target_selector.label!r}; did you mean {closest_label!r}?"
        )
    return detector


@contextmanager
def open_detection_source(
    name: str,
    target_selector: Wanted,
    camera: CameraConfig,
    get_vehicle_time_s: Callable[[], float],
) -> Iterator[DetectionSource]:
    pixel, image_size = target_selector.pixel, (camera.width, camera.height)
    if pixel and not (0 <= pixel[0] < camera.width and 0 <= pixel[1] < camera.height):
        raise LgflightError(
            f"the pixel {pixel[0]:g},{pixel[1]:g} is outside the camera's "
            f"{camera.width} x {camera.height}"
        )
    if name.lower().startswith(_EXTERNAL_DETECTOR_SCHEME):
        with start_detection_receiver(name, get_vehicle_time_s, image_size) as source:
            yield source
        return
    detector = load_detector(name, target_selector)
    with (
        open_camera_reader(camera, get_vehicle_time_s) as reader,
        start_detector(reader.get_latest, detector, image_size) as source,
    ):
        yield source


@contextmanager
def open_camera_passthrough(
    camera: CameraConfig, get_vehicle_time_s: Callable[[], float]
) -> Iterator[DetectionSource]:
    """Yield a source that carries the camera's images, and runs no detector on them."""
    with (
        open_camera_reader(camera, get_vehicle_time_s) as reader,
        start_detector(reader.get_latest, lambda _: (), None) as source,
    ):
        yield source


def _load_marker_detector(name: str | None) -> MarkerDetector:
    from lgflight.perception.vision.fiducial_detector import (
        DEFAULT_MARKER_FAMILIES,
        MarkerDetector,
        parse_marker_family,
    )

    family = name and parse_marker_family(name)
    if name and not family:
        raise LgflightError(
            f"the detector {name!r} is not a family of markers, such as 4x4_50 or "
            f"apriltag_36h11, nor an .onnx file or {_HUB_SCHEME}OWNER/MODEL"
        )
    return MarkerDetector([family] if family else DEFAULT_MARKER_FAMILIES)


def _load_onnx_detector(name: str) -> OnnxDetector:
    from lgflight.perception.vision.onnx_detector import OnnxDetector

    is_on_hub = name.lower().startswith(_HUB_SCHEME)
    return OnnxDetector(_download_model(name) if is_on_hub else Path(name))


def _download_model(url: str) -> Path:
    """Fetch a model from the Hugging Face hub or, with no network, from its local cache."""
    with require_extra("models"):
        from huggingface_hub import hf_hub_download
    from lgflight.perception.vision.onnx_detector import CONFIG_FILENAME, PREPROCESSOR_FILENAME

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    parts = url[len(_HUB_SCHEME) :].strip("/").split("/", 2)
    repository = "/".join(parts[:2])
    filename = parts[2] if len(parts) > 2 else _DEFAULT_HUB_FILENAME
    try:
        model_path = hf_hub_download(repository, filename)
    except (OSError, ValueError) as error:
        raise LgflightError(f"cannot get {filename} of {repository}: {error}") from None
    for config_filename in (CONFIG_FILENAME, PREPROCESSOR_FILENAME):
        with suppress(OSError):  # a YOLO model has neither
            hf_hub_download(repository, config_filename)
    return Path(model_path)
