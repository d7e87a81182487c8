"""Gazebo's topics and services, reached through `bridge_process.py` in another interpreter."""

import json
import socket
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from lgflight.core.errors import LgflightError
from lgflight.sitl.gazebo.discovery import find_gazebo

MessageFields = dict[str, Any]  # a protobuf message as JSON, where a field that is zero is left out
Listener = Callable[[MessageFields, bytes], None]  # also takes the message's raw `data`

_BRIDGE_SCRIPT = Path(__file__).with_name("bridge_process.py")
_REQUEST_TIMEOUT_S = 10.0


class GazeboTransport:
    """A message type is named by its file and its class, such as `pose_v.Pose_V`."""

    def __init__(self, request_connection: Connection, subscription_connection: Connection) -> None:
        self._request_connection, self._subscription_connection = (
            request_connection,
            subscription_connection,
        )
        self._listeners: dict[str, Listener] = {}

    def list_topics(self) -> list[str]:
        return list(self._call("list_topics"))

    def request(self, service: str, message_type: str, **fields: Any) -> None:
        if not self._call(
            "request", service, message_type, fields, round(_REQUEST_TIMEOUT_S * 1000)
        ):
            raise LgflightError(f"the Gazebo service {service} failed or timed out")

    def subscribe(
        self, topic: str, message_type: str, field_names: list[str], listener: Listener
    ) -> None:
        """Call `listener` on the reader thread with the `field_names` of each message."""
        self._listeners[topic] = listener
        with _convert_bridge_errors():
            self._subscription_connection.send_bytes(
                json.dumps(["subscribe", topic, message_type, field_names]).encode()
            )

    def _call(self, *call: object) -> Any:
        with _convert_bridge_errors():
            self._request_connection.send_bytes(json.dumps(call).encode())
            if not self._request_connection.poll(2 * _REQUEST_TIMEOUT_S):
                raise TimeoutError
            return json.loads(self._request_connection.recv_bytes())

    def dispatch_messages(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                topic, fields = json.loads(self._subscription_connection.recv_bytes())
                self._listeners[topic](fields, self._subscription_connection.recv_bytes())


@contextmanager
def open_transport(environment: Mapping[str, str]) -> Iterator[GazeboTransport]:
    """Connect to the Gazebo selected by GZ_PARTITION and GZ_IP in `environment`."""
    # Two processes, since the bindings hold the GIL while they wait for a response, which would
    # block a subscriber in the same process.
    with (
        _start_bridge(environment) as (request_connection, _),
        _start_bridge(environment) as (subscription_connection, process),
    ):
        transport = GazeboTransport(request_connection, subscription_connection)
        reader = threading.Thread(target=transport.dispatch_messages, name="gazebo", daemon=True)
        reader.start()
        try:
            yield transport
        finally:
            process.kill()
            reader.join()


@contextmanager
def _start_bridge(
    environment: Mapping[str, str],
) -> Iterator[tuple[Connection, subprocess.Popen[bytes]]]:
    """Start a bridge process. It exits when its socket closes, however lgflight exits."""
    gazebo = find_gazebo()
    parent_socket, child_socket = socket.socketpair()
    with child_socket:
        process = subprocess.Popen(
            [gazebo.python, _BRIDGE_SCRIPT, str(child_socket.fileno()), *gazebo.modules],
            pass_fds=[child_socket.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=environment,
            start_new_session=True,  # so that it does not receive lgflight's Ctrl-C
        )
    with process, Connection(parent_socket.detach()) as connection:
        try:
            yield connection, process
        finally:
            process.kill()


@contextmanager
def _convert_bridge_errors() -> Iterator[None]:
    try:
        yield
    except EOFError, OSError:
        raise LgflightError("Gazebo's Python bindings stopped responding") from None
