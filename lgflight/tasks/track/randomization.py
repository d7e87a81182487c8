"""Domain randomization of `track`: the `env.variation` table of its presets."""

from typing import Annotated

from pydantic import Field

from lgflight.sim.domain_randomization import DomainRandomization


class TrackRandomization(DomainRandomization):
    # With more drag, a vehicle would tilt too far to follow a fast target at all.
    extra_drag_1_s: Annotated[float, Field(ge=0, le=3)] = 0.5
