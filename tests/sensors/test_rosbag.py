import numpy as np
import pytest
from rosbags.typesys import Stores, get_typestore

from lgflight.core.errors import LgflightError
from lgflight.sensors.io.ros_messages import convert_point_cloud
from lgflight.sensors.io.scans import read_scans
from tests.support.helpers import require_shared_path

parametrize_bags = pytest.mark.parametrize(
    "name", ["ros1_cloud_and_scan.bag", "ros2_cloud_and_scan.mcap"]
)


def summarize_scans(scans):
    """Return the valid point count and the minimum range of each scan, as two lists."""
    scan_ranges_m = [np.linalg.norm(scan.get_valid_points(), axis=1) for scan in scans]
    point_counts = [len(ranges_m) for ranges_m in scan_ranges_m]
    return point_counts, [round(float(ranges_m.min()), 3) for ranges_m in scan_ranges_m]


@parametrize_bags
def test_point_cloud_topic_is_decoded(name):
    scans = read_scans(require_shared_path(f"samples/bags/{name}"), "luminar_pointcloud")
    point_counts, min_ranges_m = summarize_scans(scans)
    assert point_counts == [35_707, 36_055, 36_267, 36_457, 36_336]
    assert min_ranges_m == [6.764, 6.915, 7.218, 7.733, 8.343]


@parametrize_bags
def test_laser_scan_topic_is_decoded(name):
    scans = list(read_scans(require_shared_path(f"samples/bags/{name}"), "/base_scan"))
    _, min_ranges_m = summarize_scans(scans)
    assert len(scans) == 5
    assert min(min_ranges_m) == 0.268
    assert scans[0].wedge_received_mask.mean() == pytest.approx(0.75, abs=0.02)
    assert not scans[0].wedge_received_mask[90]  # behind the sensor


@parametrize_bags
def test_ambiguous_topic_error_lists_lidar_topics(name):
    path = require_shared_path(f"samples/bags/{name}")
    with pytest.raises(LgflightError, match="topic to one of /base_scan, /luminar_pointcloud"):
        next(read_scans(path))


@parametrize_bags
def test_truncated_bag_is_rejected(name, tmp_path):
    (tmp_path / name).write_bytes(require_shared_path(f"samples/bags/{name}").read_bytes()[:50_000])
    with pytest.raises(LgflightError, match="not a readable bag"):
        list(read_scans(tmp_path / name, "/base_scan"))


@pytest.mark.parametrize("name", ["vlp16_ros2", "vlp16_ros2/1673400471837873222_0.db3"])
def test_velodyne_packets_in_ros2_directory_are_decoded(name):
    scans = read_scans(require_shared_path(f"samples/bags/{name}"))
    point_counts, min_ranges_m = summarize_scans(scans)
    assert point_counts == [14_885, 14_845, 14_868, 14_816]
    assert min(min_ranges_m) == 0.497


def test_point_cloud_with_unaligned_point_step_is_decoded():
    data = require_shared_path("samples/bags/pointcloud2_message.cdr").read_bytes()
    message = get_typestore(Stores.ROS2_HUMBLE).deserialize_cdr(data, "sensor_msgs/msg/PointCloud2")
    assert summarize_scans([convert_point_cloud(message)]) == ([59_422], [0.072])


@pytest.mark.parametrize(
    ("name", "point_count", "min_range_m", "is_complete"),
    [
        ("os0_32", 21_631, 1.775, True),
        ("os1_32_legacy", 27_310, 2.431, True),
        ("os1_128_partial", 16_373, 0.048, False),
    ],
)
def test_ouster_capture_is_decoded(name, point_count, min_range_m, is_complete):
    (scan,) = read_scans(require_shared_path(f"samples/packets/{name}.pcap"))
    assert summarize_scans([scan]) == ([point_count], [min_range_m])
    assert scan.wedge_received_mask.all() == is_complete


@pytest.mark.parametrize("name", ["os0_32", "os1_32_legacy", "os1_128_partial"])
def test_ouster_capture_without_metadata_is_rejected(name, tmp_path):
    path = tmp_path / "capture.pcap"
    path.write_bytes(require_shared_path(f"samples/packets/{name}.pcap").read_bytes())
    with pytest.raises(LgflightError, match=r"needs capture\.json in the same directory"):
        list(read_scans(path))
