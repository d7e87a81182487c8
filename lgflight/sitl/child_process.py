"""Starts subprocesses that are killed when lgflight exits, even by SIGKILL."""

import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

# Kills its process group when the program exits or standard input closes, which the kernel does
# however lgflight exits.
_SUPERVISOR_SCRIPT = 'exec 3<&0; (read -r _ <&3; kill -KILL 0) & "$@" </dev/null 3<&-; kill -KILL 0'
_ANSI_COLOR_PATTERN = re.compile(r"\x1b\[[0-9;]*m")


@dataclass(frozen=True, slots=True)
class ChildProcess:
    process: subprocess.Popen[bytes]
    console_log_path: Path

    @property
    def has_exited(self) -> bool:
        return self.process.poll() is not None

    def read_output_lines(self) -> list[str]:
        text = _ANSI_COLOR_PATTERN.sub("", self.console_log_path.read_text(errors="replace"))
        return text.strip().splitlines()


@contextmanager
def start_child_process(
    command: Sequence[object], environment: Mapping[str, object], console_log_path: Path
) -> Iterator[ChildProcess]:
    """Run `command` until the block exits, with its output written to `console_log_path`."""
    with (
        console_log_path.open("wb") as output,
        subprocess.Popen(
            ["sh", "-c", _SUPERVISOR_SCRIPT, "sh", *map(str, command)],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env={name: str(value) for name, value in environment.items()},
            start_new_session=True,
        ) as process,
    ):
        yield ChildProcess(process, console_log_path)
