"""The dashboard's read-only HTTP server."""

import ipaddress
import json
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

from lgflight.core.errors import LgflightError

_REQUEST_TIMEOUT_S = 10
_SHUTDOWN_POLL_INTERVAL_S = 0.1


@contextmanager
def start_http_server(
    host: str, port: int, page_html: str, get_state: Callable[[], Any]
) -> Iterator[int]:
    """Serve `page_html` at `/`, and `get_state()` as JSON at `/state`. Yield the bound port."""

    class RequestHandler(BaseHTTPRequestHandler):
        timeout = _REQUEST_TIMEOUT_S

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if not _is_allowed_host(self.headers.get("Host", ""), host):
                self.send_error(HTTPStatus.FORBIDDEN, "use this computer's IP address or host name")
            elif path == "/":
                self._send_text("text/html", page_html)
            elif path == "/state":
                self._send_text("application/json", json.dumps(get_state()))
            else:
                self.send_error(HTTPStatus.NOT_FOUND)

        def log_message(self, *_: object, **__: object) -> None:
            """Disable the access log."""

        def _send_text(self, media_type: str, text: str) -> None:
            body = text.encode()
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", f"{media_type}; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Cache-Control", "no-store")
            with suppress(OSError):  # the client has disconnected
                self.end_headers()
                self.wfile.write(body)

    try:
        server = ThreadingHTTPServer((host, port), RequestHandler)
    except OSError as error:
        raise LgflightError(f"cannot serve on {host}:{port}: {error.strerror}") from None
    with server:
        threading.Thread(
            target=server.serve_forever, args=(_SHUTDOWN_POLL_INTERVAL_S,), daemon=True
        ).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def _is_allowed_host(host_header: str, bound_host: str) -> bool:
    """Return whether the Host header is an IP address or one of this computer's names.

    This prevents DNS rebinding, by which another website could read the vehicle's position.
    """
    own_name = socket.gethostname().lower()
    try:
        name = urlsplit(f"//{host_header}").hostname or ""
        if name not in ("localhost", bound_host.lower(), own_name, f"{own_name}.local"):
            ipaddress.ip_address(name)  # raises for any other name
    except ValueError:
        return False
    return True
