"""The MAVLink dialect: `development`, since `common` lacks CURRENT_MODE."""

from pymavlink.dialects.v20 import development as mavlink

__all__ = ["get_message_id", "mavlink"]


def get_message_id(message_type: str) -> int:
    return getattr(mavlink, f"MAVLINK_MSG_ID_{message_type}")
