"""One tick of a training vehicle: command delay, wind and integration of the dynamics.

In these kernels `vehicle_state` is a VEHICLE_STATE_DTYPE record, `dynamics` is a DYNAMICS_DTYPE
record, and `episode` is a record that includes PHYSICS_FIELDS.
"""

import math

import numpy as np

from lgflight.core.array_types import Floats, Struct
from lgflight.core.jit import kernel
from lgflight.core.records import TICK_S
from lgflight.sim.sampling import sample_uniform
from lgflight.vehicle.dynamics import DYNAMICS_STEP_S, command_to_setpoint, step_dynamics

STEPS_PER_TICK = round(TICK_S / DYNAMICS_STEP_S)
_COMMAND_QUEUE_SIZE = 16  # covers the maximum delay of a vehicle file plus its randomization
_GUST_TIME_CONSTANT_S = 2.0
_GUST_DECAY_PER_TICK = math.exp(-TICK_S / _GUST_TIME_CONSTANT_S)

PHYSICS_FIELDS = [
    ("ticks", np.int64),  # since the episode began
    ("delay_steps", np.int64),  # command delay, in units of DYNAMICS_STEP_S
    ("commands", float, (_COMMAND_QUEUE_SIZE, 4)),  # level frame; a ring buffer indexed by tick
    ("setpoint", float, 4),  # world frame; the active one
    ("steady_wind", float, 2),  # m/s
]


@kernel
def init_hover_in_wind(
    rng: np.random.Generator,
    max_wind_m_s: float,
    vehicle_state: Struct,
    dynamics: Struct,
    episode: Struct,
) -> None:
    """Sample a steady wind of up to `max_wind_m_s` per axis, and trim the vehicle against it."""
    for axis in range(2):
        wind_m_s = max_wind_m_s * sample_uniform(rng, -1.0, 1.0)
        trim_m_s2 = -dynamics.horizontal_drag_1_s * wind_m_s
        vehicle_state.wind[axis] = episode.steady_wind[axis] = wind_m_s
        vehicle_state.tilt_acceleration[axis] = vehicle_state.integral[axis] = trim_m_s2


@kernel
def update_wind(
    rng: np.random.Generator, gust_m_s: float, vehicle_state: Struct, steady_wind_m_s: Floats
) -> None:
    """Advance the wind by one tick of an Ornstein-Uhlenbeck process about `steady_wind_m_s`.

    `gust_m_s` is its standard deviation along each horizontal axis.
    """
    for axis in range(2):
        gust = (vehicle_state.wind[axis] - steady_wind_m_s[axis]) * _GUST_DECAY_PER_TICK
        gust += gust_m_s * math.sqrt(1 - _GUST_DECAY_PER_TICK**2) * rng.standard_normal()
        vehicle_state.wind[axis] = steady_wind_m_s[axis] + gust


@kernel
def simulate_tick(
    rng: np.random.Generator,
    gust_m_s: float,
    vehicle_state: Struct,
    dynamics: Struct,
    episode: Struct,
    command: Floats,
) -> None:
    """Queue a (4,) level-frame `command`, and simulate a tick on those whose delay has elapsed."""
    update_wind(rng, gust_m_s, vehicle_state, episode.steady_wind)
    for axis in range(4):
        episode.commands[episode.ticks % _COMMAND_QUEUE_SIZE, axis] = command[axis]
    for step in range(STEPS_PER_TICK):
        sent_step = episode.ticks * STEPS_PER_TICK + step - episode.delay_steps
        if sent_step >= 0 and sent_step % STEPS_PER_TICK == 0:
            due_command = episode.commands[sent_step // STEPS_PER_TICK % _COMMAND_QUEUE_SIZE]
            command_to_setpoint(episode.setpoint, due_command, vehicle_state.yaw)
        step_dynamics(vehicle_state, dynamics, episode.setpoint, DYNAMICS_STEP_S)
    episode.ticks += 1
