"""One timed run. It imports only the library under test."""

import json
import sys

from tools.library_benchmark.stopping_criterion import StoppingCriterion


def train_lgflight(task: str, seed: int, criterion: StoppingCriterion) -> None:
    from lgflight.training.run_config import (
        make_run_config,  # with everything that `lgflight train` imports
    )
    from lgflight.training.session import TrainingSession

    session = TrainingSession(*make_run_config(task, {"seed": seed}, "default", None, None))
    while True:
        session.trainer.step()
        if criterion.is_validation_due and criterion.should_stop(session.export_actor()):
            return


def main(task: str, runner: str, seed: int, started_at: float, limit_s: float) -> None:
    criterion = StoppingCriterion(task, started_at, limit_s)
    if runner == "lgflight":
        train_lgflight(task, seed, criterion)
    else:
        from tools.library_benchmark.peers import train_peer

        train_peer(task, runner, seed, criterion)
    print(json.dumps(criterion.get_result()))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
