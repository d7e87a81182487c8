"""Camera sensor models for training `corridor`.

They produce the segmenter's expected output directly, since running the segmenter would be about
100 times slower.
"""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from lgflight.core.array_types import Bools, Floats, Pixels, Struct
from lgflight.core.jit import inline_kernel, kernel
from lgflight.core.schema import NonNegative, Probability, Schema
from lgflight.core.transforms import rotate_2d
from lgflight.perception.vision.camera_model import CameraModel
from lgflight.perception.vision.ground_contact import BEARING_TANGENTS
from lgflight.perception.vision.segmentation import THUMBNAIL_SIZE, resize_area
from lgflight.sim.sampling import sample_uniform
from lgflight.tasks.corridor.batch_sim import CorridorBatchSim
from lgflight.tasks.corridor.config import MAX_FOV_RATIO
from lgflight.tasks.corridor.observation import LANE_RANGE_M, compute_ground_contacts_m
from lgflight.tasks.corridor.rendering.camera import SimulatedCamera
from lgflight.tasks.corridor.rendering.materials import MATERIALS_DTYPE
from lgflight.tasks.corridor.world import HALF_WIDTH_M, PILLAR_HALF_WIDTH_M, SHOULDER_WIDTH_M

# Systematic errors, sampled once per episode.
_BIAS_DTYPE = np.dtype(
    [
        ("height_error", float),  # fraction of the height
        ("compass_error", float),  # rad
        ("fov_scale", float),  # factor on the tangent of the half field of view
    ],
    align=True,
)
_MAX_FALSE_POSITIVE_BEARINGS = 5


class RangeNoise(Schema):
    """Errors of the ground contact points behind "lanes": the `env.misreading` table."""

    height_error: Annotated[float, Field(ge=0, le=0.5)] = 0.15  # max fraction, per episode
    compass_deg: Annotated[float, Field(ge=0, le=10)] = 3.0  # max yaw bias, per episode
    # Standard deviation of the depression slope: once per bearing, and once common to all.
    dip_noise: NonNegative = 0.005
    missed: Probability = 0.03  # of a false negative, per pillar and frame
    phantoms: Probability = 0.03  # of a false positive, per frame


class GroundContactSensorModel:
    def __init__(self, batch_size: int, camera: CameraModel, noise: RangeNoise) -> None:
        self._camera = camera
        self._half_fov_tangents = camera.compute_half_fov_tangents()
        self._noise = noise
        self.state = np.zeros(batch_size, _BIAS_DTYPE)

    def __call__(self, rng: np.random.Generator, sim: CorridorBatchSim, is_first: Bools) -> Floats:
        """Return (B, 72, 2) points for LaneEncoder. Resample the biases where `is_first`."""
        noise, camera = self._noise, self._camera
        height, compass, fov_exponent = rng.uniform(-1, 1, (3, np.count_nonzero(is_first)))
        self.state["height_error"][is_first] = noise.height_error * height
        self.state["compass_error"][is_first] = math.radians(noise.compass_deg) * compass
        self.state["fov_scale"][is_first] = MAX_FOV_RATIO**fov_exponent
        distances_m = _simulate_distances_m(
            rng,
            sim.vehicle_states["position"] + camera.mount_m,
            sim.compute_attitudes_rad() + camera.mount_rad * (1, 1, 0),
            sim.roads,
            self.state,
            self._half_fov_tangents,
            (noise.dip_noise, noise.missed, noise.phantoms),
        )
        return compute_ground_contacts_m(distances_m, camera.mount_m)


class ImageSensorModel:
    def __init__(self, batch_size: int, camera: CameraModel, is_rgb: bool) -> None:
        size = 2 * THUMBNAIL_SIZE[0], 2 * THUMBNAIL_SIZE[1]
        self._camera = SimulatedCamera(camera, size, THUMBNAIL_SIZE, held_out=False)
        self._is_rgb, self.state = is_rgb, np.zeros(batch_size, MATERIALS_DTYPE)

    def __call__(self, rng: np.random.Generator, sim: CorridorBatchSim, is_first: Bools) -> Pixels:
        """Return (B, rows, columns) true labels, or (B, rows, columns, 3) RGB images."""
        camera = self._camera
        poses = camera.compute_poses(sim.vehicle_states["position"], sim.compute_attitudes_rad())
        if not self._is_rgb:
            return camera.render_labels(poses, sim.roads)
        self.state[is_first] = camera.sample_materials(rng, int(is_first.sum()))
        stacked = np.concatenate(camera.render_rgb(rng, poses, sim.roads, self.state))
        columns, rows = THUMBNAIL_SIZE
        return resize_area(stacked, (columns, rows * len(poses))).reshape(-1, rows, columns, 3)


@kernel
def _simulate_distances_m(
    rng: np.random.Generator,
    positions_m: Floats,
    attitudes_rad: Floats,
    roads: Struct,
    biases: Struct,
    half_fov_tangents: Floats,
    noise_params: tuple[float, float, float],
) -> Floats:
    """Return (B, 72) noisy forward distances, in the format of GroundContactEstimator."""
    depression_std, miss_probability, false_positive_probability = noise_params
    distances_m = np.empty((len(roads), len(BEARING_TANGENTS)))
    for index in range(len(roads)):
        (roll, pitch, yaw), bias, row_m = attitudes_rad[index], biases[index], distances_m[index]
        height_m = positions_m[index, 2]
        _cast_rays(
            rng, roads[index], positions_m[index], yaw + bias.compass_error, miss_probability, row_m
        )
        if rng.random() < false_positive_probability:
            first_bearing = int(rng.random() * len(BEARING_TANGENTS))
            row_m[
                first_bearing : first_bearing + 1 + int(rng.random() * _MAX_FALSE_POSITIVE_BEARINGS)
            ] *= sample_uniform(rng, 0.4, 1.0)
        bottom_slope = math.tan(min(math.atan(half_fov_tangents[1] * bias.fov_scale) + pitch, 1.0))
        common_noise = depression_std * rng.standard_normal()
        for bearing, tangent in enumerate(BEARING_TANGENTS):
            max_depression = bottom_slope - tangent * math.tan(roll)
            depression = (
                height_m / row_m[bearing] + common_noise + depression_std * rng.standard_normal()
            )
            is_visible = (
                abs(tangent) < half_fov_tangents[0] * bias.fov_scale
                and min(max_depression, depression) > 0
            )
            row_m[bearing] = (
                height_m * (1 + bias.height_error) / min(depression, max_depression)
                if is_visible
                else np.nan
            )
    return distances_m


@inline_kernel
def _cast_rays(
    rng: np.random.Generator,
    road: Struct,
    position_m: Floats,
    yaw_rad: float,
    miss_probability: float,
    distances_m: Floats,
) -> None:
    """Fill (72,) `distances_m` with the forward distance to the nearest shoulder or pillar."""
    cos, sin = rotate_2d(1.0, 0.0, yaw_rad)
    for bearing, tangent in enumerate(BEARING_TANGENTS):
        north = sin + tangent * cos
        lateral_m = HALF_WIDTH_M - SHOULDER_WIDTH_M - position_m[1] * math.copysign(1.0, north)
        distances_m[bearing] = max(lateral_m, 0.01) / abs(north)
    for index in range(road.pillar_count):
        x, y = road.pillars[index, 0] - position_m[0], road.pillars[index, 1] - position_m[1]
        if 0 < x < 1.3 * LANE_RANGE_M and rng.random() >= miss_probability:
            for bearing in range(len(BEARING_TANGENTS)):
                inverse_east = 1 / (cos - BEARING_TANGENTS[bearing] * sin)
                inverse_north = 1 / (sin + BEARING_TANGENTS[bearing] * cos)
                t_half_width = PILLAR_HALF_WIDTH_M * abs(inverse_north)
                t_enter = max(
                    (x - PILLAR_HALF_WIDTH_M) * inverse_east, y * inverse_north - t_half_width
                )
                t_exit = min(
                    (x + PILLAR_HALF_WIDTH_M) * inverse_east, y * inverse_north + t_half_width
                )
                if t_enter > 0 and t_enter < t_exit:
                    distances_m[bearing] = min(distances_m[bearing], t_enter)
