"""Acknowledged commands and parameter reads, through MAVSDK on a port that it does not own."""

import json
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import mavsdk
from mavsdk.plugins.mavlink_direct import MavlinkDirect, MavlinkMessage
from mavsdk.plugins.param import Param

from lgflight.autopilot.mavlink.dialect import mavlink
from lgflight.core.clock import Clock
from lgflight.core.errors import LgflightError

_COMPONENT_ID = 195  # not the connection's own, so that each has its own sequence numbers
_COMMAND_PARAMETER_COUNT = 7
_DISCOVERY_TIMEOUT_S = 0.2

_log = logging.getLogger(__name__)


def _forward_log_message(_level: object, message: str, *_source_location: object) -> bool:
    """Keep MAVSDK from printing to standard output."""
    _log.debug(message)
    return True


mavsdk.log_subscribe(_forward_log_message)


def check_command_result(action: str, result: int) -> None:
    """Raise if the MAV_RESULT `result` is a refusal. `action` completes "refused to"."""
    if result not in (mavlink.MAV_RESULT_ACCEPTED, mavlink.MAV_RESULT_IN_PROGRESS):
        entry = mavlink.enums["MAV_RESULT"].get(result)
        raise LgflightError(f"the autopilot refused to {action}: {entry.name if entry else result}")


def pad_command_parameters(parameters: tuple[float, ...]) -> tuple[float, ...]:
    """Append zeros, up to the seven parameters of COMMAND_LONG."""
    return parameters + (0,) * (_COMMAND_PARAMETER_COUNT - len(parameters))


class CommandClient:
    """Only for idempotent requests: MAVSDK resends each one until it is answered."""

    def __init__(self, system_id: int, write_frame: Callable[[bytes], None], clock: Clock) -> None:
        self._system_id = system_id
        self._clock = clock
        self._executor = ThreadPoolExecutor(1, "mavsdk")
        configuration = mavsdk.Configuration.create_with_component_type(
            mavsdk.ComponentType.COMPANION_COMPUTER
        )
        configuration.system_id, configuration.component_id = system_id, _COMPONENT_ID
        self._mavsdk = mavsdk.Mavsdk(configuration)
        self._mavsdk.add_any_connection("raw://")
        self._mavsdk.subscribe_raw_bytes_to_be_sent(write_frame)

    def feed_bytes(self, data: bytes) -> None:
        self._mavsdk.pass_received_raw_bytes(data)

    async def discover_autopilot(self) -> bool:
        """Return whether MAVSDK has found the autopilot in the bytes fed so far."""
        autopilot = await self._call(self._mavsdk.first_autopilot, _DISCOVERY_TIMEOUT_S)
        if autopilot is not None:
            self._direct_plugin, self._parameter_plugin = MavlinkDirect(autopilot), Param(autopilot)
        return autopilot is not None

    async def send_command(self, action: str, command: int, *parameters: float) -> None:
        """Send a COMMAND_LONG, and raise unless it is accepted. Omitted parameters are zero."""
        target = self._system_id, mavlink.MAV_COMP_ID_AUTOPILOT1
        fields = {
            f"param{number}": float(value)
            for number, value in enumerate(pad_command_parameters(parameters), 1)
        }
        fields |= {"command": command, "target_system": target[0], "target_component": target[1]}
        message = MavlinkMessage("COMMAND_LONG", 0, 0, *target, json.dumps(fields))
        try:
            acknowledgement = await self._call(self._direct_plugin.send_command, message)
        except mavsdk.MavsdkError:
            raise LgflightError(f"the autopilot did not answer the request to {action}") from None
        check_command_result(action, json.loads(acknowledgement.fields_json)["result"])

    async def get_int_parameter(self, name: str) -> int:
        return int(await self._read_parameter(self._parameter_plugin.get_param_int, name))

    async def get_float_parameter(self, name: str) -> float:
        return float(await self._read_parameter(self._parameter_plugin.get_param_float, name))

    def close(self) -> None:
        # First, since a call that outlived MAVSDK would never return.
        self._executor.shutdown(cancel_futures=True)
        self._mavsdk.destroy()

    async def _read_parameter(self, read: Callable[[str], float], name: str) -> float:
        try:
            return await self._call(read, name)
        except mavsdk.MavsdkError:
            raise LgflightError(f"the autopilot did not send the parameter {name}") from None

    async def _call(self, function: Callable[[Any], Any], argument: object) -> Any:
        return await self._clock.run_in_thread(partial(function, argument), self._executor)
