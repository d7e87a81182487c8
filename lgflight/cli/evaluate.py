"""lgflight eval"""

from pathlib import Path
from typing import Annotated

from typer import Option

from lgflight.cli import options
from lgflight.cli.output import open_progress, print_result, print_warning
from lgflight.cli.task_options import check_world_options
from lgflight.core.enums import Backend, DisturbanceName, WorldType
from lgflight.core.real_time_factor import resolve_real_time_factor
from lgflight.tasks.options import WorldOptions
from lgflight.tasks.registry import get_task


def evaluate(
    task_name: options.TaskArgument,
    scenarios: Annotated[
        Path | None, Option(metavar="FILE", show_default="generated worlds", help="A JSONL file.")
    ] = None,
    kind: Annotated[
        WorldType | None,
        Option(case_sensitive=False, show_default="static", help="The type of generated world."),
    ] = None,
    hardship: Annotated[
        DisturbanceName | None,
        Option(case_sensitive=False, help="An unmodelled disturbance."),
    ] = None,
    flights: Annotated[
        Path | None, Option(metavar="OUT", help="Write the true trajectories to this file.")
    ] = None,
    episodes: Annotated[
        int | None,
        Option(
            min=1,
            max=100_000,
            show_default="the whole file, or 100; 30 for track",
            help="The number of episodes.",
        ),
    ] = None,
    seed: options.SeedOption = 0,
    backend: options.BackendOption = Backend.FAST,
    speed: Annotated[
        float | None,
        Option(
            min=0.5,
            max=20,
            show_default="5; 1 with --gui",
            help="The maximum real-time factor, on any backend but fast.",
        ),
    ] = None,
    connect: options.ConnectOption = None,
    gui: options.GuiOption = False,
    world: Annotated[
        Path | None,
        Option(metavar="FILE", help="Your own site: a mesh or a scan; or on gazebo, an SDF world."),
    ] = None,
    level: options.AltitudeOption = None,
    start: Annotated[
        str | None, Option(metavar="E,N,U", help="With --goal, one leg to fly.")
    ] = None,
    goal: Annotated[str | None, Option(metavar="E,N,U", help="With --start.")] = None,
    target: options.TargetOption = None,
    occlusions: options.OcclusionsOption = False,
    heights: options.HeightsOption = None,
    minutes: Annotated[
        float | None,
        Option(min=0.1, max=120, show_default="12", help="track: the episode duration."),
    ] = None,
    guard: Annotated[bool, Option(help="Pass commands through the safety filter.")] = True,
    use_map: Annotated[bool, Option("--map/--no-map", help="Plan paths out of dead ends.")] = True,
    vehicle: options.VehicleOption = None,
    policy: options.PolicyOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Evaluate a policy with its planner and safety filter."""
    from lgflight.evaluation.backends import BackendConfig, EpisodeRunner
    from lgflight.evaluation.evaluate import compute_runner_metrics, evaluate_policy
    from lgflight.evaluation.trajectory_file import collect_trajectories
    from lgflight.sim.disturbances import DISTURBANCES, NO_DISTURBANCE
    from lgflight.sim.sites import is_site_file

    task = get_task(task_name)
    world_options = WorldOptions(
        scenarios=scenarios,
        kind=kind,
        world=world,
        level=level,
        start=start,
        goal=goal,
        target=target,
        occlusions=occlusions,
        heights=heights,
        minutes=minutes,
        no_map=not use_map,
    )
    check_world_options(task, world_options)
    backend_config = BackendConfig(
        backend,
        resolve_real_time_factor(speed, gui),
        connect,
        sdf_world_path=None if is_site_file(world) else world,
        gui=gui,
        disturbance=DISTURBANCES[hardship] if hardship else NO_DISTURBANCE,
    )
    bundle, vehicle_config = options.load_policy_and_vehicle(task, policy, vehicle, backend, seed)
    worlds = task.evaluation.make_worlds(world_options, episodes, seed)
    if episodes and episodes > len(worlds):
        print_warning(f"{scenarios} holds only {len(worlds)} scenarios")
    with (
        collect_trajectories(flights) as finished,
        open_progress(f"0 of {len(worlds)} flown") as report_progress,
    ):

        def update_progress(_status: object = None) -> None:
            report_progress(f"{len(finished)} of {len(worlds)} flown", len(finished) / len(worlds))

        with EpisodeRunner(backend_config, vehicle_config, update_progress) as runner:
            for episode in evaluate_policy(
                worlds,
                bundle,
                runner,
                use_safety_filter=guard,
                use_planner=use_map,
                seed=seed,
                on_poll=update_progress,
            ):
                finished.append(episode)
                update_progress()
    print_result(
        task.evaluation.compute_metrics(finished) | compute_runner_metrics(runner), as_json
    )
