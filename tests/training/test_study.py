import itertools
import json
import secrets
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest
from PIL import Image

from lgflight import api
from lgflight.core.errors import LgflightError
from lgflight.policy.bundle import load_bundle
from lgflight.training.study import runner, trial
from lgflight.training.study.config import load_trials
from lgflight.training.study.runner import run_study
from tests.support.helpers import make_scenario, requires_gazebo, run_cli_json
from tests.support.paused_cli import signal_and_wait, start_paused_cli
from tests.support.sitl_harness import wait_until

STUDY = """
task = "Navigate"
presets = ["narrow.toml", "wide.toml"]
seeds = [0, 1]
steps = 800
curve_points = 1
[score]
suites = ["Static", "open.jsonl"]
episodes = 2
"""
TRIAL_COUNT = 4

pytestmark = pytest.mark.xdist_group("study")


def make_small_preset(hidden_width):
    loop_table = "[loop]\nenvs = 16\nbatch = 32\nreplay = 4096\nwarm_up_steps = 200\n"
    return f"{loop_table}[td3]\nhidden = [{hidden_width}]\n"


@pytest.fixture(scope="module")
def study_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    (directory / "study.toml").write_text(STUDY)
    (directory / "narrow.toml").write_text(make_small_preset(8))
    (directory / "wide.toml").write_text(make_small_preset(24))
    (directory / "open.jsonl").write_text(json.dumps(make_scenario(time_limit_s=2)))
    return directory


@pytest.fixture(scope="module")
def reference(study_directory):
    """The output directory and the JSON report of one uninterrupted `lgflight study`."""
    directory = study_directory / "reference"
    (report,) = run_cli_json("study", study_directory / "study.toml", "--out", directory)
    return SimpleNamespace(directory=directory, report=report)


@pytest.fixture
def in_process_trials(monkeypatch):
    """Run trials in this process, since each worker process would import torch again."""

    def run_trials(trials, max_workers):
        return ((pending, trial.run_trial(pending)) for pending in trials)

    monkeypatch.setattr(runner, "run_trials_in_processes", run_trials)


def find_result_paths(output_directory):
    return sorted(output_directory.glob("*/*/result.json"))


def read_first_result(output_directory):
    return json.loads(find_result_paths(output_directory)[0].read_text())


def has_exited(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_report_has_row_for_each_preset_and_suite(reference):
    rows = [(row["preset"], row["suite"]) for row in reference.report["scores"]]
    assert rows == [*itertools.product(("narrow", "wide"), ("static", "open"))]


def test_trial_bundle_equals_that_of_train(study_directory, reference, tmp_path):
    preset_path = study_directory / "wide.toml"
    result = api.train("navigate", tmp_path / "run", preset=preset_path, seed=1, steps=800)
    trial_bundle_path = reference.directory / "wide/seed-1/policy.lgb"
    assert trial_bundle_path.read_bytes() == result.bundle.read_bytes()


def test_trial_scores_equal_those_of_eval(reference):
    directory = reference.directory / "wide/seed-1"
    arguments = "--policy", directory, "--episodes", 2, "--no-guard"
    (expected,) = run_cli_json("eval", "navigate", *arguments)
    assert json.loads((directory / "result.json").read_text())["scores"]["static"] == expected


@pytest.mark.usefixtures("in_process_trials", "short_validation")
def test_abr_study_reports_clusters_and_scores_given_scenarios(study_directory, tmp_path):
    (tmp_path / "plus.toml").write_text(
        f'base = "paper"\n{make_small_preset(8)}'
        "[backward]\nfit_after_steps = 2000\nstates = 1000\nclusters = [5, 50]\ncluster_step = 5\n"
    )
    (study_path := tmp_path / "clusters.toml").write_text(
        'task = "navigate"\npresets = ["plus.toml"]\nseeds = [0]\nsteps = 3000\ncurve_points = 1\n'
        'curve_worlds = ["Dynamic"]\nrival = "Plus.toml"'
    )
    scenario_paths = [study_directory / "open.jsonl"]
    tables = run_study(study_path, tmp_path / "results", scenario_paths=scenario_paths).to_dict()
    suites = [row["suite"] for name in ("scores", "catching_up") for row in tables[name]]
    assert suites == ["open", "dynamic"]
    one_shot, psae = tables["clusters"]
    assert (one_shot["suite"], psae["suite"]) == ("one-shot", "psae")
    assert 5 < psae["figures"]["clusters"]["mean"] < 50
    with Image.open(tmp_path / "results/elbow.png") as image:
        assert image.size == (640, 380)


@pytest.mark.usefixtures("in_process_trials")
def test_timed_gymnasium_study_validates_at_equal_intervals(tmp_path, monkeypatch):
    clock = itertools.count()  # advances by 1 s on each reading
    monkeypatch.setattr(trial, "time", SimpleNamespace(monotonic=clock.__next__))
    (tmp_path / "pendulum.toml").write_text(
        'env.task = {id = "Pendulum-v1", collision_at_reward = -9}'
    )
    (study_path := tmp_path / "timed.toml").write_text(
        'task = "gymnasium"\npresets = ["pendulum.toml"]\nseeds = [0]\nminutes = 1\n'
        "curve_points = 2\nscore.episodes = 2"
    )
    (row,) = run_study(study_path, tmp_path / "results").scores
    assert row.suite == "Pendulum-v1"
    assert -2000 < row.figures["mean_return"].mean < 0
    curve = read_first_result(tmp_path / "results")["curve"]
    assert [point["seconds"] for point in curve] == [30, 60]


@pytest.mark.parametrize(
    "signal_number", [signal.SIGINT, signal.SIGKILL], ids=["SIGINT", "SIGKILL"]
)
@pytest.mark.usefixtures("in_process_trials", "short_validation")
def test_study_resumed_after_signal_repeats_no_finished_trial(
    study_directory, reference, tmp_path, signal_number
):
    study_path = study_directory / "study.toml"
    arguments = "study", study_path, "--out", tmp_path, "--jobs", 1
    with start_paused_cli("lgflight.training.study.runner:save_result", 1, *arguments) as process:
        workers = psutil.Process(process.pid).children()
        assert "Traceback" not in signal_and_wait(process, signal_number)
    assert workers
    wait_until(lambda: all(map(has_exited, workers)), "the workers to exit")
    modified_times = {path: path.stat().st_mtime_ns for path in find_result_paths(tmp_path)}
    assert 0 < len(modified_times) < TRIAL_COUNT

    run_study(study_path, tmp_path)
    assert {path: path.stat().st_mtime_ns for path in modified_times} == modified_times
    assert (tmp_path / "table.md").read_text() == (reference.directory / "table.md").read_text()


@pytest.mark.usefixtures("in_process_trials", "short_validation")
def test_failed_trial_does_not_stop_other_trials(study_directory, tmp_path):
    diverging_preset = make_small_preset(8) + "[env.reward]\nroughness = 1e40\n"
    (study_directory / "diverging.toml").write_text(diverging_preset)
    (study_path := study_directory / "mixed.toml").write_text(STUDY.replace("narrow", "diverging"))
    expected_message = r"diverging/seed-0: training diverged.*2 of 4 runs failed"
    with pytest.raises(LgflightError, match=expected_message):
        run_study(study_path, tmp_path)
    assert [path.parent.parent.name for path in find_result_paths(tmp_path)] == ["wide"] * 2


@pytest.mark.usefixtures("in_process_trials")
def test_changed_scoring_rescores_without_training(study_directory, reference, tmp_path):
    directory = shutil.copytree(reference.directory, tmp_path / "results")
    study_path = study_directory / "rescored.toml"
    study_path.write_text(STUDY.replace("episodes = 2", "episodes = 1"))
    run_study(study_path, directory)
    result = read_first_result(directory)
    assert result["curve"] == read_first_result(reference.directory)["curve"]  # times included
    assert result["scores"]["static"]["episodes"] == 1


def test_results_of_other_settings_are_not_overwritten(study_directory, reference):
    (study_path := study_directory / "changed.toml").write_text(STUDY.replace("800", "900"))
    with pytest.raises(LgflightError, match="was trained with other settings"):
        run_study(study_path, reference.directory)


def test_directory_with_other_files_is_rejected(study_directory):
    with pytest.raises(LgflightError, match="something other than a study"):
        run_study(study_directory / "study.toml", study_directory)


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("seeds", "seed", "did you mean 'seeds'"),
        ("[0, 1]", "[1, 1]", "same name"),
        ("[0, 1]", str([*range(6000)]), "limit of 10,000 runs"),
        ("Navigate", "juggle", "task: 'juggle' is not one of navigate"),
        ("Navigate", "corridor", "score.suites does not apply to the task corridor"),
        ("Static", "statik", "nor one of static, dense"),
        ("wide.toml", "...toml", "must not start with"),
        ("wide.toml", "absent", "no such preset"),
        ("steps = 800", "steps = 800\nminutes = 1", "either steps or minutes"),
        ("steps = 800", "steps = 800\nrival = 'sac'", "not among its presets"),
    ],
    ids=lambda text: text[:12],
)
def test_invalid_study_error_names_cause(study_directory, old, new, expected_message):
    (study_path := study_directory / "invalid.toml").write_text(STUDY.replace(old, new))
    with pytest.raises(LgflightError, match=expected_message):
        load_trials(study_path)


@pytest.mark.slow
def test_cluster_that_loses_node_gives_same_table(
    study_directory, reference, tmp_path, monkeypatch
):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on Linux too: loopback only
    # Without a token, Ray would write one to the home directory.
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
    from ray.cluster_utils import Cluster

    node_options = {
        "num_cpus": 1,
        "object_store_memory": 80 * 2**20,
        "node_ip_address": "127.0.0.1",
    }
    cluster = Cluster(True, head_node_args=node_options | {"include_dashboard": False})
    try:
        second_node = cluster.add_node(**node_options)
        raylet = psutil.Process(second_node.all_processes["raylet"][0].process.pid)
        arguments = study_directory / "study.toml", "--out", tmp_path, "--ray", cluster.address
        command = [sys.executable, "-m", "lgflight", "study", *arguments]
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        ) as process:
            wait_until(
                lambda: any(
                    child.cmdline()[:1] == ["ray::run_trial"] for child in raylet.children()
                ),
                "a trial on the second node",
                300,
            )
            child_pids = {child.pid for child in psutil.Process().children(recursive=True)}
            listening_addresses = {
                connection.laddr.ip.removeprefix("::ffff:")
                for connection in psutil.net_connections()
                if connection.pid in child_pids and connection.status == psutil.CONN_LISTEN
            }
            cluster.remove_node(second_node, allow_graceful=False)
            assert len(find_result_paths(tmp_path)) < TRIAL_COUNT
            stderr = process.communicate(timeout=300)[1]
    finally:
        cluster.shutdown()
    assert process.returncode == 0, stderr
    assert listening_addresses == {"127.0.0.1"}
    assert (tmp_path / "table.md").read_text() == (reference.directory / "table.md").read_text()


@requires_gazebo
def test_study_fine_tunes_in_gazebo(tmp_path):
    (tmp_path / "quick.toml").write_text("[fine_tuning]\nhead_start_updates = 0\n")
    (study_path := tmp_path / "tune.toml").write_text(
        'task = "navigate"\nbackend = "gazebo"\norigin = "shipped"\npresets = ["quick.toml"]\n'
        "seeds = [0]\nsteps = 20\n[score]\nepisodes = 2\n"
    )
    (row,) = run_study(study_path, tmp_path / "results").scores
    assert row.figures["success"].mean == 1
    assert "--backend gazebo" in load_bundle(tmp_path / "results/quick/seed-0").manifest.command
