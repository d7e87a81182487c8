"""Tests of the lidar drivers over loopback UDP, on a simulated clock."""

import binascii
import re
import socket
import struct
import threading
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from unittest.mock import Mock

import numpy as np
import pytest

from lgflight.core.clock import SYSTEM_CLOCK
from lgflight.core.errors import LgflightError
from lgflight.core.records import Scan
from lgflight.perception.range.preprocessing import ScanPreprocessor
from lgflight.preflight.lidar_checks import check_lidar
from lgflight.sensors.driver import LidarDriver, open_driver
from lgflight.sensors.io.pcap import read_datagrams
from lgflight.sensors.lidar import mid360
from lgflight.sensors.lidar.latency import LatencyTracker
from lgflight.sensors.lidar.ouster import OusterScanAssembler
from lgflight.sensors.lidar.reader import LidarReader, open_lidar_reader
from lgflight.sensors.lidar.vlp16 import Vlp16ScanAssembler
from lgflight.sim.sensors.lidar import SimulatedLidar
from lgflight.sim.world import compute_clearance
from lgflight.sim.world_generator import OBSTACLE_COUNTS_BY_WORLD_TYPE, generate_worlds
from lgflight.sitl.px4_launcher import find_free_ports
from lgflight.sitl.vlp16_emulator import Vlp16Emulator
from lgflight.vehicle.config import load_vehicle
from tests.support.helpers import (
    make_box,
    make_cylinder,
    make_state,
    make_world,
    require_shared_path,
)
from tests.support.sitl_harness import wait_until

SOCKET_TIMEOUT_S = 60.0
VLP16_PACKET_BYTES = 1206


@dataclass
class FakeTime:
    """Replaces the `time` module. With `wall_s` at 0, no packet appears to have been queued."""

    monotonic_s: float = 0.0
    wall_s: float = 0.0

    def monotonic(self):
        return self.monotonic_s

    def time(self):
        return self.wall_s


@pytest.fixture(autouse=True)
def fake_time(monkeypatch):
    """Freeze the drivers' clocks, and make a read wait until its packet is delivered."""
    fake_time = FakeTime()
    for module in ("core.clock", "sensors.lidar.mid360"):
        monkeypatch.setattr(f"lgflight.{module}.time", fake_time)
    monkeypatch.setattr("lgflight.sensors.driver.READ_TIMEOUT_S", SOCKET_TIMEOUT_S)
    return fake_time


def open_loopback_driver(vehicle, **settings):
    (port,) = find_free_ports(1)
    return closing(open_driver(vehicle.lidar.model_copy(update={"port": port, **settings})))


def feed_packets(driver, packets, source_address="127.0.0.1"):
    """Pass the packets through the driver's socket, and return the scans that they complete."""
    scans = []
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.bind((source_address, 0))
        for packet in packets:
            sender.sendto(packet, ("127.0.0.1", driver.port))
            if scan := driver.read():
                scans.append(scan)
    return scans


def read_vlp16_packets():
    data = require_shared_path("samples/packets/vlp16_recording.bin").read_bytes()
    offsets = range(0, len(data), VLP16_PACKET_BYTES)
    return [data[offset : offset + VLP16_PACKET_BYTES] for offset in offsets]


def make_vlp16_emulator(vehicle):
    return Vlp16Emulator(vehicle.lidar, make_world().obstacles, np.random.default_rng(0))


def test_vlp16_decodes_recorded_packets(vehicle):
    with open_loopback_driver(vehicle) as driver:
        complete_scans = feed_packets(driver, read_vlp16_packets())
        scans = [*complete_scans, driver.assembler.flush()]
    ranges_m = np.linalg.norm(np.concatenate([scan.get_valid_points() for scan in scans]), axis=1)
    assert len(ranges_m) == 203_034
    assert round(float(ranges_m.min()), 3) == 0.498
    assert (ranges_m < 4).sum() == pytest.approx(166_413, abs=20)
    assert all(scan.wedge_received_mask.all() for scan in complete_scans)
    max_offset_s = max(np.abs(scan.offsets_s).max() for scan in complete_scans)
    assert max_offset_s == pytest.approx(0.05, abs=0.005)


def test_malformed_or_foreign_packets_are_discarded(vehicle):
    packets = read_vlp16_packets()
    with open_loopback_driver(vehicle) as driver:
        assert feed_packets(driver, [b"", b"junk", packets[0][:-1]]) == []
        assert feed_packets(driver, packets[:99], source_address="127.0.0.2") == []
        assert driver.assembler.flush() is None
    assert driver.bad_packets == 102


def test_queued_scan_is_stamped_with_arrival_time(vehicle, fake_time):
    packets = make_vlp16_emulator(vehicle).generate_packets(make_state(time_s=1.0), 0.0)
    queue_delay_s = 3600.0  # long enough to make the test's own duration negligible
    with open_loopback_driver(vehicle) as driver:
        fake_time.wall_s = time.time() + queue_delay_s
        feed_packets(driver, packets)
        scan = driver.assembler.flush()
    assert fake_time.monotonic_s - scan.time_s == pytest.approx(queue_delay_s, rel=0.1)


def test_transport_delay_is_measured_by_lidar_clock(vehicle, fake_time):
    emulator, assembler = make_vlp16_emulator(vehicle), Vlp16ScanAssembler()
    driver = Mock(LidarDriver, computer_clock=SYSTEM_CLOCK)
    vehicle_time_s, ages_s = 0.0, []
    reader = LidarReader(driver, lambda: vehicle_time_s)
    for tick in range(30):
        transport_delay_s = 0.5 if tick >= 20 else 0.0
        vehicle_time_s = 70 + tick / 10 + transport_delay_s
        fake_time.monotonic_s = vehicle_time_s + 9
        # The lidar's timestamp wraps at 3600 s.
        for packet in emulator.generate_packets(make_state(time_s=3599 + tick / 10), 0.0):
            if scan := assembler.add_packet(0.0, packet):
                driver.read.return_value = replace(scan, time_s=fake_time.monotonic_s)
                reader.poll()
                ages_s.append(vehicle_time_s - reader.get_latest().time_s)
    assert ages_s[:18] == pytest.approx([0.05] * 18, abs=0.03)
    assert ages_s[-10:] == pytest.approx([0.55] * 10, abs=0.03)


@pytest.mark.parametrize(
    ("host_clock", "vehicle_clock"),
    [
        pytest.param(lambda t: t, lambda t: min(t, 5) if t < 25 else t, id="stalled_link"),
        pytest.param(lambda t: t, lambda t: t - 0.5 if 2 < t < 20 else t, id="lagging_link"),
        pytest.param(lambda t: t * 3, lambda t: t, id="slow_simulator"),
        pytest.param(lambda t: t / 3, lambda t: t - 0.5 if 2 < t < 20 else t, id="fast_simulator"),
    ],
)
def test_clock_irregularity_is_not_reported_as_delay(host_clock, vehicle_clock):
    tracker = LatencyTracker()
    for stamp_s in np.arange(300) / 10:
        assert tracker.estimate_delay_s(stamp_s, host_clock(stamp_s), vehicle_clock(stamp_s)) < 1e-6


@contextmanager
def start_file_server(directory):
    """Serve `directory` over HTTP on loopback, and yield the base URL."""
    handler = partial(SimpleHTTPRequestHandler, directory=directory)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def read_ouster_packets():
    capture_path = require_shared_path("samples/packets/os0_32.pcap")
    return [datagram.payload for datagram in read_datagrams(capture_path)]


def read_ouster_metadata(column_window):
    """Return the sample's metadata with another `column_window`."""
    metadata = require_shared_path("samples/packets/os0_32.json").read_text()
    return re.sub(r'("column_window":\s*)\[[^]]*\]', rf"\1{list(column_window)}", metadata)


def select_data_packets(packets, assembler):
    return [packet for packet in packets if len(packet) == assembler.packet_bytes]


def test_ouster_decodes_recorded_packets_with_metadata_from_url(vehicle):
    with (
        start_file_server(require_shared_path("samples/packets")) as url,
        open_loopback_driver(vehicle, driver="ouster", metadata=f"{url}/os0_32.json") as driver,
    ):
        (scan,) = feed_packets(driver, read_ouster_packets())
    assert len(scan.get_valid_points()) == 21_631
    assert scan.wedge_received_mask.all()


def test_ouster_marks_wedges_of_lost_packets(vehicle):
    packets = read_ouster_packets()
    metadata_path = require_shared_path("samples/packets/os0_32.json")
    with open_loopback_driver(vehicle, driver="ouster", metadata=str(metadata_path)) as driver:
        (complete,) = feed_packets(driver, packets)
        (incomplete,) = feed_packets(driver, packets[:20] + packets[30:])
    assert 0.1 < 1 - incomplete.wedge_received_mask.mean() < 0.25
    x, y, _ = complete.points_m[(complete.points_m != incomplete.points_m).any(axis=1)].T
    lost_wedge_indices = (np.arctan2(y, x) // np.radians(2)).astype(int)
    assert incomplete.wedge_received_mask[lost_wedge_indices].mean() < 0.01


def test_ouster_mode_mismatch_rejects_all_subsequent_packets():
    metadata = read_ouster_metadata(column_window=(0, 511)).replace("1024x10", "512x10")
    metadata = re.sub(r'("columns_per_frame":\s*)1024', r"\g<1>512", metadata)
    assembler = OusterScanAssembler(metadata, "metadata")
    first_packet, *_, last_packet = select_data_packets(read_ouster_packets(), assembler)
    with pytest.raises(ValueError, match="another mode"):
        assembler.add_packet(0.0, last_packet)
    with pytest.raises(ValueError, match="another mode"):
        assembler.add_packet(0.0, first_packet)


def test_ouster_wrapped_column_window_gives_one_scan_per_frame():
    assembler = OusterScanAssembler(read_ouster_metadata(column_window=(600, 400)), "metadata")
    packets = select_data_packets(read_ouster_packets(), assembler)
    results = [assembler.add_packet(0.0, packet) for packet in packets]
    assert len([scan for scan in (*results, assembler.flush()) if scan]) == 1


def make_mid360_packet(index, points_mm):
    body = b"".join(struct.pack("<iiiBB", *point, 9, 0) for point in points_mm)
    header = struct.pack(
        "<BHHHHBBB12xI", 0, 36 + len(body), 4750, len(points_mm), index, 0, 1, 0, 0
    )
    return header + struct.pack("<Q", 10**12 + index * 480_000) + body


def test_mid360_marks_scan_as_lost_only_after_heavy_packet_loss(vehicle):
    packets = [
        make_mid360_packet(index, [(2000, -1000, index)] * 95 + [(0, 0, 0)]) for index in range(630)
    ]
    assert len(packets[0]) == 1380
    with open_loopback_driver(vehicle, driver="mid360") as driver:
        scans = feed_packets(driver, packets[:220] + packets[230:450] + packets[520:])
    assert scans[0].get_valid_points().shape == (209 * 95, 3)
    np.testing.assert_allclose(scans[0].get_valid_points()[-1], (2, -1, 0.208))
    # The three scans lost 0, 10 and 70 packets.
    assert [scan.wedge_received_mask.mean() for scan in scans] == [1, 1, 0]


def test_mid360_sends_start_command_while_no_scans_arrive(vehicle, fake_time, monkeypatch):
    monkeypatch.setattr("lgflight.sensors.driver.READ_TIMEOUT_S", 0.001)
    with socket.socket(type=socket.SOCK_DGRAM) as sensor:
        sensor.bind(("127.0.0.1", 0))
        sensor.settimeout(SOCKET_TIMEOUT_S)
        monkeypatch.setattr(mid360, "COMMAND_PORT", sensor.getsockname()[1])
        with open_loopback_driver(vehicle, driver="mid360") as driver:
            fake_time.monotonic_s += 0.4
            assert driver.read() is None
        command = sensor.recv(999)
    start_byte, length, command_id, header_crc, body_crc = struct.unpack_from(
        "<BxH4xH8xHI", command
    )
    assert (start_byte, length, command_id) == (0xAA, len(command), 0x0100)
    assert header_crc == binascii.crc_hqx(command[:18], 0xFFFF)
    assert body_crc == binascii.crc32(command[24:])
    assert struct.pack("<HH4BHH", 6, 8, 127, 0, 0, 1, driver.port, 56300) in command


class FrozenDriver(LidarDriver):
    """Fails once, and then returns the same scan on every read."""

    has_failed = False

    def read(self):
        if not self.has_failed:
            self.has_failed = True
            raise OSError("unplugged")
        return Scan.whole(0.0, np.array([[2.0, 0, 0]]))


@pytest.fixture
def frozen_driver_plugin(tmp_path, monkeypatch):
    """Register `FrozenDriver` as a third-party package's entry point named `frozen`."""
    dist_info = tmp_path / "plugin-1.dist-info"
    dist_info.mkdir()
    (dist_info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    entry_points = f"[lgflight.lidars]\nfrozen = {__name__}:FrozenDriver\n"
    (dist_info / "entry_points.txt").write_text(entry_points)
    monkeypatch.syspath_prepend(tmp_path)


def test_repeated_scans_from_plugin_driver_are_discarded(vehicle, frozen_driver_plugin):
    lidar = vehicle.lidar.model_copy(update={"driver": "Frozen"})
    with open_lidar_reader(lidar, lambda: 0.0) as reader:
        wait_until(lambda: reader.get_counters()["repeated_scans"] > 3, "repeated scans")
    assert reader.get_counters()["scans"] == 1
    assert reader.get_counters()["driver_errors"] == 1


def test_unknown_driver_error_lists_installed_drivers(vehicle, frozen_driver_plugin):
    with pytest.raises(LgflightError, match="choose among frozen, mid360, ouster, vlp16"):
        open_driver(vehicle.lidar.model_copy(update={"driver": "velodyne"}))


def test_point_timestamps_allow_deskewing_in_fast_turn(vehicle):
    lidar = vehicle.lidar.model_copy(update={"noise_m": 0.0})
    world = make_world(
        make_cylinder(3, 0.3, 0.3), make_cylinder(2, -2, 0.3), make_box([-3, 1, 4], [1, 3, 8])
    )
    emulator = Vlp16Emulator(lidar, world.obstacles, np.random.default_rng(0))
    assembler = Vlp16ScanAssembler()

    def make_turning_state(time_s):
        state = make_state((0, 2 * time_s, 3.5), (0, 0, 1.5 * time_s), (0, 2, 0), time_s)
        return replace(state, yaw_rate_rad_s=1.5)

    *_, scan = (
        scan
        for time_s in np.arange(1, 60) * 0.004
        for packet in emulator.generate_packets(make_turning_state(time_s), 0.0)
        if (scan := assembler.add_packet(time_s, packet))
    )
    mid_scan_state = make_turning_state(scan.time_s - 0.05)

    def compute_max_error_m(scan):
        level_points_m = ScanPreprocessor(lidar)(scan, mid_scan_state).returns_m
        cos, sin = np.cos(mid_scan_state.yaw_rad), np.sin(mid_scan_state.yaw_rad)
        rotation = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
        points_m = level_points_m @ rotation + mid_scan_state.position_m
        obstacle_points_m = points_m[points_m[:, 2] > 1]
        return max(
            compute_clearance(world.obstacles, point, 0.0, 1.0) for point in obstacle_points_m
        )

    assert compute_max_error_m(scan) < 0.04
    assert compute_max_error_m(Scan.whole(0.0, scan.points_m)) > 0.15


@pytest.mark.parametrize("name", ["x500", "x500-mid360", "x500-os0"])
@pytest.mark.parametrize(("roll_deg", "expected_failures"), [(0, []), (180, ["lidar mount"])])
def test_mount_check_fails_only_for_inverted_lidar(name, roll_deg, expected_failures):
    vehicle = load_vehicle(name)
    world = generate_worlds(1, 0, OBSTACLE_COUNTS_BY_WORLD_TYPE["static"])[0]
    lidar = SimulatedLidar(vehicle.lidar, world.obstacles, np.random.default_rng(0))
    scans = [lidar.simulate_scan(make_state((*world.episode_spec["start"][:2], 0.3)), 0.0)] * 2
    configured_lidar = vehicle.lidar.model_copy(update={"roll_pitch_yaw_deg": (roll_deg, 0, 0)})
    configured_vehicle = vehicle.model_copy(update={"lidar": configured_lidar})
    results = check_lidar(scans, 10, configured_vehicle, in_air=False)
    assert [result.name for result in results if result.failed] == expected_failures


def test_suggested_body_mask_covers_airframe(vehicle):
    scans = [Scan.whole(0.0, np.array([[0.25, -0.2, -0.05], [-0.1, 0.28, -0.2], [3, 0, 0]]))] * 5

    def check_body_mask(body_mask_m):
        settings = {"body_mask_m": body_mask_m, "position_m": (0, 0, 0.1)}
        lidar = vehicle.lidar.model_copy(update=settings)
        return check_lidar(scans, 10.0, vehicle.model_copy(update={"lidar": lidar}), False)[-1]

    assert check_body_mask((0, 0, 0)).detail.endswith("lidar.body_mask_m = [0.27, 0.3, 0.12]")
    assert not check_body_mask((0.27, 0.3, 0.12)).failed
