"""The tracking paper's command-rate study: train for equal time at each rate, and evaluate.

python -m tools.command_rates DIRECTORY [MINUTES]
"""

import sys
from pathlib import Path

from lgflight import api
from lgflight.tasks.track.training import TrackPreset
from lgflight.training.prepare import prepare_run
from lgflight.training.preset import DEFAULT_PRESET, load_preset
from lgflight.vehicle.config import TRACKING_VEHICLE


def make_preset_text(command_hz: int) -> str:
    """Return a preset whose discount, return and noise horizons, in seconds, match 10 Hz."""
    default, ticks = load_preset("track", DEFAULT_PRESET), 10 // command_hz
    assert isinstance(default, TrackPreset)
    return f"""
        env.task.command_hz = {command_hz}
        loop.noise_memory = {default.loop.noise_memory**ticks}
        sac.discount = {default.sac.discount**ticks}
        sac.return_steps = {max(round(default.sac.return_steps / ticks), 1)}
    """


def main() -> None:
    directory, minutes = Path(sys.argv[1]), float([*sys.argv, "2"][2])
    directory.mkdir(parents=True)
    for command_hz in (1, 2, 5, 10):
        (preset := directory / f"{command_hz}.toml").write_text(make_preset_text(command_hz))
        run = prepare_run(
            directory / preset.stem, task="track", preset=str(preset), minutes=minutes
        )
        metrics = api.evaluate(run.train().bundle, TRACKING_VEHICLE)
        print(command_hz, "Hz:", metrics, flush=True)


if __name__ == "__main__":
    main()
