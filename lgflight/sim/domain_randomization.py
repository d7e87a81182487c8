"""Domain randomization: how training vehicles differ from the vehicle file and from each other."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field

from lgflight.core.array_types import Struct
from lgflight.core.schema import NonNegative, Schema
from lgflight.vehicle.dynamics import DYNAMICS_DTYPE, DynamicsParams

_MIN_THRUST_TO_WEIGHT = 1.15
_DYNAMICS_SAMPLE_COUNT = 1024


class DomainRandomization(Schema):
    """Ranges that are sampled for each episode. Each task extends them or changes the defaults.

    With every value at zero, each vehicle equals the vehicle file's.
    """

    # Maximum relative change of each dynamics parameter, up or down.
    response: Annotated[float, Field(ge=0, le=0.5)] = 0.25
    # Maximum added drag; the distribution is skewed towards zero.
    extra_drag_1_s: Annotated[float, Field(ge=0, le=3)] = 1.2
    delay_s: Annotated[float, Field(ge=0, le=0.5)] = 0.08  # maximum change of the command delay
    wind_m_s: NonNegative = 2.0  # maximum steady wind along each horizontal axis
    gust_m_s: NonNegative = 0.5  # standard deviation along each horizontal axis
    velocity_noise_m_s: NonNegative = 0.04  # standard deviation of the velocity estimate's error

    @classmethod
    def make_disabled(cls) -> Self:
        return cls(**dict.fromkeys(cls.model_fields, 0.0))

    def sample_dynamics(
        self, nominal: DynamicsParams, count: int, rng: np.random.Generator
    ) -> Struct:
        """Return (count,) DYNAMICS_DTYPE records sampled around `nominal`."""
        nominal_values = np.array(nominal.to_record().item())
        scales = rng.uniform(1 - self.response, 1 + self.response, (count, len(nominal_values)))
        samples = (nominal_values * scales).view(DYNAMICS_DTYPE)[:, 0]
        extra_drag_1_s = self.extra_drag_1_s * rng.random(count) ** 3
        samples["horizontal_drag_1_s"] += extra_drag_1_s
        samples["vertical_drag_1_s"] += extra_drag_1_s
        samples["thrust_to_weight"] = samples["thrust_to_weight"].clip(_MIN_THRUST_TO_WEIGHT)
        return samples

    def make_dynamics_samples(self, nominal: DynamicsParams) -> Struct:
        """Return the DYNAMICS_DTYPE records among which episodes choose.

        They do not depend on the training seed, so that a bundle can state their range.
        """
        return self.sample_dynamics(nominal, _DYNAMICS_SAMPLE_COUNT, np.random.default_rng(0))

    def compute_delay_range_s(self, nominal_s: float) -> tuple[float, float]:
        return max(nominal_s - self.delay_s, 0.0), nominal_s + self.delay_s
