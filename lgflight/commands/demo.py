"""`demo`: one logged flight through a generated world, and a plot of it."""

from collections.abc import Callable
from logging import getLogger
from pathlib import Path
from typing import NamedTuple

from lgflight.core.enums import Backend
from lgflight.core.files import make_unique_path
from lgflight.core.step_record import Status, StepRecord
from lgflight.evaluation.backends import BackendConfig, EpisodeRunner
from lgflight.evaluation.evaluate import evaluate_policy, make_world_pilot
from lgflight.logs.messages import ENDED_PHASE
from lgflight.policy.bundle import Bundle
from lgflight.runtime.log_setup import LogOptions, open_flight_logger
from lgflight.sim.episode import Episode
from lgflight.tasks.options import PilotOptions
from lgflight.tasks.registry import get_task
from lgflight.vehicle.config import Vehicle

_log = getLogger(__name__)


class DemoResult(NamedTuple):
    episode: Episode
    plot_path: Path
    log_path: Path


def run_demo(
    bundle: Bundle,
    vehicle: Vehicle,
    backend_config: BackendConfig,
    log_options: LogOptions,
    seed: int,
    on_status: Callable[[Status], None],
) -> DemoResult:
    """Fly the demo world of the bundle's task, land, and plot the flight."""
    evaluation = get_task(bundle.manifest.task).evaluation
    world = evaluation.make_demo_world(seed)
    # Before the log is opened, so that an incompatible vehicle leaves no file behind.
    make_world_pilot(world, bundle, vehicle, PilotOptions()).warm_up()

    steps: list[StepRecord] = []
    with open_flight_logger(log_options, bundle, vehicle, simulated=True) as logger:

        def record_status(status: Status) -> None:
            if error := logger.record_tick(status):
                _log.warning("log: %s", error)
            if backend_config.backend == Backend.FAST:
                logger.recorder.wait_until_drained()
            if status.step:
                steps.append(status.step)
            on_status(status)

        with EpisodeRunner(backend_config, vehicle, record_status) as runner:
            (episode,) = evaluate_policy([world], bundle, runner, seed=seed)
        outcome = episode.outcome_name
        logger.record_event(ENDED_PHASE, outcome.replace("_", " "), is_nominal=outcome == "success")

    log_path = logger.recorder.path
    plot_path = make_unique_path(log_path.with_suffix(evaluation.demo_plot_suffix))
    evaluation.save_demo_plot(episode, steps, plot_path)
    return DemoResult(episode, plot_path, log_path)
