"""Opens a flight's log file and its MQTT publisher."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from lgflight.core.errors import LgflightError
from lgflight.core.files import make_unique_path
from lgflight.logs.messages import ENDED_PHASE, LogHeader
from lgflight.logs.reader import LOG_SUFFIX
from lgflight.logs.recorder import open_recorder
from lgflight.logs.versions import get_current_versions
from lgflight.logs.writer import LogWriter
from lgflight.perception.range.sectors import SECTOR_DIRECTIONS
from lgflight.policy.bundle import Bundle
from lgflight.runtime.flight_logger import FlightLogger
from lgflight.telemetry.mqtt import open_mqtt_publisher
from lgflight.vehicle.config import Vehicle


@dataclass(frozen=True, slots=True)
class LogOptions:
    directory: Path
    notes: Sequence[str] = ()  # the operator's, for the header
    full_log: bool = False  # keep every tick's complete point cloud and image


@contextmanager
def open_flight_logger(
    options: LogOptions, bundle: Bundle, vehicle: Vehicle, **header_fields: Any
) -> Iterator[FlightLogger]:
    """Create a log in `options.directory`, and publish to the vehicle's broker if it has one.

    `header_fields` are further fields of `LogHeader`. An exception that leaves the block is
    recorded as the last event.
    """
    start_time = datetime.now(UTC)
    header = LogHeader(
        utc=start_time.isoformat(timespec="seconds"),
        task=bundle.manifest.task,
        vehicle=vehicle.name,
        policy=bundle.manifest.command,
        # A command-line argument may contain surrogates, which JSON cannot encode.
        notes=[note.encode(errors="replace").decode() for note in options.notes],
        versions=get_current_versions(),
        **header_fields,
    )
    with ExitStack() as stack:
        publisher = None
        if vehicle.mqtt.url:
            publisher = stack.enter_context(open_mqtt_publisher(vehicle.mqtt, vehicle.name))
        options.directory.mkdir(parents=True, exist_ok=True)
        file_name = f"flight-{start_time:%Y%m%d-%H%M%S}{LOG_SUFFIX}"
        path = make_unique_path(options.directory / file_name)
        make_writer = partial(
            LogWriter, header, vehicle, bundle.to_bytes(), SECTOR_DIRECTIONS, options.full_log
        )
        recorder = stack.enter_context(open_recorder(path, make_writer, options.full_log))
        logger = FlightLogger(recorder, publisher)
        try:
            yield logger
        except BaseException as error:
            logger.record_event(ENDED_PHASE, _describe_exception(error), is_nominal=False)
            raise


def _describe_exception(error: BaseException) -> str:
    if isinstance(error, LgflightError):
        return str(error)
    # Only the type, since another library's message could contain a password.
    return type(error).__name__ if isinstance(error, Exception) else "interrupted"
