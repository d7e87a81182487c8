"""Argument parsing and output for `lgflight report`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from lgflight.cli import options
from lgflight.cli.output import open_progress, print_warning


def report(
    logs: Annotated[
        list[Path], Argument(metavar="LOG...", help=".mcap logs, directories of logs, or ULogs.")
    ],
    ulogs: Annotated[
        list[Path] | None,
        Option("--ulog", metavar="FILE", help="PX4's ULog of one of the flights. May be repeated."),
    ] = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="FILE_OR_DIR",
            show_default="beside the first log",
            help="Where to write the page.",
        ),
    ] = None,
    csv: Annotated[
        Path | None, Option(metavar="FILE", help="Also write one row for each tick.")
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Diagnose recorded flights, and write an HTML report that works offline."""
    with open_progress("reading") as on_progress:
        from lgflight.commands.report import read_report_set
        from lgflight.reporting.diagnostics import compute_diagnostics
        from lgflight.reporting.metrics import compute_flight_metrics

        report_set = read_report_set(logs, ulogs or (), on_progress)
        if csv:
            report_set.write_csv(csv)
        page_path = report_set.write_html(out)
    for error in report_set.read_errors:
        print_warning(f"skipped {error}")
    flights = [
        compute_flight_metrics(table)
        | {"findings": [diagnostic.to_dict() for diagnostic in compute_diagnostics(table)]}
        for table in report_set.flight_tables
    ]
    if as_json:
        result = {"report": str(page_path), "flights": flights, "unread": report_set.read_errors}
        print(json.dumps(result))
        return
    for flight in flights:
        _print_flight(flight)
    print(f"wrote {page_path}")


def _print_flight(flight: dict[str, Any]) -> None:
    summary = "; ".join((f"{flight['duration_s'] or 0:.1f} s", *flight.get("notes", ())))
    print(f"{flight['log']}: {_remove_unprintable(summary)}")
    for finding in flight["findings"] or [{"time_s": None, "text": "Nothing went wrong."}]:
        time_text = "" if finding["time_s"] is None else f"{finding['time_s']:.1f} s"
        print(f"{time_text:>10}  {_remove_unprintable(finding['text'])}")


def _remove_unprintable(text: str) -> str:
    """Remove control characters, so that text from a log cannot send terminal escape codes."""
    return "".join(filter(str.isprintable, text))
