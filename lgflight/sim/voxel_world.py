"""Converts points on a site's surfaces to box obstacles, and samples feasible legs among them."""

import math

import numpy as np

from lgflight.core.array_types import Bools, Floats, Ints, Struct
from lgflight.core.errors import LgflightError, require_extra
from lgflight.core.jit import kernel
from lgflight.sim.scenario import MAX_OBSTACLE_COUNT
from lgflight.sim.world import BOX, EPISODE_SPEC_DTYPE, OBSTACLE_DTYPE, World, compute_time_limit_s

with require_extra("clouds"):
    from scipy import ndimage

VOXEL_SIZE_M = 0.25
MAX_SITE_WIDTH_M = 500.0
_MAX_LOCAL_COORDINATE_M = 10_000.0  # larger coordinates are those of a map projection
_GROUND_PERCENTILE = 1
_VERTICAL_RANGE_M = 2.5  # voxelized above and below the flight altitude
_MIN_FENCE_FLOOR_M = 0.5  # lower points are ground

# Distances from a vehicle's centre.
_HEIGHT_BAND_M = 0.7  # voxels within this height of the flight altitude block a leg
_MIN_PATH_CLEARANCE_M = 0.75
_MIN_ENDPOINT_CLEARANCE_M = 1.2

_MIN_LEG_LENGTH_M = 4.0
_MAX_LEG_LENGTH_M = 30.0
_FENCE_MARGIN_CELLS = round(10.0 / VOXEL_SIZE_M)  # around a leg, for detours
_MAX_ATTEMPTS = 200  # for each leg
_GOAL_CANDIDATE_COUNT = 200  # for each attempt


class VoxelWorld:
    """A site as a voxel grid.

    The ground is at the height of the lowest points. East and north are the file's own, unless they
    are projected coordinates, which are measured from the site's south-west corner instead.
    """

    def __init__(
        self, name: str, points_m: Floats, altitude_m: float, max_climb_m: float = 0.0
    ) -> None:
        """Voxelize (N, 3) `points_m`, which have z up.

        Flights are `altitude_m` above the ground, and start up to `max_climb_m` from that.
        """
        self._name = name
        self._altitude_m = altitude_m
        min_m, max_m = points_m[:, :2].min(axis=0), points_m[:, :2].max(axis=0)
        if (width_m := (max_m - min_m).max()) > MAX_SITE_WIDTH_M:
            raise LgflightError(
                f"{name}: the site is {width_m:,.0f} units wide, and the limit is "
                f"{MAX_SITE_WIDTH_M:g} m; is it in metres?"
            )
        floor_m = max(altitude_m - _VERTICAL_RANGE_M - max_climb_m, _MIN_FENCE_FLOOR_M)
        ceiling_m = altitude_m + _VERTICAL_RANGE_M + max_climb_m
        is_local_frame = np.abs(min_m).max() < _MAX_LOCAL_COORDINATE_M
        self._origin_m = np.array([*(min_m if is_local_frame else (0.0, 0.0)), floor_m])
        self._size_m = np.array([*max_m - min_m, ceiling_m - floor_m])

        ground_m = np.percentile(points_m[:, 2], _GROUND_PERCENTILE)
        voxels = np.floor((points_m - (*min_m, ground_m + floor_m)) / VOXEL_SIZE_M)
        is_occupied = np.zeros((self._size_m // VOXEL_SIZE_M).astype(int) + 1, bool)
        layer_count = is_occupied.shape[2]
        is_in_grid = (voxels[:, 2] >= 0) & (voxels[:, 2] < layer_count)
        is_occupied[*voxels[is_in_grid].astype(int).T] = True

        layer_heights_m = floor_m + (np.arange(layer_count) + 0.5) * VOXEL_SIZE_M
        is_in_band = np.abs(layer_heights_m - altitude_m) < _HEIGHT_BAND_M + VOXEL_SIZE_M / 2
        is_blocked = is_occupied[..., is_in_band].any(axis=2)
        if not is_blocked.any():
            raise LgflightError(
                f"{name}: the site has no points near the altitude of {altitude_m:g} m; is z up?"
            )
        # Of each horizontal cell, at the flight altitude.
        self._clearances_m = (
            ndimage.distance_transform_edt(~is_blocked, VOXEL_SIZE_M) - VOXEL_SIZE_M / 2
        )
        self.obstacles = self._boxes_to_obstacles(_merge_voxels(is_occupied))

    def generate_worlds(self, count: int, seed: int) -> list[World]:
        """Return `count` random feasible legs in the site's largest connected free region."""
        regions, _ = ndimage.label(self._clearances_m > _MIN_PATH_CLEARANCE_M)
        largest_region = np.bincount(regions[regions > 0], minlength=1).argmax()
        is_clear = self._clearances_m > _MIN_ENDPOINT_CLEARANCE_M
        cells = np.argwhere((regions == largest_region) & is_clear)
        offsets_m = cells * VOXEL_SIZE_M
        edge_distances_m = np.minimum(offsets_m, self._size_m[:2] - offsets_m).min(axis=1)
        endpoint_cells = cells[edge_distances_m > _MIN_ENDPOINT_CLEARANCE_M]
        rng = np.random.default_rng(seed)
        return [
            self._sample_world(f"site-{seed}-{index}", rng, endpoint_cells)
            for index in range(count)
        ]

    def crop_to_world(self, world: World) -> World:
        """Return `world` with the site's obstacles that are in or near its fence."""
        fence_min_m, fence_max_m = world.episode_spec["fence"]
        centre_offsets_m = np.abs(self.obstacles["centre"] - (fence_min_m + fence_max_m) / 2)
        max_distances_m = (fence_max_m - fence_min_m) / 2 + _MIN_ENDPOINT_CLEARANCE_M
        is_near = (centre_offsets_m - self.obstacles["half_size"] < max_distances_m).all(axis=1)
        start_m = world.episode_spec["start"]
        if not (is_near.any() or self._contains_point(start_m)):
            raise LgflightError(f"{self._name}: the leg from {start_m.tolist()} is off the site")
        if is_near.sum() > MAX_OBSTACLE_COUNT:
            raise LgflightError(
                f"{self._name}: the site has {is_near.sum():,} boxes around one leg, and the limit "
                f"is {MAX_OBSTACLE_COUNT:,}; remove its outlier points"
            )
        return World(world.name, world.episode_spec, self.obstacles[is_near])

    def _sample_world(self, name: str, rng: np.random.Generator, endpoint_cells: Ints) -> World:
        """Sample a leg between two of the (N, 2) `endpoint_cells`."""
        cell_count = len(endpoint_cells)
        for _ in range(_MAX_ATTEMPTS if cell_count else 0):
            start = endpoint_cells[rng.integers(cell_count)]
            goals = endpoint_cells[rng.integers(cell_count, size=_GOAL_CANDIDATE_COUNT)]
            goal = goals[np.argmax(np.hypot(*(goals - start).T) * VOXEL_SIZE_M < _MAX_LEG_LENGTH_M)]
            if (episode_spec := self._make_episode_spec(rng, start, goal)) is not None:
                return self.crop_to_world(World(name, episode_spec, self.obstacles))
        raise LgflightError(
            f"{self._name}: the site has no free leg of {_MIN_LEG_LENGTH_M:g} to "
            f"{_MAX_LEG_LENGTH_M:g} m at the altitude of {self._altitude_m:g} m"
        )

    def _make_episode_spec(
        self, rng: np.random.Generator, start: Ints, goal: Ints
    ) -> Struct | None:
        """Return the EPISODE_SPEC_DTYPE record between two cells, with a random initial yaw.

        Returns None if the leg's length is out of range, or no path lies within its fence.
        """
        leg_length_m = math.dist(start, goal) * VOXEL_SIZE_M
        if not _MIN_LEG_LENGTH_M < leg_length_m < _MAX_LEG_LENGTH_M:
            return None
        low = np.maximum(np.minimum(start, goal) - _FENCE_MARGIN_CELLS, 0)
        high = np.maximum(start, goal) + _FENCE_MARGIN_CELLS
        clearances_m = self._clearances_m[low[0] : high[0], low[1] : high[1]]
        regions, _ = ndimage.label(clearances_m > _MIN_PATH_CLEARANCE_M)
        if regions[*start - low] != regions[*goal - low]:
            return None
        corners_m = np.array([[*low * VOXEL_SIZE_M, 0.0], [*high * VOXEL_SIZE_M, math.inf]])
        fields = (
            self._cell_to_position_m(start),
            rng.uniform(-math.pi, math.pi),
            self._cell_to_position_m(goal),
            self._origin_m + np.minimum(corners_m, self._size_m),
            compute_time_limit_s(leg_length_m),
        )
        return np.array([fields], EPISODE_SPEC_DTYPE)[0]

    def _contains_point(self, point_m: Floats) -> bool:
        return bool((np.abs(point_m - self._origin_m - self._size_m / 2) <= self._size_m / 2).all())

    def _cell_to_position_m(self, cell: Ints) -> tuple[float, ...]:
        return *(self._origin_m[:2] + (cell + 0.5) * VOXEL_SIZE_M), self._altitude_m

    def _boxes_to_obstacles(self, boxes: Ints) -> Struct:
        obstacles = np.zeros(len(boxes), OBSTACLE_DTYPE)
        obstacles["shape"] = BOX
        obstacles["centre"] = self._origin_m + boxes.mean(axis=1) * VOXEL_SIZE_M
        obstacles["half_size"] = (boxes[:, 1] - boxes[:, 0]) * VOXEL_SIZE_M / 2
        return obstacles


@kernel
def _merge_voxels(is_occupied: Bools) -> Ints:
    """Greedily cover exactly the occupied voxels with boxes, which may overlap.

    Returns (M, 2, 3) voxel indices: each box's inclusive minimum and exclusive maximum.
    """
    is_uncovered = is_occupied.copy()
    boxes = np.empty((is_occupied.sum(), 2, 3), np.int64)
    box_count = 0
    for x, y, z in np.ndindex(is_occupied.shape):
        if is_uncovered[x, y, z]:
            x_end, y_end, z_end = x + 1, y + 1, z + 1
            while z_end < is_occupied.shape[2] and is_occupied[x, y, z_end]:
                z_end += 1
            while y_end < is_occupied.shape[1] and is_occupied[x, y_end, z:z_end].all():
                y_end += 1
            while x_end < is_occupied.shape[0] and is_occupied[x_end, y:y_end, z:z_end].all():
                x_end += 1
            is_uncovered[x:x_end, y:y_end, z:z_end] = False
            boxes[box_count] = np.array(((x, y, z), (x_end, y_end, z_end)))
            box_count += 1
    return boxes[:box_count]
