"""The report page, in a real browser."""

from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from lgflight.commands.report import read_report_set
from lgflight.mission.geofence import Geofence
from lgflight.mission.plan import GeodeticOrigin, GeofenceZone
from lgflight.runtime.log_setup import LogOptions
from tests.support.browser import are_all_canvases_drawn
from tests.support.flight_logs import MARKUP, add_geofence, simulate_statuses, write_flight_log
from tests.support.helpers import DATA_DIRECTORY, make_world, run_cli_json
from tests.support.sitl_harness import wait_until

COUNT_GEOFENCE_PIXELS_JS = """canvas => new Uint32Array(canvas.getContext("2d")
    .getImageData(0, 0, canvas.width, canvas.height).data.buffer)
    .filter((abgr) => (abgr & 0xffffff) === 0x8f30b0).length"""


def open_report(page, log_path, output_directory):
    page_path = read_report_set([log_path], [], lambda *_: None).write_html(output_directory)
    page.goto(page_path.as_uri())


@pytest.fixture(scope="module")
def report(tmp_path_factory, near_miss_log):
    """The result of `report --json` on the near miss and a truncated copy of it."""
    directory = tmp_path_factory.mktemp("report")
    truncated_log = directory / "truncated.mcap"
    truncated_log.write_bytes(near_miss_log.read_bytes()[:-60_000])
    (result,) = run_cli_json("report", near_miss_log, truncated_log, "--out", directory)
    return result


def test_page_opens_at_the_near_miss(page, report):
    page.goto(f"file://{report['report']}")
    flight = report["flights"][0]
    near_miss = flight["findings"][0]
    expect(page.locator("h1")).to_have_text(f"{MARKUP}: navigate")
    expect(page.locator("#notes")).to_contain_text(MARKUP)
    expect(page.locator("#findings li").first).to_contain_text(near_miss["text"])
    expect(page.locator("#time")).to_have_text(f"0:{near_miss['time_s']:04.1f}")
    expect(page.locator("#tick-details")).to_contain_text(f"{flight['least_gap_m']:.2f} m")
    expect(page.locator("#camera-image")).to_be_visible()
    wait_until(lambda: are_all_canvases_drawn(page), "the image to be decoded")


def test_controls_select_tick_span_and_flight(page, report):
    page.goto(f"file://{report['report']}")
    sectors, chart = page.locator("#sectors"), page.locator("#charts canvas").first

    previous_screenshot = sectors.screenshot()
    page.locator("#slider").fill("3")
    expect(page.locator("#time")).to_have_text("0:00.3")
    assert sectors.screenshot() != previous_screenshot

    previous_screenshot = chart.screenshot()
    page.locator("#span").select_option("10 s")
    assert chart.screenshot() != previous_screenshot

    page.get_by_role("button", name="truncated.mcap").click()
    expect(page.locator("#findings")).to_contain_text("The log is cut short")


def test_map_shows_goal_and_geofence(page, tmp_path, bundle, vehicle):
    zones = (
        GeofenceZone(np.zeros((1, 2)), inclusion=True, radius_m=5.0),
        GeofenceZone(np.zeros((1, 2)), inclusion=False, radius_m=1.0),
    )
    geofence = Geofence(zones, GeodeticOrigin(np.zeros(3), 0.0, 0.0, 0.0))
    world = make_world()
    statuses = simulate_statuses(bundle, vehicle, world)
    statuses[0] = replace(statuses[0], step=add_geofence(statuses[0].step, geofence))

    open_report(page, write_flight_log(LogOptions(tmp_path), bundle, vehicle, statuses), tmp_path)

    goals, rings = page.evaluate("[flight.goals, flight.geofenceRings]")
    assert goals == [world.episode_spec["goal"][:2].tolist()]
    assert sorted(round(np.hypot(*np.transpose(ring)).mean()) for ring in rings) == [1, 5]
    assert page.locator("#map").evaluate(COUNT_GEOFENCE_PIXELS_JS) > 100


def test_flight_that_follows_a_target_shows_detections_and_no_goal(page, tmp_path):
    open_report(page, DATA_DIRECTORY / "release_v1/logs/track.mcap", tmp_path)
    assert page.evaluate("[flight.goals, flight.usesDetections]") == [[], True]
    expect(page.locator("#camera-image")).to_be_visible()


def test_log_of_uninstalled_task_shows_its_name_as_text(page, tmp_path, bundle, vehicle):
    statuses = simulate_statuses(bundle, vehicle, make_world())[:10]
    renamed_bundle = replace(bundle, manifest=bundle.manifest.model_copy(update={"task": MARKUP}))
    log_path = write_flight_log(LogOptions(tmp_path), renamed_bundle, vehicle, statuses)
    open_report(page, log_path, tmp_path)
    expect(page.locator("h1")).to_have_text(f"{vehicle.name}: {MARKUP}")
