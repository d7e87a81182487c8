import os
import resource
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from lgflight.core.reasons import PhaseReason
from lgflight.logs import recorder, retrying_file
from lgflight.logs.messages import EventEntry
from lgflight.logs.reader import LoggedImage, LogReader
from lgflight.runtime.log_setup import LogOptions, open_flight_logger
from lgflight.safety.state_machine import Phase
from tests.support.flight_logs import simulate_statuses
from tests.support.helpers import make_world, replay_log_file
from tests.support.sitl_harness import wait_until


@pytest.fixture(scope="module")
def statuses(bundle, vehicle):
    return simulate_statuses(bundle, vehicle, make_world())


@pytest.fixture(autouse=True)
def extend_close_timeout(monkeypatch):
    """Let a busy computer write the backlog that these tests leave at exit."""
    monkeypatch.setattr(recorder, "_CLOSE_TIMEOUT_S", 90.0)


@contextmanager
def limit_file_size(max_bytes):
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


def count_images(log_path):
    return len(list(LogReader(log_path).read([LoggedImage])))


def test_disk_full_drops_only_clouds_and_images(tmp_path, bundle, vehicle, statuses):
    with open_flight_logger(LogOptions(tmp_path), bundle, vehicle) as logger:
        log_path = logger.recorder.path
        wait_until(lambda: log_path.stat().st_size, "the first flush")
        with limit_file_size(log_path.stat().st_size + 100):
            logger.record_tick(statuses[0])
            wait_until(
                lambda: logger.recorder.drop_reason == "cannot write: file too large",
                "the write error",
            )
            for status in statuses[1:]:
                logger.record_tick(status)
    assert logger.recorder.get_counters()["dropped_clouds"] > 0
    assert count_images(log_path) == 1
    comparison = replay_log_file(log_path)
    assert (comparison.ticks, comparison.differing_ticks) == (len(statuses), 0)
    assert not comparison.cut_short


def test_blocked_disk_drops_ticks_but_keeps_events(
    tmp_path, bundle, vehicle, statuses, monkeypatch
):
    disk_unblocked = threading.Event()

    def write_when_unblocked(descriptor, data):
        disk_unblocked.wait()
        return os.write(descriptor, data)

    blocked_os = SimpleNamespace(**vars(os) | {"write": write_when_unblocked})
    monkeypatch.setattr(retrying_file, "os", blocked_os)
    monkeypatch.setattr(recorder, "_MAX_QUEUED_TICKS", 60)
    with open_flight_logger(LogOptions(tmp_path), bundle, vehicle) as logger:
        for status in statuses * 3:
            logger.record_tick(status)
        logger.record_event(Phase.HOLDING, PhaseReason.ARRIVED, is_nominal=True)
        wait_until(lambda: logger.recorder.drop_reason == "the disk is slow", "the lag warning")
        disk_unblocked.set()
        logger.recorder.wait_until_drained()
        logger.record_tick(statuses[0])
    log_path = logger.recorder.path
    assert "arrived" in [event.reason for event in LogReader(log_path).read([EventEntry])]
    dropped_tick_count = logger.recorder.get_counters()["dropped_ticks"]
    assert replay_log_file(log_path).missing_ticks == dropped_tick_count > 100


def test_low_disk_space_drops_images_but_no_ticks(tmp_path, bundle, vehicle, statuses, monkeypatch):
    monkeypatch.setattr(recorder, "DISK_RESERVE_MB", 1e12)
    with open_flight_logger(LogOptions(tmp_path), bundle, vehicle) as logger:
        wait_until(
            lambda: logger.recorder.drop_reason == "the disk is nearly full", "the space warning"
        )
        for status in statuses:
            logger.record_tick(status)
    assert count_images(logger.recorder.path) == 0
    assert replay_log_file(logger.recorder.path).missing_ticks == 0
