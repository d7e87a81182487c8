import asyncio
import re
from pathlib import Path

import pytest

from lgflight import api
from tests.support.helpers import make_world
from tests.support.sitl_harness import start_lockstep_harness

PYTHON_GUIDE_PATH = Path(__file__).parents[2] / "docs/python.md"


def test_documented_program_flies_to_its_goal(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    *_, program = re.findall(r"```python\n(.*?)```", PYTHON_GUIDE_PATH.read_text(), re.DOTALL)
    exec(program, namespace := {})
    with start_lockstep_harness(make_world(), tmp_path) as harness:
        result = asyncio.run(namespace["main"](harness.vehicle_file))
    assert result.arrived
    assert result.log.is_file()
    assert "flying" in capsys.readouterr().out


def test_cancelling_flight_stops_vehicle(tmp_path, bundle):
    async def fly_and_cancel():
        def cancel_at_speed(status):
            if status.phase == "flying" and status.state.speed_m_s > 1:
                task.cancel()

        task = asyncio.create_task(
            api.fly(bundle, harness.vehicle, (40, 0, 3), out=tmp_path, on_tick=cancel_at_speed)
        )
        await task

    with start_lockstep_harness(make_world(), tmp_path) as harness:
        with pytest.raises(asyncio.CancelledError):
            asyncio.run(fly_and_cancel())
        harness.wait_sim_time(3)
        *_, (_, last_setpoint) = harness.link.get_setpoints()
        assert (last_setpoint.vx, last_setpoint.vy, last_setpoint.vz) == (0, 0, 0)
        assert harness.ground_truth.speed_m_s < 0.5
        assert harness.read_events()[-1] == "ended: interrupted"
