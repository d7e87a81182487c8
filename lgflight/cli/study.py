"""lgflight study"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lgflight.cli import options
from lgflight.cli.gc_freeze import freeze_gc_after_imports
from lgflight.cli.output import open_progress, print_result
from lgflight.core.errors import LgflightError, require_extra
from lgflight.core.files import find_config


def study(
    name: Annotated[
        str, Argument(metavar="NAME_OR_FILE", help="A study's file, or a shipped one.")
    ],
    out: Annotated[
        Path | None, Option(metavar="DIR", show_default="runs/NAME", help="For runs and results.")
    ] = None,
    scenarios: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="Score on this file instead of the suites. May be repeated."),
    ] = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="A Ray cluster: HOST:PORT, or auto.")
    ] = None,
    jobs: Annotated[
        int | None, Option(min=1, max=1024, show_default="the core count", help="Parallel runs.")
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Train and score a grid of presets and seeds. Run it again to resume."""
    if ray and jobs:
        raise LgflightError("--jobs is for this computer; a cluster uses all its cores")
    path = find_config("study", name)
    output_directory = out or Path("runs", path.stem)
    with require_extra("train"), open_progress("starting") as report:
        with freeze_gc_after_imports():
            from lgflight.training.study.runner import OUTPUT_FILE_NAMES, run_study

        tables = run_study(path, output_directory, ray, jobs, report, scenarios or ())
    files = {
        key: str(output_directory / file_name)
        for key, file_name in OUTPUT_FILE_NAMES.items()
        if (output_directory / file_name).exists()
    }
    if as_json:
        print_result(tables.to_dict() | files, as_json)
    else:
        print(tables.to_markdown())
        print_result(files, as_json)
