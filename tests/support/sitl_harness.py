"""Runs `fly` against an emulated vehicle, with a fault proxy on each wire and a ground station.

`start_lockstep_harness` runs it in this process, over real sockets but on simulated time, so that
the computer's load changes nothing. `start_sitl_harness` runs it as a process, in real time.
"""

import asyncio
import io
import json
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import (
    AbstractContextManager,
    ExitStack,
    closing,
    contextmanager,
    redirect_stderr,
    redirect_stdout,
    suppress,
)
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple, Protocol
from unittest import mock

from lgflight.autopilot.mavlink.dialect import mavlink
from lgflight.autopilot.mavlink.ground_truth import GROUND_TRUTH_MESSAGE_TYPE
from lgflight.autopilot.mavlink.transport import Address, Message
from lgflight.autopilot.px4.modes import Mode
from lgflight.cli.main import main
from lgflight.commands import doctor
from lgflight.commands.fly import FlyOptions, run_flight
from lgflight.core.clock import SYSTEM_CLOCK, Clock, LockstepClock
from lgflight.core.enums import Backend
from lgflight.core.errors import LgflightError
from lgflight.core.files import find_config
from lgflight.core.records import State
from lgflight.core.step_record import Status
from lgflight.logs.messages import CheckEntry, EventEntry, LogEntry, TickEntry
from lgflight.logs.reader import LogItem, LogReader, find_logs
from lgflight.runtime.log_setup import LogOptions
from lgflight.runtime.resources import FlightResources
from lgflight.sensors.driver import open_driver
from lgflight.sensors.lidar.reader import LidarReader
from lgflight.sim.world import World
from lgflight.sitl.mock_autopilot.server import make_lockstep_clock, start_lockstep_autopilot
from lgflight.sitl.px4_launcher import find_free_ports
from lgflight.sitl.vehicle_emulator import VehicleEmulator, start_real_time_autopilot
from lgflight.tasks.options import MissionOptions
from lgflight.tasks.registry import get_task
from lgflight.telemetry.dashboard_state import DASHBOARD_ENTRY_TYPES
from lgflight.vehicle.config import Vehicle, load_vehicle
from tests.support.sitl_devices import GroundStation, UdpFaultProxy, drop_datagram

_TIMEOUT_S = 90.0
_MAX_TRUE_STATE_COUNT = 20_000
_FIRST_FRAME_TIMEOUT_S = 0.2  # for each frame, since FFmpeg probes several before it outputs one
_FRAME_TIMEOUT_S = 10.0


def wait_until(
    condition: Callable[[], object], description: str, timeout_s: float = _TIMEOUT_S
) -> None:
    """Wait in real time."""
    if not _poll_until(condition, timeout_s, period_s=0.01):
        raise TimeoutError(f"waited {timeout_s:g} s for {description}")


def _poll_until(condition: Callable[[], object], timeout_s: float, period_s: float) -> bool:
    deadline_s = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline_s:
            return False
        time.sleep(period_s)
    return True


class FlightSummary(NamedTuple):
    arrived: bool
    reason: str
    messages: str  # what the operator was told


class Flight(Protocol):
    """One run of `fly`."""

    @property
    def is_running(self) -> bool: ...

    def terminate(self) -> None:
        """Act as SIGTERM does."""

    def kill(self) -> None:
        """Act as SIGKILL does, and return once it has ended."""

    def wait_for_summary(self) -> FlightSummary:
        """Wait for it to end. Raise LgflightError if it ends in an error."""


class ProcessFlight:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process

    @property
    def is_running(self) -> bool:
        return self.process.poll() is None

    def terminate(self) -> None:
        self.process.terminate()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def wait_for_summary(self) -> FlightSummary:
        output, messages = self.process.communicate(timeout=_TIMEOUT_S)
        if not output:
            raise LgflightError(messages)
        result = json.loads(output)
        is_success = result["arrived"] or "--shadow" in self.process.args  # type: ignore[operator]
        assert self.process.returncode == (0 if is_success else 1)
        return FlightSummary(result["arrived"], result["ended"], messages)


class SitlHarness:
    """The real-time harness, and the base of the lockstep one."""

    clock: Clock = SYSTEM_CLOCK

    def __init__(
        self,
        backend: Backend,
        world: World,
        output_directory: Path,
        task_name: str,
        exit_stack: ExitStack,
    ) -> None:
        self.output_directory = output_directory
        self.task = get_task(task_name)
        self.exit_stack = exit_stack
        self.vehicle_file = output_directory / "vehicle.toml"
        self.true_states: deque[State] = deque(maxlen=_MAX_TRUE_STATE_COUNT)
        self._logs: dict[Path, tuple[LogReader, list[LogItem]]] = {}

        link_port, lidar_port, detections_port, camera_port = find_free_ports(4)
        text = find_config("vehicle", self.task.get_default_vehicle_name(backend)).read_text()
        text = text.replace(":14540", f":{link_port}").replace(":5801/", f":{camera_port}/")
        self.vehicle_file.write_text(text.replace("rings =", f"port = {lidar_port}\nrings ="))
        self.vehicle = load_vehicle(self.vehicle_file)

        self.link = exit_stack.enter_context(closing(UdpFaultProxy(link_port, self.clock)))
        self.lidar = exit_stack.enter_context(closing(UdpFaultProxy(lidar_port, self.clock)))
        self.operator = exit_stack.enter_context(closing(GroundStation(self.clock)))
        episode = self.task.evaluation.make_episode(world, self.vehicle, 0)
        self.emulator = VehicleEmulator(episode, self.vehicle, self.lidar.address, 0)
        self.emulator.detections_address = "127.0.0.1", detections_port

    @property
    def autopilot_links(self) -> tuple[Address, Address]:
        return self.link.address, self.operator.address

    @property
    def ground_truth(self) -> State:
        assert self.emulator.true_state is not None
        return self.emulator.true_state

    @property
    def detector_url(self) -> str:
        return "udp://{}:{}".format(*self.emulator.detections_address)

    @property
    def log(self) -> Path | None:
        """The latest flight's."""
        paths = find_logs(self.output_directory)
        return max(paths, key=lambda path: path.stat().st_mtime, default=None)

    def connect_devices(self, autopilot_url: str) -> None:
        autopilot = self.exit_stack.enter_context(
            self.emulator.attach_autopilot(autopilot_url, self.clock)
        )
        autopilot.connection.listeners.append(self._record_true_state)
        for device in (self.link, self.lidar, self.operator):
            self._start_worker(device.poll)

    def start_flight(
        self, policy: str | None = None, shadow: bool = False, **mission: Any
    ) -> Flight:
        """Start `fly`. `mission` holds fields of `MissionOptions`."""
        arguments = ["--shadow"] if shadow else []
        for name, value in {"policy": policy, **mission}.items():
            if value is not None:
                arguments.append(f"--{name.strip('_').replace('_', '-')}={value}")
        return ProcessFlight(self.fly(*arguments))

    def fly(
        self, *options: object, module: str = "lgflight", python: str = sys.executable
    ) -> subprocess.Popen[str]:
        """Start `lgflight fly` as a process. Another `python` must not import this checkout."""
        arguments = "--vehicle", self.vehicle_file, "--out", self.output_directory, "--json"
        process = subprocess.Popen(
            [python, "-m", module, "fly", self.task.name, *map(str, (*arguments, *options))],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            cwd=None if python == sys.executable else self.output_directory,
        )
        self.exit_stack.enter_context(process)
        self.exit_stack.callback(process.kill)
        return process

    def run_cli(self, command: str, *options: object) -> subprocess.CompletedProcess[str]:
        """Run `lgflight fly` or `lgflight doctor` on the vehicle, with --json, until it ends."""
        paths = "--vehicle", self.vehicle_file, "--out", self.output_directory
        return self._run_main([command, self.task.name, *map(str, (*paths, *options)), "--json"])

    def wait_until(
        self, condition: Callable[[], object], description: str, timeout_s: float = _TIMEOUT_S
    ) -> None:
        wait_until(condition, description, timeout_s)

    def wait_sim_time(self, duration_s: float) -> None:
        end_s = self.ground_truth.time_s + duration_s
        self.wait_until(
            lambda: self.ground_truth.time_s >= end_s, "time to pass", _TIMEOUT_S + duration_s
        )

    def wait_for_event(self, event: str) -> None:
        """Wait until the latest flight has had `event`, which is "phase: reason"."""
        self.wait_until(lambda: event in self.read_events(), event)

    def take_off(self) -> None:
        """Take off from the ground station."""
        operator, telemetry = self.operator, self.operator.telemetry
        self.wait_until(lambda: telemetry.ready_to_arm, "the vehicle to be ready")
        operator.set_mode(Mode.TAKEOFF)
        self.wait_until(lambda: telemetry.mode == Mode.TAKEOFF, "Takeoff mode")
        operator.send_command(mavlink.MAV_CMD_COMPONENT_ARM_DISARM, 1)
        self.wait_until(lambda: telemetry.armed and telemetry.mode == Mode.HOLD, "the take-off")

    def hand_over(self) -> None:
        """Select Offboard from the ground station, once the flight is ready."""
        self.wait_for_event("ready: select Offboard")
        self.wait_sim_time(0.5)
        self.operator.set_mode(Mode.OFFBOARD)

    def read_entries[Entry: LogEntry](self, entry_type: type[Entry]) -> list[Entry]:
        """Return the entries of this type that the latest flight has logged so far."""
        return self._read_flushed_entries(entry_type)

    def read_events(self) -> list[str]:
        """Return the logged events, except those about the log, which depend on the load."""
        events = self.read_entries(EventEntry)
        return [f"{event.phase}: {event.reason}" for event in events if event.phase != "log"]

    def _read_flushed_entries[Entry: LogEntry](self, entry_type: type[Entry]) -> list[Entry]:
        if (path := self.log) and path not in self._logs:
            with suppress(LgflightError):  # its header is not written yet
                self._logs[path] = LogReader(path), []
        if path not in self._logs:
            return []
        reader, items = self._logs[path]
        items += reader.read((*DASHBOARD_ENTRY_TYPES, CheckEntry))
        return [item for item in items if isinstance(item, entry_type)]

    def _run_main(self, arguments: list[str]) -> subprocess.CompletedProcess[str]:
        command = [sys.executable, "-m", "lgflight", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=300)

    def _record_true_state(self, message: Message) -> None:
        if message.get_type() == GROUND_TRUTH_MESSAGE_TYPE:
            self.true_states.append(self.ground_truth)

    def _start_worker(self, poll: Callable[[float], None]) -> None:
        def poll_until_stopped(timeout_s: float) -> bool:
            if not stop_event.is_set():
                poll(timeout_s)
            return not stop_event.is_set()

        stop_event = Event()
        self.exit_stack.callback(self.clock.start_worker("harness", poll_until_stopped))
        self.exit_stack.callback(stop_event.set)


class LockstepHarness(SitlHarness):
    """While it is open, `api.fly` and the commands of this process run on its clock.

    Time advances only while a flight waits for data, or while a test waits through this class.
    """

    clock: LockstepClock

    def __init__(
        self, world: World, output_directory: Path, task_name: str, exit_stack: ExitStack
    ) -> None:
        self.clock = make_lockstep_clock()
        super().__init__(Backend.EMBEDDED, world, output_directory, task_name, exit_stack)
        self.flight: InProcessFlight | None = None  # the latest
        self._progress_event = asyncio.Event()
        self.clock.step_callbacks.append(self._progress_event.set)

    def connect_devices(self, autopilot_url: str) -> None:
        def make_resources(vehicle: Vehicle) -> FlightResources:
            return _LockstepResources(vehicle, self)

        super().connect_devices(autopilot_url)
        self.exit_stack.enter_context(mock.patch.object(doctor, "FlightResources", make_resources))
        self._runner = self.exit_stack.enter_context(asyncio.Runner())

    def start_flight(
        self, policy: str | None = None, shadow: bool = False, **mission: Any
    ) -> InProcessFlight:
        flight = self.flight = InProcessFlight(self)
        coroutine = run_flight(
            self.task,
            self.task.load_policy(policy or "shipped", self.vehicle),
            self.vehicle,
            self.task.parse_request(MissionOptions(**mission)),
            LogOptions(self.output_directory),
            FlyOptions(shadow, False, flight.stop_event, flight.messages.append, flight.set_status),
        )
        flight.task = self._runner.get_loop().create_task(coroutine)
        flight.task.add_done_callback(lambda _: self._progress_event.set())
        return flight

    def block(self, duration_s: float) -> None:
        """Let time pass without running the event loop, as `time.sleep` does."""
        end_s = self.clock.get_monotonic_s() + duration_s
        while self.clock.get_monotonic_s() < end_s:
            self.clock.step()

    def wait_until(
        self, condition: Callable[[], object], description: str, timeout_s: float = _TIMEOUT_S
    ) -> None:
        """Check `condition` after each step, for `timeout_s` of simulated time."""

        async def run_until_true() -> None:
            while not condition():
                if self.clock.get_monotonic_s() > deadline_s:
                    raise TimeoutError(f"waited {timeout_s:g} simulated s for {description}")
                if self.flight and self.flight.is_running:  # it steps the clock itself
                    self._progress_event.clear()
                    await self._progress_event.wait()
                else:
                    self.clock.step()

        deadline_s = self.clock.get_monotonic_s() + timeout_s
        self._runner.run(run_until_true())

    def wait_for_event(self, event: str) -> None:
        flight = self.flight
        assert flight, "start_flight() must be called first"
        self.wait_until(lambda: event in flight.messages or not flight.is_running, event)
        assert event in flight.messages, flight.wait_for_summary()

    def read_entries[Entry: LogEntry](self, entry_type: type[Entry]) -> list[Entry]:
        """First wait, in real time, for the recorder's thread to write the latest tick."""

        def is_flushed(time_s: float) -> bool:
            ticks = self._read_flushed_entries(TickEntry)
            return bool(ticks) and ticks[-1].time_s > time_s - 0.01

        if self.flight and self.flight.is_running and (status := self.flight.status):
            wait_until(lambda: is_flushed(status.state.time_s), "the log")
        return self._read_flushed_entries(entry_type)

    def _run_main(self, arguments: list[str]) -> subprocess.CompletedProcess[str]:
        return_code = 0
        with (
            mock.patch.object(sys, "argv", ["lgflight", *arguments]),
            redirect_stdout(io.StringIO()) as stdout,
            redirect_stderr(io.StringIO()) as stderr,
        ):
            try:
                main()
            except SystemExit as error:
                return_code = int(error.code or 0)
        return subprocess.CompletedProcess(
            arguments, return_code, stdout.getvalue(), stderr.getvalue()
        )


class InProcessFlight:
    task: asyncio.Task[Any]

    def __init__(self, harness: LockstepHarness) -> None:
        self.messages: list[str] = []
        self.status: Status | None = None  # the latest
        self.stop_event = Event()
        self._harness = harness

    @property
    def is_running(self) -> bool:
        return not self.task.done()

    def set_status(self, status: Status) -> None:
        self.status = status

    def terminate(self) -> None:
        self.stop_event.set()

    def kill(self) -> None:
        link = self._harness.link
        with mock.patch.object(link, "uplink_filter", drop_datagram):  # drops its final stop
            self.task.cancel()
            self._wait_for_end()
            link.poll(0.0)

    def wait_for_summary(self) -> FlightSummary:
        self._wait_for_end()
        result = self.task.result()
        return FlightSummary(result.arrived, result.reason, "\n".join(self.messages))

    def _wait_for_end(self) -> None:
        self._harness.wait_until(self.task.done, "the flight to end")


class _LockstepResources(FlightResources):
    """The real drivers on real sockets. No step ends until they have consumed what was sent."""

    def __init__(self, vehicle: Vehicle, harness: LockstepHarness) -> None:
        super().__init__(vehicle, harness.clock)
        self._harness = harness
        self._is_open = True

    def open_lidar(self) -> None:
        driver = self._exit_stack.enter_context(closing(open_driver(self.vehicle.required_lidar)))
        driver.computer_clock = self.clock
        reader = self.lidar = LidarReader(driver, self.get_time_s)
        proxy = self._harness.lidar
        read_count = proxy.downlink_count

        def read_packets() -> None:
            nonlocal read_count
            for _ in range(proxy.downlink_count - read_count):
                reader.poll()
            read_count = proxy.downlink_count

        self._poll_while_open(read_packets)

    async def open_detector(self, name: str, target_selector: Any) -> Any:
        def is_drained() -> bool:
            received_count = sum(source.get_counters().values())
            return received_count >= emulator.sent_detections_count - initial_count

        source, emulator = (
            await super().open_detector(name, target_selector),
            self._harness.emulator,
        )
        initial_count = emulator.sent_detections_count
        self._poll_while_open(lambda: _poll_until(is_drained, _FRAME_TIMEOUT_S, period_s=0.0005))
        return source

    def open_camera(self) -> Any:
        source, emulator = super().open_camera(), self._harness.emulator
        sent_frame, received = emulator.frame, source.get_latest()

        def wait_for_frame() -> None:
            nonlocal sent_frame, received
            if emulator.frame is not sent_frame:
                timeout_s = _FRAME_TIMEOUT_S if received else _FIRST_FRAME_TIMEOUT_S
                _poll_until(lambda: source.get_latest() is not received, timeout_s, period_s=0.001)
                sent_frame, received = emulator.frame, source.get_latest()

        self._poll_while_open(wait_for_frame)
        return source

    async def aclose(self) -> None:
        self._is_open = False
        await super().aclose()

    def _poll_while_open(self, poll: Callable[[], object]) -> None:
        def poll_if_open(_timeout_s: float) -> bool:
            if self._is_open:
                poll()
            return self._is_open

        self.clock.start_worker("sensor", poll_if_open)


@contextmanager
def start_sitl_harness(
    backend: Backend,
    world: World,
    output_directory: Path,
    real_time_factor: float = 1.0,
    parameters: Mapping[str, float] | None = None,
    *,
    task_name: str = "navigate",
) -> Iterator[SitlHarness]:
    with ExitStack() as stack:
        harness = SitlHarness(backend, world, output_directory, task_name, stack)
        autopilot = start_real_time_autopilot(
            backend,
            harness.vehicle,
            real_time_factor,
            harness.autopilot_links,
            parameters,
            output_directory,
        )
        harness.connect_devices(stack.enter_context(autopilot))
        with _annotate_failure(harness):
            yield harness


@contextmanager
def start_lockstep_harness(
    world: World,
    output_directory: Path,
    parameters: Mapping[str, float] | None = None,
    *,
    task_name: str = "navigate",
) -> Iterator[LockstepHarness]:
    with ExitStack() as stack:
        harness = LockstepHarness(world, output_directory, task_name, stack)
        autopilot = start_lockstep_autopilot(
            harness.vehicle.response, harness.clock, parameters, extra_links=harness.autopilot_links
        )
        harness.connect_devices(stack.enter_context(autopilot))
        with _annotate_failure(harness):
            yield harness


def start_test_harness(
    backend: Backend,
    world: World,
    output_directory: Path,
    parameters: Mapping[str, float] | None = None,
    *,
    task_name: str = "navigate",
    px4_real_time_factor: float = 3.0,
) -> AbstractContextManager[SitlHarness]:
    """Use lockstep on the embedded autopilot, and real time on PX4, which cannot wait."""
    if backend == Backend.EMBEDDED:
        return start_lockstep_harness(world, output_directory, parameters, task_name=task_name)
    return start_sitl_harness(
        backend, world, output_directory, px4_real_time_factor, parameters, task_name=task_name
    )


@contextmanager
def _annotate_failure(harness: SitlHarness) -> Iterator[None]:
    try:
        yield
    except (AssertionError, TimeoutError) as error:
        error.add_note(f"the flight's events: {harness.read_events()}")
        raise
