import numpy as np
import pytest

from lgflight.core.enums import DisturbanceName
from lgflight.core.records import STOP, Velocity
from lgflight.sim.disturbances import DISTURBANCES, NO_DISTURBANCE
from lgflight.sim.single_vehicle import SingleVehicleSimulator
from tests.support.helpers import make_world


def make_simulator(vehicle, name=None):
    disturbance = DISTURBANCES[name] if name else NO_DISTURBANCE
    return SingleVehicleSimulator(make_world(), vehicle, np.random.default_rng(0), disturbance)


def simulate_step_response(simulator):
    """Return the speed after each of 12 ticks of a 2 m/s command."""
    speeds_m_s = []
    for _ in range(12):
        simulator.step(Velocity(2, 0, 0, 0))
        speeds_m_s.append(simulator.read_sensors()[0].speed_m_s)
    return speeds_m_s


def test_every_disturbance_name_has_a_disturbance():
    assert list(DISTURBANCES) == list(DisturbanceName)


def test_delay_shifts_step_response_by_two_ticks(vehicle):
    nominal_m_s = simulate_step_response(make_simulator(vehicle))
    delayed_m_s = simulate_step_response(make_simulator(vehicle, DisturbanceName.DELAY))
    assert delayed_m_s[2:] == pytest.approx(nominal_m_s[:-2])


def test_gain_reduction_slows_step_response(vehicle):
    nominal_m_s = simulate_step_response(make_simulator(vehicle))
    slow_m_s = simulate_step_response(make_simulator(vehicle, DisturbanceName.SLOW))
    assert slow_m_s[6] < 0.7 * nominal_m_s[6]


def test_gusts_have_configured_rms_speed(vehicle):
    simulator = make_simulator(vehicle, DisturbanceName.GUSTS)
    squared_speeds = []
    for _ in range(5000):
        simulator.step(STOP)
        squared_speeds.append(np.square(simulator._vehicle_state["wind"]).sum())
    assert np.sqrt(np.mean(squared_speeds)) == pytest.approx(5, rel=0.1)


def test_scans_drop_out_with_configured_probability(vehicle):
    simulator = make_simulator(vehicle, DisturbanceName.LOST_SCANS)
    dropouts = [simulator.sample_scan_dropout() for _ in range(5000)]
    assert np.mean(dropouts) == pytest.approx(0.2, abs=0.02)


def test_position_estimate_drifts_at_configured_speed(vehicle):
    simulator = make_simulator(vehicle, DisturbanceName.DRIFT)
    for _ in range(100):
        simulator.step(STOP)
    true_state, _ = simulator.read_sensors()
    error_m = simulator.estimate_state(true_state).position_m - true_state.position_m
    assert np.linalg.norm(error_m) == pytest.approx(0.2)
