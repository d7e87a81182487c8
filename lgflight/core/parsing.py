"""Parsers for positions, height ranges and pixel coordinates typed by a user."""

import re

import numpy as np

from lgflight.core.array_types import Floats
from lgflight.core.errors import LgflightError

MIN_HEIGHT_SPAN_M = 2.0  # between the two ends of a height range


def parse_position(text: str, source: str) -> Floats:
    """Parse text such as `10,-4,3.5` or `(10 -4 3.5)` into (3,) east, north and up in metres.

    `source` names the input in the error message.
    """
    return _parse_numbers(text, 3, f"{source}: expected three numbers, such as 10,-4,3.5")


def parse_height_range(text: str) -> tuple[float, float]:
    """Parse text such as `40,50` or `40-50` into the minimum and maximum height in metres."""
    comma_separated = re.sub(r"(?<=\d)\s*-", ",", text)
    heights_m = _parse_numbers(comma_separated, 2, "heights: expected two numbers, such as 40,50")
    min_height_m, max_height_m = sorted(heights_m.tolist())
    if max_height_m - min_height_m < MIN_HEIGHT_SPAN_M:
        raise LgflightError(
            f"heights: {min_height_m:g} to {max_height_m:g} m spans less than the minimum of "
            f"{MIN_HEIGHT_SPAN_M:g} m"
        )
    return min_height_m, max_height_m


def parse_pixel(text: str) -> tuple[float, float]:
    """Parse text such as `320,240` into a column and a row."""
    expectation = "pixel: expected a column and a row, such as 320,240"
    column, row = _parse_numbers(text, 2, expectation).tolist()
    return column, row


def _parse_numbers(text: str, count: int, expectation: str) -> Floats:
    """Parse exactly `count` finite numbers, or raise an error that starts with `expectation`."""
    try:
        numbers = np.array(re.split(r"\s*[,;]\s*|\s+", text.strip(" ()[]")), float)
    except ValueError:
        numbers = np.empty(0)
    if len(numbers) != count or not np.isfinite(numbers).all():
        raise LgflightError(f"{expectation}, not {text!r}")
    return numbers
