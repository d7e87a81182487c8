"""Camera intrinsics, and a reader of OpenCV and ROS calibration files."""

import math
import re
from pathlib import Path
from typing import Any, Literal, Self
from xml.etree import ElementTree

from pydantic import model_validator

from lgflight.core.errors import LgflightError
from lgflight.core.files import read_text
from lgflight.core.schema import Positive, Schema

_MAX_FILE_SIZE_MB = 1
_ASPECT_RATIO_TOLERANCE = 0.005  # relative
_COEFFICIENT_COUNTS = {"standard": (0, 4, 5, 8, 12, 14), "fisheye": (4,)}
_MAX_LIST_LENGTH = max(_COEFFICIENT_COUNTS["standard"])
_MODELS_BY_ROS_NAME = {
    "plumb_bob": "standard",
    "rational_polynomial": "standard",
    "equidistant": "fisheye",
    "fisheye": "fisheye",
}
# The keys of each field in OpenCV's samples and in ROS's files and messages, in lower case and
# without spaces or underscores.
_KEYS_BY_FIELD = {
    "camera matrix": ("cameramatrix", "k"),
    "distortion coefficients": ("distortioncoefficients", "distcoeffs", "distcoeff", "d"),
    "image width": ("imagewidth", "width"),
    "image height": ("imageheight", "height"),
    "fisheye flag": ("fisheyemodel",),
}


class CameraIntrinsics(Schema):
    """The `[camera.lens]` table, in OpenCV's conventions and at the camera's image size."""

    focal_px: tuple[Positive, Positive]  # fx, fy
    centre_px: tuple[float, float]  # the principal point: cx, cy
    model: Literal["standard", "fisheye"] = "standard"
    distortion: tuple[float, ...] = ()

    @model_validator(mode="after")
    def _check_coefficient_count(self) -> Self:
        allowed_counts = _COEFFICIENT_COUNTS[self.model]
        if len(self.distortion) not in allowed_counts:
            raise ValueError(
                f"distortion has {len(self.distortion)} coefficients; the {self.model} model "
                f"takes {' or '.join(map(str, allowed_counts))}"
            )
        return self


def read_calibration(path: Path, width: int, height: int) -> CameraIntrinsics:
    """Read a YAML, JSON or XML calibration, and scale it to images of `width` x `height`.

    The calibration must have the same aspect ratio.
    """
    try:
        table = {re.sub("[ _]", "", key).lower(): value for key, value in _read_table(path).items()}
        matrix = _parse_numbers(table, "camera matrix")
        distortion = _parse_numbers(table, "distortion coefficients")
        (calibrated_width,) = _parse_numbers(table, "image width", default=width)
        (calibrated_height,) = _parse_numbers(table, "image height", default=height)
        if len(matrix) != 9 or matrix[6:] != [0, 0, 1]:
            raise ValueError("the camera matrix must be 3 x 3, with 0, 0, 1 as its last row")
        model = _parse_distortion_model(table)
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise LgflightError(f"{path}: not a camera calibration: {error}") from None

    calibrated_size = f"{calibrated_width:g} x {calibrated_height:g}"
    if not calibrated_width > 0 or not math.isclose(
        calibrated_height / calibrated_width, height / width, rel_tol=_ASPECT_RATIO_TOLERANCE
    ):
        raise LgflightError(
            f"{path}: is for {calibrated_size} images, whose aspect ratio differs from the "
            f"camera's {width} x {height}; calibrate at the camera's size"
        )
    scale = width / calibrated_width
    focal_px = matrix[0] * scale, matrix[4] * scale
    centre_px = (matrix[2] + 0.5) * scale - 0.5, (matrix[5] + 0.5) * scale - 0.5
    if not (0.25 < centre_px[0] / width < 0.75 and 0.25 < centre_px[1] / height < 0.75):
        raise LgflightError(
            f"{path}: the principal point ({matrix[2]:.0f}, {matrix[5]:.0f}) is far from the "
            f"middle of a {calibrated_size} image; set the correct image_width and image_height"
        )
    return CameraIntrinsics.parse(
        {"focal_px": focal_px, "centre_px": centre_px, "model": model, "distortion": distortion},
        path,
    )


def _read_table(path: Path) -> dict[str, Any]:
    """Return the file's top-level mapping. Its values are strings, lists or mappings."""
    import yaml

    text = read_text(path, _MAX_FILE_SIZE_MB).replace("\N{NO-BREAK SPACE}", " ").strip()
    try:
        if text.startswith("<"):
            root = ElementTree.fromstring(text)
            return {node.tag: node.findtext("data", node.text) for node in root}
        # OpenCV's %YAML directive is not valid YAML. BaseLoader ignores OpenCV's custom tags.
        text = re.sub("^%YAML.*", "", text, flags=re.MULTILINE).expandtabs()
        table = next(filter(None, yaml.load_all(text, yaml.BaseLoader)), None)
    except (yaml.YAMLError, ElementTree.ParseError) as error:
        raise ValueError(error) from None
    if not isinstance(table, dict):
        raise ValueError("the file holds no keys")
    return table


def _parse_numbers(table: dict[str, Any], field: str, default: int | None = None) -> list[float]:
    """Return the flattened values of `field`, a key of `_KEYS_BY_FIELD`.

    A matrix's `rows` and `cols` are ignored, because real files have wrong values there.
    """
    value = next((table[key] for key in _KEYS_BY_FIELD[field] if key in table), default)
    if isinstance(value, dict):
        value = {key.lower(): item for key, item in value.items()}.get("data")
    if value is None:
        raise ValueError(f"the file has no {field}")
    rows = value if isinstance(value, list) else str(value).split()
    if len(rows) > _MAX_LIST_LENGTH:
        raise ValueError(f"{len(rows)} values in the {field}; the limit is {_MAX_LIST_LENGTH}")
    return [float(item) for row in rows for item in (row if isinstance(row, list) else [row])]


def _parse_distortion_model(table: dict[str, Any]) -> str:
    is_fisheye = _parse_numbers(table, "fisheye flag", default=0) == [1]
    name = table.get("distortionmodel", "fisheye" if is_fisheye else "plumb_bob").strip().lower()
    if name not in _MODELS_BY_ROS_NAME:
        raise ValueError(
            f"distortion_model {name!r} is not one of {', '.join(_MODELS_BY_ROS_NAME)}"
        )
    return _MODELS_BY_ROS_NAME[name]
