"""lgflight gazebo-world"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from lgflight.cli import options
from lgflight.cli.output import print_result
from lgflight.core.errors import LgflightError


def gazebo_world(
    out: Annotated[Path, Argument(help="The SDF file to write.")],
    world: options.WorldOption = None,
    vehicle: options.VehicleOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Write a world with the vehicle in it, for a Gazebo and a PX4 that you start yourself."""
    from lgflight.sitl.gazebo import sdf
    from lgflight.vehicle.config import DEFAULT_VEHICLE, load_vehicle

    vehicle_config = load_vehicle(vehicle or DEFAULT_VEHICLE)
    name, text = sdf.build_world_sdf(world or sdf.DEFAULT_WORLD_PATH, vehicle_config, speed=1.0)
    if out.exists():
        raise LgflightError(f"{out}: already exists")
    out.write_text(text, encoding="utf-8")
    print_result({"file": str(out), "world": name, "model": sdf.VEHICLE_MODEL_NAME}, as_json)
