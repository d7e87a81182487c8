"""The PX4 parameters that simulated flights use."""

import tomllib
from collections.abc import Mapping

from lgflight.core.files import DATA_DIRECTORY

PX4_DATA_DIRECTORY = DATA_DIRECTORY / "sitl" / "px4"


def load_sitl_parameters(
    speed: float, overrides: Mapping[str, float] | None = None
) -> dict[str, float]:
    """Scale the Offboard loss timeout by `speed`, so that it is one second of wall time."""
    defaults = tomllib.loads((PX4_DATA_DIRECTORY / "parameters.toml").read_text(encoding="utf-8"))
    return {**defaults, "COM_OF_LOSS_T": float(speed), **(overrides or {})}
