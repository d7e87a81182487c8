import json
import socket

import numpy as np
import pytest

from lgflight.core.errors import LgflightError
from lgflight.core.records import Detection, Frame
from lgflight.sensors.camera.detection_source import start_detection_receiver, start_detector
from lgflight.sitl.px4_launcher import find_free_ports
from tests.support.sitl_harness import wait_until

IMAGE_SIZE = (640, 480)
INVALID_DATAGRAMS = [
    "",
    "[" * 60_000,
    '{"detections": []}',
    '{"age_s": NaN, "detections": []}',
    '{"age_s": -1, "detections": []}',
    '{"age_s": 0, "detections": [{}]}',
    '{"age_s": 0, "detections": [{"pixel": [0.4, 0.5]}]}',  # normalised coordinates
    '{"age_s": 0, "detections": [{"pixel": [960, 540]}]}',  # outside the image
]


def test_slow_detector_always_takes_latest_frame():
    """Feed 30 frames per second to a 200 ms detector for one minute of simulated time."""
    frames = [Frame(index / 30, np.zeros((2, 3, 3), np.uint8)) for index in range(1801)]
    now_s, latencies_s = 0.0, []

    def get_latest_frame():
        return frames[int(now_s * 30)]

    def detect(_pixels):
        nonlocal now_s
        latencies_s.append(now_s + 0.2 - get_latest_frame().time_s)
        now_s = min(now_s + 0.2, 60.0)
        return ()

    with start_detector(get_latest_frame, detect, (3, 2)) as source:
        wait_until(source.get_latest, "the first frame")
        wait_until(lambda: source.get_latest().time_s == 60, "the last frame")
    assert len(latencies_s) < 305
    assert max(latencies_s) < 0.25


def test_frame_of_unexpected_size_gives_no_detections():
    frame = Frame(0.0, np.zeros((2, 3, 3), np.uint8))
    with start_detector(lambda: frame, lambda _: (), IMAGE_SIZE) as source:
        wait_until(lambda: source.first_error, "the error")
    assert source.get_latest() is None
    assert source.first_error == "the camera's frames are 3 x 2; expected 640 x 480"


def test_receiver_accepts_valid_datagram_after_invalid_ones():
    (port,) = find_free_ports(1)
    valid_datagram = {
        "age_s": 0.25,
        "detections": [{"box": [10, 20, 30, 60], "label": "deer"}, {"pixel": [1, 2]}],
    }
    with (
        start_detection_receiver(f"udp://127.0.0.1:{port}", lambda: 100.0, IMAGE_SIZE) as source,
        socket.socket(type=socket.SOCK_DGRAM) as sender,
    ):
        for text in (*INVALID_DATAGRAMS, json.dumps(valid_datagram)):
            sender.sendto(text.encode(), ("127.0.0.1", port))
        wait_until(source.get_latest, "the detections")
    assert source.get_latest().detections == (Detection(20, 40, 20, 40, "deer"), Detection(1, 2))
    assert source.get_latest().time_s == 99.75
    assert source.get_counters()["detector_errors"] == len(INVALID_DATAGRAMS)


@pytest.mark.parametrize("url", ["udp://0.0.0.0:5800", "udp://127.0.0.1", "udp://127.0.0.1:x"])
def test_receiver_requires_loopback_address_with_port(url):
    with (
        pytest.raises(LgflightError, match="only from this computer"),
        start_detection_receiver(url, lambda: 0.0, IMAGE_SIZE),
    ):
        pytest.fail("the receiver was started")
