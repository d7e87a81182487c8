"""Discovery, SDF generation and message parsing, none of which needs Gazebo."""

import math
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from lgflight.core.errors import LgflightError
from lgflight.sitl.gazebo import messages, sdf
from lgflight.sitl.gazebo.discovery import find_gazebo


def write_fake_gz(directory, script):
    (directory / "gz").write_text(f"#!/bin/sh\n{script}\n")
    (directory / "gz").chmod(0o755)


@pytest.mark.parametrize(
    ("script", "expected_message"),
    [
        (None, "no `gz` is on the PATH"),
        ("echo 'no such command: sim' >&2; exit 1", "cannot run `gz sim`: no such command"),
        ("echo 7.9.0", "is gz-sim 7.9.0; install Harmonic"),
        ("echo 8.9.0", "cannot import gz.transport13 and gz.msgs10"),
        ("echo 10.1.0", "cannot import gz.transport and gz.msgs;"),
    ],
)
def test_discovery_error_names_missing_component(monkeypatch, tmp_path, script, expected_message):
    if script:
        write_fake_gz(tmp_path, script)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("LGFLIGHT_GZ_PYTHON", "/bin/false")
    with pytest.raises(LgflightError, match=expected_message):
        find_gazebo()


def test_bindings_are_found_in_another_interpreter_on_path(monkeypatch, tmp_path):
    gz_directory, bindings_directory = tmp_path / "bare", tmp_path / "equipped"
    for module in ("transport13/__init__.py", "msgs10/odometry_pb2.py"):
        (bindings_directory / "gz" / module).parent.mkdir(parents=True)
        (bindings_directory / "gz" / module).touch()
    (bindings_directory / "python3").write_text(
        f'#!/bin/sh\nPYTHONPATH={bindings_directory} {sys.executable} "$@"\n'
    )
    (bindings_directory / "python3").chmod(0o755)
    gz_directory.mkdir()
    write_fake_gz(gz_directory, "echo 8.9.0")
    monkeypatch.setenv("PATH", f"{gz_directory}:{bindings_directory}")
    monkeypatch.delenv("LGFLIGHT_GZ_PYTHON", raising=False)
    assert find_gazebo().python == bindings_directory / "python3"


def test_user_world_keeps_its_models_and_gets_each_system_once(tmp_path, vehicle):
    (tmp_path / "site.sdf").write_text(
        """\ufeff<sdf version="1.8"><world name="yard &amp; barn">
        <physics name="1ms" type="ode"><max_step_size>0.001</max_step_size></physics>
        <plugin filename="physics-system" name="ignition::gazebo::systems::Physics"/>
        <plugin filename="mine" name="my::Weather"/><model name="barn"/>
        </world></sdf>"""
    )
    name, first_text = sdf.build_world_sdf(tmp_path / "site.sdf", vehicle, 2.0, (3, -4))
    (tmp_path / "site.sdf").write_text(first_text)
    world = ElementTree.fromstring(sdf.build_world_sdf(tmp_path / "site.sdf", vehicle, 2.0)[1])[0]
    plugins = [plugin.get("name").rpartition("::")[2] for plugin in world.findall("plugin")]
    assert name == "yard & barn"
    assert (plugins.count("Physics"), plugins.count("Weather"), plugins.count("Sensors")) == (
        1,
        1,
        1,
    )
    assert [step.text for step in world.findall("physics/max_step_size")] == ["0.004"]
    assert [model.get("name") for model in world.findall("model")] == ["barn", "lgflight"]
    assert "<pose>3.0 -4.0 " in first_text


def test_sdf_without_world_is_rejected(tmp_path, vehicle):
    (tmp_path / "barn.sdf").write_text('<sdf version="1.9"><model name="barn"/></sdf>')
    with pytest.raises(LgflightError, match="must hold one <world>"):
        sdf.build_world_sdf(tmp_path / "barn.sdf", vehicle, 1.0)


def test_collision_geometry_fits_inside_vehicle_radius(vehicle):
    world = ElementTree.fromstring(sdf.build_world_sdf(sdf.DEFAULT_WORLD_PATH, vehicle, 1.0)[1])
    rotor_guard, landing_gear = world.findall("*/model[@name='lgflight']//collision/geometry/*")
    rim_m = math.hypot(
        float(rotor_guard.findtext("radius")), float(rotor_guard.findtext("length")) / 2
    )
    corner_m = np.linalg.norm(np.array(landing_gear.findtext("size").split(), float) / 2)
    assert 0.95 * vehicle.radius_m < min(rim_m, corner_m) <= max(rim_m, corner_m) < vehicle.radius_m


@pytest.mark.parametrize("stride", [18, 32], ids=["jetty", "harmonic"])
def test_parse_scan_reads_either_stride_and_masks_blind_azimuths(vehicle, stride):
    points = np.array([[3, 0.1, 1], [-2, 0.1, 0], [np.inf] * 3], "<f4")
    data = b"".join(point.tobytes().ljust(stride, b"\xff") for point in points)
    fields = [{"name": "x"}, {"name": "y", "offset": 4}, {"name": "z", "offset": 8}]
    cloud = {"header": {"stamp": {"sec": "7"}}, "field": fields, "point_step": stride}
    masked_lidar = vehicle.lidar.model_copy(update={"blind_azimuths_deg": ((170, 190),)})
    np.testing.assert_array_equal(messages.parse_scan(cloud, data, vehicle.lidar).points_m, points)
    scan = messages.parse_scan(cloud, data, masked_lidar)
    assert (scan.time_s, scan.get_valid_points().tolist()) == (7.0, points[:1].tolist())
