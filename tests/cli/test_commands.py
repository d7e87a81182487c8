import json
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from lgflight.cli.main import main
from lgflight.vehicle.dynamics import DynamicsParams
from tests.support.helpers import DATA_DIRECTORY, require_shared_path, run_cli, run_cli_json

PNG_SIGNATURE = b"\x89PNG"


def make_cli_without_modules(*modules):
    """Return a function that runs the command line with `modules` not importable."""
    code = f"import sys; sys.modules |= dict.fromkeys({modules}); import lgflight.__main__"
    return lambda *arguments: subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True
    )


def test_demo_succeeds_without_extras(tmp_path):
    run_plain_cli = make_cli_without_modules("torch", "sklearn", "scipy", "onnxruntime", "open3d")
    result = json.loads((process := run_plain_cli("demo", "--out", tmp_path, "--json")).stdout)
    assert (result["outcome"], "m/s" in process.stderr) == ("success", True), process.stderr
    assert Path(result["log"]).with_suffix(".png").read_bytes().startswith(PNG_SIGNATURE)


def test_missing_extra_is_named_in_error(tmp_path):
    process = make_cli_without_modules("torch")("train", "navigate", "--out", tmp_path / "run")
    assert "pip install '.[train]'" in process.stderr
    assert not (tmp_path / "run").exists()


def test_corridor_demo_without_onnxruntime_fails_before_takeoff(tmp_path):
    process = make_cli_without_modules("onnxruntime")("demo", "corridor", "--out", tmp_path)
    assert ("pip install '.[models]'" in process.stderr, [*tmp_path.iterdir()]) == (True, [])


def test_help_does_not_import_numpy_or_pydantic():
    assert "calibrate" in make_cli_without_modules("numpy", "pydantic")("--help").stdout


@pytest.mark.slow
def test_shipped_policy_succeeds_on_generated_worlds():
    (scores,) = run_cli_json("eval", "navigate", "--episodes", 40, "--seed", 11)
    assert scores["success"] >= 0.9
    assert scores["collision"] == 0


@pytest.mark.parametrize(("suite", "guard"), [("dynamic", "--no-guard"), ("deadend", "--guard")])
def test_metrics_match_independent_judge(tmp_path, suite, guard):
    scenarios, flights = tmp_path / "scenarios.jsonl", tmp_path / "flights.jsonl"
    lines = require_shared_path(f"benchmark/{suite}.jsonl").read_text().splitlines(keepends=True)
    scenarios.write_text("".join(lines[: 30 if suite == "dynamic" else 5]))
    (metrics,) = run_cli_json(
        "eval", "navigate", "--scenarios", scenarios, "--flights", flights, guard
    )
    judge = [sys.executable, require_shared_path("benchmark/judge.py"), scenarios, flights]
    judge_metrics = json.loads(subprocess.run(judge, capture_output=True, check=True).stdout)
    assert judge_metrics.pop("invalid") == 0
    assert judge_metrics.items() <= metrics.items()


def test_interrupted_eval_keeps_finished_trajectories(tmp_path):
    command = [sys.executable, "-m", "lgflight", "eval", "navigate", "--episodes", "5000"]
    command += ["--flights", "f.jsonl"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        assert any(not line.startswith("0 of") for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    (partial_file,) = tmp_path.iterdir()
    assert (partial_file.name, json.loads(partial_file.read_text().splitlines()[0])["id"]) == (
        "f-unfinished.jsonl",
        "generated-0-0",
    )


def test_observe_prints_one_line_per_scan(tmp_path):
    scans = run_cli_json(
        "observe", require_shared_path("samples/packets/vlp16_gps.pcap"), "--out", tmp_path
    )
    assert [(len(scan["sectors"]), len(scan["command"])) for scan in scans] == [(32, 4)] * 4
    assert (tmp_path / "vlp16_gps.png").read_bytes().startswith(PNG_SIGNATURE)


def test_calibrate_prints_response_table(vehicle):
    table = tomllib.loads(run_cli("calibrate", DATA_DIRECTORY / "x500_flight.csv").stdout)
    assert DynamicsParams(**table["response"]).horizontal_p == pytest.approx(
        vehicle.response.horizontal_p, rel=0.05
    )


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("observe nowhere.pcd", "nowhere.pcd: no such file"),
        ("observe junk.pcap", "not a readable capture"),
        ("observe junk.ply", "not a PLY file"),
        ("calibrate junk.ulg", "not a readable ULog"),
        ("calibrate .", "not a file"),
        ("eval navigate --scenarios junk.ply", "line 1"),
        ("eval navigate --flights junk.ply", "something other than flights"),
        ("eval navigate --policy junk.ply", "not a policy bundle"),
        ("eval navigate --vehicle junk.ply", "not valid TOML"),
        ("eval navigate --episodes 0", "--episodes"),
        ("eval navigate --gui", "--gui needs --backend gazebo"),
        ("eval navigate --connect udpin://127.0.0.1:1", "--connect needs --backend"),
        ("eval navigate --backend px4 --connect serial:///nowhere:921600", "No such file"),
        ("eval navigate --backend px4 --connect serial:///dev/ttyS0", "DEVICE:BAUD"),
        ("eval navigate --backend px4 --connect serial:///nowhere:9600", "57600 baud or more"),
        ("eval navigate --backend gazebo --world site.sdf", "both --start and --goal"),
        ("eval navigate --start 0,0 --goal 9,0,3", "three numbers"),
        ("gazebo-world out.sdf --world junk.ply", "not valid XML"),
        ("gazebo-world junk.ply", "already exists"),
        ("train navigate --out new --backend px4", "fast or gazebo"),
        ("train navigate --out new --instances 2", "need --backend gazebo"),
        ("train navigate --out new --from shipped --preset linear", "another td3.lifeguard"),
        ("fly navigate --goal 9,0,3", "--vehicle"),
        ("fly navigate --vehicle x500", "give --goal"),
        ("fly navigate --vehicle x500 --plan junk.ply", "not a QGroundControl plan"),
        ("fly navigate --vehicle x500 --goal-lat-lon 99,8,3", "no latitude and longitude"),
        ("sim --backend fast", "embedded or px4"),
        ("sim --vehicle x500-mid360", "sim streams a VLP-16"),
        ("observe junk.ply --topic /points", "only a bag has topics"),
        ("eval navigate --policy classical", "policy of navigate: shipped, straight, random"),
        ("eval track --policy junk.ply --kind dense", "--kind is for navigate, not for track"),
        ("fly track --vehicle x500-track --goal 1,2,3", "--goal is for navigate and corridor, not"),
        ("fly corridor --vehicle x500 --plan junk.ply", "--plan is for navigate, not for corridor"),
        ("fly Navigate --vehicle x500 --class car", "--class is for track, not for navigate"),
        ("observe junk.ply --marker 0", "--marker does not apply to junk.ply, which holds scans"),
        ("eval juggle", "juggle"),
        ("demo --out junk.ply", "junk.ply"),
        ("train navigate --out .", "already exists"),
        ("train navigate --out new --minutes nan", "--minutes"),
        ("train navigate --out new --resume", "no checkpoint"),
    ],
)
def test_invalid_input_exits_with_one_line_error(
    tmp_path, monkeypatch, capfd, arguments, expected_message
):
    for suffix in ("pcap", "ply", "ulg"):
        (tmp_path / f"junk.{suffix}").write_text("This is not what its name says it is.\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["lgflight", *arguments.split()])
    with pytest.raises(SystemExit) as exit_info:
        main()
    stdout, stderr = capfd.readouterr()
    (line,) = stderr.splitlines()
    assert expected_message in line
    assert (exit_info.value.code != 0, stdout) == (True, "")
