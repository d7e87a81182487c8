import json

import pytest

from lgflight.commands.replay import replay_log
from lgflight.control.pilot import PILOT_REVISION
from lgflight.core.records import Velocity
from lgflight.logs import versions
from lgflight.logs.reader import LogReader, ReplayStep
from lgflight.reporting.diagnostics import compute_diagnostics
from lgflight.runtime import log_setup
from lgflight.runtime.log_setup import LogOptions
from lgflight.sim.world_generator import ObstacleCounts, generate_worlds
from lgflight.tasks.registry import get_task
from tests.support.flight_logs import (
    read_flight_table,
    read_ticks,
    record_flight_log,
    replace_decision,
    simulate_statuses,
    write_flight_log,
)
from tests.support.helpers import (
    make_task_worlds,
    make_world,
    replay_log_file,
    run_cli,
    run_cli_json,
)


@pytest.mark.parametrize("policy", ["shipped", "straight", "random"])
def test_navigate_log_replays_exactly(tmp_path, vehicle, policy):
    bundle = get_task("navigate").load_policy(policy, vehicle, 4)
    worlds = generate_worlds(2, 9, ObstacleCounts(fixed=(60, 60), moving=(12, 12)))
    log_path = record_flight_log(LogOptions(tmp_path), bundle, vehicle, *worlds)
    comparison = replay_log_file(log_path)
    assert (comparison.ticks, comparison.largest_difference) == (len(read_ticks(log_path)), 0)
    assert comparison.recorded_guarded_ticks == comparison.replayed_guarded_ticks > 0


def test_track_log_with_occlusions_replays_exactly(tmp_path, track_bundle, track_vehicle):
    worlds = make_task_worlds(
        "track", 1, 50, target="evasive", occlusions=True, heights="40,44", minutes=2
    )
    log_path = record_flight_log(LogOptions(tmp_path), track_bundle, track_vehicle, *worlds)
    comparison = replay_log_file(log_path)
    assert (comparison.ticks, comparison.largest_difference) == (1200, 0)


def test_other_policy_reports_differing_intervals(near_miss_log):
    (result,) = run_cli_json("replay", near_miss_log, "--policy", "random")
    assert result["differing_ticks"] > result["ticks"] / 2
    assert result["stretches"]
    assert all(interval["recorded"] != interval["replayed"] for interval in result["stretches"])
    assert result["causes"] == []


def test_at_option_lists_ticks_preceding_a_reported_near_miss(near_miss_log):
    at_s = round(compute_diagnostics(read_flight_table(near_miss_log))[0].time_s, 1)
    (result,) = run_cli_json("replay", near_miss_log, "--policy", "shipped", "--at", at_s)
    assert result["lead_up"][-1]["at_s"] == at_s
    assert 5 < len(result["lead_up"]) <= 21


@pytest.fixture(scope="module")
def statuses(bundle, vehicle):
    return simulate_statuses(bundle, vehicle, make_world())[:20]


@pytest.fixture
def differing_statuses(statuses):
    """A flight whose last command is not the one that the pilot computes."""
    return [*statuses[:-1], replace_decision(statuses[-1], command=Velocity(-1.0, 0.0, 0.0, 0.0))]


def test_differing_replay_names_changed_versions(
    tmp_path, bundle, vehicle, differing_statuses, monkeypatch
):
    current = versions.get_current_versions()
    recorded = current | {"numpy": "1.0", "machine": "riscv64"}
    monkeypatch.setattr(log_setup, "get_current_versions", lambda: recorded)
    log_path = write_flight_log(LogOptions(tmp_path), bundle, vehicle, differing_statuses)

    process = run_cli("replay", log_path, "--json")

    result = json.loads(process.stdout)
    assert (process.returncode, result["differing_ticks"]) == (0, 1)
    assert result["causes"] == [
        f"numpy is '1.0' in the log and '{current['numpy']}' here",
        f"machine is 'riscv64' in the log and '{current['machine']}' here",
    ]
    assert all(cause in process.stderr for cause in result["causes"])


def test_differing_replay_names_newer_pilot_revision(
    tmp_path, bundle, vehicle, differing_statuses, monkeypatch
):
    log_path = write_flight_log(LogOptions(tmp_path), bundle, vehicle, differing_statuses)
    monkeypatch.setattr(versions, "PILOT_REVISION", 99)
    assert replay_log_file(log_path).causes == [
        f"pilot_revision is '{PILOT_REVISION}' in the log and '99' here"
    ]


def test_exact_replay_names_no_cause(tmp_path, bundle, vehicle, statuses, monkeypatch):
    log_path = write_flight_log(LogOptions(tmp_path), bundle, vehicle, statuses)
    monkeypatch.setattr(versions, "PILOT_REVISION", 99)
    assert replay_log_file(log_path).causes == []


class LossyLogReader(LogReader):
    """Omits steps 5 to 7, as if the recorder had dropped them."""

    def read(self, item_types):
        for item in super().read(item_types):
            if not (isinstance(item, ReplayStep) and 5 <= item.step_number <= 7):
                yield item


def test_differing_replay_names_missing_ticks(tmp_path, bundle, vehicle, differing_statuses):
    log_path = write_flight_log(LogOptions(tmp_path), bundle, vehicle, differing_statuses)
    comparison = replay_log(LossyLogReader(log_path), None, lambda _: None)
    assert comparison.causes == ["the log is missing 3 of the preceding ticks"]


def test_differing_replay_says_when_log_shows_no_cause(
    tmp_path, bundle, vehicle, differing_statuses
):
    log_path = write_flight_log(LogOptions(tmp_path), bundle, vehicle, differing_statuses)
    (cause,) = replay_log_file(log_path).causes
    assert cause.startswith("the log shows no cause")
