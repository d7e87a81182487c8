"""The bit-exact inputs of each control step, from which a log is replayed.

A field's alias is its stored key, which must never change.
"""

import math
import zlib
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from lgflight.core.array_types import Floats, Pixels
from lgflight.core.records import Decision, Leg, ProcessedScan, Sighting, State
from lgflight.core.step_record import PilotEvent, StepRecord
from lgflight.logs.messages import (
    SECTOR_COUNT,
    DetectionMessage,
    FloatList3,
    JsonMessage,
    LogEntry,
    NullableFloat,
)
from lgflight.mission.geofence import Geofence

# Array sizes in version 1 of the format.
_RANGE_IMAGE_CELL_COUNT = 37 * 72
_PLANAR_SCAN_BEARING_COUNT = 360
_LABEL_IMAGE_SHAPE = (96, 128)
_THUMBNAIL_SHAPE = (24, 32, 3)


class _StateMessage(JsonMessage):
    # Time, position (3), velocity (3), attitude (3) and yaw rate.
    values: Annotated[list[NullableFloat], Field(alias="numbers", min_length=11, max_length=11)]
    reset_count: Annotated[int, Field(alias="resets")]

    @classmethod
    def from_state(cls, state: State) -> Self:
        vectors = state.position_m, state.velocity_m_s, state.attitude_rad
        values = [state.time_s, *np.concatenate(vectors).tolist(), state.yaw_rate_rad_s]
        return cls(values=values, reset_count=state.reset_count)

    def to_state(self) -> State:
        time_s, *vectors, yaw_rate_rad_s = self.values
        position_m, velocity_m_s, attitude_rad = np.reshape(vectors, (3, 3))
        return State(
            time_s, position_m, velocity_m_s, attitude_rad, yaw_rate_rad_s, self.reset_count
        )


class _ProcessedScanMessage(JsonMessage):
    sectors: bytes  # little-endian float32
    returns: bytes  # see _compress_rows
    cell_masks: Annotated[bytes, Field(alias="cells")]  # the hit bits, then the observed bits
    lost_fraction: Annotated[float, Field(alias="lost_share")]
    planar_scan: Annotated[bytes, Field(alias="outline")]  # see _compress_rows

    @classmethod
    def from_scan(cls, scan: ProcessedScan) -> Self:
        return cls(
            sectors=scan.sectors_m.astype("<f4").tobytes(),
            returns=_compress_rows(scan.returns_m.T),
            cell_masks=np.packbits((scan.cell_hit_mask, scan.cell_observed_mask)).tobytes(),
            lost_fraction=scan.lost_fraction,
            planar_scan=_compress_rows(scan.planar_scan_m),
        )

    def to_scan(self) -> ProcessedScan:
        """Decode the scan. Raise ValueError on inconsistent sizes: kernels check no bounds."""
        bits = np.unpackbits(np.frombuffer(self.cell_masks, np.uint8)).view(bool)
        hit_mask, observed_mask = bits.reshape(2, _RANGE_IMAGE_CELL_COUNT)
        sectors_m = np.frombuffer(self.sectors, "<f4").reshape(SECTOR_COUNT).astype(np.float32)
        returns_m = np.ascontiguousarray(_decompress_rows(self.returns, 3, int(hit_mask.sum())).T)
        planar_scan_m = _decompress_rows(self.planar_scan, 2, _PLANAR_SCAN_BEARING_COUNT)
        if not (np.isfinite(returns_m).all() and np.isfinite(planar_scan_m).all()):
            raise ValueError("returns_m or planar_scan_m contains a non-finite value")
        return ProcessedScan(
            sectors_m, returns_m, hit_mask, observed_mask, self.lost_fraction, planar_scan_m
        )


def _compress_rows(rows: Floats) -> bytes:
    """Delta-encode the float16 bit patterns of a 2-D array: low bytes raw, high bytes deflated.

    Adjacent values in a row are similar, so the high bytes of their differences compress well.
    """
    deltas = np.diff(rows.astype("<f2").view("<u2").ravel(), prepend=np.uint16(0))
    low_bytes, high_bytes = deltas.view(np.uint8).reshape(-1, 2).T
    return low_bytes.tobytes() + zlib.compress(high_bytes.tobytes(), 1)


def _decompress_rows(data: bytes, row_count: int, column_count: int) -> Floats:
    """Invert `_compress_rows`, returning float32."""
    value_count = row_count * column_count
    low_bytes = data[:value_count]
    high_bytes = zlib.decompressobj().decompress(data[value_count:], len(low_bytes) + 1)
    byte_planes = [np.frombuffer(plane, np.uint8) for plane in (low_bytes, high_bytes)]
    bit_patterns = np.column_stack(byte_planes).view("<u2").cumsum(dtype=np.uint16)
    return bit_patterns.view(np.float16).reshape(row_count, column_count).astype(np.float32)


class _ProcessedImageMessage(JsonMessage):
    """An RGB thumbnail or an image of class labels."""

    is_rgb: Annotated[bool, Field(alias="in_colour")]
    deflated: bytes

    @classmethod
    def from_pixels(cls, pixels: Pixels) -> Self:
        return cls(is_rgb=pixels.ndim == 3, deflated=zlib.compress(pixels.tobytes()))

    def to_pixels(self) -> Pixels:
        shape = _THUMBNAIL_SHAPE if self.is_rgb else _LABEL_IMAGE_SHAPE
        data = zlib.decompressobj().decompress(self.deflated, math.prod(shape) + 1)
        return np.frombuffer(data, np.uint8).reshape(shape)


class _LegMessage(JsonMessage):
    goal_m: FloatList3
    fence_min_m: Annotated[FloatList3, Field(alias="lowest_m")]
    fence_max_m: Annotated[FloatList3, Field(alias="highest_m")]
    reset_count: Annotated[int, Field(alias="resets")]
    geofence: bytes | None = None  # the allowed area, as WKB
    speed_m_s: float | None = None  # None if unlimited
    vertical: bool
    ground_m: float

    @classmethod
    def from_leg(cls, leg: Leg) -> Self:
        return cls(
            goal_m=leg.goal_m.tolist(),
            fence_min_m=leg.fence_m[0].tolist(),
            fence_max_m=leg.fence_m[1].tolist(),
            reset_count=leg.reset_count,
            geofence=leg.geofence.to_bytes() if leg.geofence else None,
            speed_m_s=leg.speed_m_s,
            vertical=leg.vertical,
            ground_m=leg.ground_m,
        )

    def to_leg(self) -> Leg:
        return Leg(
            np.array(self.goal_m),
            np.array([self.fence_min_m, self.fence_max_m]),
            self.reset_count,
            Geofence.from_bytes(self.geofence) if self.geofence else None,
            math.inf if self.speed_m_s is None else self.speed_m_s,
            self.vertical,
            self.ground_m,
        )


class _PilotEventMessage(JsonMessage):
    event_type: Annotated[Literal["new", "begin", "halt", "unlatch"], Field(alias="kind")]
    leg: _LegMessage | None = None
    reason: str = ""

    @classmethod
    def from_event(cls, event: PilotEvent) -> Self:
        leg = _LegMessage.from_leg(event.leg) if event.leg else None
        return cls(event_type=event.event_type, leg=leg, reason=event.reason)

    def to_event(self) -> PilotEvent:
        return PilotEvent(self.event_type, self.leg.to_leg() if self.leg else None, self.reason)


class InputEntry(LogEntry):
    """The inputs of one `Pilot.step`, written immediately before that tick's `TickEntry`."""

    topic = "input"
    schema_name = "lgflight.Input"

    step_number: Annotated[int, Field(alias="number")]  # from 1; a gap means missing ticks
    now_s: NullableFloat
    events: Annotated[list[_PilotEventMessage], Field(alias="orders")]
    state: _StateMessage
    scan_time_s: Annotated[NullableFloat | None, Field(alias="scan_s")] = None
    processed_scan: Annotated[_ProcessedScanMessage | None, Field(alias="summary")] = None
    image_state: Annotated[_StateMessage | None, Field(alias="picture_state")] = None
    detections: Annotated[list[DetectionMessage], Field(alias="found")]
    processed_image: Annotated[_ProcessedImageMessage | None, Field(alias="view")] = None

    @classmethod
    def from_step(cls, step: StepRecord, step_number: int) -> Self:
        scan, sighting = step.processed_scan, step.sighting
        detections = sighting.detections if sighting else ()
        pixels = sighting.processed_image if sighting else None
        return cls(
            step_number=step_number,
            now_s=step.now_s,
            events=list(map(_PilotEventMessage.from_event, step.events)),
            state=_StateMessage.from_state(step.state),
            scan_time_s=step.scan_time_s,
            processed_scan=_ProcessedScanMessage.from_scan(scan) if scan else None,
            image_state=_StateMessage.from_state(sighting.state) if sighting else None,
            detections=list(map(DetectionMessage.from_detection, detections)),
            processed_image=None if pixels is None else _ProcessedImageMessage.from_pixels(pixels),
        )

    def to_step(self, decision: Decision) -> StepRecord:
        return StepRecord(
            tuple(event.to_event() for event in self.events),
            self.now_s,
            self.state.to_state(),
            self.scan_time_s,
            self.processed_scan.to_scan() if self.processed_scan else None,
            self._decode_sighting(),
            decision,
        )

    def _decode_sighting(self) -> Sighting | None:
        if self.image_state is None:
            return None
        return Sighting(
            self.image_state.to_state(),
            tuple(detection.to_detection() for detection in self.detections),
            processed_image=self.processed_image.to_pixels() if self.processed_image else None,
        )
