"""Telemetry over MQTT. A vehicle only publishes, and subscribes to nothing."""

import asyncio
import logging
import os
import secrets
import ssl
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

import aiomqtt

from lgflight.core.errors import LgflightError
from lgflight.core.files import check_file, read_text
from lgflight.core.step_record import Status
from lgflight.logs.messages import EventEntry, HealthEntry, LogEntry, TickEntry
from lgflight.vehicle.config import MqttConfig

ROOT_TOPIC = "lgflight"
STATUS_TOPIC = "status"
STATUS_ONLINE = "online"
STATUS_ENDED = "ended"
STATUS_LOST = "lost"  # the last will, which the broker publishes when the connection drops
PASSWORD_ENV_VAR = "LGFLIGHT_MQTT_PASSWORD"
MAX_QUEUED_EVENTS = 200  # while the broker is unreachable; beyond this, the oldest are dropped

_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
_PUBLISH_INTERVAL_S = 0.2
_MAX_TICK_AGE_S = 1.0  # an older tick is not published
_RECONNECT_INTERVAL_S = 1.0
_STOP_POLL_INTERVAL_S = 1.0  # of a subscriber
_KEEPALIVE_S = 5
_MQTT_TIMEOUT_S = 3.0
_MAX_INCOMING_MESSAGES = 1000
_MAX_CREDENTIAL_FILE_SIZE_MB = 1

_log = logging.getLogger(__name__)
# Silences the client library: MqttConnection logs one warning for each outage.
_client_log = logging.Logger("mqtt", logging.CRITICAL)

type _Session = Callable[[aiomqtt.Client], Awaitable[None]]


class MqttConnection:
    """An MQTT client with its own thread and event loop, which reconnects until it is stopped."""

    def __init__(self, config: MqttConfig) -> None:
        self.is_connected = False
        self.stop_event = threading.Event()
        self._client_settings = _make_client_settings(config)
        self._address = "{hostname}:{port}".format(**self._client_settings)

    @contextmanager
    def run_in_background(
        self, session: _Session, will: aiomqtt.Will | None = None
    ) -> Iterator[None]:
        """Run `session` on each new connection. It must return once `stop_event` is set."""
        thread = threading.Thread(
            target=lambda: asyncio.run(self._run_reconnect_loop(session, will)), daemon=True
        )
        thread.start()
        try:
            yield
        finally:
            self.stop_event.set()
            thread.join(_MQTT_TIMEOUT_S if self.is_connected else _PUBLISH_INTERVAL_S)

    async def _run_reconnect_loop(self, session: _Session, will: aiomqtt.Will | None) -> None:
        has_warned = False
        while not self.stop_event.is_set():
            try:
                async with aiomqtt.Client(**self._client_settings, will=will) as client:
                    self.is_connected, has_warned = True, False
                    await session(client)
            except (aiomqtt.MqttError, OSError, ValueError) as error:
                self.is_connected = False
                if not has_warned:
                    _log.warning("no MQTT broker at %s (%s); retrying", self._address, error)
                has_warned = True
                await self._wait_before_reconnecting()

    async def _wait_before_reconnecting(self) -> None:
        await asyncio.sleep(_RECONNECT_INTERVAL_S)


class _PendingTick(NamedTuple):
    status: Status
    unix_s: float
    recorded_at: float  # on the monotonic clock


class MqttPublisher:
    """Publishes a flight without blocking it.

    Only the latest tick and health entry are kept. Events are queued until the broker has them.
    """

    def __init__(self, connection: MqttConnection, vehicle_name: str) -> None:
        self._connection = connection
        # Percent-encoded, so that the name cannot add topic levels or wildcards.
        self._topic_prefix = f"{ROOT_TOPIC}/{quote(vehicle_name, safe=' ') or '_'}"
        self._status_topic = f"{self._topic_prefix}/{STATUS_TOPIC}"
        self._pending_tick: _PendingTick | None = None
        self._pending_health: HealthEntry | None = None
        self._pending_events: deque[EventEntry] = deque(maxlen=MAX_QUEUED_EVENTS)
        self._dropped_event_count = 0

    def run_in_background(self) -> AbstractContextManager[None]:
        will = aiomqtt.Will(self._status_topic, STATUS_LOST, qos=1, retain=True)
        return self._connection.run_in_background(self._run_publish_loop, will)

    def get_counters(self) -> dict[str, int]:
        return {
            "mqtt_connected": int(self._connection.is_connected),
            "mqtt_dropped": self._dropped_event_count,
        }

    def record_tick(self, status: Status) -> None:
        self._pending_tick = _PendingTick(status, time.time(), time.monotonic())

    def add_entry(self, entry: LogEntry, _time_s: float) -> None:
        """Queue a health entry or an event. Other entries are not published."""
        if isinstance(entry, HealthEntry):
            self._pending_health = entry
        elif isinstance(entry, EventEntry):
            if len(self._pending_events) == MAX_QUEUED_EVENTS:
                self._dropped_event_count += 1
            self._pending_events.append(entry)

    async def _run_publish_loop(self, client: aiomqtt.Client) -> None:
        await client.publish(self._status_topic, STATUS_ONLINE, qos=1, retain=True)
        while not self._connection.stop_event.is_set():
            await self._publish_pending(client)
            await asyncio.sleep(_PUBLISH_INTERVAL_S)
        await self._publish_pending(client)
        await client.publish(self._status_topic, STATUS_ENDED, qos=1, retain=True)

    async def _publish_pending(self, client: aiomqtt.Client) -> None:
        while self._pending_events:  # an event stays queued until the broker acknowledges it
            event = self._pending_events[0]
            await self._publish_entry(client, event, qos=1)
            with suppress(ValueError):  # the queue overflowed meanwhile
                self._pending_events.remove(event)
        tick, self._pending_tick = self._pending_tick, None
        health, self._pending_health = self._pending_health, None
        if tick and time.monotonic() - tick.recorded_at < _MAX_TICK_AGE_S:
            entry = TickEntry.from_status(tick.status, tick.unix_s)
            await self._publish_entry(client, entry, qos=0)
        if health:  # acknowledged, so that a dead connection is detected before ticks accumulate
            await self._publish_entry(client, health, qos=1)

    async def _publish_entry(self, client: aiomqtt.Client, entry: LogEntry, qos: int) -> None:
        await client.publish(f"{self._topic_prefix}/{entry.topic}", entry.encode(), qos=qos)


@contextmanager
def open_mqtt_publisher(config: MqttConfig, vehicle_name: str) -> Iterator[MqttPublisher]:
    publisher = MqttPublisher(MqttConnection(config), vehicle_name)
    with publisher.run_in_background():
        yield publisher


@contextmanager
def open_mqtt_subscriber(
    config: MqttConfig, on_message: Callable[[str, str, bytes], None]
) -> Iterator[MqttConnection]:
    """Subscribe to every vehicle, for a ground station.

    `on_message` takes the vehicle's name, the topic's last level and the payload.
    """
    connection = MqttConnection(config)

    async def receive_messages(client: aiomqtt.Client) -> None:
        await client.subscribe(f"{ROOT_TOPIC}/+/+", qos=1)
        while not connection.stop_event.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(_STOP_POLL_INTERVAL_S):
                    async for message in client.messages:
                        _, encoded_name, topic = message.topic.value.split("/")
                        on_message(unquote(encoded_name), topic, message.payload)

    with connection.run_in_background(receive_messages):
        yield connection


def _make_client_settings(config: MqttConfig) -> dict[str, Any]:
    """Return the arguments of `aiomqtt.Client`. Errors omit the URL, which may hold a password."""
    try:
        url = urlsplit(config.url if "://" in (config.url or "") else f"mqtt://{config.url}")
        hostname, port = url.hostname, url.port or _DEFAULT_PORTS.get(str(url.scheme))
    except ValueError:
        hostname = None
    if not hostname or url.scheme not in _DEFAULT_PORTS:
        raise LgflightError("the broker's URL must be mqtt://HOST:PORT or mqtts://HOST:PORT")
    uses_tls = url.scheme == "mqtts"
    if (config.ca_file or config.cert_file) and not uses_tls:
        raise LgflightError("mqtt.ca_file and cert_file need a URL that begins with mqtts://")
    file_password = None
    if config.password_file:
        text = read_text(Path(config.password_file), _MAX_CREDENTIAL_FILE_SIZE_MB)
        file_password = text.strip("\r\n")
    password = unquote(url.password or "") or file_password or os.environ.get(PASSWORD_ENV_VAR)
    return {
        "hostname": hostname,
        "port": port,
        "username": unquote(url.username or "") or config.username,
        "password": password,
        "tls_context": _make_tls_context(config) if uses_tls else None,
        # Constant for the flight, so that a reconnection ends the previous session and its will.
        "identifier": f"{ROOT_TOPIC}{secrets.token_hex(7)}",
        "keepalive": _KEEPALIVE_S,
        "timeout": _MQTT_TIMEOUT_S,
        "max_queued_incoming_messages": _MAX_INCOMING_MESSAGES,
        "logger": _client_log,
    }


def _make_tls_context(config: MqttConfig) -> ssl.SSLContext:
    for file_name in filter(None, (config.ca_file, config.cert_file, config.key_file)):
        check_file(Path(file_name), _MAX_CREDENTIAL_FILE_SIZE_MB)
    try:
        context = ssl.create_default_context(cafile=config.ca_file)
        if config.cert_file:
            context.load_cert_chain(config.cert_file, config.key_file, password="")
    except OSError as error:
        raise LgflightError(f"cannot use mqtt.ca_file, cert_file or key_file: {error}") from None
    return context
