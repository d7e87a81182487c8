import json

import numpy as np
import pytest

from lgflight.core.errors import LgflightError
from lgflight.sensors.io.point_cloud import load_open3d
from lgflight.sim.sites import load_site
from lgflight.sim.voxel_world import VOXEL_SIZE_M, VoxelWorld
from lgflight.sim.world import compute_clearance
from tests.support.helpers import make_task_worlds, run_cli, run_cli_json


@pytest.fixture(scope="module")
def site_mesh():
    """A 30 m square with a row of poles, and a building at east 10 to 16 m, north 10 to 14 m."""
    mesh_type = load_open3d().geometry.TriangleMesh
    mesh = mesh_type.create_box(30, 30, 0.01) + mesh_type.create_box(6, 4, 6).translate((10, 10, 0))
    for east_m in range(4, 28, 4):
        mesh += mesh_type.create_cylinder(0.15, 8).translate((east_m, 20, 4))
    return mesh.compute_triangle_normals()


def write_site(site_mesh, path, scale=1.0, offset_m=(0, 0, 0)):
    """Write the mesh to `path`, as a point cloud if its stem is `scan`, and return `path`."""
    open3d = load_open3d()
    mesh = open3d.geometry.TriangleMesh(site_mesh).scale(scale, (0, 0, 0)).translate(offset_m)
    if path.stem == "scan":
        open3d.io.write_point_cloud(str(path), mesh.sample_points_uniformly(200_000))
    elif path.suffix == ".glb":  # glTF has y up
        mesh.rotate(mesh.get_rotation_matrix_from_xyz((-np.pi / 2, 0, 0)), (0, 0, 0))
        open3d.t.io.write_triangle_mesh(path, open3d.t.geometry.TriangleMesh.from_legacy(mesh))
    else:
        open3d.io.write_triangle_mesh(str(path), mesh)
    return path


@pytest.mark.parametrize(
    ("file_name", "offset_m"),
    [
        ("scan.pcd", (0, 0, 0)),
        ("mesh.ply", (0, 0, 0)),
        ("mesh.obj", (0, 0, 0)),
        ("mesh.stl", (0, 0, 0)),
        ("mesh.glb", (0, 0, 0)),
        ("scan.ply", (465_000, 5_248_000, 410)),  # UTM coordinates
    ],
)
def test_every_file_format_gives_same_site(site_mesh, tmp_path, file_name, offset_m):
    site = load_site(write_site(site_mesh, tmp_path / file_name, offset_m=offset_m), None)
    for point_m, expected_m in (((13, 8, 3.5), 2), ((8, 21, 3.5), 0.85), ((25, 5, 3.5), 5)):
        clearance_m = compute_clearance(site.obstacles, np.array(point_m), 0.0, 5.0)
        assert -VOXEL_SIZE_M * 1.5 < clearance_m - expected_m < 0.02
    for world in site.generate_worlds(20, 0):  # no endpoint is in the building or beside its walls
        for east, north, _ in (world.episode_spec["start"], world.episode_spec["goal"]):
            assert not (9 < east < 17 and 9 < north < 15 and (10 < east < 16 or 10 < north < 14))


def test_boxes_cover_points_tightly():
    elevated_points_m = np.random.default_rng(0).uniform((0, 0, 1.5), (5, 5, 5.5), (1500, 3))
    points_m = np.vstack((elevated_points_m, np.zeros((50, 3))))
    obstacles = VoxelWorld("cloud", points_m, 3.5).obstacles
    for point_m in elevated_points_m:
        assert compute_clearance(obstacles, point_m, 0.0, 1.0) < 1e-9
    for centre_m in obstacles["centre"]:
        assert np.abs(points_m - centre_m).max(axis=1).min() <= VOXEL_SIZE_M + 1e-9


@pytest.mark.slow
def test_shipped_policy_completes_random_legs_through_site(site_mesh, tmp_path):
    path = write_site(site_mesh, tmp_path / "mesh.obj")
    (metrics,) = run_cli_json("eval", "navigate", "--world", path, "--episodes", 8)
    assert metrics["success"] == 1


@pytest.mark.slow
def test_building_across_leg_reduces_mean_speed(site_mesh, tmp_path):
    path = write_site(site_mesh, tmp_path / "mesh.obj")
    leg_arguments = ("--start", "13,5,3", "--goal", "13,17,3")
    (site_metrics,) = run_cli_json("eval", "navigate", "--world", path, *leg_arguments)
    (empty_metrics,) = run_cli_json("eval", "navigate", *leg_arguments)
    assert 0.8 < site_metrics["pace_m_s"] < 0.9 * empty_metrics["pace_m_s"]


@pytest.mark.slow
def test_training_run_in_site_resumes(site_mesh, tmp_path):
    path = write_site(site_mesh, tmp_path / "mesh.obj")
    command = ("train", "navigate", "--out", tmp_path / "run")
    assert run_cli(*command, "--steps", 6400, "--world", path, "--level", 2).returncode == 0
    assert run_cli_json(*command, "--steps", 12_800, "--resume")[0]["steps"] == 12_800


@pytest.mark.parametrize(
    ("file_name", "scale", "expected_message"),
    [
        ("mesh.stl", 1000, "in metres"),
        ("scan.pcd", 100, "in metres"),
        ("mesh.ply", 0.1, "no points near the altitude of 3.5 m"),
    ],
)
def test_site_in_wrong_unit_is_rejected(site_mesh, tmp_path, file_name, scale, expected_message):
    with pytest.raises(LgflightError, match=expected_message):
        load_site(write_site(site_mesh, tmp_path / file_name, scale), None)


def test_corrupt_mesh_gives_one_line_error(tmp_path):
    (tmp_path / "site.STL").write_bytes(b"not a mesh")
    result = run_cli("eval", "navigate", "--world", tmp_path / "site.STL", "--json")
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert "holds no faces" in result.stderr


def test_quad_faces_become_obstacles(tmp_path):
    vertices = "v 0 0 0\nv 9 0 0\nv 9 9 0\nv 4 0 0\nv 4 9 0\nv 4 9 6\nv 4 0 6\n"
    (tmp_path / "wall.obj").write_text(f"{vertices}f 1 2 3\nf 4 5 6 7\n")
    obstacles = load_site(tmp_path / "wall.obj", None).obstacles
    assert compute_clearance(obstacles, np.array([4, 4.5, 3.5]), 0.0, 1.0) == 0


def test_leg_outside_site_is_rejected(site_mesh, tmp_path):
    path = write_site(site_mesh, tmp_path / "mesh.ply")
    with pytest.raises(LgflightError, match="off the site"):
        make_task_worlds("navigate", 1, 0, world=path, start="100,100,3", goal="110,100,3")


def test_projected_coordinates_in_single_precision_are_rejected(site_mesh, tmp_path):
    path = write_site(site_mesh, tmp_path / "scan.pcd", offset_m=(465_000, 5_248_000, 0))
    with pytest.raises(LgflightError, match="single precision"):
        load_site(path, None)


def test_gltf_node_transforms_are_applied(site_mesh, tmp_path):
    open3d, path = load_open3d(), tmp_path / "mesh.gltf"
    open3d.io.write_triangle_mesh(str(path), open3d.geometry.TriangleMesh(site_mesh))
    gltf = json.loads(path.read_text())
    gltf["nodes"][0] |= {"rotation": [-(0.5**0.5), 0, 0, 0.5**0.5], "translation": [100, 0, 0]}
    path.write_text(json.dumps(gltf))
    obstacles = load_site(path, None).obstacles
    clearance_m = compute_clearance(obstacles, np.array([113, 8, 3.5]), 0.0, 5.0)
    assert clearance_m == pytest.approx(1.85, abs=0.2)
