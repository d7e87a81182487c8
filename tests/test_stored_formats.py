"""Files written by the release at 8cbb5fe still open, resume and replay."""

import json
import shutil

import pytest
from mcap.reader import make_reader

from lgflight import api
from lgflight.logs.reader import LogReader
from lgflight.runtime.log_setup import LogOptions, open_flight_logger
from lgflight.training.preset import load_preset
from lgflight.training.study.config import StudyConfig
from tests.support.helpers import DATA_DIRECTORY, replay_log_file, run_cli_json

RELEASE_DIRECTORY = DATA_DIRECTORY / "release_v1"
TASKS = ["navigate", "track", "corridor"]


@pytest.mark.parametrize("task", TASKS)
def test_released_log_replays_with_no_differing_tick(task):
    comparison = replay_log_file(RELEASE_DIRECTORY / f"logs/{task}.mcap")
    assert comparison.ticks > 100
    assert (comparison.differing_ticks, comparison.missing_ticks) == (0, 0)


def test_new_log_keeps_released_schemas(tmp_path, bundle, vehicle):
    def read_json_schemas(path):
        with path.open("rb") as file:
            summary = make_reader(file).get_summary()
        schemas = {c.topic: summary.schemas[c.schema_id] for c in summary.channels.values()}
        return {
            topic: (schema.name, json.loads(schema.data))
            for topic, schema in schemas.items()
            if schema.encoding == "jsonschema"
        }

    with open_flight_logger(LogOptions(tmp_path), bundle, vehicle) as logger:
        pass
    expected = read_json_schemas(RELEASE_DIRECTORY / "logs/navigate.mcap")
    assert len(expected) == 6
    assert read_json_schemas(logger.recorder.path) == expected


def test_released_log_header_keeps_track_options():
    header = LogReader(RELEASE_DIRECTORY / "logs/track.mcap").header
    assert json.loads(header.encode())["pilot"] == {
        "wanted": {"label": "Target", "marker": None, "pixel": None},
        "keep_away_m": 8.0,
    }


@pytest.mark.parametrize("name", ["navigate", "navigate-paper", "track"])
def test_released_checkpoint_resumes(tmp_path, name):
    run_directory = shutil.copytree(RELEASE_DIRECTORY / "runs" / name, tmp_path / name)
    released = api.load_bundle(run_directory)
    task = released.manifest.task

    restored = api.load_bundle(api.train(task, run_directory, resume=True).bundle)
    for layer, expected_layer in zip(restored.actor.layers, released.actor.layers, strict=True):
        assert [part.tolist() for part in layer] == [part.tolist() for part in expected_layer]
    assert restored.manifest.preset == released.manifest.preset

    assert api.train(task, run_directory, resume=True, steps=500).steps == 500


@pytest.mark.parametrize("name", ["navigate", "navigate-paper"])
def test_released_bundle_flies(name):
    assert api.evaluate(RELEASE_DIRECTORY / "runs" / name, episodes=1)["episodes"] == 1


def test_released_study_result_is_reused(tmp_path):
    directory = shutil.copytree(RELEASE_DIRECTORY / "study", tmp_path / "study")
    result_path = directory / "results/ring/seed-0/result.json"
    released = result_path.read_bytes()
    (tables,) = run_cli_json("study", directory / "study.toml", "--out", directory / "results")
    assert tables["scores"][0]["figures"]["pace_m_s"]["mean"] == 1.3
    assert result_path.read_bytes() == released


@pytest.mark.parametrize("name", [*TASKS, "gymnasium", "vehicle", "study"])
def test_released_config_keys_still_exist(name):
    released = json.loads((RELEASE_DIRECTORY / "keys.json").read_text())[name].split()
    schema = {"vehicle": api.Vehicle, "study": StudyConfig}.get(name) or load_preset(
        name, "default"
    )
    assert set(released) <= set(schema.iter_key_paths())
