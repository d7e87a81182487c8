"""`Pilot.step` never raises, and its record of a malformed input can be logged and replayed."""

from dataclasses import fields, replace

import numpy as np
import pytest

from lgflight import api
from lgflight.control.pilot import make_warmup_state
from lgflight.core.reasons import Reason
from lgflight.core.records import STOP, Detection, Frame, Hold, Scan, State, Velocity
from lgflight.core.step_record import Status
from lgflight.logs.messages import TickEntry
from lgflight.logs.reader import LogReader
from lgflight.runtime.log_setup import LogOptions, open_flight_logger
from tests.support.helpers import replay_log_file

EMPTY_SCAN = Scan.whole(0.0, np.empty((0, 3)))
HOVER_STATE = make_warmup_state(0)
ARBITRARY_VALUES = (
    None,
    "text",
    object(),
    [],
    [1, 2],
    [[1, 2, 3], [4]],
    np.ones(2),
    np.ones((3, 3)),
    np.full(3, 1e30),
    np.full(3, np.inf),
    np.nan,
    1e300,
    10**400,
)


@pytest.fixture
def pilot(bundle, vehicle):
    pilot = api.pilot_for(bundle, vehicle)
    pilot.begin(pilot.make_warmup_leg())
    return pilot


def corrupt_record(record):
    """Yield arbitrary values, then copies of `record` with one field, at any depth, corrupted."""
    yield from ARBITRARY_VALUES
    if isinstance(record, Detection):
        for name in record._fields:
            yield from (record._replace(**{name: value}) for value in ARBITRARY_VALUES)
    elif isinstance(record, tuple):
        yield from ((value,) for item in record for value in corrupt_record(item))
    elif hasattr(record, "__dataclass_fields__"):
        for field in fields(record):
            for value in corrupt_record(getattr(record, field.name)):
                yield replace(record, **{field.name: value})


def test_state_of_lists_gives_same_decision_as_arrays(bundle, vehicle, pilot):
    expected = pilot.step(0.0, HOVER_STATE, EMPTY_SCAN)
    second_pilot = api.pilot_for(bundle, vehicle)
    second_pilot.begin(second_pilot.make_warmup_leg())
    state = State(0, [0, 0, 40], [0, 0, 0], (0, 0, 0))
    assert second_pilot.step(0, state, EMPTY_SCAN) == expected
    assert expected.proposed


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (replace(HOVER_STATE, position_m=np.zeros(2)), "position_m must have shape (3,), not (2,)"),
        (replace(HOVER_STATE, velocity_m_s=np.full(3, 1e9)), "velocity_m_s has the value 1e+09"),
        (None, "malformed state"),
    ],
)
def test_malformed_state_gives_stop_and_names_cause(pilot, state, message):
    decision = pilot.step(0.0, state, EMPTY_SCAN)
    assert (decision.command, decision.reasons) == (STOP, (Reason.INVALID_STATE,))
    assert message in decision.error


@pytest.mark.parametrize(
    ("scan", "sighting", "message"),
    [
        (replace(EMPTY_SCAN, wedge_received_mask=np.ones(3, bool)), None, "shape (180,), not (3,)"),
        (np.ones((5, 3)), None, "malformed scan"),
        (EMPTY_SCAN, api.Sighting(HOVER_STATE, (), Frame(0.0, np.ones((4, 4)))), "must be uint8"),
    ],
)
def test_malformed_sensor_input_gives_hold_and_names_cause(pilot, scan, sighting, message):
    decision = pilot.step(0.0, HOVER_STATE, scan, sighting)
    assert (decision.command, decision.reasons) == (Hold(0, 0, 40, 0), (Reason.ERROR,))
    assert message in decision.error


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
@pytest.mark.parametrize("task", ["navigate", "track", "corridor"])
def test_any_malformed_input_is_survived_logged_and_replayed(tmp_path, task):
    bundle = api.load_bundle(task)
    vehicle = bundle.training_domain.vehicle
    pilot = api.pilot_for(bundle, vehicle)
    scan = replace(Scan.whole(0.0, np.full((3, 3), 5.0)), offsets_s=np.zeros(3))
    sighting = pilot.make_warmup_observation(HOVER_STATE) or api.Sighting(HOVER_STATE, ())
    valid_inputs = {"now_s": 0.0, "state": HOVER_STATE, "scan": scan, "sighting": sighting}
    cases = [
        valid_inputs | {name: value}
        for name, valid_value in valid_inputs.items()
        for value in corrupt_record(valid_value)
    ]

    with open_flight_logger(LogOptions(tmp_path), bundle, vehicle) as logger:
        for inputs in cases:
            pilot.begin(pilot.make_warmup_leg())
            decision = pilot.step(**inputs)
            assert np.isfinite(decision.command).all()
            if decision.error:
                assert decision.command == STOP or not isinstance(decision.command, Velocity)
            logger.recorder.wait_until_drained()
            logger.record_tick(Status("flying", HOVER_STATE, step=pilot.last_step))

    ticks = list(LogReader(logger.recorder.path).read([TickEntry]))
    assert len(ticks) == len(cases)
    assert sum(tick.error is not None for tick in ticks) > len(cases) / 2
    comparison = replay_log_file(logger.recorder.path)
    assert (comparison.ticks, comparison.differing_ticks) == (len(cases), 0)


def test_pilot_flies_again_after_malformed_input(pilot):
    assert pilot.step(0.0, None, EMPTY_SCAN).error
    assert pilot.step(0.0, HOVER_STATE, EMPTY_SCAN).proposed
