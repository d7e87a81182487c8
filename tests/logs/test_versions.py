import pytest

from lgflight.control.pilot import PILOT_REVISION
from lgflight.logs import versions
from lgflight.logs.reader import LogReader
from lgflight.logs.versions import describe_version_changes, get_current_versions
from lgflight.runtime.log_setup import LogOptions
from tests.support.flight_logs import write_flight_log


def test_header_records_current_pilot_revision(tmp_path, bundle, vehicle):
    header = LogReader(write_flight_log(LogOptions(tmp_path), bundle, vehicle, [])).header
    assert header.versions["pilot_revision"] == str(PILOT_REVISION)
    assert describe_version_changes(header.versions) == []


@pytest.mark.parametrize("name", ["lgflight", "numpy", "numba", "machine", "pilot_revision"])
def test_changed_version_is_described_with_both_values(name):
    current = get_current_versions()
    assert describe_version_changes(current | {name: "0"}) == [
        f"{name} is '0' in the log and '{current[name]}' here"
    ]


@pytest.mark.parametrize(
    ("revision", "expected"), [(1, []), (2, ["pilot_revision is '1' in the log and '2' here"])]
)
def test_absent_pilot_revision_means_1(monkeypatch, revision, expected):
    monkeypatch.setattr(versions, "PILOT_REVISION", revision)
    assert describe_version_changes({"unknown_package": "1.0"}) == expected
