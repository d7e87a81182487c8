from types import SimpleNamespace

import pytest

from lgflight.logs.messages import TickEntry
from lgflight.telemetry import dashboard_state
from lgflight.telemetry.dashboard_state import DashboardState

NOW_UNIX_S = 1e9


@pytest.fixture
def dashboard(monkeypatch):
    frozen_time = SimpleNamespace(time=lambda: NOW_UNIX_S, monotonic=lambda: 0.0)
    monkeypatch.setattr(dashboard_state, "time", frozen_time)
    return DashboardState()


def encode_tick(age_s):
    return TickEntry.make_empty().model_copy(update={"unix_s": NOW_UNIX_S - age_s}).encode()


def test_age_of_mqtt_tick_excludes_clock_offset(dashboard):
    clock_offset_s = 3600
    dashboard.handle_message("a", "tick", encode_tick(clock_offset_s))
    dashboard.handle_message("a", "tick", encode_tick(clock_offset_s + 5))
    assert dashboard.get_snapshot()[0]["age_s"] == 5


def test_invalid_payload_is_ignored(dashboard):
    dashboard.handle_message("a", "tick", encode_tick(0))
    expected = dashboard.get_snapshot()
    dashboard.handle_message("a", "tick", b"{}")
    assert dashboard.get_snapshot() == expected
