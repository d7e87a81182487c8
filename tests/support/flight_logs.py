"""Records and reads logs of flights on the fast simulator."""

from dataclasses import replace

import numpy as np

from lgflight.core.records import Detection, Frame, Sighting
from lgflight.core.step_record import AutopilotHealth
from lgflight.evaluation.backends import BackendConfig, EpisodeRunner
from lgflight.evaluation.evaluate import evaluate_policy
from lgflight.logs.messages import TickEntry
from lgflight.logs.reader import LogReader
from lgflight.reporting.diagnostics import compute_diagnostics
from lgflight.reporting.flight_table import build_flight_table
from lgflight.runtime.log_setup import LogOptions, open_flight_logger
from lgflight.tasks.navigate.baselines import make_straight_baseline
from tests.support.helpers import make_cylinder, make_world

# User text that would set `window.hacked` if a page treated it as HTML.
MARKUP = '</script><img src=x onerror="window.hacked=1">'
_GRADIENT_IMAGE = np.broadcast_to(
    np.linspace(0, 255, 320, dtype=np.uint8)[:, None], (240, 320, 3)
).copy()


def simulate_statuses(bundle, vehicle, *worlds):
    """Return each tick's status, with autopilot health and, for `navigate`, a camera image."""
    statuses = []
    list(evaluate_policy(worlds, bundle, EpisodeRunner(BackendConfig(), vehicle, statuses.append)))
    if bundle.manifest.task == "navigate":
        statuses = map(_add_camera_image, statuses)
    return [
        replace(status, health=AutopilotHealth("Offboard", True, 0.8, {})) for status in statuses
    ]


def _add_camera_image(status):
    detections = (Detection(100, 80, 40, 30, "deer"),)
    sighting = Sighting(status.state, detections, Frame(status.state.time_s, _GRADIENT_IMAGE))
    return replace(status, step=replace(status.step, sighting=sighting))


def replace_decision(status, **changes):
    decision = replace(status.step.decision, **changes)
    return replace(status, step=replace(status.step, decision=decision))


def add_geofence(first_step, geofence):
    """Return an episode's first step with `geofence` in its leg."""
    new_event, begin_event = first_step.events
    begin_event = begin_event._replace(leg=replace(begin_event.leg, geofence=geofence))
    return replace(first_step, events=(new_event, begin_event))


def record_statuses(logger, statuses):
    """Record each status without outrunning the writer, so that nothing is dropped."""
    for status in statuses:
        logger.recorder.wait_until_drained()
        logger.record_tick(status)


def write_flight_log(options, bundle, vehicle, statuses, **header_fields):
    with open_flight_logger(options, bundle, vehicle, **header_fields) as logger:
        record_statuses(logger, statuses)
    return logger.recorder.path


def record_flight_log(options, bundle, vehicle, *worlds):
    """Fly an episode in each world, and return the path of the log."""
    return write_flight_log(options, bundle, vehicle, simulate_statuses(bundle, vehicle, *worlds))


def record_near_miss_log(directory, vehicle):
    """Record a near miss with a fast dynamic obstacle, with MARKUP in all user text."""
    world = make_world(
        make_cylinder(-6, 1.2, 0.5),
        make_cylinder(-3, -1, 0.6),
        make_cylinder(4, 0.85, 0.3, velocity=[-12, 0, 0], turn_after_s=20),
        start=[-12, 0, 3.5],
        goal=[13, 0, 3.5],
    )
    return record_flight_log(
        LogOptions(directory, notes=[MARKUP, "=1+1"]),
        make_straight_baseline(vehicle),
        vehicle.model_copy(update={"name": MARKUP}),
        world,
    )


def read_ticks(log_path):
    return list(LogReader(log_path).read([TickEntry]))


def read_flight_table(log_path):
    return build_flight_table(LogReader(log_path), max_images=1, on_progress=lambda: None)


def read_diagnostic_texts(log_path):
    return [diagnostic.text for diagnostic in compute_diagnostics(read_flight_table(log_path))]
