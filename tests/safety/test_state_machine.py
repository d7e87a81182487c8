from dataclasses import replace

import numpy as np
import pytest

from lgflight.core.reasons import Fault
from lgflight.core.records import STOP, Velocity
from lgflight.safety.state_machine import (
    PAUSE_TIMEOUT_S,
    Phase,
    StateMachineInputs,
    StateMachineState,
    compute_next_state,
)
from lgflight.safety.velocity_error_monitor import VelocityErrorMonitor
from tests.support.helpers import make_state

MANUAL_CONTROL = StateMachineInputs(
    0.0, airborne=True, external_control_requested=False, external_control_active=False
)
EXTERNAL_CONTROL = replace(
    MANUAL_CONTROL, external_control_requested=True, external_control_active=True
)


def run_state_machine(*intervals):
    """Return the final phase. Each interval is some inputs, and their duration in seconds."""
    state, time_s = StateMachineState(), 0.0
    for inputs, seconds in intervals:
        for _ in range(round(seconds * 10)):
            time_s += 0.1
            state = compute_next_state(state, replace(inputs, time_s=time_s))
    return state.phase


@pytest.mark.parametrize(
    ("change", "phase"),
    [
        ({}, Phase.FLYING),
        ({"transient_fault": Fault.LIDAR_SILENT}, Phase.PAUSED),
        ({"persistent_fault": Fault.BATTERY_LOW}, Phase.HOLDING),
        ({"arrived": True}, Phase.HOLDING),
        ({"fatal_fault": Fault.RUNAWAY}, Phase.RELEASED),
        ({"stream_alive": False}, Phase.RELEASED),
        ({"external_control_active": False}, Phase.RELEASED),
        ({"external_control_requested": False}, Phase.RELEASED),
        ({"airborne": False}, Phase.RELEASED),
        ({"quit_requested": True}, Phase.RELEASED),
    ],
)
def test_each_input_leads_to_its_phase_and_only_pause_resumes(change, phase):
    intervals = (
        (MANUAL_CONTROL, 2),
        (EXTERNAL_CONTROL, 1),
        (replace(EXTERNAL_CONTROL, **change), 0.1),
    )
    assert run_state_machine(*intervals) == phase
    assert run_state_machine(*intervals, (EXTERNAL_CONTROL, 5)) == (
        Phase.FLYING if phase == Phase.PAUSED else phase
    )


def test_pause_timeout_leads_to_holding():
    blind = replace(EXTERNAL_CONTROL, transient_fault=Fault.LIDAR_BLIND)
    assert (
        run_state_machine(
            (MANUAL_CONTROL, 2),
            (EXTERNAL_CONTROL, 1),
            (blind, PAUSE_TIMEOUT_S + 1),
            (EXTERNAL_CONTROL, 1),
        )
        == Phase.HOLDING
    )


def test_start_in_external_control_is_locked_out_until_operator_leaves_it():
    failsafe = replace(EXTERNAL_CONTROL, external_control_active=False)
    assert (
        run_state_machine((failsafe, 60))
        == run_state_machine((EXTERNAL_CONTROL, 60))
        == Phase.LOCKED_OUT
    )
    assert (
        run_state_machine((failsafe, 5), (MANUAL_CONTROL, 2), (EXTERNAL_CONTROL, 0.1))
        == Phase.FLYING
    )


def test_random_inputs_give_control_only_once_and_only_on_request():
    rng = np.random.default_rng(0)
    handover_counts = []
    for _ in range(300):
        state, inputs = StateMachineState(), MANUAL_CONTROL
        handover_counts.append(0)
        for tick in range(150):
            name = rng.choice(
                [
                    "airborne",
                    "external_control_requested",
                    "external_control_active",
                    "stream_alive",
                    "",
                ]
            )
            flip = {name: not getattr(inputs, name)} if name and rng.random() < 0.15 else {}
            if "external_control_requested" in flip and rng.random() < 0.8:
                flip["external_control_active"] = flip["external_control_requested"]
            previous_state, previous_inputs = state, inputs
            inputs = replace(inputs, time_s=tick / 10, **flip)
            state = compute_next_state(state, inputs)
            if state.phase.has_control and not previous_state.phase.has_control:
                handover_counts[-1] += 1
                assert (previous_state.phase, previous_inputs.external_control_requested) == (
                    Phase.READY,
                    False,
                )
            assert not (state.phase == Phase.READY and inputs.external_control_requested)
            assert inputs.external_control_active or not state.phase.has_control
    assert (max(handover_counts), sum(handover_counts) > 30) == (1, True)


@pytest.mark.parametrize(
    ("command", "velocity", "is_runaway"),
    [
        (STOP, (0, 0, 1), True),
        (STOP, (0, 0, -0.1), False),
        (Velocity(2, 0, 0, 0), (1.5, 0, 0), False),  # heavy drag
        (Velocity(2, 0, 0, 0), (0, 2, 0), True),  # a heading error of 90 degrees
    ],
)
def test_persistent_velocity_error_is_detected(command, velocity, is_runaway):
    monitor = VelocityErrorMonitor(make_state(), 0.6)
    for tick in range(1, 40):
        monitor.update(command, make_state(velocity=velocity, time_s=tick / 10))
    assert monitor.is_error_exceeded == is_runaway
