"""The navigation task on PX4 in Gazebo, as Gymnasium environments."""

from pathlib import Path
from typing import Any

import numpy as np

from lgflight.core.array_types import Bools, Floats, Pixels, Struct
from lgflight.core.errors import LgflightError
from lgflight.core.real_time_factor import resolve_real_time_factor
from lgflight.core.records import TICK_S
from lgflight.sim.batch import InfoDict, SingleEnv
from lgflight.tasks.navigate.env import NavigateVectorEnv
from lgflight.tasks.navigate.gazebo_batch_sim import GazeboBatchSim
from lgflight.vehicle.config import DEFAULT_VEHICLE, Vehicle

MAX_INSTANCES = 64
_RENDER_METADATA = {"render_modes": ["rgb_array"], "render_fps": round(1 / TICK_S)}


class GazeboVectorEnv(NavigateVectorEnv):
    """The simulators are paused between steps."""

    metadata = NavigateVectorEnv.metadata | _RENDER_METADATA
    batch_sim: GazeboBatchSim

    def __init__(
        self,
        num_envs: int = 1,
        vehicle: Vehicle | str | Path = DEFAULT_VEHICLE,
        *,
        speed: float | None = None,
        gui: bool = False,
        render_mode: str | None = None,
        **settings: Any,
    ) -> None:
        if not 1 <= num_envs <= MAX_INSTANCES:
            raise LgflightError(f"Gazebo runs 1 to {MAX_INSTANCES} instances, not {num_envs}")
        self._real_time_factor = resolve_real_time_factor(speed, gui)
        self._gui = gui
        self.render_mode = render_mode
        super().__init__(num_envs, vehicle, **settings)

    def step(self, actions: Floats) -> tuple[Floats, Floats, Bools, Bools, InfoDict]:
        results = super().step(actions)
        results[-1]["simulator_lost"] = self.batch_sim.simulator_lost.copy()
        return results

    def render(self) -> tuple[Pixels, ...]:
        """Return each vehicle's latest camera frame, or black while its simulator is down."""
        if not (self.render_mode and (camera := self.vehicle.camera)):
            return ()
        black_image = np.zeros((camera.height, camera.width, 3), np.uint8)
        return tuple(frame.pixels if frame else black_image for frame in self.batch_sim.frames)

    def arrays(self) -> dict[str, Struct]:
        return self.batch_sim.arrays()

    def close_extras(self, **_: Any) -> None:
        self.batch_sim.close()

    def _make_batch_sim(self) -> GazeboBatchSim:
        if self._worlds:
            raise LgflightError("Gazebo trains only in generated worlds")
        use_camera = bool(self.render_mode and self.vehicle.required_camera)
        return GazeboBatchSim(
            self.num_envs,
            self.vehicle,
            self.settings.clutter,
            ticks_per_step=self.settings.ticks_per_step,
            real_time_factor=self._real_time_factor,
            gui=self._gui,
            use_camera=use_camera,
        )


class GazeboEnv(SingleEnv):
    """One vehicle; takes the same arguments as the vector environment."""

    metadata = _RENDER_METADATA

    def __init__(self, render_mode: str | None = None, **arguments: Any) -> None:
        self.render_mode = render_mode
        super().__init__(GazeboVectorEnv(1, render_mode=render_mode, **arguments))

    def render(self) -> Any:
        return next(iter(self._batch.render() or ()), None)
