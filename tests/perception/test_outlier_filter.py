import numpy as np

from lgflight.core.records import Scan
from lgflight.perception.range.preprocessing import ScanPreprocessor
from tests.support.helpers import make_state


def compute_min_ranges_m(vehicle, clouds):
    """Preprocess an empty scan and then `clouds`; return each cloud's minimum sector range."""
    preprocess = ScanPreprocessor(vehicle.lidar)
    preprocess(Scan.whole(0.0, np.empty((0, 3))), make_state())
    scans = (Scan.whole(0.0, np.array(cloud, float).reshape(-1, 3)) for cloud in clouds)
    return [round(float(np.nanmin(preprocess(scan, make_state()).sectors_m)), 1) for scan in scans]


def test_isolated_near_returns_are_dropped(vehicle):
    clouds = [[0.45, 0, 0]], [], [[0, -0.5, 0.1], [0, -0.5, 0.1], [-0.4, 0.3, 0]], [[0.45, 0, 0]]
    assert compute_min_ranges_m(vehicle, clouds) == [4] * 4


def test_isolated_distant_return_is_kept(vehicle):
    assert compute_min_ranges_m(vehicle, [[[2, 0, 0]]] * 2) == [2, 2]


def test_near_return_is_kept_once_it_repeats(vehicle):
    assert compute_min_ranges_m(vehicle, [[[0.7, 0, 0]], [[0.7, 0.05, 0]]]) == [4, 0.7]


def test_cluster_of_three_near_returns_is_kept(vehicle):
    assert compute_min_ranges_m(vehicle, [[[0.7, 0, z] for z in (-0.025, 0, 0.025)]]) == [0.7]
