"""Rule-based anomaly detection on a flight, with a sentence for the operator on each anomaly."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from lgflight.autopilot.flight_log import Severity
from lgflight.core.array_types import Bools, Floats, Struct
from lgflight.core.check_result import CheckStatus
from lgflight.core.reasons import SENSOR_FAULTS, Fault, Reason
from lgflight.reporting.flight_table import IN_CONTROL_PHASES, FlightTable, make_reason_mask

_NEAR_MISS_CLEARANCE_M = 0.25  # or the vehicle's `margin_m`, if that is larger
_NEAR_MISS_HISTORY_TICKS = 20  # searched for the cause of a near miss
_MAX_INTERVAL_GAP_TICKS = 10  # intervals that are at most this far apart are merged
_MAX_REPEATS = 5  # further diagnostics of the same rule are collapsed into one
_MIN_OVERRULE_DURATION_S = 2.0
_MIN_FAULT_DURATION_S = 1.0
_HIGH_RISK_THRESHOLD = 0.5
_SLOW_TICK_THRESHOLD_MS = 50.0
_TICK_GAP_THRESHOLD_S = 0.3

_MISSING_INPUT_DESCRIPTIONS: dict[str, str] = {
    Reason.INVALID_STATE: Fault.INVALID_STATE,
    Reason.NO_TARGET: "no target is found",
}
_COUNTER_DESCRIPTIONS = {
    "bad_bytes": "bytes on the link were damaged",
    "refused_frames": "MAVLink frames were refused",
    "bad_packets": "lidar packets were bad",
    "lost_wedges": "wedges of the lidar's sweeps were lost",
    "repeated_scans": "scans were repeats",
    "driver_errors": "errors came from the lidar's driver",
    "detector_errors": "errors came from the detector",
    "dropped_clouds": "clouds were left out of the log",
    "dropped_pictures": "pictures were left out of the log",
    "mqtt_dropped": "events never reached the MQTT broker",
}
# Each completes the sentence "The policy's command ...".
_VIOLATION_DESCRIPTIONS: dict[str, str] = {
    Reason.OBSTACLE: "could not have stopped short of an obstacle",
    Reason.FENCE: "could not have stopped inside the fence",
    Reason.UNKNOWN_SPACE: "led into space that the lidar had not seen",
    Reason.LIFEGUARD: "was too risky, by LifeGuard",
    Reason.DYNAMIC_OBSTACLE: "left too little room for something that moved",
    Reason.SPEED_LIMIT: "was too fast, across or up and down",
    Reason.STANDOFF: "came too near the target",
}


class Diagnostic(NamedTuple):
    is_critical: bool
    time_s: float | None  # since the start of the log; None if it concerns the whole flight
    text: str

    def to_dict(self) -> dict[str, Any]:
        """Return an item of `findings` in `report --json`."""
        return {"grave": self.is_critical, "time_s": self.time_s, "text": self.text}


def compute_diagnostics(table: FlightTable) -> list[Diagnostic]:
    """Return the flight's diagnostics: critical ones first, and otherwise in time order."""
    diagnostics = [
        *_diagnose_preflight(table),
        *_diagnose_log_integrity(table),
        *_diagnose_faults(table),
        *_diagnose_timing(table),
        *_diagnose_counters(table),
        *_collapse_repeats(_diagnose_near_misses(table)),
        *_collapse_repeats(_diagnose_missing_inputs(table)),
        *_collapse_repeats(_diagnose_target_losses(table)),
        *_collapse_repeats(_diagnose_safety_filter(table)),
    ]
    rounded = [item._replace(time_s=item.time_s and round(item.time_s, 2)) for item in diagnostics]
    return sorted(rounded, key=lambda item: (not item.is_critical, item.time_s or 0.0))


def find_near_miss_ticks(table: FlightTable) -> list[int]:
    """Return the index of the tick with the minimum clearance in each near miss."""
    clearances_m = table.clearances_m
    threshold_m = max(_NEAR_MISS_CLEARANCE_M, table.vehicle.margin_m if table.vehicle else 0.0)
    return [
        interval.start + int(np.nanargmin(clearances_m[interval]))
        for interval in _find_intervals(clearances_m < threshold_m)
    ]


def _make_critical(text: str, time_s: float | None = None) -> Diagnostic:
    return Diagnostic(is_critical=True, time_s=time_s, text=text)


def _make_warning(text: str, time_s: float | None = None) -> Diagnostic:
    return Diagnostic(is_critical=False, time_s=time_s, text=text)


def _collapse_repeats(rule_output: Iterator[Diagnostic]) -> list[Diagnostic]:
    diagnostics = list(rule_output)
    excess = diagnostics[_MAX_REPEATS:]
    if len(excess) < 2:
        return diagnostics
    text = f"And {len(excess)} more of this kind: {excess[0].text}"
    return [*diagnostics[:_MAX_REPEATS], excess[0]._replace(text=text)]


def _diagnose_preflight(table: FlightTable) -> Iterator[Diagnostic]:
    for check in table.checks:
        if check.grade == CheckStatus.FAIL:
            yield _make_critical(f"It would not fly: {check.detail}.")
        elif check.grade != CheckStatus.OK:
            yield _make_warning(f"A warning before the flight: {check.detail}.")
    if table.vehicle and not table.vehicle.lidar:
        yield _make_warning("With no lidar, gaps and near misses were not measured.")


def _diagnose_log_integrity(table: FlightTable) -> Iterator[Diagnostic]:
    if not table.is_complete:
        yield _make_critical(
            "The log is cut short: "
            "lgflight was killed, lost power, ran out of disk, or still runs.",
            _get_elapsed_s(table, -1) if len(table.ticks) else None,
        )
    if table.corrupt_chunk_count:
        yield _make_critical(f"The log is damaged, in {table.corrupt_chunk_count} of its chunks.")
    if table.missing_tick_count:
        yield _make_critical(f"{table.missing_tick_count:,} ticks are missing from the log.")


def _diagnose_faults(table: FlightTable) -> Iterator[Diagnostic]:
    """Yield the first occurrence of each warning or error message, and the first pilot error."""
    messages = [message for message in table.log_messages if message.severity > Severity.INFO]
    counts = Counter(message.text for message in messages)
    for message in messages:
        if count := counts.pop(message.text, 0):
            text = message.text[:1].upper() + message.text[1:]
            if count > 1:
                text += f" ({count} times)"
            yield Diagnostic(
                is_critical=message.severity == Severity.CRITICAL,
                time_s=message.time_s - table.start_time_s,
                text=text.rstrip(".") + ".",
            )
    if len(error_indices := np.flatnonzero(table.ticks["error"] != "")):
        index = int(error_indices[0])
        text = f"The pilot raised {table.ticks['error'][index]}."
        yield _make_critical(text, _get_elapsed_s(table, index))


def _diagnose_timing(table: FlightTable) -> Iterator[Diagnostic]:
    ticks, in_control = table.ticks, table.in_control
    if (max_tick_ms := _compute_max(ticks["tick_ms"])) > _SLOW_TICK_THRESHOLD_MS:
        time_s = _get_elapsed_s(table, int(np.nanargmax(ticks["tick_ms"])))
        yield _make_warning(f"The slowest tick took {max_tick_ms:.0f} ms.", time_s)
    gaps_s = np.where(in_control[1:] & in_control[:-1], np.diff(ticks["time_s"]), 0.0)
    if (max_gap_s := _compute_max(gaps_s)) > _TICK_GAP_THRESHOLD_S and not table.missing_tick_count:
        time_s = _get_elapsed_s(table, int(np.nanargmax(gaps_s)))
        yield _make_warning(f"No tick came for {max_gap_s:.2f} s.", time_s)


def _diagnose_counters(table: FlightTable) -> Iterator[Diagnostic]:
    for name, description in _COUNTER_DESCRIPTIONS.items():
        if (count := table.counters.get(name, 0)) > 0:
            yield _make_warning(f"{count:,.0f} {description}.")


def _diagnose_near_misses(table: FlightTable) -> Iterator[Diagnostic]:
    """Yield the near misses, smallest clearance first."""
    clearances_m = table.clearances_m
    for index in sorted(find_near_miss_ticks(table), key=lambda index: clearances_m[index]):
        speed_m_s = np.linalg.norm(table.ticks["velocity_m_s"][index])
        yield _make_critical(
            f"Near miss: {clearances_m[index]:.2f} m from an obstacle, at {speed_m_s:.1f} m/s. "
            f"{_explain_near_miss(table, index)}.",
            _get_elapsed_s(table, index),
        )


def _explain_near_miss(table: FlightTable, index: int) -> str:
    time_s = table.ticks["time_s"][index]
    history = table.ticks[max(index - _NEAR_MISS_HISTORY_TICKS, 0) : index + 1]
    if not table.in_control[index]:
        in_control_times_s = history["time_s"][np.isin(history["phase"], IN_CONTROL_PHASES)]
        if len(in_control_times_s):
            return f"lgflight had let go {time_s - in_control_times_s[-1]:.1f} s before"
        return "lgflight was not in control"
    if make_reason_mask(history, Reason.NO_SAFER_COMMAND).any():
        return f"The policy's command {_describe_violations(history)}, and the guard had none safer"
    if history["overruled"].any():
        elapsed_s = time_s - history["time_s"][history["overruled"]][-1]
        action = f"had last acted {elapsed_s:.1f} s before" if elapsed_s else "was acting"
        return f"The guard {action}, since the policy's command {_describe_violations(history)}"
    if np.isnan(history["proposed"]).all():
        return "It was holding"
    return "The guard had let the policy's commands pass"


def _diagnose_missing_inputs(table: FlightTable) -> Iterator[Diagnostic]:
    """Yield the intervals in which the pilot lacked a valid input and no event reports it."""
    descriptions = _MISSING_INPUT_DESCRIPTIONS
    if table.header and (table.header.shadow or table.header.simulated):
        descriptions = {**SENSOR_FAULTS, **descriptions}  # these logs have no fault events
    for reason, description in descriptions.items():
        for interval in _find_intervals(make_reason_mask(table.ticks, reason)):
            if (duration_s := _compute_duration_s(table, interval)) >= _MIN_FAULT_DURATION_S:
                text = f"For {duration_s:.0f} s {description}."
                yield _make_critical(text, _get_elapsed_s(table, interval.start))


def _diagnose_target_losses(table: FlightTable) -> Iterator[Diagnostic]:
    for interval in _find_intervals(make_reason_mask(table.ticks, Reason.SEARCHING)):
        text = f"It lost its target, and searched for {_compute_duration_s(table, interval):.0f} s."
        yield _make_warning(text, _get_elapsed_s(table, interval.start))


def _diagnose_safety_filter(table: FlightTable) -> Iterator[Diagnostic]:
    ticks = table.ticks
    if table.header and table.header.shadow and not table.airborne.any():
        yield _make_warning("It never climbed, so what the guard said means little.")
        return
    for interval in _find_intervals(ticks["overruled"]):
        if (duration_s := _compute_duration_s(table, interval)) >= _MIN_OVERRULE_DURATION_S:
            yield _make_warning(
                f"For {duration_s:.0f} s the guard overruled the policy, "
                f"whose command {_describe_violations(ticks[interval])}.",
                _get_elapsed_s(table, interval.start),
            )
    for interval in _find_intervals(make_reason_mask(ticks, Reason.NO_SAFER_COMMAND)):
        if (duration_s := _compute_duration_s(table, interval)) >= _MIN_FAULT_DURATION_S:
            yield _make_warning(
                f"For {duration_s:.0f} s the policy's command "
                f"{_describe_violations(ticks[interval])}, and the guard had none safer.",
                _get_elapsed_s(table, interval.start),
            )
    if (max_risk := _compute_max(ticks["risk"])) > _HIGH_RISK_THRESHOLD:
        time_s = _get_elapsed_s(table, int(np.nanargmax(ticks["risk"])))
        yield _make_warning(f"LifeGuard's risk reached {max_risk:.0%}.", time_s)


def _describe_violations(ticks: Struct) -> str:
    """Describe the two constraints that the policy's commands violated most often."""
    counts = Counter(
        reason
        for reasons in ticks["reasons"]
        for reason in reasons
        if reason in _VIOLATION_DESCRIPTIONS
    )
    if len(counts) > 1:
        del counts[Reason.SPEED_LIMIT]  # any other violation is more informative
    descriptions = [_VIOLATION_DESCRIPTIONS[reason] for reason, _ in counts.most_common(2)]
    return " and ".join(descriptions) or "was not allowed"


def _find_intervals(mask: Bools) -> list[slice]:
    """Return the runs of True in `mask`, merging those that are close together."""
    indices = np.flatnonzero(mask)
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > _MAX_INTERVAL_GAP_TICKS) + 1)
    return [slice(int(run[0]), int(run[-1]) + 1) for run in runs if len(run)]


def _get_elapsed_s(table: FlightTable, tick_index: int) -> float:
    return float(table.ticks["time_s"][tick_index] - table.start_time_s)


def _compute_duration_s(table: FlightTable, interval: slice) -> float:
    return _get_elapsed_s(table, interval.stop - 1) - _get_elapsed_s(table, interval.start)


def _compute_max(values: Floats) -> float:
    """Return the maximum, ignoring NaN; at least zero."""
    return float(np.nanmax(values, initial=0.0))
