"""What the SITL harness connects to a simulated vehicle: UDP proxies and a ground station."""

from collections import deque
from collections.abc import Callable

from lgflight.autopilot.mavlink.command_client import pad_command_parameters
from lgflight.autopilot.mavlink.dialect import get_message_id, mavlink
from lgflight.autopilot.mavlink.transport import Address, MavlinkChannel, Message, UdpPort
from lgflight.autopilot.px4.modes import Mode
from lgflight.autopilot.px4.telemetry import Telemetry
from lgflight.core.clock import Clock

DatagramFilter = Callable[[bytes], bytes]  # returns no bytes to drop the datagram

_MAX_POLL_TIMEOUT_S = 0.002  # a proxy serves two ports and a delay queue
_CURRENT_MODE_INTERVAL_US = 50_000


def drop_datagram(_datagram: bytes) -> bytes:
    return b""


def make_message_filter(
    message_type: str, modify: Callable[[Message], bool | None]
) -> DatagramFilter:
    """Apply `modify` in place to each message of this type. If it returns False, drop that one."""
    codec = mavlink.MAVLink(None)
    codec.robust_parsing = True

    def filter_datagram(datagram: bytes) -> bytes:
        frames = []
        for message in codec.parse_buffer(datagram) or ():
            if message.get_type() != message_type:
                frames.append(message.get_msgbuf())
            elif modify(message) is not False:
                codec.srcSystem, codec.srcComponent = message.get_srcSystem(), 1
                frames.append(message.pack(codec))
        return b"".join(frames)

    return filter_datagram


class UdpFaultProxy:
    """Forwards datagrams between the vehicle and a port of `fly`. Downlink is towards `fly`."""

    def __init__(self, fly_port: int, clock: Clock) -> None:
        self.downlink_filter: DatagramFilter = bytes
        self.uplink_filter: DatagramFilter = bytes
        self.delay_s = 0.0  # of the downlink
        self.downlink_count = 0  # of the datagrams forwarded
        self.sent_messages: list[tuple[float, Message]] = []  # by `fly`, with the time of `clock`
        self._clock = clock
        self._vehicle_port = UdpPort("udpin://127.0.0.1:0")
        self._fly_port = UdpPort(f"udpout://127.0.0.1:{fly_port}")
        self._parser = MavlinkChannel(self._fly_port, 0, 0)
        self._delayed_datagrams: deque[tuple[float, bytes]] = deque()
        self.address: Address = "127.0.0.1", self._vehicle_port.local_port

    def get_setpoints(self, since_s: float = 0.0) -> list[tuple[float, Message]]:
        return [
            (time_s, message)
            for time_s, message in self.sent_messages
            if time_s >= since_s and message.get_type() == "SET_POSITION_TARGET_LOCAL_NED"
        ]

    def poll(self, timeout_s: float) -> None:
        get_time_s, queue = self._clock.get_monotonic_s, self._delayed_datagrams
        timeout_s = min(timeout_s, _MAX_POLL_TIMEOUT_S)
        while datagram := self._vehicle_port.read(timeout_s):
            timeout_s = 0.0
            if datagram := self.downlink_filter(datagram):
                queue.append((get_time_s() + self.delay_s, datagram))
        while queue and queue[0][0] <= get_time_s():
            self._fly_port.write(queue.popleft()[1])
            self.downlink_count += 1
        while datagram := self._fly_port.read():
            messages = self._parser.parse(datagram)
            self.sent_messages += [(get_time_s(), message) for message, _ in messages]
            if datagram := self.uplink_filter(datagram):
                self._vehicle_port.write(datagram)

    def close(self) -> None:
        self._vehicle_port.close()
        self._fly_port.close()


class GroundStation:
    """A human operator's link to the autopilot."""

    def __init__(self, clock: Clock) -> None:
        self.telemetry = Telemetry(clock)
        self.status_texts: list[str] = []
        self._port = UdpPort("udpin://127.0.0.1:0")
        self.channel = MavlinkChannel(self._port, 255, mavlink.MAV_COMP_ID_MISSIONPLANNER)
        self.address: Address = "127.0.0.1", self._port.local_port

    def send_command(self, command: int, *parameters: float) -> None:
        target = self.telemetry.system_id, mavlink.MAV_COMP_ID_AUTOPILOT1
        self.channel.send("COMMAND_LONG", *target, command, 0, *pad_command_parameters(parameters))

    def set_mode(self, mode: Mode) -> None:
        self.send_command(mavlink.MAV_CMD_DO_SET_MODE, 1, *mode.main_and_sub_mode)

    def poll(self, timeout_s: float) -> None:
        while datagram := self._port.read(timeout_s):
            timeout_s = 0.0
            for message, _ in self.channel.parse(datagram):
                self._handle_message(message)

    def close(self) -> None:
        self._port.close()

    def _handle_message(self, message: Message) -> None:
        self.telemetry.handle_message(message)
        if message.get_type() == "STATUSTEXT":
            self.status_texts.append(message.text)
        elif message.get_type() == "HEARTBEAT" and self.telemetry.intended_mode is None:
            self.send_command(
                mavlink.MAV_CMD_SET_MESSAGE_INTERVAL,
                get_message_id("CURRENT_MODE"),
                _CURRENT_MODE_INTERVAL_US,
            )
