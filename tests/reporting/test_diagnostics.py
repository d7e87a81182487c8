import pytest

from lgflight.core.reasons import Fault, PhaseReason
from lgflight.core.step_record import AutopilotHealth, Status
from lgflight.reporting.metrics import compute_flight_metrics
from lgflight.runtime.log_setup import LogOptions, open_flight_logger
from lgflight.safety.state_machine import Phase
from lgflight.tasks.navigate.pilot import NavigatePilot
from tests.support.flight_logs import (
    read_diagnostic_texts,
    read_flight_table,
    replace_decision,
    simulate_statuses,
    write_flight_log,
)
from tests.support.helpers import make_state, make_world


def test_foreign_exception_is_reported_without_its_message(tmp_path, bundle, vehicle):
    with (
        pytest.raises(OSError, match="hunter2"),
        open_flight_logger(LogOptions(tmp_path), bundle, vehicle) as logger,
    ):
        raise OSError("rtsp://me:hunter2@camera")
    assert read_diagnostic_texts(logger.recorder.path) == ["Ended: OSError."]


def test_silent_lidar_in_shadow_mode_is_reported(tmp_path, bundle, vehicle):
    pilot, statuses = NavigatePilot(bundle, vehicle), []
    for tick_index in range(31):
        state = make_state(time_s=tick_index / 10)
        pilot.step(state.time_s, state, None)
        statuses.append(Status("shadow", state, step=pilot.last_step))
    log_path = write_flight_log(LogOptions(tmp_path), bundle, vehicle, statuses, shadow=True)
    assert read_diagnostic_texts(log_path)[0] == "For 3 s the lidar is silent."


def test_failsafe_mode_is_reported(tmp_path, bundle, vehicle):
    statuses = [
        Status(Phase.RELEASED, make_state(time_s=time_s), AutopilotHealth(mode, True, None, {}))
        for time_s, mode in [(0.0, "Position"), (0.1, "Hold (failsafe)")]
    ]
    log_path = write_flight_log(LogOptions(tmp_path), bundle, vehicle, statuses)
    assert read_diagnostic_texts(log_path) == ["PX4 is armed, in Hold (failsafe)."]


def test_custom_reason_is_not_split_into_built_in_reasons(tmp_path, bundle, vehicle):
    statuses = [
        replace_decision(status, reasons=("searching beyond the fence",))
        for status in simulate_statuses(bundle, vehicle, make_world())[:31]
    ]
    log_path = write_flight_log(LogOptions(tmp_path), bundle, vehicle, statuses)
    texts = read_diagnostic_texts(log_path)
    assert "For 3 s the guard overruled the policy, whose command was not allowed." in texts
    assert not any("lost its target" in text for text in texts)


def test_end_reason_is_that_of_the_first_terminal_event(tmp_path, bundle, vehicle):
    with open_flight_logger(LogOptions(tmp_path), bundle, vehicle) as logger:
        logger.record_event(Phase.PAUSED, Fault.LINK_LATE, is_nominal=False)
        logger.record_event(Phase.HOLDING, Fault.BATTERY_LOW, is_nominal=False)
        logger.record_event(Phase.RELEASED, PhaseReason.OPERATOR_TAKEOVER, is_nominal=True)
    metrics = compute_flight_metrics(read_flight_table(logger.recorder.path))
    assert metrics["ended"] == "the battery is low"
