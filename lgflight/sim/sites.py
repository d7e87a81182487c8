"""Loads worlds from a user's file: a site (a mesh or a point cloud), or scenarios."""

from pathlib import Path
from typing import TYPE_CHECKING

from lgflight.core.errors import LgflightError
from lgflight.sensors.io.mesh import SURFACE_SUFFIXES, read_surface_points
from lgflight.sim.scenario import read_worlds
from lgflight.sim.world import World

if TYPE_CHECKING:
    from lgflight.sim.voxel_world import VoxelWorld

DEFAULT_ALTITUDE_M = 3.5
_TRAINING_WORLD_COUNT = 200
_TRAINING_SEED = 2**63  # above every evaluation seed, so evaluation never meets these legs


def is_site_file(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() in SURFACE_SUFFIXES


def load_site(path: Path, altitude_m: float | None, max_climb_m: float = 0.0) -> VoxelWorld:
    """Voxelize a site for flights at `altitude_m` that start up to `max_climb_m` from it."""
    from lgflight.sim.voxel_world import VoxelWorld  # needs the `clouds` extra

    points_m = read_surface_points(path)
    return VoxelWorld(str(path), points_m, altitude_m or DEFAULT_ALTITUDE_M, max_climb_m)


def load_training_worlds(path: Path, altitude_m: float | None) -> list[World]:
    """Return random legs through a site at `altitude_m`, or the worlds of a scenario file."""
    if is_site_file(path):
        return load_site(path, altitude_m).generate_worlds(_TRAINING_WORLD_COUNT, _TRAINING_SEED)
    if path.suffix.lower() != ".jsonl":
        suffixes = ", ".join(SURFACE_SUFFIXES)
        raise LgflightError(f"{path}: the suffix of a world file must be {suffixes} or .jsonl")
    return read_worlds(path)
