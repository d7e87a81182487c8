import threading

from lgflight.runtime.console import open_nonblocking_output
from tests.support.sitl_harness import wait_until


def test_blocked_or_failing_output_does_not_affect_the_caller():
    written_lines, output_unblocked = [], threading.Event()

    def write_line(text):
        output_unblocked.wait()
        written_lines.append(text)
        raise OSError

    with open_nonblocking_output(write_line) as queue_line:
        for index in range(1000):
            queue_line(str(index))
        output_unblocked.set()
        wait_until(lambda: len(written_lines) >= 100, "the queued lines")
    assert written_lines[:100] == list(map(str, range(100)))
