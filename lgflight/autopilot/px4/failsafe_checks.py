"""Checks the PX4 parameters that decide what happens when lgflight fails."""

from contextlib import suppress

from lgflight.autopilot.mavlink.command_client import CommandClient
from lgflight.core.check_result import CheckResult, CheckStatus, make_check_result
from lgflight.core.errors import LgflightError

# Values of COM_OBL_RC_ACT.
_OFFBOARD_LOSS_LAND = 4
_OFFBOARD_LOSS_HOLD = 5
# Limits of COM_OF_LOSS_T. With less, the watchdog's stop could undo the failsafe.
_MIN_OFFBOARD_LOSS_TIMEOUT_S = 1.0
_MAX_OFFBOARD_LOSS_TIMEOUT_S = 2.0  # a simulator that is faster than real time needs more
# Values of COM_RC_IN_MODE.
_RC_PRIORITY_MODES = (0, 5, 7)
_RC_INPUT_DISABLED = 4

_RC_LOSS_HOLD_OR_LAND = (1, 3)  # values of NAV_RCL_ACT
_OFFBOARD_EXEMPT_BIT = 0b100  # of COM_RCL_EXCEPT
_OFFBOARD_OVERRIDE_BIT = 0b10  # of COM_RC_OVERRIDE


async def check_failsafe_parameters(client: CommandClient, is_simulated: bool) -> list[CheckResult]:
    timeout_s = await client.get_float_parameter("COM_OF_LOSS_T")
    exemptions = await client.get_int_parameter("COM_RCL_EXCEPT")
    battery_action = await client.get_int_parameter("COM_LOW_BAT_ACT")
    is_timeout_valid = timeout_s >= _MIN_OFFBOARD_LOSS_TIMEOUT_S and (
        is_simulated or timeout_s <= _MAX_OFFBOARD_LOSS_TIMEOUT_S
    )
    results = [
        await check_offboard_loss_action(client),
        _make_result("COM_OF_LOSS_T", timeout_s, is_timeout_valid, "set it to 1"),
        await _check_stick_override(client),
        _make_result(
            "COM_RCL_EXCEPT",
            exemptions,
            not exemptions & _OFFBOARD_EXEMPT_BIT,
            "Offboard continues if the radio is lost; "
            f"to end it, set {exemptions & ~_OFFBOARD_EXEMPT_BIT}",
            CheckStatus.WARN,
        ),
        _make_result(
            "COM_LOW_BAT_ACT",
            battery_action,
            battery_action != 0,
            "PX4 will only warn; set it to 3",
            CheckStatus.WARN,
        ),
    ]
    if not is_simulated:
        results += await _check_radio(client) + await _check_forwarding(client)
    return results


async def check_offboard_loss_action(client: CommandClient) -> CheckResult:
    """Require Hold or Land. The default needs sticks, and without a radio PX4 flies Return."""
    action = await client.get_int_parameter("COM_OBL_RC_ACT")
    is_valid = action in (_OFFBOARD_LOSS_HOLD, _OFFBOARD_LOSS_LAND)
    remedy = f"set it to {_OFFBOARD_LOSS_HOLD} (Hold) or {_OFFBOARD_LOSS_LAND} (Land)"
    return _make_result("COM_OBL_RC_ACT", action, is_valid, remedy)


async def _check_stick_override(client: CommandClient) -> CheckResult:
    remedy = "moving the sticks would not end Offboard; set it to"
    with suppress(LgflightError):  # the parameter exists from PX4 1.18
        speed = await client.get_float_parameter("MAN_OVERRIDE_SPD")
        return _make_result("MAN_OVERRIDE_SPD", speed, speed >= 0, f"{remedy} 1")
    modes = await client.get_int_parameter("COM_RC_OVERRIDE")
    is_enabled = bool(modes & _OFFBOARD_OVERRIDE_BIT)
    return _make_result("COM_RC_OVERRIDE", modes, is_enabled, f"{remedy} 3")


async def _check_radio(client: CommandClient) -> list[CheckResult]:
    input_mode = await client.get_int_parameter("COM_RC_IN_MODE")
    loss_action = await client.get_int_parameter("NAV_RCL_ACT")
    return [
        _make_result(
            "COM_RC_IN_MODE",
            input_mode,
            input_mode in _RC_PRIORITY_MODES,
            "PX4 may ignore the radio, or use a ground station's joystick instead; set it to 0",
            CheckStatus.FAIL if input_mode == _RC_INPUT_DISABLED else CheckStatus.WARN,
        ),
        _make_result(
            "NAV_RCL_ACT",
            loss_action,
            loss_action in _RC_LOSS_HOLD_OR_LAND,
            "if the radio is lost, PX4 may continue or return home; set it to 1",
            CheckStatus.WARN,
        ),
    ]


async def _check_forwarding(client: CommandClient) -> list[CheckResult]:
    """Check the default instances for the ground station and for the companion computer."""
    results = []
    remedy = "lgflight's messages may not reach the ground station; set it to 1"
    with suppress(LgflightError):
        for name in ("MAV_0_FORWARD", "MAV_1_FORWARD"):
            value = await client.get_int_parameter(name)
            results.append(_make_result(name, value, value != 0, remedy, CheckStatus.WARN))
    return results


def _make_result(
    name: str, value: float, is_valid: bool, remedy: str, severity: CheckStatus = CheckStatus.FAIL
) -> CheckResult:
    return make_check_result(name, is_valid, f"{name} is {value:g}", remedy, severity)
