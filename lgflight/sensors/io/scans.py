"""Reads scans from any supported lidar recording, selecting the reader by suffix."""

from collections.abc import Callable, Iterator
from pathlib import Path

from lgflight.core.errors import LgflightError
from lgflight.core.files import check_file, read_text
from lgflight.core.records import Scan
from lgflight.sensors.driver import ScanAssembler
from lgflight.sensors.io.pcap import read_datagrams
from lgflight.sensors.io.point_cloud import POINT_CLOUD_SUFFIXES, read_point_cloud
from lgflight.sensors.io.rosbag import read_bag
from lgflight.sensors.lidar import ouster, vlp16

_MAX_CLOUD_SIZE_MB = 1000
_MAX_RECORDING_SIZE_MB = 100_000
_CAPTURE_SUFFIXES = (".pcap", ".pcapng")
_BAG_SUFFIXES = (".bag", ".db3", ".mcap")
_SUPPORTED_SUFFIXES = _CAPTURE_SUFFIXES + POINT_CLOUD_SUFFIXES + _BAG_SUFFIXES


def read_scans(path: Path, topic: str | None = None) -> Iterator[Scan]:
    """Read a packet capture, a point cloud or a ROS bag. `topic` applies only to a bag."""
    if path.is_dir():
        return read_bag(path, topic)
    suffix = path.suffix.lower()
    is_cloud = suffix in POINT_CLOUD_SUFFIXES
    check_file(path, _MAX_CLOUD_SIZE_MB if is_cloud else _MAX_RECORDING_SIZE_MB)
    if suffix not in _SUPPORTED_SUFFIXES:
        raise LgflightError(
            f"{path}: unsupported file type; expected one of {', '.join(_SUPPORTED_SUFFIXES)}"
        )
    if suffix in _BAG_SUFFIXES:
        return read_bag(path, topic)
    if topic:
        raise LgflightError(f"{path}: the topic is set to {topic!r}, but only a bag has topics")
    return iter([read_point_cloud(path)]) if is_cloud else _read_capture(path)


def _read_capture(path: Path) -> Iterator[Scan]:
    """Read VLP-16 packets or, if there are none, Ouster packets with a sibling .json file."""
    metadata_path = path.with_suffix(".json")
    scan = None
    try:
        for scan in _assemble_scans(path, vlp16.is_data_packet, vlp16.Vlp16ScanAssembler()):
            yield scan
        if scan is None and metadata_path.exists():
            for scan in _read_ouster_capture(path, metadata_path):
                yield scan
    except ValueError as error:
        raise LgflightError(f"{path}: not a readable capture: {error}") from None
    if scan is None:
        ouster_cause = (
            f"no Ouster packets that match {metadata_path.name}"
            if metadata_path.exists()
            else f"an Ouster capture needs {metadata_path.name} in the same directory"
        )
        raise LgflightError(f"{path}: has no VLP-16 data packets, and {ouster_cause}")


def _read_ouster_capture(path: Path, metadata_path: Path) -> Iterator[Scan]:
    metadata = read_text(metadata_path, ouster.MAX_METADATA_SIZE_MB)
    assembler = ouster.OusterScanAssembler(metadata, metadata_path)
    return _assemble_scans(path, lambda payload: len(payload) == assembler.packet_bytes, assembler)


def _assemble_scans(
    path: Path, is_data_packet: Callable[[bytes], bool], assembler: ScanAssembler
) -> Iterator[Scan]:
    sources = set()
    for time_s, source, payload in read_datagrams(path):
        if not is_data_packet(payload):
            continue
        sources.add(source)
        if len(sources) > 1:
            raise ValueError("it has packets from more than one lidar; filter it by address")
        if scan := assembler.add_packet(time_s, payload):
            yield scan
    if scan := assembler.flush():
        yield scan
