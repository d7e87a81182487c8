"""Detects ArUco and AprilTag markers with OpenCV."""

import re
from collections.abc import Sequence

import numpy as np

from lgflight.core.array_types import Pixels
from lgflight.core.errors import require_extra
from lgflight.core.records import Detection

with require_extra("camera"):
    import cv2

# OpenCV's dictionary ids by lower-case name, such as 5x5_1000 and apriltag_36h11.
MARKER_FAMILIES = {
    name.removeprefix("DICT_").lower(): getattr(cv2.aruco, name)
    for name in dir(cv2.aruco)
    if name.startswith("DICT_")
}
# A dictionary includes the smaller ones of the same grid size. For 4x4 only the smallest is used,
# because the larger ones give false positives on noise.
DEFAULT_MARKER_FAMILIES = ("4x4_50", "5x5_1000", "6x6_1000", "7x7_1000", "apriltag_36h11")


def parse_marker_family(text: str) -> str | None:
    """Return the key of `MARKER_FAMILIES` that `text` names, or None.

    Also accepts the spellings of OpenCV and AprilTag, such as DICT_5X5_1000 and tag36h11.
    """
    name = re.sub(r"^(aruco[:_ ](?=\d|dict))?(dict_)?", "", text.strip().lower())
    name = re.sub(r"^((april)?tag[:_ ]?)?(?=\d+h\d+$)", "apriltag_", name)
    return name if name in MARKER_FAMILIES else None


class MarkerDetector:
    """Detects markers of the given families. A detection's label is its family."""

    def __init__(self, families: Sequence[str]) -> None:
        self.labels = tuple(families)
        dictionaries = [
            cv2.aruco.getPredefinedDictionary(MARKER_FAMILIES[name]) for name in families
        ]
        self._detector = cv2.aruco.ArucoDetector(dictionaries)

    def __call__(self, pixels: Pixels) -> tuple[Detection, ...]:
        grey_image = cv2.cvtColor(np.ascontiguousarray(pixels), cv2.COLOR_RGB2GRAY)
        corners, marker_ids, _, family_indices = self._detector.detectMarkersMultiDict(grey_image)
        if marker_ids is None:
            return ()
        corners_px = np.reshape(corners, (-1, 4, 2))
        boxes_px = np.hstack((corners_px.mean(axis=1), np.ptp(corners_px, axis=1))).tolist()
        return tuple(
            Detection(column, row, width, height, self.labels[family_index], int(marker_id))
            for (column, row, width, height), family_index, marker_id in zip(
                boxes_px, np.ravel(family_indices), np.ravel(marker_ids), strict=True
            )
        )


def generate_marker_image(family: str, marker_id: int) -> Pixels:
    """Return an (N, N) greyscale image of a marker and its black border, one pixel per bit."""
    dictionary = cv2.aruco.getPredefinedDictionary(MARKER_FAMILIES[family])
    return cv2.aruco.generateImageMarker(dictionary, marker_id, dictionary.markerSize + 2)
