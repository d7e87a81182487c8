import asyncio
from types import SimpleNamespace

import pytest

from lgflight.autopilot.mavlink.ground_truth import GROUND_TRUTH_MESSAGE_TYPE, encode_ground_truth
from lgflight.autopilot.state_history import StateHistory
from lgflight.control.pilot import is_stale
from lgflight.sim.episode import Episode
from lgflight.sitl.synthetic_backend import SyntheticBackend
from tests.support.helpers import make_state, make_world

STREAM_PERIOD_S = 0.173  # of PX4's streams at 57,600 baud


class FakeAutopilot:
    """Also serves as its own connection."""

    def __init__(self):
        self.connection = self
        self.listeners = []
        self.states = StateHistory()
        self.states.append(make_state())

    async def request_stream(self, *_):
        self.send_ground_truth(0.0)

    async def wait_until(self, *_):
        pass

    def send_ground_truth(self, time_s):
        fields = encode_ground_truth(make_state(time_s=time_s))
        for listener in self.listeners:
            listener(SimpleNamespace(get_type=lambda: GROUND_TRUTH_MESSAGE_TYPE, **fields))


@pytest.mark.parametrize("lead_s", [0.01, 0.08, 0.17])
def test_scans_stay_fresh_when_state_leads_ground_truth(vehicle, lead_s):
    backend, autopilot = SyntheticBackend(vehicle.lidar, vehicle.delay_s), FakeAutopilot()
    asyncio.run(backend.attach_autopilot(autopilot))
    backend.load_episode(Episode(make_world(), vehicle.radius_m), 0, make_state())
    for index in range(1, 10):
        autopilot.send_ground_truth(index * STREAM_PERIOD_S)
        now_s = (index + 1) * STREAM_PERIOD_S - lead_s
        autopilot.states.append(make_state(time_s=now_s))
        assert not is_stale(backend.get_latest().time_s, now_s, vehicle)


def test_unstamped_ground_truth_takes_time_of_latest_state(vehicle):
    backend, autopilot = SyntheticBackend(vehicle.lidar, delay_s=0.0), FakeAutopilot()
    asyncio.run(backend.attach_autopilot(autopilot))
    backend.load_episode(episode := Episode(make_world(), vehicle.radius_m), 0, make_state())
    backend.start_episode()
    for time_s in (0.3, 0.6):
        autopilot.states.append(make_state(time_s=time_s))
        autopilot.send_ground_truth(0.0)
        autopilot.send_ground_truth(0.0)  # with no new state, it must not be recorded again
        assert backend.get_latest().time_s == time_s
    assert [point[0] for point in episode.path] == [0.0, 0.3, 0.6]
