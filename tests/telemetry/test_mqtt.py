import asyncio
import json
import shutil
import subprocess
import threading
from contextlib import contextmanager

import pytest

from lgflight.core.enums import Backend
from lgflight.core.errors import LgflightError
from lgflight.logs.messages import EventEntry
from lgflight.telemetry.mqtt import (
    MAX_QUEUED_EVENTS,
    MqttConnection,
    open_mqtt_publisher,
    open_mqtt_subscriber,
)
from lgflight.vehicle.config import MqttConfig
from tests.support.broker import MOSQUITTO_PATH, find_free_tcp_port, start_mosquitto
from tests.support.helpers import make_world
from tests.support.sitl_harness import start_sitl_harness, wait_until

pytestmark = pytest.mark.skipif(not MOSQUITTO_PATH, reason="mosquitto is not installed")


@contextmanager
def collect_messages(config):
    """Subscribe, and yield the growing list of (vehicle name, topic, payload)."""
    messages = []
    with open_mqtt_subscriber(config, lambda *message: messages.append(message)):
        yield messages


def get_payloads(messages, vehicle_name, topic):
    return [message[2] for message in messages if message[:2] == (vehicle_name, topic)]


def test_flight_reconnects_after_broker_restart_and_kill_publishes_will(tmp_path):
    port = find_free_tcp_port()
    config = MqttConfig(url=f"mqtt://127.0.0.1:{port}")
    with (
        start_sitl_harness(Backend.EMBEDDED, make_world(), tmp_path) as harness,
        collect_messages(config) as messages,
    ):

        def get_received(topic):
            return get_payloads(messages, "x500", topic)

        with start_mosquitto(tmp_path, port):
            process = harness.fly("--goal", "900,0,2.5", "--mqtt", config.url)
            wait_until(lambda: any(b'"flying"' in tick for tick in get_received("tick")), "a tick")
        harness.wait_sim_time(3)
        messages.clear()
        with start_mosquitto(tmp_path, port):
            wait_until(lambda: all(map(get_received, ("tick", "health", "status"))), "reconnection")
            assert json.loads(get_received("tick")[0])["phase"] == "flying"
            assert json.loads(get_received("health")[0])["mode"] == "Offboard"
            assert get_received("status") == [b"online"]

            process.kill()
            wait_until(lambda: get_received("status")[-1] == b"lost", "the last will")
            with collect_messages(config) as retained:
                wait_until(lambda: retained == [("x500", "status", b"lost")], "the retained will")


def test_latest_events_are_delivered_once_broker_starts(tmp_path, monkeypatch):
    port = find_free_tcp_port()
    config = MqttConfig(url=f"127.0.0.1:{port}")
    connection_failed, subscriber_ready = threading.Event(), threading.Event()

    async def wait_for_subscriber(_connection):
        """Delay the reconnection, since the broker does not retain events for a subscriber."""
        connection_failed.set()
        await asyncio.to_thread(subscriber_ready.wait, 90)

    monkeypatch.setattr(MqttConnection, "_wait_before_reconnecting", wait_for_subscriber)
    with open_mqtt_publisher(config, "a") as publisher:
        for index in range(MAX_QUEUED_EVENTS + 50):
            event = EventEntry(time_s=1.0, phase="paused", reason=str(index), is_nominal=False)
            publisher.add_entry(event, 0.0)
        wait_until(connection_failed.is_set, "the first connection attempt to fail")
        with start_mosquitto(tmp_path, port), collect_messages(config) as messages:
            with open_mqtt_publisher(config, "probe"):
                wait_until(lambda: messages, "the subscription")
            subscriber_ready.set()
            wait_until(
                lambda: any(b'"249"' in event for event in get_payloads(messages, "a", "events")),
                "the last event",
            )
    indices = [int(json.loads(event)["reason"]) for event in get_payloads(messages, "a", "events")]
    assert indices == list(range(50, 250))
    assert publisher.get_counters()["mqtt_dropped"] == 50


def test_vehicle_name_with_separators_and_wildcards_stays_one_topic_level(tmp_path):
    port, name = find_free_tcp_port(), "a/b+#\0é"
    config = MqttConfig(url=f"127.0.0.1:{port}")
    with (
        start_mosquitto(tmp_path, port),
        collect_messages(config) as messages,
        open_mqtt_publisher(config, name),
    ):
        wait_until(lambda: messages, "the status")
    assert messages[0] == (name, "status", b"online")


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_tls_broker_accepts_only_valid_certificate_and_password(tmp_path, caplog):
    def run_command(command):
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)

    subject = "-subj /CN=localhost -addext subjectAltName=IP:127.0.0.1"
    run_command(f"openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert {subject}")
    run_command("mosquitto_passwd -c -b passwords pilot hunter2")
    (tmp_path / "secret").write_text("hunter2\r\n")
    file_names = {"certfile": "cert", "keyfile": "key", "password_file": "passwords"}
    settings = "\n".join(f"{key} {tmp_path / name}" for key, name in file_names.items())
    port = find_free_tcp_port()
    config = MqttConfig(
        url=f"mqtts://127.0.0.1:{port}",
        username="pilot",
        password_file=str(tmp_path / "secret"),
        ca_file=str(tmp_path / "cert"),
    )

    def assert_rejected(expected_error, **config_changes):
        with open_mqtt_publisher(config.model_copy(update=config_changes), "rejected"):
            wait_until(lambda: expected_error in caplog.text, expected_error)

    with start_mosquitto(tmp_path, port, settings), collect_messages(config) as messages:
        assert_rejected("CERTIFICATE_VERIFY_FAILED", ca_file=None)
        assert_rejected("Not authorized", url=f"mqtts://pilot:hunter3@127.0.0.1:{port}")
        with open_mqtt_publisher(config, "accepted"):
            wait_until(lambda: messages, "the status `online`")
        wait_until(lambda: len(messages) == 2, "the status `ended`")
    assert messages == [("accepted", "status", b"online"), ("accepted", "status", b"ended")]
    assert "hunter" not in caplog.text


@pytest.mark.parametrize(
    "url", ["http://me:hunter2@127.0.0.1", "mqtt://me:hunter2@127.0.0.1:x", "mqtt://"]
)
def test_invalid_url_error_omits_the_url(url):
    with (
        pytest.raises(LgflightError, match=r"^the broker's URL must be [^@]*$"),
        open_mqtt_publisher(MqttConfig(url=url), "a"),
    ):
        pytest.fail("the publisher started")
