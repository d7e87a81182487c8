"""The same tests for the embedded autopilot and for PX4, so that the two cannot diverge."""

import asyncio
import math
from contextlib import ExitStack, asynccontextmanager

import numpy as np
import pytest

from lgflight.autopilot.mavlink.ground_truth import GROUND_TRUTH_MESSAGE_TYPE, parse_ground_truth
from lgflight.autopilot.px4.adapter import connect_px4
from lgflight.autopilot.px4.modes import Mode
from lgflight.core.errors import LgflightError
from lgflight.core.records import STOP, Hold, Velocity


@asynccontextmanager
async def connect_and_take_off(url, clock):
    async with connect_px4(url, 20, clock=clock) as autopilot:
        telemetry = autopilot.telemetry
        await autopilot.connection.request_stream(GROUND_TRUTH_MESSAGE_TYPE, 50)
        await autopilot.wait_until(lambda: telemetry.is_simulated, 5, "no ground truth")
        await autopilot.set_mode(Mode.TAKEOFF)
        await autopilot.wait_until(
            lambda: telemetry.mode == Mode.TAKEOFF and telemetry.ready_to_arm, 60, "not ready"
        )
        await autopilot.arm()
        await autopilot.wait_until(
            lambda: telemetry.armed and telemetry.mode == Mode.HOLD, 60, "no take-off"
        )
        yield autopilot


async def stream_command(autopilot, stream, command, duration_s):
    """Return the final state."""
    end_s = autopilot.states.latest.time_s + duration_s
    while (state := await autopilot.wait_for_state()).time_s < end_s:
        stream.send(command)
    return state


async def enter_offboard(autopilot):
    stream = autopilot.open_setpoint_stream()
    hold = Hold(*autopilot.states.latest.position_m, 0.0)
    await stream_command(autopilot, stream, hold, 0.3)
    await autopilot.set_mode(Mode.OFFBOARD, on_state=lambda: stream.send(hold))
    await stream_command(autopilot, stream, hold, 4)
    assert autopilot.get_status().external_control_active
    return stream


def test_commands_move_vehicle_along_enu_axes(start_autopilot):
    true_states = []

    def record_ground_truth(message):
        if message.get_type() == GROUND_TRUTH_MESSAGE_TYPE:
            true_states.append(parse_ground_truth(message))

    async def run_test(url, clock):
        async with connect_and_take_off(url, clock) as autopilot:
            autopilot.connection.listeners.append(record_ground_truth)
            stream = await enter_offboard(autopilot)
            start, true_start = autopilot.states.latest, true_states[-1]
            assert start.yaw_rad == pytest.approx(0, abs=0.1)  # facing east

            state = await stream_command(autopilot, stream, Velocity(1.5, 0.7, 0.5, 0), 0.6)
            assert state.attitude_rad[1] > 0.03  # nose down
            assert state.attitude_rad[0] < -0.01  # left side down
            state = await stream_command(autopilot, stream, Velocity(1.5, 0.7, 0.5, 0), 8)
            np.testing.assert_allclose(state.velocity_m_s, [1.5, 0.7, 0.5], atol=0.25)
            np.testing.assert_allclose(
                state.position_m - start.position_m,
                true_states[-1].position_m - true_start.position_m,
                atol=0.7,
            )

            state = await stream_command(autopilot, stream, Velocity(0, 0, 0, 0.5), 3)
            assert state.yaw_rate_rad_s == pytest.approx(0.5, abs=0.1)
            assert 0.9 < state.yaw_rad < 1.7

            hold = Hold(*(state.position_m + np.array([1, -2, 1])), -1.0)
            state = await stream_command(autopilot, stream, hold, 12)
            np.testing.assert_allclose([*state.position_m, state.yaw_rad], hold, atol=0.25)

            state = await stream_command(autopilot, stream, Velocity(0, 0, -3, 0), 2)
            assert state.velocity_m_s[2] == pytest.approx(-1.5, abs=0.25)  # PX4's silent limit

    # PX4 1.18's SIH does not wait for its controllers, and holds position poorly at high speed.
    with start_autopilot(px4_real_time_factor=1.0) as (url, clock):
        asyncio.run(run_test(url, clock))


def test_offboard_is_refused_without_setpoints_but_land_is_not(start_autopilot):
    async def run_test(url, clock):
        async with connect_and_take_off(url, clock) as autopilot:
            with pytest.raises(LgflightError, match="refused to enter Offboard"):
                await autopilot.set_mode(Mode.OFFBOARD)
            await autopilot.set_mode(Mode.LAND)
            await autopilot.wait_until(lambda: not autopilot.telemetry.armed, 60, "no landing")

    with start_autopilot() as (url, clock):
        asyncio.run(run_test(url, clock))


@pytest.mark.parametrize(("loss_action", "failsafe_mode"), [(5, Mode.HOLD), (4, Mode.LAND)])
def test_idle_stream_ends_in_stop_then_failsafe(start_autopilot, loss_action, failsafe_mode):
    async def run_test(url, clock):
        async with connect_and_take_off(url, clock) as autopilot:
            telemetry, stream = autopilot.telemetry, await enter_offboard(autopilot)
            await stream_command(autopilot, stream, Velocity(2, 0, 0.5, 0), 4)
            await autopilot.wait_until(lambda: telemetry.state.speed_m_s < 0.4, 10, "no stop")
            assert telemetry.mode == Mode.OFFBOARD  # so the watchdog stopped it
            await autopilot.wait_until(
                lambda: telemetry.mode == failsafe_mode and telemetry.in_failsafe, 10, "no failsafe"
            )
            status = autopilot.get_status()
            assert (status.external_control_requested, status.external_control_active) == (
                True,
                False,
            )

            await stream_command(autopilot, stream, Velocity(2, 0, 0, 0), 1)
            assert telemetry.mode == failsafe_mode  # the ended stream stays silent
            await stream_command(autopilot, autopilot.open_setpoint_stream(), STOP, 2)
            assert telemetry.mode == Mode.OFFBOARD  # the hazard: PX4 re-enters it unrequested

    with start_autopilot(COM_OBL_RC_ACT=loss_action, COM_OF_LOSS_T=5.0) as (url, clock):
        asyncio.run(run_test(url, clock))


def test_vehicle_without_ground_truth_is_treated_as_real(start_autopilot):
    async def run_test(url, clock):
        async with connect_px4(url, 20, clock=clock) as autopilot:
            client = autopilot.connection.command_client
            assert await client.get_int_parameter("COM_OBL_RC_ACT") == 5
            assert math.isfinite((await autopilot.wait_for_state()).time_s)
            with pytest.raises(LgflightError, match="not shown that it is simulated"):
                await autopilot.arm()
            with pytest.raises(LgflightError, match="not shown that it is simulated"):
                await autopilot.set_mode(Mode.TAKEOFF)
            with pytest.raises(LgflightError, match="will not fly without a watchdog"):
                autopilot.enable_lockstep(lambda: None)
            assert not autopilot.telemetry.armed

    with start_autopilot() as (url, clock):
        asyncio.run(run_test(url, clock))


def test_dead_autopilot_raises_timeout(start_autopilot):
    async def run_test(url, clock):
        async with connect_px4(url, 20, clock=clock) as autopilot:
            exit_stack.close()
            with pytest.raises(LgflightError, match="no ODOMETRY"):
                await autopilot.wait_until(lambda: False, 1000, "")

    with ExitStack() as exit_stack:
        asyncio.run(run_test(*exit_stack.enter_context(start_autopilot())))
