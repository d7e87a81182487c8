"""lgflight calibrate"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lgflight.cli import options
from lgflight.cli.output import print_result


def calibrate(
    flight: Annotated[
        Path, Argument(help="An Offboard flight: its .mcap log, PX4's ULog, or a CSV.")
    ],
    check: Annotated[
        Path | None,
        Option(metavar="OTHER_FLIGHT", help="Measure the error on this validation flight."),
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Fit the dynamics model, and print the table for a vehicle file."""
    from lgflight.commands.calibrate import identify_dynamics

    result = identify_dynamics(flight, check)
    if as_json:
        summary = {
            "velocity_rms_m_s": round(result.velocity_rms_m_s, 4),
            "fitted_rms_m_s": round(result.fitted_rms_m_s, 4),
            "response": result.dynamics.model_dump(),
        }
        print_result(summary, as_json)
    else:
        flight_name = "validation flight" if check else "fitted flight"
        print(f"# Velocity error: {result.velocity_rms_m_s:.3f} m/s RMS, on the {flight_name}")
        print(result.to_toml())
