import os
import shutil
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import cv2
import numpy as np
import pytest

from lgflight.core.errors import LgflightError
from lgflight.sensors.camera.reader import open_camera_reader
from lgflight.vehicle.config import CameraConfig
from tests.support.sitl_harness import wait_until


@contextmanager
def start_mjpeg_server(frames_per_connection):
    """Serve JPEGs whose red value is the frame index. Yields the URL and the red values sent."""
    red_values = []

    class MjpegHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            with suppress(OSError):
                for _ in range(frames_per_connection):
                    red_values.append(min(len(red_values), 255))
                    bgr_pixels = np.full((48, 64, 3), (0, 0, red_values[-1]), np.uint8)
                    jpeg = cv2.imencode(".jpg", bgr_pixels)[1].tobytes()
                    header = "--frame\r\nContent-Type: image/jpeg\r\n"
                    header += f"Content-Length: {len(jpeg)}\r\n\r\n"
                    self.wfile.write(header.encode() + jpeg + b"\r\n")

    with ThreadingHTTPServer(("127.0.0.1", 0), MjpegHandler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/", red_values
        finally:
            server.shutdown()


def test_slow_consumer_gets_latest_frame_across_reconnection():
    with (
        start_mjpeg_server(frames_per_connection=40) as (url, red_values),
        open_camera_reader(CameraConfig(source=url), time.monotonic) as reader,
    ):
        wait_until(reader.get_latest, "a frame")
        wait_until(lambda: reader.get_counters()["frames"] >= 70, "a second connection")
        red, green, _ = reader.get_latest().pixels.mean(axis=(0, 1))
        assert 66 <= red <= red_values[-1] + 2
        assert green < 3
        assert reader.get_counters()["dropped_frames"] > 60


@pytest.mark.skipif(not shutil.which("gst-launch-1.0"), reason="GStreamer is not installed")
def test_gstreamer_pipeline_gives_rgb_frames_of_configured_size():
    pipeline = "videotestsrc pattern=red is-live=true ! queue"
    camera = CameraConfig(source=pipeline, width=70, height=50)
    with open_camera_reader(camera, time.monotonic) as reader:
        wait_until(lambda: reader.get_counters()["frames"] > 3, "frames")
        expected_pixels = np.full((50, 70, 3), (255, 0, 0))
        np.testing.assert_allclose(reader.get_latest().pixels, expected_pixels, atol=3)


def test_stalled_gstreamer_process_is_killed_on_exit(tmp_path, monkeypatch):
    """The stub writes its process ID to a file and one RGBx frame to stdout, and then blocks."""
    stub_path, pid_path = tmp_path / "gst-launch-1.0", tmp_path / "pid"
    stub_path.write_text(
        f"#!{sys.executable}\n"
        "import os, pathlib, signal\n"
        f"pathlib.Path({str(pid_path)!r}).write_text(str(os.getpid()))\n"
        "os.write(1, bytes([1, 2, 3, 0]) * 16 * 20)\n"
        "signal.pause()\n"
    )
    stub_path.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    camera = CameraConfig(source="videotestsrc ! queue", width=20, height=16)
    with open_camera_reader(camera, time.monotonic) as reader:
        wait_until(reader.get_latest, "a frame")
    np.testing.assert_array_equal(reader.get_latest().pixels, np.full((16, 20, 3), (1, 2, 3)))
    wait_until(lambda: not Path("/proc", pid_path.read_text()).exists(), "the process to exit")


def test_unrecognized_source_is_rejected():
    with (
        pytest.raises(LgflightError, match="must be"),
        open_camera_reader(CameraConfig(source="0"), time.monotonic),
    ):
        pytest.fail("the source was opened")
