"""A simulated 3-D lidar that is fixed to the vehicle's body.

Each obstacle in range is tested against every ray, in branch-free loops. Vectorised, that is faster
than selecting the rays that could hit it.
"""

import math

import numpy as np

from lgflight.core.array_types import Floats, Struct
from lgflight.core.jit import inline_kernel, kernel
from lgflight.core.records import Scan, State
from lgflight.core.transforms import euler_to_matrix, rotate_2d
from lgflight.perception.range.preprocessing import NO_RETURN_RANGE_M, rotate_3d
from lgflight.sim.world import BOX, CYLINDER, compute_obstacle_offset, compute_surface_distance
from lgflight.vehicle.config import LidarConfig

LIDAR_PARAMS_DTYPE = np.dtype(
    [
        ("mount", float, 3),  # m, body frame
        ("min_range", float),  # m
        ("max_range", float),  # m
        ("noise", float),  # m, standard deviation of a range
    ],
    align=True,
)

Float32 = np.float32
Float32Triple = tuple[Float32, Float32, Float32]
_ZERO = Float32(0)  # a plain 0.0 would promote the arithmetic to double precision


class SimulatedLidar:
    """Gives full-resolution scans of a set of obstacles and the ground."""

    def __init__(self, lidar: LidarConfig, obstacles: Struct, rng: np.random.Generator) -> None:
        self._sensor_rays = lidar.rays(lidar.rings, lidar.columns).astype(np.float32)
        self._body_rays = compute_body_rays(lidar, lidar.rings, lidar.columns)
        self._lidar_params = make_lidar_params(lidar, lidar.max_range_m)
        self._obstacles = obstacles
        self._rng = rng

    def simulate_scan(self, true_state: State, world_time_s: float) -> Scan:
        """Return the sensor-frame scan from `true_state`, with obstacles as at `world_time_s`."""
        roll, pitch, yaw = true_state.attitude_rad
        ranges_m, _ = simulate_sweep(
            self._rng,
            self._lidar_params,
            self._body_rays,
            self._obstacles,
            true_state.position_m,
            (roll, pitch, yaw),
            world_time_s,
        )
        has_return = ranges_m < NO_RETURN_RANGE_M
        points_m = self._sensor_rays[:, has_return] * ranges_m[has_return]
        return Scan.whole(true_state.time_s, points_m.T)


def compute_body_rays(lidar: LidarConfig, ring_count: int, column_count: int) -> Floats:
    """Return the (3, N) unit ray directions in the body frame."""
    sensor_rays = lidar.rays(ring_count, column_count)
    return (lidar.compute_sensor_to_body_rotation() @ sensor_rays).astype(np.float32)


def make_lidar_params(lidar: LidarConfig, max_range_m: float) -> Struct:
    """Return a LIDAR_PARAMS_DTYPE record whose range is capped at `max_range_m`."""
    max_range_m = min(max_range_m, lidar.max_range_m)
    fields = (lidar.position_m, lidar.min_range_m, max_range_m, lidar.noise_m)
    return np.array([fields], LIDAR_PARAMS_DTYPE)[0]


@kernel
def simulate_sweep(
    rng: np.random.Generator,
    lidar: Struct,
    body_rays: Floats,
    obstacles: Struct,
    position_m: Floats,
    attitude_rad: tuple[float, float, float],
    time_s: float,
) -> tuple[Floats, Floats]:
    """Return the (N,) noisy ranges of (3, N) `body_rays`, and their (3, N) level-frame end points.

    `lidar` is a LIDAR_PARAMS_DTYPE record. A ray with no return has the range NO_RETURN_RANGE_M.
    """
    roll, pitch, yaw = attitude_rad
    body_to_level = euler_to_matrix(roll, pitch, 0.0)
    rays = _rotate_rays(body_to_level, body_rays)
    mount_m = rotate_3d(body_to_level, lidar.mount[0], lidar.mount[1], lidar.mount[2])
    mount_east_m, mount_north_m = rotate_2d(mount_m[0], mount_m[1], yaw)
    origin_m = np.empty(3)
    origin_m[0] = position_m[0] + mount_east_m
    origin_m[1] = position_m[1] + mount_north_m
    origin_m[2] = position_m[2] + mount_m[2]

    ranges_m = _cast_rays(rays, origin_m, yaw, obstacles, time_s, lidar.max_range)
    for ray in range(len(ranges_m)):
        if lidar.min_range <= ranges_m[ray] <= lidar.max_range:
            ranges_m[ray] += lidar.noise * rng.standard_normal()
        if not lidar.min_range <= ranges_m[ray] <= lidar.max_range:
            ranges_m[ray] = NO_RETURN_RANGE_M
    for axis in range(3):  # the directions become the end points, in place
        for ray in range(len(ranges_m)):
            rays[axis, ray] = Float32(mount_m[axis]) + rays[axis, ray] * ranges_m[ray]
    return ranges_m, rays


@kernel
def _rotate_rays(matrix: Floats, rays: Floats) -> Floats:
    rotated = np.empty(rays.shape, np.float32)
    for axis in range(3):
        x, y, z = Float32(matrix[axis, 0]), Float32(matrix[axis, 1]), Float32(matrix[axis, 2])
        for ray in range(rays.shape[1]):
            rotated[axis, ray] = x * rays[0, ray] + y * rays[1, ray] + z * rays[2, ray]
    return rotated


@kernel
def _cast_rays(
    rays: Floats,
    origin_m: Floats,
    yaw_rad: float,
    obstacles: Struct,
    time_s: float,
    max_range_m: float,
) -> Floats:
    """Return the (N,) true ranges to the ground or an obstacle along (3, N) level-frame rays."""
    ranges_m = np.empty(rays.shape[1], np.float32)
    height_m = Float32(origin_m[2])
    for ray in range(len(ranges_m)):
        up = rays[2, ray]
        ranges_m[ray] = -height_m / up if up < _ZERO else Float32(NO_RETURN_RANGE_M)
    for index in range(len(obstacles)):
        obstacle = obstacles[index]
        if compute_surface_distance(obstacle, origin_m, time_s, max_range_m) > max_range_m:
            continue
        offset_m = compute_obstacle_offset(obstacle, origin_m, time_s)
        intersect_obstacle(obstacle, offset_m, yaw_rad, rays, ranges_m)
    return ranges_m


@inline_kernel
def intersect_obstacle(
    obstacle: Struct,
    offset_m: tuple[float, float, float],
    yaw_rad: float,
    rays: Floats,
    ranges_m: Floats,
) -> None:
    """Reduce (N,) `ranges_m` in place wherever one of the (3, N) `rays` hits `obstacle` sooner.

    The rays are in the level frame of a vehicle at `yaw_rad`. `offset_m` is the world-frame vector
    from the obstacle's centre to their origin.
    """
    # A box is intersected in its own frame, and a round obstacle in the rays' frame.
    x, y = rotate_2d(offset_m[0], offset_m[1], -obstacle.yaw if obstacle.shape == BOX else -yaw_rad)
    origin = Float32(x), Float32(y), Float32(offset_m[2])
    half_size_m = obstacle.half_size
    half_size = Float32(half_size_m[0]), Float32(half_size_m[1]), Float32(half_size_m[2])
    if obstacle.shape == BOX:
        _intersect_box(rays, origin, half_size, yaw_rad - obstacle.yaw, ranges_m)
    elif obstacle.shape == CYLINDER:
        _intersect_cylinder(rays, origin, half_size, ranges_m)
    else:
        _intersect_sphere(rays, origin, half_size[0], ranges_m)


@kernel
def _intersect_box(
    rays: Floats,
    origin: Float32Triple,
    half_size: Float32Triple,
    relative_yaw_rad: float,
    ranges_m: Floats,
) -> None:
    cos, sin = Float32(math.cos(relative_yaw_rad)), Float32(math.sin(relative_yaw_rad))
    for ray in range(len(ranges_m)):
        x, y = rays[0, ray], rays[1, ray]
        x_near, x_far = _intersect_slab(origin[0], cos * x - sin * y, half_size[0])
        y_near, y_far = _intersect_slab(origin[1], sin * x + cos * y, half_size[1])
        z_near, z_far = _intersect_slab(origin[2], rays[2, ray], half_size[2])
        near, far = max(x_near, y_near, z_near), min(x_far, y_far, z_far)
        ranges_m[ray] = _select_nearest_hit(ranges_m[ray], near, far)


@kernel
def _intersect_cylinder(
    rays: Floats, origin: Float32Triple, half_size: Float32Triple, ranges_m: Floats
) -> None:
    c = origin[0] * origin[0] + origin[1] * origin[1] - half_size[0] * half_size[0]
    for ray in range(len(ranges_m)):
        x, y = rays[0, ray], rays[1, ray]
        side_near, side_far = _solve_quadratic(x * x + y * y, origin[0] * x + origin[1] * y, c)
        z_near, z_far = _intersect_slab(origin[2], rays[2, ray], half_size[2])
        near, far = max(side_near, z_near), min(side_far, z_far)
        ranges_m[ray] = _select_nearest_hit(ranges_m[ray], near, far)


@kernel
def _intersect_sphere(
    rays: Floats, origin: Float32Triple, radius: Float32, ranges_m: Floats
) -> None:
    c = origin[0] * origin[0] + origin[1] * origin[1] + origin[2] * origin[2] - radius * radius
    for ray in range(len(ranges_m)):
        half_b = origin[0] * rays[0, ray] + origin[1] * rays[1, ray] + origin[2] * rays[2, ray]
        near, far = _solve_quadratic(Float32(1), half_b, c)
        ranges_m[ray] = _select_nearest_hit(ranges_m[ray], near, far)


@inline_kernel
def _intersect_slab(
    origin: Float32, direction: Float32, half_width: Float32
) -> tuple[Float32, Float32]:
    """Return the ranges at which a ray enters and leaves [-half_width, half_width] on one axis."""
    inverse_direction = Float32(1) / direction
    to_low_plane = (-half_width - origin) * inverse_direction
    to_high_plane = (half_width - origin) * inverse_direction
    return min(to_low_plane, to_high_plane), max(to_low_plane, to_high_plane)


@inline_kernel
def _solve_quadratic(a: Float32, half_b: Float32, c: Float32) -> tuple[Float32, Float32]:
    """Return the roots of a t^2 + 2 half_b t + c. With no real root they are equal: a miss."""
    root = np.sqrt(max(half_b * half_b - a * c, _ZERO))
    inverse_a = Float32(1) / a
    return (-half_b - root) * inverse_a, (-half_b + root) * inverse_a


@inline_kernel
def _select_nearest_hit(range_m: Float32, near: Float32, far: Float32) -> Float32:
    """Return `range_m`, reduced to `near` if [near, far] is a non-empty interval ahead."""
    near = max(near, _ZERO)
    return min(range_m, near) if near < far else range_m
