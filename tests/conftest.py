from contextlib import contextmanager

import pytest

from lgflight.core.clock import SYSTEM_CLOCK
from lgflight.policy.bundle import get_shipped_bundle_path, load_bundle
from lgflight.sitl.mock_autopilot.server import make_lockstep_clock, start_lockstep_autopilot
from lgflight.sitl.px4_launcher import start_px4_sitl
from lgflight.vehicle.config import load_vehicle
from tests.support.helpers import requires_gazebo, requires_px4

PX4_REAL_TIME_FACTOR = 5.0


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Run one external simulator at a time, since PX4 does not wait for a starved client."""
    for item in items:
        if any(mark in (requires_px4.mark, requires_gazebo.mark) for mark in item.iter_markers()):
            item.add_marker(pytest.mark.xdist_group("external_simulator"))


@pytest.fixture(scope="session")
def vehicle():
    return load_vehicle()


@pytest.fixture(scope="session")
def bundle():
    return load_bundle(get_shipped_bundle_path("navigate"))


@pytest.fixture(scope="session")
def track_vehicle():
    return load_vehicle("x500-track")


@pytest.fixture(scope="session")
def track_bundle():
    return load_bundle(get_shipped_bundle_path("track"))


@pytest.fixture(scope="session")
def corridor_vehicle():
    return load_vehicle("x500-corridor")


@pytest.fixture(scope="session")
def corridor_bundle():
    return load_bundle(get_shipped_bundle_path("corridor"))


@pytest.fixture(params=["embedded", pytest.param("px4", marks=requires_px4)])
def start_autopilot(request, vehicle):
    """Return a context manager that takes PX4 parameters, and yields a URL and a clock."""

    @contextmanager
    def start_with_parameters(px4_real_time_factor=PX4_REAL_TIME_FACTOR, **parameters):
        if request.param == "embedded":
            clock = make_lockstep_clock()
            with start_lockstep_autopilot(vehicle.response, clock, parameters) as url:
                yield url, clock
        else:
            with start_px4_sitl(px4_real_time_factor, parameters) as url:
                yield url, SYSTEM_CLOCK

    return start_with_parameters


@pytest.fixture(scope="session")
def near_miss_log(tmp_path_factory, vehicle):
    from tests.support.flight_logs import record_near_miss_log

    return record_near_miss_log(tmp_path_factory.mktemp("logs"), vehicle)
