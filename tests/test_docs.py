import inspect
import re
import time
from pathlib import Path

import numpy as np
import pytest

from lgflight import api
from lgflight.core.errors import LgflightError
from lgflight.sensors.camera.detection_source import start_detection_receiver
from lgflight.sim.gymnasium_adapter import GymnasiumVectorEnv
from lgflight.sitl.px4_launcher import find_free_ports
from lgflight.tasks.corridor.training import CorridorPreset
from lgflight.tasks.gymnasium.training import GymnasiumPreset
from lgflight.tasks.track.training import TrackPreset
from lgflight.training.preset import NavigatePreset, load_preset
from lgflight.training.study.config import StudyConfig, load_trials
from lgflight.vehicle.config import Vehicle
from tests.support.helpers import requires_gazebo
from tests.support.sitl_harness import wait_until

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize(
    ("schema", "pages"),
    [
        (NavigatePreset, "training lifeguard"),
        (GymnasiumPreset, "training lifeguard"),
        (TrackPreset, "training lifeguard tracking"),
        (CorridorPreset, "training corridor"),
        (Vehicle, "vehicle"),
        (StudyConfig, "studies"),
    ],
)
def test_every_setting_is_documented(schema, pages):
    text = "".join((ROOT / f"docs/{page}.md").read_text() for page in pages.split())
    keys = [path.rpartition(".")[2] for path in schema.iter_key_paths()]
    assert [key for key in keys if f"{key}`" not in text and key != "version"] == []


def test_training_examples_run(tmp_path):
    (code,), (preset, _) = (
        read_code_blocks("docs/training.md", "python"),
        read_code_blocks("docs/training.md", "toml"),
    )
    namespace = {}
    exec(code, namespace)
    assert namespace["rewards"].shape == (128,)
    (tmp_path / "preset.toml").write_text(preset)
    assert NavigatePreset.from_toml(tmp_path / "preset.toml").env.clutter[0].moving == (8, 16)


def test_gymnasium_preset_example_runs(tmp_path):
    _, lander = read_code_blocks("docs/training.md", "toml")
    (tmp_path / "lander.toml").write_text(lander)
    settings = load_preset("gymnasium", tmp_path / "lander.toml").env
    pytest.importorskip("Box2D", reason="the extra box2d is not installed")
    env = GymnasiumVectorEnv(**dict(settings))
    assert env.reset(seed=0)[0].shape == (1, 8)


def test_extending_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for code in read_code_blocks("docs/extending.md", "python"):
        exec(code, namespace)
    assert namespace["envs"].batch_sim.episode_specs["goal"].tolist() == [[23, 1, 3]] * 4
    assert namespace["result"].bundle.is_file()
    assert isinstance(namespace["preset"].env.reward, namespace["Shy"])
    assert "room=0.2" in namespace["api"].load_bundle("runs/shy-0").manifest.command
    for other in (None, NavigatePreset(env={"reward": namespace["Shy"](room=5)})):
        with pytest.raises(LgflightError, match="resume it as it was started"):
            namespace["api"].train("navigate", "runs/shy-0", preset=other, resume=True)
    too_far_left, too_far_right = np.tanh(namespace["actor"](np.array([[-0.5], [0.5]])))
    assert too_far_left > 0.5 > -0.5 > too_far_right


def test_python_api_examples_run(tmp_path, monkeypatch):
    """The `fly` example runs in tests/commands/test_api_fly.py."""
    monkeypatch.chdir(tmp_path)
    stepping, training, _ = read_code_blocks("docs/python.md", "python")
    exec(stepping, namespace := {})
    assert namespace["decision"].command.forward_m_s > 0.5
    exec(training, namespace := {})
    assert (namespace["result"].bundle.is_file(), namespace["scores"]["episodes"]) == (True, 3)


def test_example_and_shipped_studies_load(tmp_path):
    (tmp_path / "mine.toml").write_text(read_code_blocks("docs/studies.md", "toml")[0])
    assert len(load_trials(tmp_path / "mine.toml")) == 6
    assert all(load_trials(path) for path in ROOT.glob("configs/studies/*.toml"))


def test_detector_example_is_received():
    (port,) = find_free_ports(1)
    with start_detection_receiver(f"udp://127.0.0.1:{port}", time.monotonic, (640, 480)) as source:
        exec(read_code_blocks("docs/tracking.md", "python")[0].replace("5800", str(port)), {})
        wait_until(source.get_latest, "its datagram")
    assert source.get_latest().detections[0].label == "deer"


def test_lidar_driver_example_returns_scan(vehicle):
    namespace = {}
    exec(read_code_blocks("docs/onboard.md", "python")[0], namespace)
    assert namespace["RingDriver"](vehicle.lidar).read().get_valid_points().shape == (360, 3)


@requires_gazebo
def test_gazebo_example_runs():
    namespace = {}
    exec(read_code_blocks("docs/gazebo.md", "python")[0], namespace)
    sky, ground = namespace["picture"][[0, -1]].mean(axis=1)
    assert namespace["picture"].shape == (240, 320, 3)
    assert sky[2] > ground[2]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [
                heading.lower().replace(" ", "-").replace(".", "") for heading in headings
            ]


def test_api_signatures_can_be_inspected():
    assert "policy" in inspect.signature(api.fly).parameters
    for name in {*api.__all__} - {"LgflightError"}:
        assert inspect.signature(getattr(api, name)).parameters
