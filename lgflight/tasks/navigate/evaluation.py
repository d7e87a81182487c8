"""The worlds and metrics of `navigate`."""

from pathlib import Path

from lgflight.core.enums import WorldType
from lgflight.core.errors import LgflightError
from lgflight.core.parsing import parse_position
from lgflight.sim.scenario import make_empty_world, read_worlds
from lgflight.sim.sites import is_site_file, load_site
from lgflight.sim.world import World
from lgflight.sim.world_generator import (
    OBSTACLE_COUNTS_BY_WORLD_TYPE,
    ObstacleCounts,
    generate_worlds,
)
from lgflight.tasks.evaluation_spec import GoalEvaluationSpec
from lgflight.tasks.options import WorldOptions

_DEMO_OBSTACLE_COUNTS = ObstacleCounts(fixed=(60, 60))


class NavigateEvaluation(GoalEvaluationSpec):
    world_option_names = frozenset(
        {"scenarios", "kind", "world", "level", "start", "goal", "no_map"}
    )

    def make_worlds(self, options: WorldOptions, count: int | None, seed: int) -> list[World]:
        """Return worlds from a scenario file, a site, one given leg, or a generator."""
        site_path = options.world if is_site_file(options.world) else None
        has_leg = bool(options.start or options.goal)
        if sum(map(bool, (options.kind, options.scenarios, site_path or has_leg))) > 1:
            raise LgflightError("give only one of --kind, --scenarios, and a site or a leg")
        if options.level and (options.start or not site_path):
            raise LgflightError("--level is for random legs through a mesh or a scan")

        if options.scenarios:
            return read_worlds(options.scenarios, count)
        has_sdf_world = options.world and not site_path
        if has_leg or has_sdf_world:
            return _make_single_leg_worlds(options, site_path, count or 1)
        count = count or self.default_episode_count
        if site_path:
            return load_site(site_path, options.level).generate_worlds(count, seed)
        obstacle_counts = OBSTACLE_COUNTS_BY_WORLD_TYPE[WorldType(options.kind or WorldType.STATIC)]
        return generate_worlds(count, seed, obstacle_counts)

    def make_demo_world(self, seed: int) -> World:
        return generate_worlds(1, seed, _DEMO_OBSTACLE_COUNTS)[0]


def _make_single_leg_worlds(
    options: WorldOptions, site_path: Path | None, count: int
) -> list[World]:
    """Return `count` copies of the leg from `options.start` to `options.goal`."""
    if not (options.start and options.goal):
        raise LgflightError("give both --start and --goal, or else --scenarios")
    start_m = parse_position(options.start, "--start")
    goal_m = parse_position(options.goal, "--goal")
    worlds = [make_empty_world(f"leg-{index}", start_m, goal_m) for index in range(count)]
    if not site_path:
        return worlds
    site = load_site(site_path, goal_m[2], abs(start_m[2] - goal_m[2]))
    return [site.crop_to_world(world) for world in worlds]
