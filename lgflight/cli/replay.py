"""Argument parsing and output for `lgflight replay`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lgflight.cli import options
from lgflight.cli.output import open_progress, print_result, print_warning
from lgflight.tasks.registry import get_task

_LEGEND = "commands are forward, left and up in m/s, and the yaw rate in rad/s"
_COMMANDS_FORMAT = "recorded {recorded} {recorded_reasons}, replayed {replayed} {replayed_reasons}"
_INTERVAL_FORMAT = "{from_s:7.1f} to {to_s:.1f} s, most at {at_s:.1f}: " + _COMMANDS_FORMAT
_TICK_FORMAT = "{at_s:7.1f} s: " + _COMMANDS_FORMAT


def replay(
    log: Annotated[Path, Argument(help="A flight's .mcap file.")],
    policy: Annotated[
        Path | None,
        Option(
            metavar="FILE_OR_DIR",
            show_default="the log's own",
            help="Another bundle, a baseline, or `shipped`, to compare with.",
        ),
    ] = None,
    at: Annotated[
        float | None,
        Option(
            min=0,
            metavar="SECONDS",
            help="List each tick of the 2 s up to this time, as shown in the report.",
        ),
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Run the pilot on each tick of a recorded flight, and compare the commands."""
    with open_progress("reading", show_bar=False) as on_progress:
        from lgflight.commands.replay import PRECEDING_WINDOW_S, replay_log
        from lgflight.logs.reader import LogReader

        reader = LogReader(log)
        other_bundle = None
        if policy:
            other_bundle = get_task(reader.header.task).load_policy(policy, reader.vehicle)
        comparison = replay_log(
            reader, other_bundle, lambda time_s: on_progress(f"{time_s:.0f} s replayed", 0.0), at
        )
    intervals = [interval.to_dict() for interval in comparison.get_largest_intervals()]
    preceding_ticks = [tick.to_dict() for tick in comparison.preceding_ticks]
    if as_json:
        details = {"stretches": intervals, "lead_up": preceding_ticks, "causes": comparison.causes}
        print_result(comparison.get_metrics() | details, as_json)
    else:
        print_result(comparison.get_metrics(), as_json)
        if at is None:
            lines = [_INTERVAL_FORMAT.format(**interval) for interval in intervals]
        else:
            lines = [_TICK_FORMAT.format(**tick) for tick in preceding_ticks]
        if lines:
            print(_LEGEND, *lines, sep="\n")

    if at is not None and not preceding_ticks:
        print_warning(f"the log has no pilot step in the {PRECEDING_WINDOW_S:g} s up to {at:g} s")
    if comparison.causes:
        print_warning(f"the log's own policy gives other commands: {'; '.join(comparison.causes)}")
    elif comparison.missing_ticks:
        print_warning("the log is missing some ticks, so the ticks after them may differ")
