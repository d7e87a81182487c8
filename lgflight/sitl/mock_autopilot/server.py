"""Serves the mock autopilot over loopback UDP, in real time or in lockstep."""

import math
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager

from lgflight.autopilot.mavlink.transport import Address, UdpPort
from lgflight.core.clock import LockstepClock
from lgflight.core.records import STOP
from lgflight.sitl.mock_autopilot.link import MockLink
from lgflight.sitl.mock_autopilot.modes import MockAutopilot
from lgflight.sitl.parameters import load_sitl_parameters
from lgflight.vehicle.dynamics import DYNAMICS_STEP_S, DynamicsParams

_DEFAULT_PARAMETERS = {
    "COM_RCL_EXCEPT": 0,
    "MAN_OVERRIDE_SPD": 1.0,
    "COM_LOW_BAT_ACT": 3,
    "COM_RC_IN_MODE": 3,
    "NAV_RCL_ACT": 2,
    "MAV_0_FORWARD": 1,
    "MAV_1_FORWARD": 1,
}


@contextmanager
def start_mock_autopilot(
    dynamics: DynamicsParams,
    real_time_factor: float = 1.0,
    parameters: Mapping[str, float] | None = None,
    *,
    extra_links: Sequence[Address] = (),
) -> Iterator[str]:
    """Run on a thread that, like PX4, never waits for its clients. Yield the URL to connect to.

    It also sends to, and answers, each of `extra_links`.
    """
    sitl_parameters = load_sitl_parameters(real_time_factor, parameters)
    stop_event = threading.Event()

    def run_server() -> None:
        next_step_s = time.monotonic()
        while not stop_event.wait(max(next_step_s - time.monotonic(), 0)):
            # After a stall its clock slips, as PX4's does, instead of racing to catch up.
            next_step_s = max(next_step_s + DYNAMICS_STEP_S / real_time_factor, time.monotonic())
            server.step()

    with _open_server(dynamics, sitl_parameters, extra_links) as server:
        thread = threading.Thread(target=run_server, name="mock autopilot", daemon=True)
        thread.start()
        try:
            yield server.url
        finally:
            stop_event.set()
            thread.join()


def make_lockstep_clock(max_real_time_factor: float = math.inf) -> LockstepClock:
    return LockstepClock(DYNAMICS_STEP_S, max_real_time_factor)


@contextmanager
def start_lockstep_autopilot(
    dynamics: DynamicsParams,
    clock: LockstepClock,
    parameters: Mapping[str, float] | None = None,
    *,
    extra_links: Sequence[Address] = (),
) -> Iterator[str]:
    """Like `start_mock_autopilot`, but advance only with `clock`, which the clients must share."""
    is_running = True

    def poll(_timeout_s: float) -> bool:
        if is_running:
            server.receive_messages()
        return is_running

    with _open_server(dynamics, load_sitl_parameters(1.0, parameters), extra_links) as server:
        clock.start_worker("mock autopilot", poll)
        clock.step_callbacks.append(server.step)
        try:
            yield server.url
        finally:
            is_running = False
            clock.step_callbacks.remove(server.step)


class _Server:
    def __init__(self, autopilot: MockAutopilot, ports: Sequence[UdpPort]) -> None:
        self.url = f"udpout://127.0.0.1:{ports[0].local_port}"
        self._autopilot = autopilot
        self._ports = ports
        self._links = [MockLink(autopilot, port, self._forward_frame) for port in ports]
        self._step_count = 0

    def receive_messages(self) -> None:
        for link in self._links:
            link.receive_messages()

    def step(self) -> None:
        self.receive_messages()
        self._autopilot.step()
        self._step_count += 1
        for link in self._links:
            link.send_streams(self._step_count)

    def _forward_frame(self, frame: bytes, source_port: UdpPort) -> None:
        for port in self._ports:
            if port is not source_port:
                port.write(frame)


@contextmanager
def _open_server(
    dynamics: DynamicsParams, parameters: Mapping[str, float], extra_links: Sequence[Address]
) -> Iterator[_Server]:
    _warm_up(dynamics)
    urls = ["udpin://127.0.0.1:0", *(f"udpout://{host}:{port}" for host, port in extra_links)]
    with ExitStack() as stack:
        ports = [stack.enter_context(closing(UdpPort(url))) for url in urls]
        yield _Server(MockAutopilot(dynamics, {**_DEFAULT_PARAMETERS, **parameters}), ports)


def _warm_up(dynamics: DynamicsParams) -> None:
    autopilot = MockAutopilot(dynamics, {})
    autopilot.set_armed(True)
    autopilot.receive_setpoint(STOP)
    autopilot.step()
    autopilot.get_true_state()
