import json
import math

import numpy as np
import pytest
from mcap.reader import make_reader

from lgflight.logs.channels import ENTRY_TYPES_BY_TOPIC
from lgflight.logs.messages import EventEntry, HealthEntry
from lgflight.logs.replay_messages import InputEntry
from lgflight.mission.geofence import Geofence
from lgflight.mission.plan import GeodeticOrigin, GeofenceZone
from tests.support.flight_logs import add_geofence, simulate_statuses
from tests.support.helpers import DATA_DIRECTORY, make_world


@pytest.mark.parametrize("task", ["navigate", "track", "corridor"])
def test_released_entries_encode_to_the_same_json(task):
    with (DATA_DIRECTORY / f"release_v1/logs/{task}.mcap").open("rb") as file:
        messages = list(make_reader(file).iter_messages(list(ENTRY_TYPES_BY_TOPIC)))
    assert {channel.topic for _, channel, _ in messages} == set(ENTRY_TYPES_BY_TOPIC)
    for _, channel, message in messages:
        entry = ENTRY_TYPES_BY_TOPIC[channel.topic].model_validate_json(message.data)
        # An optional field that was NaN is read as None, and so is not written again.
        assert _remove_nulls(entry.encode()) == _remove_nulls(message.data)


def _remove_nulls(data):
    return json.loads(
        data, object_pairs_hook=lambda pairs: [pair for pair in pairs if pair[1] is not None]
    )


def test_health_entry_uses_stored_keys():
    event = EventEntry(time_s=math.nan, phase="flying", reason="on the route", is_nominal=True)
    health = HealthEntry(
        time_s=1.0, mode="Hold", armed=True, battery_fraction=0.5, counters={}, event=event
    )
    assert health.encode() == (
        b'{"time_s":1.0,"mode":"Hold","armed":true,"battery_share":0.5,"counters":{},'
        b'"event":{"time_s":null,"phase":"flying","reason":"on the route","calm":true}}'
    )


def test_leg_geofence_and_unlimited_speed_round_trip(bundle, vehicle):
    home = GeodeticOrigin(np.zeros(3), 0.0, 0.0, 0.0)
    geofence = Geofence([GeofenceZone(np.zeros((1, 2)), inclusion=True, radius_m=5.0)], home)
    step = add_geofence(simulate_statuses(bundle, vehicle, make_world())[0].step, geofence)

    entry = InputEntry.model_validate_json(InputEntry.from_step(step, 1).encode())

    leg = entry.to_step(step.decision).events[1].leg
    np.testing.assert_array_equal(
        leg.geofence.sample_wall_points(np.ones(3)), geofence.sample_wall_points(np.ones(3))
    )
    assert leg.speed_m_s == np.inf
