import json

import pytest

from lgflight.core.errors import LgflightError
from lgflight.sim.scenario import read_worlds
from tests.support.helpers import make_cylinder, make_scenario, make_world


def make_line(*obstacles, **overrides):
    return json.dumps(make_scenario(*obstacles, **overrides))


def read_worlds_from_text(tmp_path, text):
    path = tmp_path / "worlds.jsonl"
    path.write_bytes(text.encode())
    return read_worlds(path)


def test_reader_ignores_formatting_and_metadata(tmp_path):
    """Covers a byte order mark, CRLF, blank lines, letter case and an unknown top-level key."""
    line = make_line(make_cylinder(3, 0, 1), author="me")
    line = line.replace("cylinder", "Cylinder").replace('"goal"', '"Goal"')
    (world,) = read_worlds_from_text(tmp_path, f"\ufeff\r\n{line}\r\n\r\n")
    assert world.obstacles == make_world(make_cylinder(3, 0, 1)).obstacles
    assert world.episode_spec == make_world().episode_spec


INVALID_FILES = [
    ("", "holds no scenarios"),
    ("{", "line 1: not one JSON object"),
    ("[" * 100_000, "nested too deeply"),
    ("[1]", "line 1"),
    (make_line(goal=[1, 1, -3], bounds={"min": [-9] * 3, "max": [9] * 3}), "under the ground"),
    (make_line(goal=[1, 2]), "goal"),
    (make_line(goal=[99, 0, 3]), "goal is outside the bounds"),
    (make_line(make_cylinder(float("nan"), 0, 1)), "obstacles.0.center.0"),
    (make_line(make_cylinder(3, 0, -1)), "obstacles.0.radius"),
    (make_line({"shape": "box", "center": [1, 1, 1]}), "box needs size"),
    (make_line(make_cylinder(3, 0, 1, velocity=[1, 0, 0])), "needs turn_after_s"),
    (make_line(make_cylinder(3, 0, 1, velocty=[1, 0, 0])), "did you mean 'velocity'"),
    (make_line(*[make_cylinder(3, 0, 1)] * 10_001), "at most 10000"),
    (f"{make_line()}\n" * 2, "line 2: the id 'test' is used twice"),
]


@pytest.mark.parametrize(
    ("text", "expected_message"), INVALID_FILES, ids=[message for _, message in INVALID_FILES]
)
def test_invalid_file_error_names_cause(tmp_path, text, expected_message):
    with pytest.raises(LgflightError, match=expected_message):
        read_worlds_from_text(tmp_path, text)
