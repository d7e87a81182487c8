"""Finds the user's Gazebo, and an interpreter that has its Python bindings."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from lgflight.core.errors import LgflightError

# The modules for transport and for messages, by the major version of gz-sim.
_BINDING_MODULES = {
    8: ("gz.transport13", "gz.msgs10"),  # Harmonic
    9: ("gz.transport14", "gz.msgs11"),  # Ionic
    10: ("gz.transport", "gz.msgs"),  # Jetty
}
_COMMAND_TIMEOUT_S = 30.0


@dataclass(frozen=True, slots=True)
class GazeboInstallation:
    gz: Path
    version: str
    python: Path
    modules: tuple[str, str]


def find_gazebo() -> GazeboInstallation:
    return _find_installation(
        os.environ.get("PATH", os.defpath), os.environ.get("LGFLIGHT_GZ_PYTHON")
    )


@cache
def _find_installation(search_path: str, configured_python: str | None) -> GazeboInstallation:
    gz_path = shutil.which("gz", path=search_path)
    if not gz_path:
        raise LgflightError("Gazebo is missing: no `gz` is on the PATH; install Harmonic or Jetty")
    gz = Path(gz_path)
    succeeded, output_lines = _run_command(gz, "sim", "--versions")
    version = output_lines[0].strip() if output_lines else ""
    major = version.partition(".")[0]
    if not (succeeded and major.isdigit()):
        raise LgflightError(f"{gz} cannot run `gz sim`: {version or 'no output'}")
    if int(major) < min(_BINDING_MODULES):
        raise LgflightError(f"{gz} is gz-sim {version}; install Harmonic (8) or Jetty (10)")
    modules = _BINDING_MODULES[min(int(major), max(_BINDING_MODULES))]

    directories = [gz.parent, *map(Path, search_path.split(os.pathsep))]
    interpreters = (
        [Path(configured_python)]
        if configured_python
        else [directory / "python3" for directory in directories]
    )
    import_statement = f"import {modules[0]}, {modules[1]}.odometry_pb2"
    for python in dict.fromkeys(interpreters):
        if _run_command(python, "-c", import_statement)[0]:
            return GazeboInstallation(gz, version, python, modules)
    subject = (
        f"LGFLIGHT_GZ_PYTHON, {configured_python}, cannot"
        if configured_python
        else "no python3 can"
    )
    raise LgflightError(
        f"Gazebo's Python bindings are missing: {subject} import {' and '.join(modules)}; install "
        "them, and name their interpreter in LGFLIGHT_GZ_PYTHON if it is not on the PATH"
    )


def _run_command(*command: str | Path) -> tuple[bool, list[str]]:
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=_COMMAND_TIMEOUT_S)
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, [str(error)]
    return result.returncode == 0, (result.stdout or result.stderr).splitlines()
