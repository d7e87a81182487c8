"""PX4's flight modes."""

from enum import IntEnum


def encode_custom_mode(main_mode: int, sub_mode: int = 0) -> int:
    return main_mode << 16 | sub_mode << 24


class Mode(IntEnum):
    """PX4's `custom_mode` values, by their names in QGroundControl."""

    MANUAL = encode_custom_mode(1)
    ALTITUDE = encode_custom_mode(2)
    POSITION = encode_custom_mode(3)
    TAKEOFF = encode_custom_mode(4, 2)
    HOLD = encode_custom_mode(4, 3)
    MISSION = encode_custom_mode(4, 4)
    RETURN = encode_custom_mode(4, 5)
    LAND = encode_custom_mode(4, 6)
    OFFBOARD = encode_custom_mode(6)
    STABILIZED = encode_custom_mode(7)

    @property
    def main_and_sub_mode(self) -> tuple[int, int]:
        return self >> 16 & 0xFF, self >> 24


def get_mode_name(custom_mode: int) -> str:
    return Mode(custom_mode).name.title() if custom_mode in Mode else f"mode {custom_mode:#x}"
