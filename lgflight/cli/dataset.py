"""lgflight dataset"""

from pathlib import Path
from typing import Annotated

from typer import Option

from lgflight.cli import options
from lgflight.cli.output import open_progress, print_result
from lgflight.core.enums import Backend
from lgflight.tasks.registry import get_task


def dataset(
    out: Annotated[Path, Option(metavar="DIR", help="A new directory for the images and labels.")],
    maps: Annotated[int, Option(min=1, help="The number of corridors.")] = 500,
    each: Annotated[int, Option(min=1, max=1000, help="Images per corridor.")] = 20,
    held_out: Annotated[
        bool, Option("--held-out", help="Use the textures reserved for evaluation.")
    ] = False,
    seed: options.SeedOption = 0,
    vehicle: options.VehicleOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Render labelled images of corridors, to train a segmenter."""
    with open_progress("starting; the first run also compiles") as report_progress:
        from lgflight.tasks.corridor.dataset import write_dataset

        vehicle_config = options.load_vehicle_option(vehicle, Backend.FAST, get_task("corridor"))

        def on_map_done(map_count: int) -> None:
            report_progress(f"{map_count} of {maps} maps", map_count / maps)

        write_dataset(out, vehicle_config, maps, each, seed, held_out, on_map_done)
    print_result({"folder": str(out), "maps": maps, "pictures": maps * each}, as_json)
