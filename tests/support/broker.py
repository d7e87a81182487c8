"""A real Mosquitto broker on loopback, for tests and benchmarks."""

import os
import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.support.sitl_harness import wait_until

MOSQUITTO_PATH = shutil.which("mosquitto", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")


@contextmanager
def start_mosquitto(
    config_directory: Path, port: int, settings: str = "allow_anonymous true"
) -> Iterator[None]:
    """Run a broker with these configuration lines. It is killed on exit, to simulate a crash."""
    assert MOSQUITTO_PATH
    lines = [f"listener {port} 127.0.0.1", settings]
    if os.geteuid() == 0:
        lines.insert(0, "user root")  # after dropping privileges, it could not read the directory
    config_path = config_directory / "mosquitto.conf"
    config_path.write_text("\n".join(lines) + "\n")

    def is_listening() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = [MOSQUITTO_PATH, "-c", str(config_path)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(is_listening, "the broker to listen")
            yield
        finally:
            process.kill()


def find_free_tcp_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])
