"""The software and machine that a log records in `LogHeader.versions`. A replay depends on them."""

import platform
from collections.abc import Mapping
from importlib import metadata

from lgflight.control.pilot import PILOT_REVISION

_PACKAGE_NAMES = ("lgflight", "numpy", "numba")
_PILOT_REVISION_KEY = "pilot_revision"
_DEFAULT_PILOT_REVISION = "1"  # of a log that records none


def get_current_versions() -> dict[str, str]:
    return {
        **{name: metadata.version(name) for name in _PACKAGE_NAMES},
        _PILOT_REVISION_KEY: str(PILOT_REVISION),
        "python": platform.python_version(),
        "machine": platform.machine(),
    }


def describe_version_changes(recorded_versions: Mapping[str, str]) -> list[str]:
    """Return one line for each recorded version that differs from this program's."""
    recorded = {_PILOT_REVISION_KEY: _DEFAULT_PILOT_REVISION, **recorded_versions}
    current = get_current_versions()
    return [
        f"{name} is {version!r} in the log and {current[name]!r} here"
        for name, version in recorded.items()
        if name in current and version != current[name]
    ]
