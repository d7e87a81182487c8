"""The interface between the flight loop and whatever gives a pilot its legs."""

from typing import Protocol, Self

from lgflight.control.pilot import Pilot
from lgflight.core.records import State
from lgflight.mission.plan import GeodeticOrigin


class Mission(Protocol):
    is_finished: bool

    def update(self, pilot: Pilot, state: State) -> None:
        """Give `pilot` its next leg if one is due. Called before each control step."""

    def get_fault(self, state: State, home: GeodeticOrigin | None) -> str | None:
        """Return why the mission cannot continue, or None."""

    def drop_vertical_legs(self) -> Self:
        """Remove the climbs and descents, whose ends an operator in shadow mode never reaches."""
