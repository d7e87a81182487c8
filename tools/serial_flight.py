"""Fly PX4 SITL over a pseudo-terminal that is paced at a real baud rate.

Usage: python tools/serial_flight.py BAUD [OPTIONS], with the options of `lgflight eval`.
"""

import os
import select
import subprocess
import sys
import threading
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from lgflight.sitl.px4_launcher import start_px4_sitl

_BITS_PER_BYTE = 10  # with the start and stop bits
_BURST_BYTES = 32  # the size of a UART's FIFO

DataFilter = Callable[[bytes], bytes]


@contextmanager
def open_pseudo_terminal() -> Iterator[tuple[int, str]]:
    """Yield its master descriptor, and the path of its device."""
    master_fd, slave_fd = os.openpty()
    tty.setraw(slave_fd)
    try:
        yield master_fd, os.ttyname(slave_fd)
    finally:
        os.close(master_fd)
        os.close(slave_fd)


@contextmanager
def open_serial_line(
    autopilot_fd: int, baud: int, modify_downlink: DataFilter = bytes
) -> Iterator[str]:
    """Yield the URL of a serial port that is bridged to `autopilot_fd`."""
    stop_event = threading.Event()
    with open_pseudo_terminal() as (companion_fd, device):
        directions = (
            (autopilot_fd, companion_fd, modify_downlink),
            (companion_fd, autopilot_fd, bytes),
        )
        threads = [
            threading.Thread(target=_forward_data, args=(*direction, baud, stop_event))
            for direction in directions
        ]
        for thread in threads:
            thread.start()
        try:
            yield f"serial://{device}:{baud}"
        finally:
            stop_event.set()
            for thread in threads:
                thread.join()


@contextmanager
def start_px4_on_serial(baud: int, modify_downlink: DataFilter = bytes) -> Iterator[str]:
    """PX4 opens its end as a serial port, so it fits its streams to `baud` as a board does."""
    with ExitStack() as stack:
        master_fd, device = stack.enter_context(open_pseudo_terminal())
        url = stack.enter_context(open_serial_line(master_fd, baud, modify_downlink))
        stack.enter_context(
            start_px4_sitl(environment_overrides={"LGFLIGHT_MAVLINK": f"-d {device} -b {baud}"})
        )
        yield url


def _forward_data(
    source_fd: int, sink_fd: int, modify: DataFilter, baud: int, stop_event: threading.Event
) -> None:
    os.set_blocking(sink_fd, False)
    idle_time_s = 0.0
    while not stop_event.is_set():
        if not select.select([source_fd], [], [], 0.05)[0]:
            continue
        with suppress(OSError):  # as on a wire, unread data is lost
            data, idle_time_s = modify(os.read(source_fd, 4096)), max(idle_time_s, time.monotonic())
            for offset in range(0, len(data), _BURST_BYTES):
                burst = data[offset : offset + _BURST_BYTES]
                idle_time_s += len(burst) * _BITS_PER_BYTE / baud
                time.sleep(max(idle_time_s - time.monotonic(), 0.0))
                os.write(sink_fd, burst)


def main() -> None:
    with start_px4_on_serial(int(sys.argv[1])) as url:
        arguments = ["eval", "navigate", "--backend", "px4", "--connect", url, *sys.argv[2:]]
        sys.exit(subprocess.run([sys.executable, "-m", "lgflight", *arguments]).returncode)


if __name__ == "__main__":
    main()
