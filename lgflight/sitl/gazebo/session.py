"""Opens a `SitlSession` on PX4 in Gazebo."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from lgflight.autopilot.px4.adapter import CONNECT_TIMEOUT_S
from lgflight.core.step_record import Status
from lgflight.sitl.gazebo.backend import GazeboBackend
from lgflight.sitl.gazebo.launch import attach_to_gazebo, start_gazebo
from lgflight.sitl.gazebo.sdf import DEFAULT_WORLD_PATH, get_primary_sensor_topic
from lgflight.sitl.session import SitlSession, open_sitl_session
from lgflight.vehicle.config import Vehicle

_BOOT_TIMEOUT_S = 30.0


@contextmanager
def start_gazebo_session(
    vehicle: Vehicle,
    real_time_factor: float,
    report_status: Callable[[Status], None] = lambda _: None,
    *,
    site: tuple[Path, Sequence[float]] | None = None,
    gui: bool = False,
) -> Iterator[SitlSession[GazeboBackend]]:
    """Start Gazebo and PX4. `site` is an SDF world, and the vehicle's (2,) position in it."""
    world_path, spawn_position_m = site or (DEFAULT_WORLD_PATH, (0.0, 0.0))
    with (
        start_gazebo(
            vehicle, real_time_factor, world=world_path, spawn_position_m=spawn_position_m, gui=gui
        ) as gazebo,
        closing(GazeboBackend(gazebo, vehicle, fixed_world_origin=site is not None)) as backend,
        open_sitl_session(gazebo.url, backend, _BOOT_TIMEOUT_S, report_status) as session,
    ):
        session.autopilot.connection.disable_unused_streams()
        yield session


@contextmanager
def attach_gazebo_session(
    url: str, vehicle: Vehicle, report_status: Callable[[Status], None] = lambda _: None
) -> Iterator[SitlSession[GazeboBackend]]:
    """Join a running Gazebo, whose PX4 is at `url`."""
    with attach_to_gazebo(url, get_primary_sensor_topic(vehicle)) as gazebo:
        backend = GazeboBackend(gazebo, vehicle)
        try:
            with (
                closing(backend),
                open_sitl_session(url, backend, CONNECT_TIMEOUT_S, report_status) as session,
            ):
                yield session
        finally:
            backend.release()
