"""Reads surface points from a point cloud, or samples them from a mesh."""

import re
from contextlib import redirect_stdout, suppress
from io import StringIO
from pathlib import Path

import numpy as np

from lgflight.core.array_types import Floats
from lgflight.core.errors import LgflightError
from lgflight.core.files import check_file
from lgflight.sensors.io.point_cloud import (
    MAX_POINT_COUNT,
    POINT_CLOUD_SUFFIXES,
    load_open3d,
    read_header,
    read_point_cloud,
)

_Y_UP_SUFFIXES = (".glb", ".gltf")
SURFACE_SUFFIXES = (*POINT_CLOUD_SUFFIXES, ".obj", ".stl", ".off", *_Y_UP_SUFFIXES)

_MAX_FILE_SIZE_MB = 1000
_POINTS_PER_M2 = 150
_MAX_AREA_M2 = MAX_POINT_COUNT / _POINTS_PER_M2
_MAX_FLOAT32_COORDINATE_M = 2**18  # where the resolution of float32 is 3 cm


def read_surface_points(path: Path) -> Floats:
    """Return (N, 3) points in the file's unit, with z up."""
    check_file(path, _MAX_FILE_SIZE_MB)
    suffix = path.suffix.lower()
    has_faces = re.search(rb"^element\s+face\s+[1-9]", read_header(path), re.MULTILINE)
    is_cloud = suffix in POINT_CLOUD_SUFFIXES and not has_faces
    points_m = read_point_cloud(path).get_valid_points() if is_cloud else _sample_mesh(path)
    if not len(points_m):
        raise LgflightError(f"{path}: contains no points")
    is_double_precision = suffix == ".ply" and points_m.dtype == np.float64
    max_coordinate_m = np.abs(points_m).max()
    if max_coordinate_m > _MAX_FLOAT32_COORDINATE_M and not is_double_precision:
        raise LgflightError(
            f"{path}: a coordinate of {max_coordinate_m:,.0f} exceeds the limit of "
            f"{_MAX_FLOAT32_COORDINATE_M:,} for single precision; translate the points towards "
            "the origin, or save them as a PLY of doubles"
        )
    return points_m[:, (0, 2, 1)] * (1, -1, 1) if suffix in _Y_UP_SUFFIXES else points_m


def _sample_mesh(path: Path) -> Floats:
    open3d = load_open3d()
    mesh = open3d.geometry.TriangleMesh()
    # For a damaged file, Open3D either prints a warning or raises an internal error.
    with redirect_stdout(StringIO()) as output, suppress(IndexError, RuntimeError):
        # The tensor reader is used because the legacy one drops faces with over three vertices.
        mesh = open3d.t.io.read_triangle_mesh(str(path), enable_post_processing=True).to_legacy()
    area_m2 = mesh.get_surface_area()
    if not area_m2 > 0 or re.search("fail|skipping", output.getvalue().lower()):
        raise LgflightError(f"{path}: is damaged, holds no faces, or has line or point primitives")
    if area_m2 > _MAX_AREA_M2:
        raise LgflightError(
            f"{path}: the surface area of {area_m2:,.0f} exceeds the limit of "
            f"{_MAX_AREA_M2:,.0f} square metres; check that the mesh is in metres"
        )
    open3d.utility.random.seed(0)
    samples = mesh.sample_points_uniformly(int(area_m2 * _POINTS_PER_M2) + 1)
    # The vertices preserve thin structures, such as wires, that area sampling would miss.
    return np.vstack((np.asarray(samples.points), np.asarray(mesh.vertices)))
