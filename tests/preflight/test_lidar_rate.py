from dataclasses import replace

import numpy as np
import pytest

from lgflight.core.records import Scan
from lgflight.preflight.lidar_checks import estimate_scan_rate_hz

SCAN_NUMBERS = range(10)
# Of a 10 Hz lidar on a computer that stalls and catches up. The median interval gives 14.7 Hz.
BUNCHED_TIMES_S = np.cumsum([0, 0.164, 0.068, 0.068, 0.164, 0.068, 0.068, 0.164, 0.068, 0.068])


def make_scans(times_s, stamps_s):
    return [
        replace(Scan.whole(time_s, np.zeros((0, 3))), stamp_s=stamp_s)
        for time_s, stamp_s in zip(times_s, stamps_s, strict=True)
    ]


@pytest.mark.parametrize(
    ("stamps_s", "tolerance_hz"),
    [
        pytest.param(np.arange(10) / 10, 1e-6, id="running"),
        pytest.param((3599.55 + np.arange(10) / 10) % 3600, 1e-6, id="wrapped"),
        pytest.param([7.0] * 10, 0.5, id="stopped"),
        pytest.param([None] * 10, 0.5, id="absent"),
    ],
)
def test_bunched_arrivals_do_not_bias_rate(stamps_s, tolerance_hz):
    rate_hz = estimate_scan_rate_hz(make_scans(BUNCHED_TIMES_S, stamps_s), SCAN_NUMBERS)
    assert rate_hz == pytest.approx(10, abs=tolerance_hz)


def test_20_hz_lidar_is_measured_from_every_other_scan():
    times_s = np.arange(10) / 10
    rate_hz = estimate_scan_rate_hz(make_scans(times_s, times_s), range(0, 20, 2))
    assert rate_hz == pytest.approx(20)
