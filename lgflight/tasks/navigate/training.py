"""The preset, training environments and validation of `navigate`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from lgflight.core.enums import Backend, WorldType
from lgflight.core.errors import LgflightError
from lgflight.core.records import ARRIVAL_RADIUS_M
from lgflight.policy.bundle import Bundle, TrainingDomain
from lgflight.sim.batch import BatchEnv
from lgflight.sim.episode import GOAL_RADIUS_M
from lgflight.sim.scenario import read_worlds
from lgflight.sim.sites import is_site_file, load_training_worlds
from lgflight.sim.world import World
from lgflight.sim.world_generator import OBSTACLE_COUNTS_BY_WORLD_TYPE
from lgflight.tasks.navigate.env import NavigateEnvSettings, NavigateVectorEnv
from lgflight.tasks.navigate.evaluation import NavigateEvaluation
from lgflight.tasks.navigate.randomization import NO_RANDOMIZATION
from lgflight.tasks.options import WorldOptions
from lgflight.tasks.preset import ActorCriticPreset
from lgflight.tasks.training_spec import TrainingOptions, TrainingSpec, compute_training_domain
from lgflight.tasks.validation import ActionFunction, Scores, run_rollouts
from lgflight.vehicle.config import Vehicle


class NavigatePreset(ActorCriticPreset):
    task: Literal["navigate"] = "navigate"
    env: NavigateEnvSettings = NavigateEnvSettings()


class NavigateTraining(TrainingSpec[NavigatePreset]):
    preset_type = NavigatePreset
    backends = (Backend.FAST, Backend.GAZEBO)
    option_names = frozenset({"world", "level"})
    study_key_names = frozenset({"curve_worlds", "score.suites", "score.guard"})

    def make_env(
        self, preset: NavigatePreset, vehicle: Vehicle, env_count: int, options: TrainingOptions
    ) -> NavigateVectorEnv:
        if options.backend == Backend.GAZEBO:
            from lgflight.tasks.navigate.gazebo_env import GazeboVectorEnv  # slow to import

            return GazeboVectorEnv(
                options.instance_count, vehicle, gui=options.gui, **dict(preset.env)
            )
        worlds = load_training_worlds(options.world, options.level) if options.world else []
        return NavigateVectorEnv(env_count, vehicle, worlds, **dict(preset.env))

    def make_auxiliary_env(
        self, preset: NavigatePreset, vehicle: Vehicle, options: TrainingOptions
    ) -> NavigateVectorEnv | None:
        is_tuning_in_gazebo = options.is_fine_tuning and options.backend == Backend.GAZEBO
        if is_tuning_in_gazebo and preset.fine_tuning.rehearsal_share:
            return self.make_env(preset, vehicle, preset.loop.envs, TrainingOptions())
        return None

    def check_options(
        self,
        preset: NavigatePreset,
        vehicle: Vehicle,
        options: TrainingOptions,
        origin: Bundle | None,
    ) -> None:
        if options.world and options.backend != Backend.FAST:
            raise LgflightError(f"--world needs --backend fast, not {options.backend}")
        if options.level and not is_site_file(options.world):
            raise LgflightError("--level is for a --world that is a mesh or a scan")

    def make_training_domain(self, vehicle: Vehicle, env: BatchEnv) -> TrainingDomain:
        assert isinstance(env, NavigateVectorEnv)
        simulator = env.batch_sim
        return compute_training_domain(vehicle, simulator.dynamics_samples, simulator.delay_range_s)

    def validate_actor(
        self, act: ActionFunction, preset: NavigatePreset, vehicle: Vehicle, episode_count: int
    ) -> Scores:
        return _score_actor(act, preset, vehicle, episode_count, WorldType.STATIC, ARRIVAL_RADIUS_M)

    def compute_curve_scores(
        self,
        act: ActionFunction,
        preset: NavigatePreset,
        vehicle: Vehicle,
        world_types: Sequence[str],
    ) -> dict[str, Scores]:
        """Use the goal radius of `eval`, so that the curves compare with the final scores."""
        episode_count = self.validation_episode_count
        return {
            str(name): _score_actor(act, preset, vehicle, episode_count, name, GOAL_RADIUS_M)
            for name in world_types
        }

    def get_default_suite_names(self) -> tuple[str, ...]:
        return (WorldType.STATIC,)

    def make_suite_worlds(self, name: str, count: int | None, base_directory: Path) -> list[World]:
        """`name` is a WorldType or a scenario file."""
        if name.lower() in WorldType:
            return NavigateEvaluation().make_worlds(WorldOptions(kind=name.lower()), count, 0)
        if not (base_directory / name).exists():
            raise LgflightError(
                f"score.suites: {name!r} is neither a file nor one of {', '.join(WorldType)}"
            )
        return read_worlds(base_directory / name, count)


def _score_actor(
    act: ActionFunction,
    preset: NavigatePreset,
    vehicle: Vehicle,
    episode_count: int,
    world_type: str,
    arrival_radius_m: float,
) -> Scores:
    env = NavigateVectorEnv(
        episode_count,
        vehicle,
        task=preset.env.task,
        clutter=OBSTACLE_COUNTS_BY_WORLD_TYPE[WorldType(world_type)],
        ticks_per_step=1,
        arrival_m=arrival_radius_m,
        variation=NO_RANDOMIZATION,
    )
    summary = run_rollouts(env, act)
    return summary.outcome_rates | {"timeout": summary.final_means["truncated"]}
