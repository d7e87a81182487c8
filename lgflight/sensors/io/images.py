"""Reads images with Pillow, and videos with OpenCV."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from lgflight.core.array_types import Pixels
from lgflight.core.errors import LgflightError, require_extra
from lgflight.core.files import check_file
from lgflight.core.records import TICK_S, Frame

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mts")

_MAX_IMAGE_SIZE_MB = 200
_MAX_VIDEO_SIZE_MB = 100_000
_MAX_PIXEL_COUNT = 64_000_000


def is_image_or_video(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES + VIDEO_SUFFIXES


def read_frames(path: Path) -> Iterator[Frame]:
    """Yield the frames of a video, or an image as a single frame."""
    if path.suffix.lower() in IMAGE_SUFFIXES:
        yield Frame(0.0, _read_image(path))
        return
    check_file(path, _MAX_VIDEO_SIZE_MB)
    frame = None
    for frame in _read_video(path):
        yield frame
    if frame is None:
        raise LgflightError(f"{path}: damaged, or not a video")


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Open an image within the size limits. Decoding errors in the context become LgflightError."""
    check_file(path, _MAX_IMAGE_SIZE_MB)
    try:
        with Image.open(path) as image:
            _check_pixel_count(path, *image.size)
            yield image
    except Image.DecompressionBombError:
        raise _make_pixel_count_error(path) from None
    except OSError, ValueError, SyntaxError:
        raise LgflightError(f"{path}: damaged, or not an image") from None


def _read_image(path: Path) -> Pixels:
    with open_image(path) as image:
        upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith("I;16"):  # `convert` would clip 16-bit values, not scale them
            upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
        return np.asarray(upright.convert("RGB"))


def _read_video(path: Path) -> Iterator[Frame]:
    with require_extra("camera"):
        import cv2

    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # AV_LOG_QUIET
    capture = cv2.VideoCapture(str(path.resolve()), cv2.CAP_FFMPEG)
    try:
        _check_pixel_count(
            path, capture.get(cv2.CAP_PROP_FRAME_WIDTH), capture.get(cv2.CAP_PROP_FRAME_HEIGHT)
        )
        rate_hz = capture.get(cv2.CAP_PROP_FPS)
        for index in count():
            if (bgr_pixels := capture.read()[1]) is None:
                return
            time_s = index / rate_hz if rate_hz > 0 else index * TICK_S
            yield Frame(time_s, cv2.cvtColor(bgr_pixels, cv2.COLOR_BGR2RGB))
    finally:
        capture.release()


def _check_pixel_count(path: Path, width: float, height: float) -> None:
    if width * height > _MAX_PIXEL_COUNT:
        raise _make_pixel_count_error(path)


def _make_pixel_count_error(path: Path) -> LgflightError:
    return LgflightError(f"{path}: exceeds the limit of {_MAX_PIXEL_COUNT // 10**6} million pixels")
