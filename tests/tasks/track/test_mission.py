import json
import math
from dataclasses import asdict, fields

import numpy as np
import pytest

from lgflight.core.errors import LgflightError
from lgflight.mission.plan import GeodeticOrigin
from lgflight.perception.vision.target_tracker import Wanted
from lgflight.tasks.track.mission import Brief, TrackMission
from tests.support.helpers import make_state

VALID_FIELDS = {"detector": "4x4_50", "heights_m": (20, 25)}
INVALID_VALUES = {
    "wanted": [
        None,
        "deer",
        Wanted(label=7),
        Wanted(marker=-1),
        Wanted(marker=1.5),
        Wanted(marker=True),
        Wanted(pixel=(1,)),
        Wanted(pixel=(math.nan, 1)),
    ],
    "keep_away_m": [math.nan, -5, 0, math.inf, None, "10", True],
    "detector": ["", " ", None, 7],
    "heights_m": [(25, 20), (20, 21), (0, 20), (20, math.nan), (20, math.inf), (20,), 20, "20"],
    "seconds": [math.nan, -1, 0, None, "60"],
}


def test_every_brief_field_has_invalid_test_values():
    assert INVALID_VALUES.keys() == {field.name for field in fields(Brief)}


@pytest.mark.parametrize(
    ("name", "value"),
    [(name, value) for name, values in INVALID_VALUES.items() for value in values],
)
def test_brief_rejects_invalid_field_by_name(name, value):
    with pytest.raises(LgflightError, match=f"^{name}"):
        Brief(**VALID_FIELDS | {name: value})


def test_nan_standoff_error_names_value():
    with pytest.raises(
        LgflightError, match="keep_away_m must be a positive, finite number, not nan"
    ):
        Brief(keep_away_m=math.nan, **VALID_FIELDS)


def test_brief_converts_numpy_values_for_log_header():
    selector = Wanted(marker=np.int64(7), pixel=np.array([3, 4]))
    brief = Brief(selector, np.float32(12), detector="4x4_50", heights_m=np.array([20, 22]))
    assert json.loads(json.dumps(asdict(brief))) == {
        "wanted": {"label": None, "marker": 7, "pixel": [3, 4]},
        "keep_away_m": 12,
        "detector": "4x4_50",
        "heights_m": [20, 22],
        "seconds": math.inf,
    }


@pytest.mark.parametrize(
    ("selector", "heights_m", "message"),
    [(Wanted(), (5, 7), "will not descend"), (Wanted(pixel=(9, 9)), (40, 50), "hand over within")],
)
def test_unsafe_vertical_leg_is_rejected(track_vehicle, selector, heights_m, message):
    brief = Brief(selector, detector="4x4_50", heights_m=heights_m)
    home = GeodeticOrigin(np.zeros(3), 0.0, 0.0, 0.0)
    with pytest.raises(LgflightError, match=message):
        TrackMission(brief, make_state((0, 0, 20)), home, track_vehicle.bounds)
