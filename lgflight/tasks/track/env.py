"""Gymnasium environments of `track` on the fast simulator."""

from pathlib import Path
from typing import Any

import numpy as np

from lgflight.core.array_types import Bools, Floats, Struct
from lgflight.core.records import TICK_S
from lgflight.core.schema import Schema
from lgflight.sim.batch import BatchEnv, InfoDict, SingleEnv
from lgflight.tasks.track.batch_sim import DetectorNoise, TrackBatchSim, TrackEpisodeDistribution
from lgflight.tasks.track.config import OBSERVATION_BOUND, Reward, TrackConfig, compute_paper_reward
from lgflight.tasks.track.observation import make_encoder
from lgflight.tasks.track.randomization import TrackRandomization
from lgflight.vehicle.config import TRACKING_VEHICLE, Vehicle, load_vehicle


class TrackEnvSettings(Schema):
    task: TrackConfig = TrackConfig()
    reward: Reward = Reward()
    pursuits: TrackEpisodeDistribution = TrackEpisodeDistribution()  # episodes
    sight: DetectorNoise = DetectorNoise()
    variation: TrackRandomization = TrackRandomization()  # domain randomization


class TrackVectorEnv(BatchEnv):
    """A batch of environments. One step is one command; `settings` are TrackEnvSettings fields.

    `info["collided"]` is the event that LifeGuard learns to predict: a collision, or the target
    leaving the frame.
    """

    def __init__(
        self, num_envs: int = 1, vehicle: Vehicle | str | Path = TRACKING_VEHICLE, **settings: Any
    ) -> None:
        self.settings = config = TrackEnvSettings.parse(settings, "environment")
        self.vehicle = load_vehicle(vehicle)
        self._encoder = make_encoder(config.task, num_envs)
        super().__init__(
            num_envs, self._encoder.layout, OBSERVATION_BOUND, self._encoder.action_size
        )
        self.symmetry = self._encoder.symmetry
        self.batch_sim = TrackBatchSim(
            num_envs, self.vehicle, config.task, config.pursuits, config.sight, config.variation
        )
        self._last_actions: Floats = np.zeros((num_envs, self._encoder.action_size))

    def _step(
        self, actions: Floats, restart: Bools
    ) -> tuple[Floats, Floats, Bools, Bools, InfoDict]:
        settings, sim, episodes = self.settings, self.batch_sim, self.batch_sim.episodes
        commands = self._encoder.actions_to_commands(actions)
        tick_count = settings.task.ticks_per_command
        commands[restart] = 0.0
        action_changes, self._last_actions = actions - self._last_actions, actions
        rewards, errors_px = np.zeros((2, self.num_envs))
        crashed, out_of_frame = np.zeros((2, self.num_envs), bool)
        for tick in range(tick_count):
            # Restart at the first tick to discard the ended episode, and again at the last so
            # that the step returns an initial observation.
            is_first = restart & (tick == tick_count - 1)
            sim.step(self.np_random, commands, is_first | (restart & (tick == 0)))
            times_s = episodes["ticks"] * TICK_S
            observations = self._encoder(is_first, times_s, sim.estimates, sim.tracks, commands)
            error_px = np.hypot(*episodes["pixel_offset"].T)
            errors_px += error_px / tick_count
            rewards += (
                compute_paper_reward(episodes["pixel_offset"], episodes["occluded"])
                if settings.reward.kind == "paper"
                else settings.reward(
                    error_px, episodes["capture_point"], episodes["capture_offset"], action_changes
                )
            )
            crashed |= episodes["collided"]
            out_of_frame |= ~episodes["in_frame"]

        target_lost = episodes["out_of_view_ticks"] * TICK_S > settings.pursuits.patience_s
        timed_out = times_s >= settings.pursuits.seconds
        # The default reward is negative far from the centre, so terminating on a lost target
        # would reward losing it.
        terminated = ~restart & (crashed | (target_lost & (settings.reward.kind == "paper")))
        info = {
            "is_success": timed_out & ~(target_lost | crashed),
            "collided": ~restart & (crashed | out_of_frame),
            "error_px": errors_px,
        }
        return (
            observations,
            rewards / tick_count,
            terminated,
            (target_lost | timed_out) & ~terminated,
            info,
        )

    def arrays(self) -> dict[str, Struct]:
        """Return all state that persists between steps, by checkpoint key."""
        return {
            "memory": self._encoder.history,
            "last_actions": self._last_actions,
            "ended": self._ended,
            **self.batch_sim.arrays(),
        }


class TrackEnv(SingleEnv):
    """A single environment, with the arguments of TrackVectorEnv."""

    def __init__(self, render_mode: None = None, **arguments: Any) -> None:
        super().__init__(TrackVectorEnv(1, **arguments))
