"""Reads PCD and PLY point clouds with Open3D."""

import ctypes
import re
import warnings
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np

from lgflight.core.array_types import Floats
from lgflight.core.errors import LgflightError, require_extra
from lgflight.core.records import Scan

POINT_CLOUD_SUFFIXES = (".pcd", ".ply")
MAX_POINT_COUNT = 20_000_000

_MAX_HEADER_BYTES = 65_536
_POINT_COUNT_PATTERNS = {
    "pcd": rb"^POINTS\s+(\d{1,18})\b",
    "ply": rb"^element\s+vertex\s+(\d{1,18})\b",
}


def read_point_cloud(path: Path) -> Scan:
    file_format = path.suffix.lower().removeprefix(".")
    header = read_header(path)
    count_match = re.search(_POINT_COUNT_PATTERNS[file_format], header, re.MULTILINE)
    if not count_match:
        raise LgflightError(
            f"{path}: not a {file_format.upper()} file: it has no header with a point count"
        )
    point_count = int(count_match[1])
    if point_count > MAX_POINT_COUNT:
        raise LgflightError(f"{path}: has {point_count:,} points; the limit is {MAX_POINT_COUNT:,}")
    if file_format == "pcd":
        _check_ascii_rows(path, point_count)
    elif {*re.findall(rb"^property\s+\w+\s+([xyz])\s", header, re.MULTILINE)} != {b"x", b"y", b"z"}:
        raise LgflightError(f"{path}: the vertices lack an x, y or z property")
    points_m = _read_points(path, file_format, point_count) if point_count else np.empty((0, 3))
    return Scan.from_point_cloud(points_m)


def read_header(path: Path) -> bytes:
    """Return enough of the start of a PCD or PLY file to contain its header."""
    with path.open("rb") as file:
        return file.read(_MAX_HEADER_BYTES)


def load_open3d() -> Any:
    """Import and return the `open3d` module."""
    with require_extra("clouds"):
        import libusb_package

        # Open3D links against libusb, which is rarely installed on servers and in containers.
        ctypes.CDLL(str(libusb_package.get_library_path()))
        import open3d
    return open3d


def _read_points(path: Path, file_format: str, expected_count: int) -> Floats:
    open3d = load_open3d()
    # For a damaged file, Open3D does not raise: it prints a warning and returns a partial cloud.
    with redirect_stdout(StringIO()) as output:
        cloud = open3d.t.io.read_point_cloud(str(path), format=file_format)
    points_m: Floats = np.empty((0, 3)) if cloud.is_empty() else cloud.point.positions.numpy()
    if len(points_m) != expected_count or "fail" in output.getvalue().lower():
        raise LgflightError(f"{path}: damaged or truncated, or x, y and z are not floating-point")
    return points_m


def _check_ascii_rows(path: Path, expected_count: int) -> None:
    """Validate the rows of an ASCII PCD. Open3D silently invents a point for an invalid row."""
    with path.open("rb") as file:
        header: dict[bytes, list[bytes]] = {}
        for line in file:
            keyword, *values = line.split() or [b""]
            header[keyword] = values
            if keyword == b"DATA":
                break
        if header.get(b"DATA") != [b"ascii"]:
            return
        try:
            with warnings.catch_warnings(action="ignore"):  # NumPy warns about a file with no rows
                row_count, column_count = np.loadtxt(file, np.float32, ndmin=2).shape
        except ValueError as error:
            cause = str(error).partition(";")[0]
            raise LgflightError(f"{path}: damaged or truncated: {cause}") from None
    field_count = len(header.get(b"FIELDS", ()))
    if row_count != expected_count or (row_count and column_count < field_count):
        raise LgflightError(
            f"{path}: damaged or truncated: has {row_count} rows of {column_count} values, but "
            f"the header declares {expected_count} rows of {field_count} fields"
        )
