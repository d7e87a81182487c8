"""Results go to standard output; progress goes to standard error."""

import json
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from lgflight.core.signals import capture_stop_signals

ProgressCallback = Callable[[str, float], None]

_LINE_INTERVAL_S = 5.0


def print_result(result: Mapping[str, object], as_json: bool) -> None:
    if as_json:
        print(json.dumps(result))
        return
    width = max(map(len, result))
    for name, value in result.items():
        print(f"{name:<{width}}  {'-' if value is None else value}")


def print_warning(message: str) -> None:
    print("lgflight:", " ".join(message.split()), file=sys.stderr)


@contextmanager
def open_progress(initial_text: str, *, show_bar: bool = True) -> Iterator[ProgressCallback]:
    """Yield a callback that takes a status text and the fraction done. It raises after Ctrl-C."""
    with capture_stop_signals() as stop_event, _open_display(initial_text, show_bar) as display:

        def report_progress(text: str, fraction: float) -> None:
            if stop_event.is_set():
                raise KeyboardInterrupt
            display(text, fraction)

        yield report_progress


@contextmanager
def _open_display(initial_text: str, show_bar: bool) -> Iterator[ProgressCallback]:
    """Show one live line on a terminal, or else print a line every `_LINE_INTERVAL_S`."""
    if not sys.stderr.isatty():
        yield _make_line_printer()
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = BarColumn(20) if show_bar else SpinnerColumn(), TimeElapsedColumn()
    status = TextColumn("{task.description}", markup=False)
    console = Console(stderr=True)
    with Progress(
        *columns, status, console=console, transient=True, redirect_stdout=False
    ) as progress:
        task = progress.add_task(initial_text, total=1)
        yield lambda text, fraction: progress.update(task, description=text, completed=fraction)


def _make_line_printer() -> ProgressCallback:
    next_line_time_s = time.monotonic() + _LINE_INTERVAL_S / 5

    def report_progress(text: str, _fraction: float) -> None:
        nonlocal next_line_time_s
        if time.monotonic() >= next_line_time_s:
            next_line_time_s = time.monotonic() + _LINE_INTERVAL_S
            print(text, file=sys.stderr, flush=True)

    return report_progress
