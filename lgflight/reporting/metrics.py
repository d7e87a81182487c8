"""Summary statistics of a flight. The keys are those of `report --json`."""

from typing import Any

import numpy as np

from lgflight.autopilot.flight_log import AutopilotLog
from lgflight.core.array_types import Floats
from lgflight.logs.messages import ENDED_PHASE
from lgflight.reporting.diagnostics import find_near_miss_ticks
from lgflight.reporting.flight_table import FlightTable
from lgflight.safety.state_machine import Phase

_HEADER_FIELDS = {"utc", "vehicle", "task", "policy", "notes"}
_TERMINAL_PHASES = (Phase.HOLDING, Phase.RELEASED, ENDED_PHASE)
_FAILSAFE_PARAMETERS = ("COM_OBL_RC_ACT", "COM_OF_LOSS_T")


def compute_flight_metrics(table: FlightTable) -> dict[str, Any]:
    ticks, header, ulog = table.ticks, table.header, table.ulog
    overruled = ticks["overruled"][np.isfinite(ticks["proposed"][:, 0])]  # where the policy ran
    step_lengths_m = np.linalg.norm(np.diff(ticks["position_m"], axis=0), axis=1)
    has_lidar = table.vehicle and table.vehicle.lidar
    metrics = {
        "log": str(table.path),
        **(header.model_dump(include=_HEADER_FIELDS) if header else {}),
        "ended": _find_end_reason(table),
        "cut_short": not table.is_complete,
        "ticks": len(ticks),
        "duration_s": _compute_percentile(ticks["time_s"] - table.start_time_s, 100),
        "distance_m": round(float(np.nansum(step_lengths_m)), 1),
        "highest_m": _compute_percentile(ticks["position_m"][:, 2], 100),
        "least_gap_m": _compute_percentile(table.clearances_m, 0),
        "near_misses": len(find_near_miss_ticks(table)) if has_lidar else None,
        "guarded_ticks": round(float(overruled.mean()), 4) if len(overruled) else None,
        "highest_risk": _compute_percentile(ticks["risk"], 100),
        "tick_p99_ms": _compute_percentile(ticks["tick_ms"], 99),
    }
    if ulog:
        ulog_metrics = _compute_ulog_metrics(ulog)
        if header:
            ulog_metrics["mismatch_m"] = round(table.compute_position_error_m(ulog), 3)
        else:
            metrics["duration_s"] = ulog_metrics["duration_s"]
        metrics["ulog"] = ulog_metrics
    return metrics


def _find_end_reason(table: FlightTable) -> str | None:
    """Return the reason of the first event after which the mission could not resume."""
    return next((event.reason for event in table.events if event.phase in _TERMINAL_PHASES), None)


def _compute_ulog_metrics(ulog: AutopilotLog) -> dict[str, Any]:
    return {
        "file": str(ulog.path),
        "hardware": ulog.hardware,
        "data_sets": ulog.dataset_count,
        "dropouts": ulog.dropout_count,
        "duration_s": round(ulog.duration_s, 3),
        "positions": len(ulog.time_s),
        "resets_s": ulog.reset_times_s,
        "parameters": {name: ulog.parameters.get(name) for name in _FAILSAFE_PARAMETERS},
    }


def _compute_percentile(values: Floats, percent: float) -> float | None:
    """Return the rounded percentile of the finite values, or None if there are none."""
    finite_values = values[np.isfinite(values)]
    return round(float(np.percentile(finite_values, percent)), 3) if len(finite_values) else None
