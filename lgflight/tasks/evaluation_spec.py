"""What lgflight needs to know about a task in order to simulate and score it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from lgflight.control.pilot import Pilot
from lgflight.core.array_types import Seed
from lgflight.core.step_record import StepRecord
from lgflight.sim.episode import Episode, compute_goal_metrics
from lgflight.sim.world import World
from lgflight.tasks.options import WorldOptions
from lgflight.vehicle.config import Vehicle

type Metrics = dict[str, float | None]


class EvaluationSpec[TaskEpisode: Episode](ABC):
    """The worlds, episodes and metrics of `eval`, `demo` and `sim`."""

    default_episode_count: ClassVar[int] = 100
    world_option_names: ClassVar[frozenset[str]] = frozenset()  # accepted fields of WorldOptions
    demo_real_time_factor: ClassVar[float] = 3.0  # slow enough to read the status line
    demo_plot_suffix: ClassVar[str] = ".png"
    demo_metric_names: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def make_worlds(self, options: WorldOptions, count: int | None, seed: int) -> list[World]:
        """Return `count` worlds, or the default number for `options` if `count` is None."""

    @abstractmethod
    def make_episode(self, world: World, vehicle: Vehicle, seed: Seed) -> TaskEpisode:
        """Return the object that records and ends one flight through `world`."""

    @abstractmethod
    def compute_metrics(self, episodes: Sequence[TaskEpisode]) -> Metrics:
        """Return the metrics that `eval` prints."""

    def check_pilot(self, pilot: Pilot, world: World) -> None:  # noqa: B027
        """Raise if `pilot` cannot fly `world`."""

    def make_demo_world(self, seed: int) -> World:
        return self.make_worlds(WorldOptions(), 1, seed)[0]

    def save_demo_plot(self, episode: TaskEpisode, steps: Sequence[StepRecord], path: Path) -> None:
        from lgflight.visualization.trajectory_plot import plot_trajectories  # slow to import

        plot_trajectories({"true path": episode}, path)


class GoalEvaluationSpec(EvaluationSpec[Episode]):
    """The evaluation of a task whose episode succeeds on reaching the world's goal."""

    demo_metric_names = ("pace_m_s", "guarded_ticks")

    def make_episode(self, world: World, vehicle: Vehicle, seed: Seed) -> Episode:
        return Episode(world, vehicle.radius_m)

    def compute_metrics(self, episodes: Sequence[Episode]) -> Metrics:
        return compute_goal_metrics(episodes)
