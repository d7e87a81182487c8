"""Reads scans from ROS 1 and ROS 2 bags, without a ROS installation."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from lgflight.core.errors import LgflightError, require_extra
from lgflight.core.records import Scan
from lgflight.sensors.io.ros_messages import CONVERTERS_BY_MESSAGE_TYPE

# Bags from before ROS 2 Iron do not embed their message definitions.
_VELODYNE_DEFINITIONS = {
    "velodyne_msgs/msg/VelodynePacket": "builtin_interfaces/Time stamp\nuint8[1206] data",
    "velodyne_msgs/msg/VelodyneScan": "std_msgs/Header header\nVelodynePacket[] packets",
}


def read_bag(path: Path, topic: str | None) -> Iterator[Scan]:
    """Yield the scans on `topic`, which may be None if the bag has only one lidar topic.

    `path` is a .bag file, an .mcap file, a ROS 2 bag directory, or a .db3 file in one.
    """
    with require_extra("bags"):
        from rosbags.typesys import Stores, get_types_from_msg, get_typestore

        typestore = get_typestore(Stores.ROS2_HUMBLE)
        for name, definition in _VELODYNE_DEFINITIONS.items():
            typestore.register(get_types_from_msg(definition, name))
    read_messages = _read_mcap_messages if path.suffix.lower() == ".mcap" else _read_bag_messages
    try:
        for message_type, message in read_messages(path, topic, typestore):
            yield CONVERTERS_BY_MESSAGE_TYPE[message_type](message)
    except LgflightError:
        raise
    except Exception as error:  # the libraries raise arbitrary exceptions for a damaged file
        raise LgflightError(
            f"{path}: not a readable bag: {error or type(error).__name__}"
        ) from None


def _read_bag_messages(path: Path, topic: str | None, typestore: Any) -> Iterator[tuple[str, Any]]:
    from rosbags.highlevel import AnyReader

    bag_path = path.parent if path.suffix.lower() == ".db3" else path
    if bag_path.is_dir() and not (bag_path / "metadata.yaml").is_file():
        raise LgflightError(f"{bag_path}: not a ROS 2 bag: the directory has no metadata.yaml")
    with AnyReader([bag_path], default_typestore=typestore) as reader:
        types_by_topic = {connection.topic: connection.msgtype for connection in reader.connections}
        topic = _select_topic(path, types_by_topic, topic)
        connections = [connection for connection in reader.connections if connection.topic == topic]
        for connection, _, data in reader.messages(connections):
            yield connection.msgtype, reader.deserialize(data, connection.msgtype)


def _read_mcap_messages(path: Path, topic: str | None, typestore: Any) -> Iterator[tuple[str, Any]]:
    with require_extra("bags"):
        from mcap.reader import make_reader

    with path.open("rb") as file:
        reader = make_reader(file)
        if (summary := reader.get_summary()) is None:
            raise ValueError("the file has no index; rebuild it with `mcap recover`")
        types_by_topic = {
            channel.topic: summary.schemas[channel.schema_id].name
            for channel in summary.channels.values()
            if channel.message_encoding == "cdr" and channel.schema_id
        }
        topic = _select_topic(path, types_by_topic, topic)
        message_type = types_by_topic[topic]
        for _, _, message in reader.iter_messages([topic]):
            yield message_type, typestore.deserialize_cdr(message.data, message_type)


def _select_topic(path: Path, types_by_topic: Mapping[str, str], requested: str | None) -> str:
    """Return the lidar topic that matches `requested` up to outer slashes, or else the only one."""
    lidar_topics = sorted(
        topic
        for topic, message_type in types_by_topic.items()
        if message_type in CONVERTERS_BY_MESSAGE_TYPE
    )
    if not lidar_topics:
        raise LgflightError(f"{path}: has no PointCloud2, LaserScan or VelodyneScan topic")
    matches = lidar_topics
    if requested:
        matches = [topic for topic in lidar_topics if topic.strip("/") == requested.strip(" /")]
    if len(matches) != 1:
        cause = f"has no lidar topic {requested}" if requested else "has several lidar topics"
        raise LgflightError(f"{path}: {cause}; set the topic to one of {', '.join(lidar_topics)}")
    return matches[0]
