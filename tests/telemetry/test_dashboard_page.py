"""The dashboard that `lgflight watch` serves, in a real browser."""

import json
import subprocess
import sys
from contextlib import closing, contextmanager
from http import HTTPStatus
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from lgflight.runtime.log_setup import LogOptions, open_flight_logger
from lgflight.safety.state_machine import Phase
from lgflight.vehicle.config import MqttConfig
from tests.support.broker import MOSQUITTO_PATH, find_free_tcp_port, start_mosquitto
from tests.support.browser import are_all_canvases_drawn
from tests.support.flight_logs import MARKUP, record_statuses, simulate_statuses
from tests.support.helpers import make_cylinder, make_world
from tests.support.sitl_harness import wait_until


@contextmanager
def start_watch(*arguments):
    """Run `lgflight watch` on a free port, and yield its URL."""
    command = [sys.executable, "-m", "lgflight", "watch", "--port", "0", "--json", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield json.loads(process.stdout.readline())["url"]
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.fixture(scope="module")
def statuses(bundle, vehicle):
    return simulate_statuses(bundle, vehicle, make_world(make_cylinder(3, 1.2, 0.5)))[:25]


def record_until_displayed(page, statuses, *loggers):
    """Record `statuses` repeatedly, until the page shows every vehicle as flying."""

    def record_and_check():
        for logger in loggers:
            record_statuses(logger, statuses)
        return page.locator("article .banner").all_inner_texts() == ["flying"] * len(loggers)

    wait_until(record_and_check, "the page to show every vehicle")


def test_local_flight_is_shown_flying_then_stale_then_ended(
    page, tmp_path, bundle, vehicle, statuses
):
    vehicle = vehicle.model_copy(update={"name": MARKUP})
    with start_watch(tmp_path) as url:
        page.goto(url)
        expect(page.locator("#waiting")).to_contain_text("Waiting for a flight")
        with open_flight_logger(LogOptions(tmp_path), bundle, vehicle) as logger:
            record_until_displayed(page, statuses, logger)
            expect(page.locator("h1")).to_have_text(MARKUP)
            expect(page.locator("dl")).to_contain_text("Offboard, armed")
            assert are_all_canvases_drawn(page)
            expect(page.locator("article.stale .banner")).to_contain_text("STALE: no data for")
        expect(page.locator("article .banner")).to_contain_text("Ended")
    expect(page.locator("#connection-error")).to_have_text("No connection to lgflight watch")


@pytest.mark.skipif(not MOSQUITTO_PATH, reason="mosquitto is not installed")
def test_two_vehicles_are_shown_through_a_broker(page, tmp_path, bundle, vehicle, statuses):
    port = find_free_tcp_port()
    config = MqttConfig(url=f"mqtt://127.0.0.1:{port}")

    def open_logger(name):
        named_vehicle = vehicle.model_copy(update={"name": name, "mqtt": config})
        return open_flight_logger(LogOptions(tmp_path), bundle, named_vehicle)

    with (
        start_watch("--mqtt", config.url) as url,
        open_logger(MARKUP) as first_logger,
        open_logger("b") as second_logger,
    ):
        page.goto(url)
        expect(page.locator("#connection-error")).to_have_text("No connection to the broker")
        with start_mosquitto(tmp_path, port):
            record_until_displayed(page, statuses, first_logger, second_logger)
            second_logger.record_event(Phase.PAUSED, MARKUP, is_nominal=False)
            expect(page.locator("article li", has_text=f"paused: {MARKUP}")).to_have_count(1)
            assert sorted(page.locator("h1").all_inner_texts()) == [MARKUP, "b"]
        expect(page.locator("article.stale")).to_have_count(2)


def test_server_listens_on_loopback_and_rejects_foreign_host_header(tmp_path):
    expected_statuses = {"localhost:1": HTTPStatus.OK, "example.org": HTTPStatus.FORBIDDEN}
    with start_watch(tmp_path) as url:
        assert urlsplit(url).hostname == "127.0.0.1"
        for host_header, expected_status in expected_statuses.items():
            with closing(HTTPConnection("127.0.0.1", urlsplit(url).port)) as connection:
                connection.request("GET", "/state", headers={"Host": host_header})
                assert connection.getresponse().status == expected_status
