"""The interface to simulated sensors and ground truth."""

from typing import Protocol

from lgflight.autopilot.px4.adapter import Px4Autopilot
from lgflight.core.array_types import Seed
from lgflight.core.records import Detections, Leg, State
from lgflight.runtime.synchronizer import LidarSource
from lgflight.sim.episode import Episode


class SimBackend(LidarSource, Protocol):
    """Places one world after another around a simulated vehicle, and provides its sensors.

    Each scan is delivered the vehicle's `delay_s` after it was taken, as a spinning lidar's is.
    Scans and scores come from the simulator's ground truth, never from the estimate.
    """

    @property
    def height_m(self) -> float:
        """The vehicle's true height above the ground."""

    @property
    def crashed(self) -> bool:
        """Whether the vehicle has hit something solid, and so cannot fly another episode."""

    def get_latest_detections(self) -> Detections | None:
        """Return the latest camera output, if the episode has a target or renders frames."""

    async def attach_autopilot(self, autopilot: Px4Autopilot) -> None:
        """Call this first, while the vehicle is on the ground."""

    def load_episode(self, episode: Episode, seed: Seed, estimate: State) -> Leg:
        """Place the world with its start at the vehicle. Return its leg in the estimator's frame.

        The sensors then observe the world, frozen at time zero. `seed` is for their noise.
        """

    def start_episode(self) -> None:
        """Start the world's time at the next scan, and record the ground truth in the episode."""

    def end_episode(self) -> None:
        """Stop recording. The sensors continue."""
