import csv
import shutil

import pytest

from lgflight.commands.report import read_report_set
from lgflight.core.errors import LgflightError
from tests.support.flight_logs import read_ticks
from tests.support.helpers import require_shared_path, run_cli_json


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory, near_miss_log):
    """A log whose name is a spreadsheet formula, and an unreadable log."""
    directory = tmp_path_factory.mktemp("report")
    shutil.copy(near_miss_log, directory / "=cmd.mcap")
    (directory / "empty.mcap").touch()
    return directory


@pytest.fixture(scope="module")
def report(report_directory):
    (result,) = run_cli_json("report", report_directory, "--csv", report_directory / "ticks.csv")
    return result


@pytest.fixture
def csv_rows(report, report_directory):
    with (report_directory / "ticks.csv").open() as file:
        return list(csv.DictReader(file))


def test_near_miss_is_the_first_finding(report):
    (flight,) = report["flights"]
    assert flight["findings"][0]["text"].startswith("Near miss")
    assert flight["findings"][0]["grave"] is True


def test_unreadable_log_is_skipped(report):
    (error,) = report["unread"]
    assert "empty.mcap" in error


def test_csv_has_one_row_per_tick(csv_rows, near_miss_log):
    assert len(csv_rows) == len(read_ticks(near_miss_log))


def test_csv_escapes_formulas(csv_rows):
    assert csv_rows[0]["log"] == "'=cmd.mcap"


def test_csv_minimum_range_matches_reported_near_miss(report, csv_rows):
    (flight,) = report["flights"]
    closest_row = min(csv_rows, key=lambda row: float(row["nearest_m"]))
    assert float(closest_row["nearest_m"]) - 0.4 == pytest.approx(flight["least_gap_m"], abs=1e-3)
    assert float(closest_row["time_s"]) == flight["findings"][0]["time_s"]


def test_page_cannot_overwrite_a_log(near_miss_log, tmp_path):
    log_path = tmp_path / "a.mcap"
    shutil.copy(near_miss_log, log_path)
    with pytest.raises(LgflightError, match=r"must end in \.html"):
        read_report_set([log_path], [], lambda *_: None).write_html(log_path)


def test_real_ulogs_are_summarized(tmp_path):
    paths = [require_shared_path(f"samples/ulogs/{name}.ulg") for name in ("small", "events")]
    small, events = run_cli_json("report", *paths, "--out", tmp_path)[0]["flights"]
    keys = "data_sets", "dropouts", "positions", "duration_s"
    assert [small["ulog"][key] for key in keys] == [70, 1, 636, pytest.approx(6.5, abs=0.005)]
    assert [events["ulog"][key] for key in keys] == [69, 0, 313, 31.136]
    assert events["highest_m"] == 2.159
    assert events["ulog"]["resets_s"]["position"] == [9.71]
    assert events["ulog"]["resets_s"]["heading"] == [0.91, 21.2]
    assert events["ulog"]["parameters"] == {"COM_OBL_RC_ACT": 0, "COM_OF_LOSS_T": 5.0}


def test_ulog_of_another_flight_is_rejected(near_miss_log):
    ulog_path = require_shared_path("samples/ulogs/small.ulg")
    with pytest.raises(LgflightError, match="is of another flight"):
        read_report_set([near_miss_log], [ulog_path], lambda *_: None)
