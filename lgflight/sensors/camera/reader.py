"""Reads a camera on a background thread, through OpenCV or GStreamer."""

import math
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, closing
from functools import partial
from typing import Protocol, Self

import numpy as np

from lgflight.core.array_types import Pixels
from lgflight.core.errors import LgflightError, require_extra
from lgflight.core.records import Frame
from lgflight.sensors.latest_value import LatestValueReader
from lgflight.vehicle.config import CameraConfig

_GSTREAMER_EXECUTABLE = "gst-launch-1.0"
_RECONNECT_DELAY_S = 1.0
_STREAM_TIMEOUT_MS = 3000  # for opening a URL, and for each read
_JOIN_TIMEOUT_S = 2 * _STREAM_TIMEOUT_MS / 1000


class ImageSource(Protocol):
    def stream_images(self) -> Generator[Pixels]:
        """Open the camera, and yield RGB images until the stream ends or fails."""

    def interrupt(self) -> None:
        """Unblock `stream_images` from another thread, if possible."""


class CameraReader(LatestValueReader[Frame]):
    """Keeps the latest frame. Its `time_s` is its arrival time by `clock`, minus `latency_s`."""

    def __init__(self, clock: Callable[[], float], latency_s: float) -> None:
        super().__init__("frames", "dropped_frames")
        self._clock = clock
        self._latency_s = latency_s
        self._has_unread_frame = False

    def get_latest(self) -> Frame | None:
        self._has_unread_frame = False
        return super().get_latest()

    def start(self, source: ImageSource) -> AbstractContextManager[Self]:
        """Read `source` until the context exits, and reopen it whenever its stream ends."""
        read_stream = partial(self._read_stream, source)
        return self._start_polling(read_stream, "camera", _JOIN_TIMEOUT_S, source.interrupt)

    def _read_stream(self, source: ImageSource) -> None:
        with closing(source.stream_images()) as images:
            for pixels in images:
                self._counters.update(frames=1, dropped_frames=int(self._has_unread_frame))
                self._latest = Frame(self._clock() - self._latency_s, pixels)
                self._has_unread_frame = True
                if self._stop_event.is_set():
                    return
        self._stop_event.wait(_RECONNECT_DELAY_S)


def open_camera_reader(
    camera: CameraConfig, clock: Callable[[], float]
) -> AbstractContextManager[CameraReader]:
    """Read `camera.source` until the context exits. `clock` returns the vehicle's time."""
    return CameraReader(clock, camera.latency_s).start(_make_image_source(camera))


def _make_image_source(camera: CameraConfig) -> ImageSource:
    source = camera.source or ""
    if " ! " in source:
        return _GstreamerSource(camera)
    if re.match(r"/dev/|\w+://", source):
        return _OpenCvSource(camera)
    # The value is omitted because it may contain a password.
    raise LgflightError("camera.source must be a /dev/video device, a URL or a GStreamer pipeline")


class _OpenCvSource:
    """A V4L2 device or a URL."""

    def __init__(self, camera: CameraConfig) -> None:
        with require_extra("camera"):
            import cv2  # noqa: F401
        self._camera = camera

    def stream_images(self) -> Generator[Pixels]:
        import cv2

        # OpenCV's log messages would show a password in the URL.
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        source = self._camera.source or ""
        if source.startswith("/dev/"):
            backend = cv2.CAP_V4L2
            properties = {
                cv2.CAP_PROP_FRAME_WIDTH: self._camera.width,
                cv2.CAP_PROP_FRAME_HEIGHT: self._camera.height,
            }
        else:
            backend = cv2.CAP_FFMPEG
            properties = {
                cv2.CAP_PROP_OPEN_TIMEOUT_MSEC: _STREAM_TIMEOUT_MS,
                cv2.CAP_PROP_READ_TIMEOUT_MSEC: _STREAM_TIMEOUT_MS,
                cv2.CAP_PROP_N_THREADS: 1,  # each additional decoder thread adds a frame of latency
            }
        parameters = [value for pair in properties.items() for value in pair]
        capture = cv2.VideoCapture(source, backend, parameters)
        try:
            while (bgr_pixels := capture.read()[1]) is not None:
                yield cv2.cvtColor(bgr_pixels, cv2.COLOR_BGR2RGB)
        finally:
            capture.release()

    def interrupt(self) -> None:
        """Do nothing: OpenCV's reads cannot be interrupted, but they time out."""


class _GstreamerSource:
    """A pipeline, run in a subprocess that writes raw frames to a pipe.

    OpenCV's wheels are built without GStreamer.
    """

    def __init__(self, camera: CameraConfig) -> None:
        if not shutil.which(_GSTREAMER_EXECUTABLE):
            raise LgflightError(
                f"camera.source is a GStreamer pipeline; install {_GSTREAMER_EXECUTABLE}"
            )
        caps = f"video/x-raw,format=RGBx,width={camera.width},height={camera.height}"
        self._pipeline = f"{camera.source} ! videoconvert ! videoscale ! {caps} ! fdsink sync=false"
        self._shape = camera.height, camera.width, 4  # 4 bytes per pixel avoid row padding
        self._process: subprocess.Popen[bytes] | None = None

    def stream_images(self) -> Generator[Pixels]:
        frame_bytes = math.prod(self._shape)
        try:
            command = [_GSTREAMER_EXECUTABLE, "-q", *shlex.split(self._pipeline)]
            process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        except ValueError:  # unbalanced quotes: like any invalid pipeline, it gives no frames
            return
        with process:
            self._process = process
            try:
                assert process.stdout
                while len(data := process.stdout.read(frame_bytes)) == frame_bytes:
                    yield np.frombuffer(data, np.uint8).reshape(self._shape)[..., :3]
            finally:
                process.kill()

    def interrupt(self) -> None:
        if self._process:
            self._process.kill()
