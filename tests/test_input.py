"""Every reader of a user's file: corrupted files, and files over its size limit."""

import pytest

from lgflight import api
from lgflight.autopilot.identification_data import FLIGHT_CSV_COLUMNS, read_flight_data
from lgflight.autopilot.mavlink.qgc_plan import read_plan
from lgflight.autopilot.mavlink.signing import read_signing_key
from lgflight.core.errors import LgflightError
from lgflight.core.files import find_config
from lgflight.logs.reader import LogReader
from lgflight.sensors.io.images import read_frames
from lgflight.sensors.io.mesh import read_surface_points
from lgflight.sensors.io.scans import read_scans
from lgflight.sim.scenario import read_worlds
from lgflight.sitl.gazebo.sdf import build_world_sdf
from lgflight.training.checkpoint import read_checkpoint_header
from lgflight.training.preset import load_preset
from lgflight.training.study.config import load_trials
from lgflight.vehicle.camera_intrinsics import read_calibration
from tools import fuzz


def test_corrupted_file_is_parsed_or_rejected():
    failures = {
        (kind, seed): fuzz.find_failure(kind, seed)
        for kind in fuzz.list_file_types()
        for seed in range(12)
    }
    assert {case: error for case, error in failures.items() if error} == {}


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("rings = 16", "rings = " + "9" * 5000, "not valid TOML"),
        ("rings = 16", "a." * 400_000 + "a = 1", "200 dots"),
        ("width = 320", 'calibration = "~no-one/lens.yaml"', "no such file"),
    ],
    ids=["a very long number", "a very deep key", "an unknown user's directory"],
)
def test_pathological_vehicle_file_is_rejected(tmp_path, old, new, expected_message):
    (tmp_path / "a.toml").write_text(find_config("vehicle", "x500").read_text().replace(old, new))
    with pytest.raises(LgflightError, match=expected_message):
        api.load_vehicle(tmp_path / "a.toml")


def test_literal_values_are_case_insensitive(tmp_path):
    (tmp_path / "a.toml").write_text('env.task.sees = " Labels"\nsegmenter.pretrained = "Mine"')
    preset = load_preset("corridor", tmp_path / "a.toml")
    assert (preset.env.task.sees, preset.segmenter.pretrained) == ("labels", "Mine")


def test_csv_units_row_must_be_si(tmp_path):
    rows = [f"{index / 10},1,0,0,0,1,0,0,0,0" for index in range(60)]
    units = "[s],m/s,m/s,m/s,rad/s,m/s,m/s,m/s,rad,rad/s"
    (tmp_path / "a.csv").write_text("\n".join((",".join(FLIGHT_CSV_COLUMNS), units, *rows)))
    assert len(read_flight_data(tmp_path / "a.csv").time_s) == 60
    (tmp_path / "a.csv").write_text(
        "\n".join((",".join(FLIGHT_CSV_COLUMNS), units.replace("rad", "deg"), *rows))
    )
    with pytest.raises(LgflightError, match="line 2"):
        read_flight_data(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("name", "limit_mb", "read"),
    [
        ("vehicle.toml", 1, api.load_vehicle),
        ("preset.toml", 1, lambda path: load_preset("navigate", path)),
        ("study.toml", 1, load_trials),
        ("lens.yaml", 1, lambda path: read_calibration(path, 640, 480)),
        ("key", 1, read_signing_key),
        ("a.plan", 10, read_plan),
        ("a.jsonl", 100, read_worlds),
        ("a.csv", 100, read_flight_data),
        ("a.lgb", 100, api.load_bundle),
        ("a.sdf", 20, lambda path: build_world_sdf(path, api.load_vehicle(), 1)),
        ("a.png", 200, lambda path: next(read_frames(path))),
        ("a.pcd", 1000, read_scans),
        ("a.obj", 1000, read_surface_points),
        ("a.ulg", 2000, read_flight_data),
        ("a.pcap", 100_000, read_scans),
        ("a.mcap", 100_000, LogReader),
        ("a.safetensors", 100_000, read_checkpoint_header),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_oversized_file_is_rejected_before_reading(tmp_path, name, limit_mb, read):
    with (tmp_path / name).open("wb") as sparse:
        sparse.truncate(limit_mb * 10**6 + 1)
    with pytest.raises(LgflightError, match=f"limit of {limit_mb} MB"):
        read(tmp_path / name)
    (tmp_path / name).unlink()
