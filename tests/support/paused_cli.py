"""Pauses the CLI at a chosen call, so that a test can signal it there without a race."""

import itertools
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pkgutil import resolve_name

from lgflight.cli.main import main


@contextmanager
def start_paused_cli(function_path, call_count, *arguments):
    """Run `lgflight *arguments`, and yield the process once it has stopped itself.

    It stops after `call_count` calls of `function_path`, such as `package.module:Class.method`.
    """
    command = [sys.executable, "-P", __file__, function_path, *map(str, (call_count, *arguments))]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        try:
            status = os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            assert status.si_code == os.CLD_STOPPED, process.stderr.read().decode()
            yield process
        finally:
            process.kill()


def signal_and_wait(process, signal_number):
    """Signal a paused process, let it continue, and return its standard error once it exits."""
    process.send_signal(signal_number)
    process.send_signal(signal.SIGCONT)
    return process.communicate(timeout=300)[1].decode()


def _run_cli_with_pause(function_path, call_count):
    module_name, _, qualified_name = function_path.partition(":")
    owner_name, _, function_name = qualified_name.rpartition(".")
    owner = resolve_name(f"{module_name}:{owner_name}")
    function, call_numbers = getattr(owner, function_name), itertools.count(1)

    def call_and_pause(*arguments, **keywords):
        result = function(*arguments, **keywords)
        if next(call_numbers) == call_count:
            signal.raise_signal(signal.SIGSTOP)
        return result

    setattr(owner, function_name, call_and_pause)
    main()


if __name__ == "__main__":
    _run_cli_with_pause(sys.argv.pop(1), int(sys.argv.pop(1)))
