"""The worlds and metrics of `track`."""

from collections.abc import Sequence
from pathlib import Path

from lgflight.control.pilot import Pilot
from lgflight.core.array_types import Seed
from lgflight.core.parsing import parse_height_range
from lgflight.core.step_record import StepRecord
from lgflight.sim.world import World
from lgflight.tasks.evaluation_spec import EvaluationSpec, Metrics
from lgflight.tasks.options import WorldOptions
from lgflight.tasks.track.episode import (
    TrackEpisode,
    TrackEpisodeConfig,
    TrackWorld,
    generate_track_worlds,
)
from lgflight.tasks.track.metrics import compute_track_metrics
from lgflight.tasks.track.pilot import TrackPilot
from lgflight.vehicle.config import Vehicle

_HEIGHTS_AMONG_BUILDINGS_M = (40.0, 100.0)
_DEMO_CONFIG = TrackEpisodeConfig(duration_s=60.0, heights_m=(20.0, 25.0))


class TrackEvaluation(EvaluationSpec[TrackEpisode]):
    default_episode_count = 30
    world_option_names = frozenset({"target", "occlusions", "heights", "minutes"})
    demo_real_time_factor = 6.0
    demo_plot_suffix = ".gif"
    demo_metric_names = ("mean_error_px", "in_frame", "guarded_ticks")

    def make_worlds(self, options: WorldOptions, count: int | None, seed: int) -> list[World]:
        default = TrackEpisodeConfig()
        default_heights_m = _HEIGHTS_AMONG_BUILDINGS_M if options.occlusions else default.heights_m
        config = TrackEpisodeConfig(
            target=options.target or default.target,
            duration_s=options.minutes * 60 if options.minutes else default.duration_s,
            heights_m=parse_height_range(options.heights) if options.heights else default_heights_m,
            occlusions=options.occlusions,
        )
        return generate_track_worlds(count or self.default_episode_count, seed, config)

    def make_episode(self, world: World, vehicle: Vehicle, seed: Seed) -> TrackEpisode:
        assert isinstance(world, TrackWorld)
        return TrackEpisode(world, vehicle, seed)

    def compute_metrics(self, episodes: Sequence[TrackEpisode]) -> Metrics:
        return compute_track_metrics(episodes)

    def check_pilot(self, pilot: Pilot, world: World) -> None:
        assert isinstance(pilot, TrackPilot) and isinstance(world, TrackWorld)
        pilot.check_heights(*world.config.heights_m)

    def make_demo_world(self, seed: int) -> World:
        return generate_track_worlds(1, seed, _DEMO_CONFIG)[0]

    def save_demo_plot(
        self, episode: TrackEpisode, steps: Sequence[StepRecord], path: Path
    ) -> None:
        from lgflight.tasks.track.animation import animate_track_episode  # slow to import

        animate_track_episode(episode, path)
