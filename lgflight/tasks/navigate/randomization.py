"""Domain randomization of `navigate`: the `env.variation` table of its presets."""

from typing import Annotated

from pydantic import Field

from lgflight.sim.domain_randomization import DomainRandomization


class NavigateRandomization(DomainRandomization):
    delay_s: Annotated[float, Field(ge=0, le=0.5)] = 0.22  # the distribution is peaked at zero
    response: Annotated[float, Field(ge=0, le=0.5)] = 0.33
    # Maximum offset of the initial altitude from the flight level.
    start_height_m: Annotated[float, Field(ge=0, le=2)] = 0.5
    # Maximum amount by which ranges read short. The minimum over a real lidar's many noisy returns
    # is lower than the minimum over training's few.
    range_bias_m: Annotated[float, Field(ge=0, le=0.3)] = 0.1


NO_RANDOMIZATION = NavigateRandomization.make_disabled()
