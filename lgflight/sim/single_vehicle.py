"""The evaluation simulator: one vehicle with its file's dynamics and full-resolution scans."""

import math
from collections import deque
from dataclasses import replace

import numpy as np

from lgflight.core.array_types import Floats
from lgflight.core.records import Command, Hold, Scan, State
from lgflight.core.transforms import rotate_2d
from lgflight.sim.disturbances import NO_DISTURBANCE, Disturbance
from lgflight.sim.physics_step import STEPS_PER_TICK, update_wind
from lgflight.sim.sensors.lidar import SimulatedLidar
from lgflight.sim.world import World
from lgflight.vehicle.config import Vehicle
from lgflight.vehicle.dynamics import (
    DYNAMICS_STEP_S,
    VEHICLE_STATE_DTYPE,
    compute_setpoint,
    model_state_to_state,
    step_dynamics,
)

# The dynamics parameters that `Disturbance.gain_reduction_fraction` scales.
_REDUCED_GAIN_NAMES = ("horizontal_p", "horizontal_i", "tilt_frequency_rad_s")


class SingleVehicleSimulator:
    """The vehicle begins in a hover at the world's start, in still air."""

    def __init__(
        self,
        world: World,
        vehicle: Vehicle,
        rng: np.random.Generator,
        disturbance: Disturbance = NO_DISTURBANCE,
    ) -> None:
        self._rng = rng
        self._disturbance = disturbance
        self._vehicle_state = np.zeros(1, VEHICLE_STATE_DTYPE)[0]
        self._vehicle_state["position"] = world.episode_spec["start"]
        self._vehicle_state["yaw"] = world.episode_spec["yaw"]
        self._dynamics = vehicle.response.to_record()
        for name in _REDUCED_GAIN_NAMES:
            self._dynamics[name] *= 1 - disturbance.gain_reduction_fraction
        drift_direction_rad = rng.uniform(0, math.tau) if disturbance.drift_m_s else 0.0
        self._drift_m_s = np.array([*rotate_2d(disturbance.drift_m_s, 0.0, drift_direction_rad), 0])
        self._lidar = vehicle.lidar and SimulatedLidar(vehicle.lidar, world.obstacles, rng)
        self._delay_steps = round((vehicle.delay_s + disturbance.extra_delay_s) / DYNAMICS_STEP_S)
        self._pending_commands: deque[tuple[int, Command]] = deque()  # with the step when due
        self._setpoint: Floats = np.zeros(4)
        self._step_count = 0

    def read_sensors(self) -> tuple[State, Scan | None]:
        """Return the true state, and a scan if the vehicle has a lidar."""
        state = model_state_to_state(self._vehicle_state, self._step_count * DYNAMICS_STEP_S)
        return state, self._lidar.simulate_scan(state, state.time_s) if self._lidar else None

    def estimate_state(self, true_state: State) -> State:
        """Return the state as the vehicle's estimator reports it, with the drift added."""
        position_m = true_state.position_m + self._drift_m_s * true_state.time_s
        return replace(true_state, position_m=position_m)

    def sample_scan_dropout(self) -> bool:
        """Return whether this tick's scan is lost. Without dropout, no random number is drawn."""
        probability = self._disturbance.scan_dropout_probability
        return probability > 0 and self._rng.random() < probability

    def step(self, command: Command) -> None:
        """Queue `command` behind the command delay, and simulate one tick."""
        if gust_m_s := self._disturbance.gust_m_s:
            update_wind(self._rng, gust_m_s / math.sqrt(2), self._vehicle_state, np.zeros(2))
        if isinstance(command, Hold):  # its position is in the estimator's drifting frame
            position_m = command[:3] - self._drift_m_s * self._step_count * DYNAMICS_STEP_S
            command = command._replace(east_m=position_m[0], north_m=position_m[1])
        self._pending_commands.append((self._step_count + self._delay_steps, command))
        for _ in range(STEPS_PER_TICK):
            if self._pending_commands and self._pending_commands[0][0] <= self._step_count:
                _, due_command = self._pending_commands.popleft()
                self._setpoint = compute_setpoint(due_command, self._vehicle_state)
            step_dynamics(self._vehicle_state, self._dynamics, self._setpoint, DYNAMICS_STEP_S)
            self._step_count += 1
