"""The `lgflight` command. Each subcommand imports what it needs, to keep start-up quick."""

import logging
import sys
from typing import Annotated

import typer

from lgflight.cli import (
    calibrate,
    dataset,
    demo,
    doctor,
    evaluate,
    fly,
    gazebo_world,
    observe,
    replay,
    report,
    sim,
    study,
    train,
    watch,
)
from lgflight.cli.output import print_warning
from lgflight.core.errors import LgflightError

app = typer.Typer(
    help="Train drone policies on a CPU, and fly them on PX4.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback(invoke_without_command=True)
def _print_version(
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    if version:
        from importlib import metadata

        print(metadata.version("lgflight"))
        raise typer.Exit


app.command()(demo.demo)
app.command()(train.train)
app.command()(dataset.dataset)
app.command()(study.study)
app.command("eval")(evaluate.evaluate)
app.command()(observe.observe)
app.command()(calibrate.calibrate)
app.command()(sim.sim)
app.command()(doctor.doctor)
app.command()(fly.fly)
app.command()(replay.replay)
app.command()(report.report)
app.command()(watch.watch)
app.command()(gazebo_world.gazebo_world)


def main() -> None:
    """Run the command. Report bad input as one line on standard error."""
    logging.basicConfig(format="lgflight: %(message)s")
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], standalone_mode=False))
    except LgflightError as error:
        message, exit_status = str(error), 1
    except FileExistsError as error:  # only mkdir raises it
        message, exit_status = f"{error.filename}: not a directory", 1
    except OSError as error:
        message, exit_status = (
            f"{error.filename}: {error.strerror}" if error.filename else str(error),
            1,
        )
    except MemoryError:
        message, exit_status = "out of memory", 1
    except SystemError as error:  # numba wraps a KeyboardInterrupt in this
        if not isinstance(error.__cause__, KeyboardInterrupt):
            raise
        sys.exit(130)
    except typer.TyperException as error:
        message, exit_status = error.format_message().replace("Value error, ", ""), 2
    print_warning(message)
    sys.exit(exit_status)
