"""A task from another package, found through its entry point, works with every command."""

import os

import pytest

from lgflight import api
from lgflight.evaluation.backends import BackendConfig, EpisodeRunner
from lgflight.evaluation.evaluate import evaluate_policy
from lgflight.tasks.registry import get_task, list_task_names
from lgflight.training.study.runner import run_study
from tests.support.helpers import (
    DATA_DIRECTORY,
    make_box,
    make_world,
    replay_log_file,
    run_cli_json,
)
from tests.support.sitl_harness import start_lockstep_harness

PACKAGE_DIRECTORY = DATA_DIRECTORY / "homing_package"
TRAINING_STEPS = 9600


@pytest.fixture(scope="module", autouse=True)
def install_package():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.syspath_prepend(PACKAGE_DIRECTORY)
        monkeypatch.setenv("PYTHONPATH", str(PACKAGE_DIRECTORY), prepend=os.pathsep)
        yield


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return api.train("homing", tmp_path_factory.mktemp("homing") / "run", steps=TRAINING_STEPS)


def test_entry_point_registers_task():
    assert "homing" in list_task_names()
    assert type(get_task("homing")).__module__ == "homing.spec"


def test_training_learns_to_reach_goal(trained, tmp_path):
    untrained = api.train("homing", tmp_path / "run", steps=32)
    assert untrained.scores["success"] < 0.3
    assert trained.scores["success"] > 0.95


def test_resumed_run_gives_same_bundle(trained, tmp_path):
    api.train("homing", tmp_path / "run", steps=TRAINING_STEPS // 2)
    resumed = api.train("homing", tmp_path / "run", steps=TRAINING_STEPS, resume=True)
    assert resumed.bundle.read_bytes() == trained.bundle.read_bytes()


def test_preset_file_overrides_class_defaults(tmp_path):
    (preset_path := tmp_path / "slow.toml").write_text("env.task.speed_m_s = 0.5")
    result = api.train("homing", tmp_path / "run", preset=preset_path, steps=32)
    manifest = api.load_bundle(result.bundle).manifest
    assert manifest.task_settings["speed_m_s"] == 0.5
    assert manifest.preset["td3"]["hidden"] == [32]


def test_task_preset_class_is_not_recorded_as_custom_code(tmp_path):
    preset = get_task("homing").training.preset_type()
    result = api.train("homing", tmp_path / "run", preset=preset, steps=32)
    assert "--preset '(given in Python)' " in api.load_bundle(result.bundle).manifest.command


def test_api_and_cli_evaluation_succeed_with_same_metrics(trained):
    metrics = api.evaluate(trained.bundle, episodes=3)
    assert (metrics["episodes"], metrics["success"]) == (3, 1)
    assert run_cli_json("eval", "Homing", "--policy", trained.bundle, "--episodes", 3) == [metrics]


@pytest.mark.parametrize(
    ("use_safety_filter", "expected_outcome"), [(False, "collision"), (True, "timeout")]
)
def test_safety_filter_stops_pilot_before_wall(
    trained, vehicle, use_safety_filter, expected_outcome
):
    world = make_world(make_box([4, 0, 4], [0.5, 40, 8]), time_limit_s=8)
    (episode,) = evaluate_policy(
        [world],
        api.load_bundle(trained.bundle),
        EpisodeRunner(BackendConfig(), vehicle),
        use_safety_filter=use_safety_filter,
    )
    assert episode.outcome_name == expected_outcome


def test_study_trains_and_scores_in_worker_process(trained, tmp_path):
    (study_path := tmp_path / "study.toml").write_text(
        f'task = "homing"\npresets = ["default"]\nseeds = [0]\nsteps = {TRAINING_STEPS}\n'
        "curve_points = 2\nscore.episodes = 2"
    )
    (row,) = run_study(study_path, tmp_path / "results").scores
    assert (row.suite, row.figures["success"].mean) == ("homing", 1)
    bundle_path = tmp_path / "results/default/seed-0/policy.lgb"
    assert bundle_path.read_bytes() == trained.bundle.read_bytes()


def test_demo_flies_over_mavlink_and_its_log_replays(trained, tmp_path):
    arguments = "--policy", trained.bundle, "--backend", "embedded", "--out", tmp_path
    (result,) = run_cli_json("demo", "homing", *arguments)
    assert result["outcome"] == "success"
    (log_path,) = tmp_path.glob("*.mcap")
    comparison = replay_log_file(log_path)
    assert comparison.ticks > 20
    assert (comparison.differing_ticks, comparison.missing_ticks) == (0, 0)


def test_fly_reaches_goal_on_emulated_vehicle(trained, tmp_path):
    with start_lockstep_harness(make_world(), tmp_path, task_name="homing") as harness:
        flight = harness.start_flight(policy=str(trained.bundle), goal="4,0,2.5")
        assert flight.wait_for_summary().arrived
    assert replay_log_file(harness.log).differing_ticks == 0
