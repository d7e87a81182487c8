"""Builds the data that `data/pages/report.js` displays."""

import json
from base64 import b64encode
from collections.abc import Sequence
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image

from lgflight.core.array_types import Floats
from lgflight.reporting.diagnostics import compute_diagnostics, find_near_miss_ticks
from lgflight.reporting.flight_table import FlightTable
from lgflight.reporting.html import render_page
from lgflight.reporting.metrics import compute_flight_metrics

_MAX_OBSTACLE_POINTS = 100_000
_MAX_JPEG_BYTES = 40_000  # a larger image is downscaled
_DOWNSCALED_IMAGE_SIZE_PX = 480


def render_report_page(
    tables: Sequence[FlightTable], read_errors: Sequence[str], sector_directions: Floats
) -> str:
    """Return the report as HTML. `read_errors` has a message for each log that was skipped."""
    data = {
        "flights": list(map(_build_flight_data, tables)),
        "readErrors": read_errors,
        "sectorDirections": sector_directions.tolist(),
    }
    return render_page("report", data)


def _build_flight_data(table: FlightTable) -> dict[str, Any]:
    """Return one flight's JSON values. Times are relative to the start of the log."""
    ticks, start_time_s = table.ticks, table.start_time_s
    camera = table.vehicle.camera if table.vehicle else None
    geofence = table.legs[-1].geofence if table.legs else None
    geofence_rings_m = geofence.get_boundary_rings_m() if geofence else []
    follows_target = table.follows_target
    data = {
        "name": table.path.name,
        "header": table.header and table.header.model_dump(),
        "metrics": compute_flight_metrics(table),
        "px4Version": table.px4_version,
        "parameters": dict(sorted(table.parameters.items())),
        "checks": [check.model_dump() for check in table.checks],
        "diagnostics": [
            {"isCritical": item.is_critical, "timeS": item.time_s, "text": item.text}
            for item in compute_diagnostics(table)
        ],
        "logMessages": [
            message._replace(time_s=message.time_s - start_time_s) for message in table.log_messages
        ],
        "nearMissTicks": find_near_miss_ticks(table),
        # A pilot that follows a target uses only the height of its leg's goal.
        "goals": [] if follows_target else [leg.goal_m[:2].tolist() for leg in table.legs],
        "geofenceRings": [ring_m.round(2).tolist() for ring_m in geofence_rings_m],
        "imageSize": camera and (camera.width, camera.height),
        "images": [
            (image.time_s - start_time_s, _encode_data_url(image.jpeg)) for image in table.images
        ],
        "usesDetections": follows_target or any(ticks["boxes"]),
        "phases": ticks["phase"].tolist(),
        "reasons": [" ".join(reasons) for reasons in ticks["reasons"]],
        "actions": ticks["action"].tolist(),
        "boxes": ticks["boxes"].tolist(),
    }
    return _replace_non_finite(data) | {"series": _encode_series(table)}


def _replace_non_finite(data: dict[str, Any]) -> dict[str, Any]:
    """Replace NaN and infinities with None, at any depth."""
    return json.loads(json.dumps(data), parse_constant=lambda _: None)


def _encode_series(table: FlightTable) -> dict[str, str]:
    """Return the numeric arrays, each as base64 of row-major little-endian float32."""
    ticks, ulog = table.ticks, table.ulog
    obstacle_stride = len(table.obstacles_m) // _MAX_OBSTACLE_POINTS + 1
    series = {
        "time": ticks["time_s"] - table.start_time_s,
        "position": ticks["position_m"],
        "yaw": ticks["attitude_rad"][:, 2],
        "velocity": table.level_velocity_m_s,
        "clearance": table.clearances_m,
        "obstacles": table.obstacles_m[::obstacle_stride],
        "target": ticks["target_m"],
        "sectors": ticks["sectors_m"],
        "tickMs": ticks["tick_ms"],
        "scanAge": ticks["scan_age_s"],
        **{name: ticks[name] for name in ("proposed", "decided", "sent", "risk", "overruled")},
    }
    if ulog and table.header:
        series["px4Time"] = ulog.time_s - table.start_time_s
        series["px4Position"] = ulog.position_m
        series["px4Speed"] = np.linalg.norm(ulog.velocity_m_s, axis=1)
    return {
        name: b64encode(values.astype("<f4").tobytes()).decode() for name, values in series.items()
    }


def _encode_data_url(jpeg: bytes) -> str:
    if len(jpeg) > _MAX_JPEG_BYTES:
        jpeg = _downscale_jpeg(jpeg)
    return "data:image/jpeg;base64," + b64encode(jpeg).decode()


def _downscale_jpeg(jpeg: bytes) -> bytes:
    """Return a smaller JPEG, or no bytes if `jpeg` cannot be decoded."""
    output = BytesIO()
    try:
        with Image.open(BytesIO(jpeg), formats=["JPEG"]) as image:
            image.thumbnail((_DOWNSCALED_IMAGE_SIZE_PX, _DOWNSCALED_IMAGE_SIZE_PX))
            image.save(output, "JPEG", quality=70)
    except OSError, Image.DecompressionBombError:
        return b""
    return output.getvalue()
