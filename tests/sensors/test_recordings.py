import struct

import dpkt
import numpy as np
import pytest

from lgflight.commands.observe_scans import observe_scans
from lgflight.core.errors import LgflightError
from lgflight.sensors.io.scans import read_scans
from tests.support.helpers import require_shared_path

FORWARD_SECTOR_INDEX = 11
POINTS = np.array([[2.0, 0, 0], [0, 3, 0.5]])
ASCII_POINTS = b"2 0 0\n0 3 0.5\n"


def make_pcd(body, point_count=2, encoding="ascii", value_bytes=4):
    header = (
        f"VERSION .7\nFIELDS x y z\nSIZE {value_bytes} {value_bytes} {value_bytes}\n"
        f"TYPE F F F\nCOUNT 1 1 1\nWIDTH {point_count}\nHEIGHT 1\nPOINTS {point_count}\n"
        f"DATA {encoding}\n"
    )
    return header.encode() + body


def make_ply(body, point_count=2, encoding="ascii", value_type="float"):
    properties = "".join(f"property {value_type} {axis}\n" for axis in "xyz")
    header = f"ply\nformat {encoding} 1.0\nelement vertex {point_count}\n{properties}end_header\n"
    return header.encode() + body


CLOUD_FILES = {
    "ascii.pcd": make_pcd(ASCII_POINTS),
    "WINDOWS.PCD": make_pcd(ASCII_POINTS).replace(b"\n", b"\r\n"),
    "double.pcd": make_pcd(POINTS.tobytes(), encoding="binary", value_bytes=8),
    "ascii.ply": make_ply(ASCII_POINTS),
    "big_endian.ply": make_ply(
        POINTS.astype(">f8").tobytes(), encoding="binary_big_endian", value_type="double"
    ),
}


@pytest.fixture
def open3d(tmp_path):
    """Skip the test if Open3D lacks a system library."""
    (tmp_path / "probe.pcd").write_bytes(CLOUD_FILES["ascii.pcd"])
    try:
        read_scans(tmp_path / "probe.pcd")
    except LgflightError as error:
        if "system library" not in str(error):
            raise
        pytest.skip(str(error))


def observe_file(path, vehicle):
    """Return the JSON record of `lgflight observe` for each scan."""
    observations = observe_scans(read_scans(path), vehicle.lidar, None)
    return [observation.to_dict() for observation in observations]


@pytest.mark.parametrize(
    ("name", "point_count", "nearest_m"),
    [
        ("packets/vlp16_gps.pcap", 73_486, 0.499),
        ("clouds/vlp16_scan.pcd", 14_831, 0.500),
        ("clouds/lamppost_ascii.pcd", 1771, 9.973),
        ("clouds/office_organised_nan.pcd", 254_456, 2.178),
        ("clouds/small_binary.pcd", 213, 0.025),
        ("clouds/scan_binary.ply", 64_685, 1.814),
        ("clouds/cube_mesh.ply", 24, 1.732),
    ],
)
def test_recorded_file_gives_expected_points(open3d, vehicle, name, point_count, nearest_m):
    records = observe_file(require_shared_path(f"samples/{name}"), vehicle)
    assert sum(record["points"] for record in records) == point_count
    assert min(record["nearest_m"] for record in records) == pytest.approx(nearest_m, abs=0.005)
    if nearest_m > vehicle.radius_m:
        ranges_m = [value for record in records for value in record["sectors"] if value is not None]
        assert min(ranges_m) == pytest.approx(min(nearest_m, 4), abs=0.005)


@pytest.mark.parametrize("body", [b"", b"nan nan nan\n0 0 0\n"])
def test_cloud_without_valid_points_leaves_all_sectors_unobserved(open3d, vehicle, tmp_path, body):
    (tmp_path / "a.pcd").write_bytes(make_pcd(body, point_count=body.count(b"\n")))
    (record,) = observe_file(tmp_path / "a.pcd", vehicle)
    assert (record["points"], record["nearest_m"], record["sectors"]) == (0, None, [None] * 32)


@pytest.mark.parametrize("name", CLOUD_FILES)
def test_each_encoding_gives_same_points(open3d, tmp_path, name):
    path = tmp_path / name
    path.write_bytes(CLOUD_FILES[name])
    np.testing.assert_array_equal(next(read_scans(path)).points_m, POINTS)


@pytest.mark.parametrize("name", CLOUD_FILES)
def test_truncated_cloud_is_rejected(open3d, tmp_path, name):
    path = tmp_path / name
    path.write_bytes(CLOUD_FILES[name][:-9])
    with pytest.raises(LgflightError, match="damaged or truncated"):
        read_scans(path)


@pytest.mark.parametrize(
    "rows", [b"2 0 0\n0,8 0,7 0,1\n", b"2 0 0\na b c\n", ASCII_POINTS + b"1 0 0\n", b"2 0\n3 0\n"]
)
def test_ascii_rows_that_open3d_would_misread_are_rejected(tmp_path, rows):
    (tmp_path / "a.pcd").write_bytes(make_pcd(rows))
    with pytest.raises(LgflightError, match="damaged"):
        read_scans(tmp_path / "a.pcd")


def test_excessive_point_count_is_rejected_from_header(tmp_path):
    (tmp_path / "a.ply").write_bytes(make_ply(b"", point_count=10**10))
    with pytest.raises(LgflightError, match="the limit is 20,000,000"):
        read_scans(tmp_path / "a.ply")


def make_vlp16_payload(packet_index):
    """Return a packet with returns only at 2 m on the left: 270 degrees, measured clockwise."""
    payload = b""
    for block_index in range(12):
        azimuth = (packet_index * 12 + block_index) * 40
        distance = 1000 if 26_800 < azimuth < 27_200 else 0
        payload += b"\xff\xee" + struct.pack("<H", azimuth) + struct.pack("<HB", distance, 9) * 32
    return payload + struct.pack("<IBB", packet_index * 1327, 0x37, 0x22)


def write_capture(path, writer_class=dpkt.pcap.Writer, lost_indices=()):
    """Write one revolution of a VLP-16, without the packets at `lost_indices`."""
    with path.open("wb") as file:
        writer = writer_class(file, snaplen=2000)
        for index in range(75):
            if index not in lost_indices:
                udp = dpkt.udp.UDP(dport=2368, data=make_vlp16_payload(index))
                frame = dpkt.ethernet.Ethernet(data=dpkt.ip.IP(p=dpkt.ip.IP_PROTO_UDP, data=udp))
                writer.writepkt(bytes(frame), 1e9 + index * 1327e-6)
    return path


@pytest.mark.parametrize("writer_class", [dpkt.pcap.Writer, dpkt.pcapng.Writer])
def test_clockwise_azimuths_convert_to_sensor_frame(tmp_path, writer_class):
    (scan,) = read_scans(write_capture(tmp_path / "a.pcap", writer_class))
    np.testing.assert_allclose(scan.points_m.mean(axis=0), [0, 2, 0], atol=0.05)
    assert scan.wedge_received_mask.all()


def test_lost_packets_leave_their_sector_unobserved(vehicle, tmp_path):
    lost_indices = range(10, 20)  # 48 to 96 degrees to the right
    path = write_capture(tmp_path / "a.pcap", lost_indices=lost_indices)
    (record,) = observe_file(path, vehicle)
    assert record["sectors"][FORWARD_SECTOR_INDEX] == 4
    assert record["sectors"][FORWARD_SECTOR_INDEX + 4] is None


def test_truncated_capture_gives_partial_scan(tmp_path):
    path = write_capture(tmp_path / "a.pcap")
    path.write_bytes(path.read_bytes()[:40_001])
    (scan,) = read_scans(path)
    assert 0.35 < scan.wedge_received_mask.mean() < 0.45


def test_other_velodyne_model_is_rejected(tmp_path):
    path = write_capture(tmp_path / "a.pcap")
    path.write_bytes(path.read_bytes().replace(b"\x37\x22", b"\x37\x21"))
    with pytest.raises(LgflightError, match="another Velodyne"):
        list(read_scans(path))


def test_corrupt_record_length_is_rejected(tmp_path):
    path = write_capture(tmp_path / "a.pcap")
    data = path.read_bytes()
    path.write_bytes(data[:32] + struct.pack("<I", 10**8) + data[36:])
    with pytest.raises(LgflightError, match="length is corrupt"):
        list(read_scans(path))
