"""Sources of detections on a background thread: a local detector, or a UDP receiver."""

import ipaddress
import json
import logging
import socket
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from lgflight.core.array_types import Pixels
from lgflight.core.errors import LgflightError
from lgflight.core.records import Detection, Detections, Frame
from lgflight.core.schema import NonNegative, Schema
from lgflight.sensors.driver import MAX_DATAGRAM_BYTES
from lgflight.sensors.latest_value import LatestValueReader

Detector = Callable[[Pixels], tuple[Detection, ...]]

_POLL_INTERVAL_S = 0.002
_RECEIVE_TIMEOUT_S = 0.05
_JOIN_TIMEOUT_S = 5.0

_logger = logging.getLogger(__name__)


class DetectionSource(LatestValueReader[Detections]):
    """Keeps the detections of the latest image. The counter `pictures` counts processed images."""

    def __init__(self) -> None:
        super().__init__("pictures", "detector_errors")
        self.first_error: str | None = None

    def start(self, read: Callable[[], Detections | None]) -> AbstractContextManager[Self]:
        """Poll `read`, which returns None if there is no new image, until the context exits."""
        return self._start_polling(partial(self._poll, read), "detector", _JOIN_TIMEOUT_S)

    def _poll(self, read: Callable[[], Detections | None]) -> None:
        try:
            detections = read()
        except Exception as error:  # the latest detections become stale, so the vehicle holds
            if not self.first_error:
                self.first_error = str(error)
                _logger.warning("the detector failed: %s", error)
            self._counters["detector_errors"] += 1
            return
        if detections is None:
            self._stop_event.wait(_POLL_INTERVAL_S)
        else:
            self._latest = detections
            self._counters["pictures"] += 1


def start_detector(
    get_latest_frame: Callable[[], Frame | None],
    detect: Detector,
    image_size: tuple[int, int] | None,
) -> AbstractContextManager[DetectionSource]:
    """Run `detect` on the latest frame until the context exits. A slow detector skips frames.

    `image_size` is the camera model's width and height. A frame of another size is an error.
    """
    previous_frame: Frame | None = None

    def detect_in_latest_frame() -> Detections | None:
        nonlocal previous_frame
        frame = get_latest_frame()
        if frame is None or frame is previous_frame:
            return None
        previous_frame = frame
        height, width, _ = frame.pixels.shape
        if image_size and (width, height) != image_size:
            raise ValueError(
                f"the camera's frames are {width} x {height}; "
                f"expected {image_size[0]} x {image_size[1]}"
            )
        return Detections(frame.time_s, detect(frame.pixels), frame)

    return DetectionSource().start(detect_in_latest_frame)


class _ReceivedDetection(Schema):
    pixel: tuple[float, float] | None = None  # column, row
    box: tuple[float, float, float, float] | None = None  # left, top, right, bottom
    label: str = ""
    marker: int | None = None
    score: float = 1.0

    @model_validator(mode="after")
    def _check_pixel_or_box(self) -> Self:
        if (self.pixel is None) == (self.box is None):
            raise ValueError("exactly one of pixel and box must be set")
        return self

    def to_detection(self, image_size: tuple[int, int]) -> Detection:
        """Convert, or raise ValueError if the coordinates are normalised or outside the image."""
        column, row = self.pixel or (0.0, 0.0)
        left, top, right, bottom = self.box or (column, row, column, row)
        column, row = (left + right) / 2, (top + bottom) / 2
        width, height = image_size
        is_normalized = max(right, bottom) <= 1
        if is_normalized or not (-1 <= column <= width and -1 <= row <= height):
            raise ValueError(
                f"{self.box or self.pixel} is not in pixels of a {width} x {height} image"
            )
        return Detection(
            column, row, right - left, bottom - top, self.label, self.marker, self.score
        )


class _DetectionDatagram(Schema):
    age_s: Annotated[NonNegative, Field(le=60)]  # since the image was captured
    detections: tuple[_ReceivedDetection, ...]


@contextmanager
def start_detection_receiver(
    url: str, clock: Callable[[], float], image_size: tuple[int, int]
) -> Iterator[DetectionSource]:
    """Receive one JSON datagram per image from another process on this host.

    `clock` returns the vehicle's time, and `image_size` is the camera's width and height.
    """
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        try:
            receiver.bind(_parse_loopback_address(url))
        except OSError as error:
            raise LgflightError(f"cannot listen for detections on {url}: {error}") from None
        receiver.settimeout(_RECEIVE_TIMEOUT_S)

        def receive_detections() -> Detections | None:
            try:
                payload = receiver.recv(MAX_DATAGRAM_BYTES)
            except TimeoutError:
                return None
            datagram = _DetectionDatagram.parse(json.loads(payload), "a datagram")
            return Detections(
                clock() - datagram.age_s,
                tuple(detection.to_detection(image_size) for detection in datagram.detections),
            )

        with DetectionSource().start(receive_detections) as source:
            yield source


def _parse_loopback_address(url: str) -> tuple[str, int]:
    """Return the host and port. Only loopback is allowed, since detections steer the vehicle."""
    with suppress(ValueError):
        parts = urlsplit(url)
        host = "127.0.0.1" if parts.hostname in (None, "localhost") else str(parts.hostname)
        if ipaddress.IPv4Address(host).is_loopback and parts.port:
            return host, parts.port
    raise LgflightError(
        f"{url}: detections are accepted only from this computer; use udp://127.0.0.1:PORT"
    )
