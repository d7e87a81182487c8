import math

import numpy as np
import pytest
from scipy.spatial import ConvexHull, HalfspaceIntersection

from lgflight.core.records import SWEEP_WEDGE_COUNT, Scan
from lgflight.perception.range.preprocessing import ScanPreprocessor
from lgflight.perception.range.range_image import COLUMN_COUNT, ROW_COUNT, compute_cell_index
from lgflight.perception.range.sectors import FACE_PLANES, compute_sector_index
from tests.support.helpers import make_state

FORWARD_SECTOR = 11


def compute_sectors(lidar, points_m, attitude=(0, 0, 0), received_mask=True, **lidar_overrides):
    points_m = np.array(points_m, float).reshape(-1, 3)
    scan = Scan(0.0, points_m, np.full(SWEEP_WEDGE_COUNT, received_mask))
    preprocess = ScanPreprocessor(lidar.model_copy(update=lidar_overrides))
    return preprocess(scan, make_state(attitude=attitude)).sectors_m


def get_hits(sectors_m):
    """Return the range of each occupied sector, by its index."""
    return {
        int(index): round(float(sectors_m[index]), 3) for index in np.flatnonzero(sectors_m < 4)
    }


def test_faces_form_a_truncated_icosahedron_with_unit_edges():
    halfspaces = np.column_stack((FACE_PLANES.astype(float), -np.ones(32)))
    vertices = HalfspaceIntersection(halfspaces, np.zeros(3)).intersections
    assert len(vertices) == 60
    distances = np.sort(np.linalg.norm(vertices[:, None] - vertices, axis=2), axis=1)
    np.testing.assert_allclose(distances[:, 1:4], 1, atol=1e-5)
    assert ConvexHull(vertices).volume == pytest.approx((125 + 43 * math.sqrt(5)) / 4, rel=1e-5)


def test_each_point_is_binned_in_the_face_that_its_ray_crosses(vehicle):
    rng = np.random.default_rng(1)
    points_m = rng.normal(size=(300, 3))
    points_m *= (rng.uniform(0.6, 6, 300) / np.linalg.norm(points_m, axis=1))[:, None]
    ray_parameters = 1 / (points_m @ FACE_PLANES.T)
    faces = np.where(ray_parameters > 0, ray_parameters, np.inf).argmin(axis=1)
    ranges_m = np.linalg.norm(points_m, axis=1)
    expected_m = [min(ranges_m[faces == face].min(), 4) for face in range(32)]
    np.testing.assert_allclose(compute_sectors(vehicle.lidar, points_m), expected_m, atol=1e-5)


def test_range_image_cells_match_exact_angles():
    for x, y, z in np.random.default_rng(2).normal(size=(500, 3)):
        row, column = divmod(compute_cell_index(x, y, z), COLUMN_COUNT)
        assert abs((row - ROW_COUNT // 2) * 5 - math.degrees(math.atan2(z, math.hypot(x, y)))) < 2.6
        assert abs(column * 5 - 177.5 - math.degrees(math.atan2(y, x))) < 2.6


@pytest.mark.parametrize(
    ("min_deg", "max_deg", "unobserved_count"), [(-15, 15, 12), (-7, 52, 12), (-45, 45, 2)]
)
def test_empty_scan_is_free_only_in_the_field_of_view(vehicle, min_deg, max_deg, unobserved_count):
    sectors_m = compute_sectors(
        vehicle.lidar, [], lowest_deg=min_deg, highest_deg=max_deg, rings=32
    )
    assert np.isnan(sectors_m).sum() == unobserved_count
    assert (sectors_m == 4).sum() == 32 - unobserved_count


def test_invalid_points_are_ignored_despite_a_mount_offset(vehicle):
    points_m = [(0, 0, 0), (np.nan, 1, 1), (np.inf, 0, 0), (1, -np.inf, 0), (1e38, 1e38, 0)]
    assert get_hits(compute_sectors(vehicle.lidar, points_m, position_m=(0.6, 0, 0))) == {}


@pytest.mark.parametrize(
    ("mount_deg", "point_m"),
    [
        ((0, 0, 0), (0, 2, 0)),
        ((180, 0, 0), (0, -2, 0)),
        ((0, 0, 90), (2, 0, 0)),
        ((90, 0, 0), (0, 0, -2)),
    ],
)
def test_point_on_the_left_is_in_a_left_sector_for_each_mount(vehicle, mount_deg, point_m):
    sectors_m = compute_sectors(
        vehicle.lidar, [point_m], roll_pitch_yaw_deg=mount_deg, position_m=(0.1, 0.1, 0)
    )
    expected_sector = compute_sector_index(0.1, 2.1, 0.0)
    assert get_hits(sectors_m) == {expected_sector: 2.102}
    assert FACE_PLANES[expected_sector, 1] > 0.3


def test_sectors_are_in_the_level_frame(vehicle):
    pitch_rad = math.radians(40)
    point_m = (2 * math.cos(pitch_rad), 0, 2 * math.sin(pitch_rad))
    sectors_m = compute_sectors(vehicle.lidar, [point_m], attitude=(0, pitch_rad, 2.0))
    assert get_hits(sectors_m) == {FORWARD_SECTOR: 2.0}


def test_sector_occluded_by_the_airframe_is_unobserved(vehicle):
    rays = vehicle.lidar.rays(16, 720).T
    sectors_m = compute_sectors(vehicle.lidar, 0.2 * rays[rays[:, 0] > 0.8])
    assert get_hits(sectors_m) == {}
    assert np.isnan(sectors_m[FORWARD_SECTOR])
    assert sectors_m[compute_sector_index(-1.0, 0.0, 0.0)] == 4


def test_sector_with_lost_packets_is_unobserved(vehicle):
    received_mask = np.arange(SWEEP_WEDGE_COUNT) >= 8
    assert np.isnan(compute_sectors(vehicle.lidar, [], received_mask=received_mask)[FORWARD_SECTOR])


def test_sector_in_a_blind_azimuth_span_is_unobserved(vehicle):
    sectors_m = compute_sectors(vehicle.lidar, [], blind_azimuths_deg=((-30, 30),))
    assert np.isnan(sectors_m[FORWARD_SECTOR])


def test_every_sector_is_unobserved_if_every_packet_is_lost(vehicle):
    assert np.isnan(compute_sectors(vehicle.lidar, [], received_mask=False)).all()


def test_processed_scan_size_is_bounded_for_a_large_cloud(vehicle):
    points_m = 3 * vehicle.lidar.model_copy(update={"rings": 128}).rays(128, 2400).T
    scan = ScanPreprocessor(vehicle.lidar)(Scan.whole(0.0, points_m), make_state())
    assert len(points_m) > 300_000
    assert scan.returns_m.nbytes + scan.cell_observed_mask.nbytes + scan.sectors_m.nbytes < 10_000
