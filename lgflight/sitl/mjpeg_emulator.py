"""Emulates a network camera: an MJPEG stream over HTTP, on loopback."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from urllib.parse import urlsplit

from PIL import Image

from lgflight.core.errors import LgflightError
from lgflight.core.records import Frame
from lgflight.vehicle.config import CameraConfig

_POLL_PERIOD_S = 0.002
_JPEG_QUALITY = 90
_PART_TEMPLATE = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n"


@contextmanager
def start_mjpeg_server(
    camera: CameraConfig, get_latest_frame: Callable[[], Frame | None]
) -> Iterator[None]:
    """Serve each new frame at `camera.source`."""
    stop_event = threading.Event()

    class StreamHandler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response_only(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            previous_frame = get_latest_frame()
            with suppress(OSError):
                while not stop_event.wait(_POLL_PERIOD_S):
                    if (frame := get_latest_frame()) and frame is not previous_frame:
                        previous_frame, jpeg = frame, BytesIO()
                        Image.fromarray(frame.pixels).save(jpeg, "JPEG", quality=_JPEG_QUALITY)
                        self.wfile.write(_PART_TEMPLATE % (jpeg.tell(), jpeg.getvalue()))

    try:
        source = urlsplit(camera.source or "")
        if (source.scheme, source.hostname) != ("http", "127.0.0.1") or not source.port:
            raise ValueError("camera.source is not http://127.0.0.1:PORT/")
        server = ThreadingHTTPServer(("127.0.0.1", source.port), StreamHandler)
    except (OSError, ValueError) as error:
        raise LgflightError(f"cannot stream the camera: {error}") from None
    with server:
        threading.Thread(target=server.serve_forever, name="camera", daemon=True).start()
        try:
            yield
        finally:
            stop_event.set()
            server.shutdown()
