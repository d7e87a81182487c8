"""Connects to the autopilot that a vehicle file names."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from lgflight.autopilot.mavlink.signing import read_signing_key
from lgflight.autopilot.protocol import Autopilot
from lgflight.autopilot.px4.adapter import connect_px4
from lgflight.core.clock import Clock
from lgflight.core.errors import LgflightError
from lgflight.vehicle.config import Vehicle


@asynccontextmanager
async def connect_autopilot(vehicle: Vehicle, clock: Clock) -> AsyncIterator[Autopilot]:
    """Connect and request every stream that a flight needs. Sends only requests for data."""
    link = vehicle.link
    if not link.url:
        raise LgflightError("the vehicle file has no link.url, and no connection URL was given")
    key = read_signing_key(Path(link.signing_key_file)) if link.signing_key_file else None
    async with connect_px4(link.url, key=key, clock=clock) as autopilot:
        await autopilot.request_status_streams()
        yield autopilot
