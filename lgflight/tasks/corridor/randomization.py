"""Domain randomization of `corridor`: the `env.variation` table of its presets."""

from typing import Annotated

from pydantic import Field

from lgflight.sim.domain_randomization import DomainRandomization


class CorridorRandomization(DomainRandomization):
    extra_drag_1_s: Annotated[float, Field(ge=0, le=3)] = 0.5
    # Maximum angle between the vehicle's course and the corridor's axis.
    course_deg: Annotated[float, Field(ge=0, le=10)] = 2.0
    # A clearance below this counts as a collision.
    margin_m: Annotated[float, Field(ge=0, le=1)] = 0.15
