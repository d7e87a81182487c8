"""The command `watch`: serves the live dashboard from an MQTT broker or from local logs."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from threading import Event
from typing import Any

from lgflight.core.errors import LgflightError
from lgflight.core.reasons import SENSOR_FAULTS
from lgflight.perception.range.sectors import SECTOR_DIRECTIONS
from lgflight.reporting.html import render_page
from lgflight.telemetry.dashboard_state import DashboardState
from lgflight.telemetry.http_server import start_http_server
from lgflight.telemetry.log_tailer import LogTailer
from lgflight.telemetry.mqtt import open_mqtt_subscriber
from lgflight.vehicle.config import MqttConfig

_DEFAULT_LOG_DIRECTORY = Path("runs")
_POLL_INTERVAL_S = 0.1


def serve_dashboard(
    log_path: Path | None,
    mqtt_config: MqttConfig,
    host: str,
    port: int,
    stop_event: Event,
    on_ready: Callable[[str], None],
) -> None:
    """Serve the dashboard until `stop_event` is set. `on_ready` takes its URL.

    `log_path`, a log or a directory of logs, takes precedence over the broker.
    """
    if log_path and not log_path.exists():
        raise LgflightError(f"{log_path}: no such file or directory")
    dashboard = DashboardState()
    with ExitStack() as stack:
        connection = tailer = None
        if mqtt_config.url and not log_path:
            source_name = "the broker"
            subscriber = open_mqtt_subscriber(mqtt_config, dashboard.handle_message)
            connection = stack.enter_context(subscriber)
        else:
            log_path = log_path or _DEFAULT_LOG_DIRECTORY
            source_name = str(log_path)
            tailer = LogTailer(log_path, dashboard)

        def get_state() -> dict[str, Any]:
            is_disconnected = connection is not None and not connection.is_connected
            return {
                "vehicles": dashboard.get_snapshot(),
                "connection_error": "No connection to the broker" if is_disconnected else None,
            }

        page_data = {
            "sectorDirections": SECTOR_DIRECTIONS.tolist(),
            "sourceName": source_name,
            "faultsByReason": SENSOR_FAULTS,
        }
        page_html = render_page("watch", page_data)
        bound_port = stack.enter_context(start_http_server(host, port, page_html, get_state))
        on_ready(f"http://{host}:{bound_port}/")
        while not stop_event.wait(_POLL_INTERVAL_S):
            if tailer:
                tailer.poll()
