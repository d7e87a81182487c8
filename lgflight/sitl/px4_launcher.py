"""Starts the user's PX4 SITL."""

import os
import secrets
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from lgflight.autopilot.mavlink.ground_truth import DEFAULT_HOME_POSITION
from lgflight.autopilot.mavlink.transport import Address
from lgflight.core.errors import LgflightError
from lgflight.sitl.child_process import start_child_process
from lgflight.sitl.parameters import PX4_DATA_DIRECTORY, load_sitl_parameters

_SIH_QUADROTOR_AIRFRAME = 10040
_INSTANCE_NUMBERS = range(20, 250)  # above those that a user would start manually


def find_px4() -> Path:
    """Return the directory that holds PX4's `bin/px4` and `etc`."""
    configured_path = os.environ.get("LGFLIGHT_PX4")
    if not configured_path:
        raise LgflightError("set LGFLIGHT_PX4 to the directory of a PX4 SITL build or install")
    root = Path(configured_path).expanduser().resolve()
    for directory in (root, root / "build" / "px4_sitl_default", root / "build" / "px4_sitl_sih"):
        if (directory / "bin" / "px4").is_file() and (directory / "etc" / "init.d-posix").is_dir():
            return directory
    raise LgflightError(
        f"LGFLIGHT_PX4 is {configured_path}, which holds no bin/px4 and etc/init.d-posix"
    )


@contextmanager
def start_px4_sitl(
    speed: float = 1.0,
    parameters: Mapping[str, float] | None = None,
    working_directory: Path | None = None,
    environment_overrides: Mapping[str, object] | None = None,
    *,
    extra_links: Sequence[Address] = (),
) -> Iterator[str]:
    """Start PX4 with a maximum real-time factor of `speed`, and yield the URL to connect to.

    PX4 writes its files to `working_directory`, or else to a temporary directory. Its environment
    selects SIH and a loopback UDP link, unless `environment_overrides` changes that. It also opens
    a MAVLink link to each address in `extra_links`.
    """
    px4_directory = find_px4()
    companion_port, *px4_ports = find_free_ports(2 + len(extra_links))
    link_options = (
        f"-r 4000000 -u {px4_port} -t {socket.gethostbyname(host)} -o {port}"
        for px4_port, (host, port) in zip(
            px4_ports, [("127.0.0.1", companion_port), *extra_links], strict=True
        )
    )
    environment = {
        **{name: value for name, value in os.environ.items() if not name.startswith("PX4_")},
        "PATH": os.pathsep.join((str(PX4_DATA_DIRECTORY), os.environ.get("PATH", os.defpath))),
        "LGFLIGHT_MAVLINK": ",".join(link_options),
        "PX4_SYS_AUTOSTART": _SIH_QUADROTOR_AIRFRAME,
        "PX4_SIM_SPEED_FACTOR": speed,
        **dict(
            zip(
                ("PX4_HOME_LAT", "PX4_HOME_LON", "PX4_HOME_ALT"), DEFAULT_HOME_POSITION, strict=True
            )
        ),
        **{
            f"PX4_PARAM_{name}": value
            for name, value in load_sitl_parameters(speed, parameters).items()
        },
        **(environment_overrides or {}),
    }
    instance = _choose_free_instance()
    with TemporaryDirectory(prefix="lgflight-px4-") as temporary_directory, ExitStack() as cleanup:
        for path in _get_instance_paths(instance):
            cleanup.callback(path.unlink, missing_ok=True)
        directory = working_directory or Path(temporary_directory)
        command = [
            px4_directory / "bin" / "px4",
            "-d",
            "-i",
            instance,
            "-w",
            directory,
            px4_directory / "etc",
        ]
        with start_child_process(command, environment, directory / "console.txt") as process:
            try:
                yield f"udpin://127.0.0.1:{companion_port}"
            except LgflightError as error:
                last_line = (process.read_output_lines() or ["none"])[-1]
                raise type(error)(f"{error} (PX4's last line: {last_line})") from None


def find_free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)) for _ in range(count)]
        for probe in probes:
            probe.bind(("127.0.0.1", 0))
        return [probe.getsockname()[1] for probe in probes]


def _choose_free_instance() -> int:
    free = [number for number in _INSTANCE_NUMBERS if not _get_instance_paths(number)[0].exists()]
    return secrets.choice(free or _INSTANCE_NUMBERS)


def _get_instance_paths(instance: int) -> tuple[Path, Path]:
    return Path(f"/tmp/px4_lock-{instance}"), Path(f"/tmp/px4-sock-{instance}")
