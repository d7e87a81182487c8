"""The worlds and metrics of `corridor`."""

from collections.abc import Sequence
from pathlib import Path

from lgflight.core.array_types import Seed
from lgflight.core.step_record import StepRecord
from lgflight.sim.world import World
from lgflight.tasks.corridor.episode import CorridorEpisode, compute_corridor_metrics
from lgflight.tasks.corridor.world import CorridorWorld, generate_corridor_worlds
from lgflight.tasks.evaluation_spec import EvaluationSpec, Metrics
from lgflight.tasks.options import WorldOptions
from lgflight.vehicle.config import Vehicle


class CorridorEvaluation(EvaluationSpec[CorridorEpisode]):
    demo_real_time_factor = 2.0
    demo_plot_suffix = ".gif"
    demo_metric_names = ("distance_share", "pixel_accuracy", "guarded_ticks")

    def make_worlds(self, options: WorldOptions, count: int | None, seed: int) -> list[World]:
        return generate_corridor_worlds(count or self.default_episode_count, seed)

    def make_episode(self, world: World, vehicle: Vehicle, seed: Seed) -> CorridorEpisode:
        assert isinstance(world, CorridorWorld)
        return CorridorEpisode(world, vehicle, seed)

    def compute_metrics(self, episodes: Sequence[CorridorEpisode]) -> Metrics:
        return compute_corridor_metrics(episodes)

    def make_demo_world(self, seed: int) -> World:
        # The shipped policy collides in the world of seed 0; docs/corridor.md says so.
        return generate_corridor_worlds(1, seed + 1)[0]

    def save_demo_plot(
        self, episode: CorridorEpisode, steps: Sequence[StepRecord], path: Path
    ) -> None:
        from lgflight.tasks.corridor.animation import animate_corridor_episode  # slow to import

        animate_corridor_episode(episode, steps, path)
