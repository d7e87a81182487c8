"""Checks the size, rate and latency of the camera's images and of their detections."""

import numpy as np

from lgflight.core.check_result import CheckResult, CheckStatus, make_check_result
from lgflight.core.clock import Clock, poll_until, sleep
from lgflight.core.records import TICK_S
from lgflight.runtime.resources import FlightResources
from lgflight.sensors.camera.detection_source import DetectionSource
from lgflight.sensors.camera.reader import open_camera_reader
from lgflight.vehicle.config import CameraConfig

_FIRST_FRAME_TIMEOUT_S = 4.0
_FIRST_DETECTIONS_TIMEOUT_S = 5.5  # includes a slow detector's first run
_SAMPLE_DURATION_S = 1.0
_RECOMMENDED_DETECTION_AGE_S = 0.5
_MIN_FRAME_RATE_FRACTION = 0.8
_NO_FRAMES = "no frames arrived from camera.source"


async def check_recording_camera(camera: CameraConfig, clock: Clock) -> CheckResult:
    """Check a camera that is only logged, so that a problem is just a warning."""
    with open_camera_reader(camera, clock.get_monotonic_s) as reader:
        await poll_until(clock, reader.get_latest, _FIRST_FRAME_TIMEOUT_S)
        initial_count = reader.get_counters()["frames"]
        await sleep(clock, _SAMPLE_DURATION_S)
        rate_hz = (reader.get_counters()["frames"] - initial_count) / _SAMPLE_DURATION_S
        frame = reader.get_latest()
    if frame is None:
        return CheckResult("camera", CheckStatus.WARN, _NO_FRAMES)
    height, width, _ = frame.pixels.shape
    is_size_correct = (width, height) == (camera.width, camera.height)
    return make_check_result(
        "camera",
        is_size_correct and rate_hz >= _MIN_FRAME_RATE_FRACTION * camera.rate_hz,
        f"{width} x {height} at {rate_hz:.0f} Hz",
        f"the vehicle file has {camera.width} x {camera.height} at {camera.rate_hz:g} Hz",
        CheckStatus.WARN,
    )


async def check_control_camera(source: DetectionSource, resources: FlightResources) -> CheckResult:
    """Check a camera whose images trigger the control ticks."""
    ages_s, latest = await _sample_ages_s(source, resources), source.get_latest()
    if not (ages_s and latest and latest.frame):
        return CheckResult("camera", CheckStatus.FAIL, _NO_FRAMES)
    camera = resources.vehicle.required_camera
    height, width, _ = latest.frame.pixels.shape
    # A percentile, so that one stall of this computer is not attributed to the camera.
    age_s, max_age_s = np.percentile(ages_s, 80), resources.vehicle.delay_s + TICK_S
    return make_check_result(
        "camera",
        (width, height) == (camera.width, camera.height) and age_s <= max_age_s,
        f"{width} x {height}, and up to {age_s:.2f} s old",
        f"the vehicle file requires {camera.width} x {camera.height}, and under {max_age_s:.2f} s",
    )


async def check_detections(
    source: DetectionSource, resources: FlightResources, max_age_s: float
) -> CheckResult:
    """`max_age_s` is the age at which the pilot treats the camera as silent."""
    ages_s = await _sample_ages_s(source, resources)
    if not ages_s:
        detail = f"no detections arrived: {source.first_error or 'no image'}"
        return CheckResult("detector", CheckStatus.FAIL, detail)
    return make_check_result(
        "detector",
        max(ages_s) <= _RECOMMENDED_DETECTION_AGE_S,
        f"detections are up to {max(ages_s):.2f} s old",
        f"use a faster detector, to keep them under {_RECOMMENDED_DETECTION_AGE_S:g} s",
        CheckStatus.WARN if max(ages_s) < max_age_s else CheckStatus.FAIL,
    )


async def _sample_ages_s(source: DetectionSource, resources: FlightResources) -> list[float]:
    """Sample the age of the latest image, on the vehicle's clock."""
    clock = resources.clock
    await poll_until(
        clock, lambda: source.get_counters()["pictures"] >= 2, _FIRST_DETECTIONS_TIMEOUT_S
    )
    ages_s = []
    deadline_s = clock.get_monotonic_s() + _SAMPLE_DURATION_S
    while clock.get_monotonic_s() < deadline_s and (latest := source.get_latest()):
        ages_s.append(resources.get_time_s() - latest.time_s)
        await sleep(clock)
    return ages_s
