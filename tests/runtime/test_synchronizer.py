import asyncio
from types import SimpleNamespace

import numpy as np
import pytest

from lgflight.autopilot.state_history import StateHistory
from lgflight.core.records import Detections
from lgflight.runtime.synchronizer import SensorSynchronizer
from tests.support.helpers import make_state


@pytest.mark.parametrize("rate_hz", [10, 12, 14, 16, 25, 30])
@pytest.mark.parametrize("link_delay_s", [0, 0.12])
def test_any_camera_rate_gives_10_hz_ticks_with_fresh_images(
    corridor_vehicle, rate_hz, link_delay_s
):
    """On a slow link, an image arrives before the state at its capture time."""
    states, detections_by_time = StateHistory(), {}
    state_times_s = iter(np.arange(0.001, 99, 0.02))

    async def wait_for_state():
        states.append(make_state(time_s=next(state_times_s)))
        return states.latest

    def get_latest_detections():
        capture_time_s = (states.latest.time_s + link_delay_s) * rate_hz // 1 / rate_hz
        return detections_by_time.setdefault(capture_time_s, Detections(capture_time_s, ()))

    async def collect_snapshots():
        return [await synchronizer.wait_for_snapshot() for _ in range(105)][5:]

    camera = corridor_vehicle.camera.model_copy(update={"rate_hz": rate_hz})
    vehicle = corridor_vehicle.model_copy(update={"camera": camera})
    autopilot = SimpleNamespace(wait_for_state=wait_for_state, states=states)
    synchronizer = SensorSynchronizer(autopilot, None, vehicle, get_latest_detections)
    snapshots = asyncio.run(collect_snapshots())
    tick_times_s = np.array([snapshot.current_state.time_s for snapshot in snapshots])
    image_times_s = np.array([snapshot.sighting.state.time_s for snapshot in snapshots])
    assert np.ptp(tick_times_s) == pytest.approx(9.9, abs=0.1)
    assert (tick_times_s - image_times_s).max() < 0.1
