"""Argument parsing and output for `lgflight watch`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lgflight.cli import options
from lgflight.cli.output import print_result
from lgflight.core.errors import LgflightError
from lgflight.core.signals import capture_stop_signals


def watch(
    log_path: Annotated[
        Path | None,
        Argument(
            metavar="[LOG_OR_DIR]",
            show_default="runs, if there is no broker",
            help="Watch a flight on this computer, by its log.",
        ),
    ] = None,
    mqtt: options.MqttOption = None,
    vehicle: Annotated[
        str | None, Option(metavar="FILE_OR_NAME", help="Use the broker in this vehicle file.")
    ] = None,
    host: Annotated[str, Option(help="0.0.0.0 lets anyone on the network see it.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65_535, help="0 selects a free port.")] = 8765,
    as_json: options.JsonOption = False,
) -> None:
    """Serve a live dashboard of one or more vehicles, until Ctrl-C."""
    if log_path and mqtt:
        raise LgflightError("give either LOG_OR_DIR or --mqtt, not both")
    with capture_stop_signals() as stop_event:
        from lgflight.commands.watch import serve_dashboard
        from lgflight.vehicle.config import DEFAULT_VEHICLE, load_vehicle

        def print_url(url: str) -> None:
            print_result({"url": url}, as_json)
            sys.stdout.flush()

        mqtt_config = load_vehicle(vehicle or DEFAULT_VEHICLE).linked_to(None, mqtt).mqtt
        serve_dashboard(log_path, mqtt_config, host, port, stop_event, print_url)
