import pytest

from lgflight.commands.calibrate import identify_dynamics
from lgflight.runtime.log_setup import LogOptions
from lgflight.tasks.navigate.baselines import make_random_baseline
from tests.support.flight_logs import record_flight_log
from tests.support.helpers import make_world


def test_identification_from_log_recovers_simulated_dynamics(tmp_path, vehicle):
    dynamics = vehicle.response.model_copy(update={"horizontal_p": 1.1})
    vehicle = vehicle.model_copy(update={"response": dynamics, "delay_s": 0.0})
    log_path = record_flight_log(
        LogOptions(tmp_path), make_random_baseline(vehicle), vehicle, make_world(time_limit_s=60)
    )
    fit = identify_dynamics(log_path)
    assert fit.velocity_rms_m_s < 0.05
    assert fit.dynamics.horizontal_p == pytest.approx(1.1, abs=0.15)
