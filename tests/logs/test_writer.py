import json
import math
import tomllib

import pytest
from mcap.reader import make_reader
from mcap_protobuf.decoder import DecoderFactory

from lgflight.runtime.log_setup import LogOptions
from lgflight.vehicle.config import LinkConfig, MqttConfig, Vehicle
from tests.support.flight_logs import read_ticks, record_flight_log
from tests.support.helpers import make_world

SECRET = "hunter2"
POINT_BYTES = 12
TICKS_PER_CLOUD = 20  # and per image, unless the log is full


@pytest.fixture(scope="module")
def vehicle_with_secrets(vehicle):
    return vehicle.model_copy(
        update={
            "camera": vehicle.camera.model_copy(update={"source": f"rtsp://me:{SECRET}@camera"}),
            "link": LinkConfig(signing_key_file=SECRET),
            "mqtt": MqttConfig(username=SECRET),
        }
    )


@pytest.fixture(scope="module", params=[False, True], ids=["default", "full_log"])
def full_log(request):
    return request.param


@pytest.fixture(scope="module")
def log_path(tmp_path_factory, bundle, vehicle_with_secrets, full_log):
    options = LogOptions(tmp_path_factory.mktemp("logs"), ["gusty"], full_log)
    return record_flight_log(options, bundle, vehicle_with_secrets, make_world())


@pytest.fixture
def mcap_reader(log_path):
    """The MCAP library's own reader."""
    with log_path.open("rb") as file:
        yield make_reader(file, validate_crcs=True, decoder_factories=[DecoderFactory()])


def test_channels_use_foxglove_and_json_schemas(mcap_reader):
    summary = mcap_reader.get_summary()
    schemas = {
        channel.topic: summary.schemas[channel.schema_id] for channel in summary.channels.values()
    }
    protobuf_schema_names = {
        topic: schema.name for topic, schema in schemas.items() if schema.encoding == "protobuf"
    }
    assert protobuf_schema_names == {
        "/tf": "foxglove.FrameTransforms",
        "/pose": "foxglove.PoseInFrame",
        "/sectors": "foxglove.PointCloud",
        "/cloud": "foxglove.PointCloud",
        "/camera": "foxglove.CompressedImage",
        "/detections": "foxglove.ImageAnnotations",
    }
    assert json.loads(schemas["/tick"].data)["properties"]["risk"] == {"type": "number"}


def test_clouds_and_images_are_downsampled_unless_full_log(mcap_reader, log_path, full_log):
    clouds = [cloud for *_, cloud in mcap_reader.iter_decoded_messages(["/cloud"])]
    images = list(mcap_reader.iter_decoded_messages(["/camera"]))
    tick_count = len(read_ticks(log_path))
    expected_count = tick_count if full_log else math.ceil(tick_count / TICKS_PER_CLOUD)
    assert len(clouds) == len(images) == expected_count
    assert (len(clouds[0].data) // POINT_BYTES > 1000) == full_log


def test_header_bundle_and_vehicle_are_attached(mcap_reader, bundle, vehicle_with_secrets):
    attachments = {item.name: item.data for item in mcap_reader.iter_attachments()}
    assert json.loads(attachments["flight.json"])["notes"] == ["gusty"]
    assert attachments["policy.lgb"] == bundle.to_bytes()
    attached_vehicle = Vehicle.parse(tomllib.loads(attachments["vehicle.toml"].decode()), "")
    assert attached_vehicle.model_dump() == vehicle_with_secrets.model_dump()


def test_log_contains_no_secret(mcap_reader):
    attachments = [attachment.data for attachment in mcap_reader.iter_attachments()]
    messages = [message.data for *_, message in mcap_reader.iter_messages()]
    assert SECRET.encode() not in b"".join(attachments + messages)
