"""The attachment names and channels that the log's writer and reader agree on."""

from lgflight.logs.messages import (
    AutopilotEntry,
    CheckEntry,
    EventEntry,
    HealthEntry,
    LogEntry,
    TickEntry,
)
from lgflight.logs.replay_messages import InputEntry

HEADER_ATTACHMENT = "flight.json"
VEHICLE_ATTACHMENT = "vehicle.toml"
BUNDLE_ATTACHMENT = "policy.lgb"

CAMERA_TOPIC = "/camera"
ENTRY_TYPES_BY_TOPIC: dict[str, type[LogEntry]] = {
    f"/{entry_type.topic}": entry_type
    for entry_type in (TickEntry, InputEntry, HealthEntry, EventEntry, AutopilotEntry, CheckEntry)
}
# These channels are always registered first and in this order, so that a log stays readable when
# the chunk that defines them is corrupt.
FIXED_TOPICS_BY_CHANNEL_ID = dict(enumerate((*ENTRY_TYPES_BY_TOPIC, CAMERA_TOPIC), 1))
