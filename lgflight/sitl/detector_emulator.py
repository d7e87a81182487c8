"""Emulates the datagrams of a user's own detector program."""

import json
from collections.abc import Iterable

from lgflight.core.records import Detection


def encode_detections(detections: Iterable[Detection], age_s: float) -> bytes:
    """Return the datagram for one image, which was captured `age_s` ago."""
    entries = [{"pixel": detection[:2], "label": detection.label} for detection in detections]
    return json.dumps({"age_s": age_s, "detections": entries}).encode()
