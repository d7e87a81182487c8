"""The simulated corridor camera, and a generator of labelled images for segmenter training."""

import numpy as np

from lgflight.core.array_types import Floats, Pixels, Struct
from lgflight.core.jit import kernel
from lgflight.core.transforms import euler_to_matrix
from lgflight.perception.vision.camera_model import CameraModel
from lgflight.perception.vision.segmentation import SEGMENTATION_SIZE, resize_area
from lgflight.tasks.corridor.config import HEIGHT_RANGE_M, MAX_FOV_RATIO
from lgflight.tasks.corridor.rendering.materials import MATERIALS_DTYPE, sample_materials
from lgflight.tasks.corridor.rendering.renderer import CAMERA_POSE_DTYPE, render_labels, render_rgb
from lgflight.tasks.corridor.rendering.textures import get_texture_bank
from lgflight.tasks.corridor.world import (
    DEFAULT_PILLAR_COUNT,
    HALF_WIDTH_M,
    LENGTH_M,
    PILLAR_HALF_WIDTH_M,
    ROAD_DTYPE,
    sample_road_layout,
)

_ATTITUDE_STD_RAD = 0.17, 0.13, 0.07  # standard deviations of roll, pitch and yaw
_MIN_CLEARANCE_M = 0.3  # between a sampled camera position and a wall or pillar


class SimulatedCamera:
    def __init__(
        self,
        camera: CameraModel,
        size: tuple[int, int],
        label_size: tuple[int, int],
        held_out: bool,
    ) -> None:
        """Sizes are (columns, rows). `held_out` selects the textures that training never uses."""
        self._camera, self._textures = camera, get_texture_bank(held_out)
        self._image_grid = camera.compute_normalized_grid(size)
        self._label_grid = camera.compute_normalized_grid(label_size)

    def sample_materials(self, rng: np.random.Generator, count: int) -> Struct:
        """Return (count,) MATERIALS_DTYPE."""
        materials = np.zeros(count, MATERIALS_DTYPE)
        for record in materials:
            sample_materials(rng, record, len(self._textures))
        return materials

    def compute_poses(self, positions_m: Floats, attitudes_rad: Floats) -> Struct:
        """Return (B,) CAMERA_POSE_DTYPE for (B, 3) vehicle positions and attitudes."""
        poses, camera = np.zeros(len(positions_m), CAMERA_POSE_DTYPE), self._camera
        body_to_world = _compute_rotation_matrices(np.ascontiguousarray(attitudes_rad))
        poses["position"] = positions_m + body_to_world @ camera.mount_m
        poses["axes"] = body_to_world @ camera.camera_to_body
        return poses

    def render_rgb(
        self, rng: np.random.Generator, poses: Struct, roads: Struct, materials: Struct
    ) -> Pixels:
        """Return (B, rows, columns, 3) images."""
        return render_rgb(rng, self._image_grid, poses, roads, materials, self._textures)

    def render_labels(self, poses: Struct, roads: Struct) -> Pixels:
        """Return (B, rows, columns) SemanticClass values."""
        return render_labels(self._label_grid, poses, roads)


class DatasetGenerator:
    """Renders segmenter inputs, each with its own random materials and camera pose."""

    def __init__(self, camera: CameraModel, held_out: bool = False) -> None:
        # Supersample by 2, so that edges are antialiased as in a real camera's downscaled image.
        size = 2 * SEGMENTATION_SIZE[0], 2 * SEGMENTATION_SIZE[1]
        self._camera = SimulatedCamera(camera, size, SEGMENTATION_SIZE, held_out)

    def generate_samples(
        self, rng: np.random.Generator, map_count: int, images_per_map: int = 1
    ) -> tuple[Pixels, Pixels]:
        """Return (N, 96, 128, 3) images and (N, 96, 128) labels; N = map_count * images_per_map."""
        roads, camera = np.zeros(map_count, ROAD_DTYPE), self._camera
        for road in roads:
            sample_road_layout(rng, road, DEFAULT_PILLAR_COUNT)
        roads = roads.repeat(images_per_map)
        positions_m = np.array([_sample_free_position_m(rng, road) for road in roads])
        poses = camera.compute_poses(
            positions_m, rng.normal(0.0, _ATTITUDE_STD_RAD, positions_m.shape)
        )
        poses["axes"][:, :, 0] *= rng.uniform(1 / MAX_FOV_RATIO, MAX_FOV_RATIO, (len(poses), 1))
        images = camera.render_rgb(rng, poses, roads, camera.sample_materials(rng, len(roads)))
        resized = np.array([resize_area(image, SEGMENTATION_SIZE) for image in images])
        return resized, camera.render_labels(poses, roads)


def _sample_free_position_m(rng: np.random.Generator, road: Struct) -> Floats:
    max_north_m = HALF_WIDTH_M - _MIN_CLEARANCE_M
    while True:
        position_m = rng.uniform(
            (0, -max_north_m, HEIGHT_RANGE_M[0]), (LENGTH_M - 2, max_north_m, HEIGHT_RANGE_M[1])
        )
        distances_m = np.abs(road["pillars"][: road["pillar_count"]] - position_m[:2]).max(axis=1)
        if distances_m.min() > PILLAR_HALF_WIDTH_M + _MIN_CLEARANCE_M:
            return position_m


@kernel
def _compute_rotation_matrices(attitudes_rad: Floats) -> Floats:
    matrices = np.empty((len(attitudes_rad), 3, 3))
    for index in range(len(matrices)):
        roll, pitch, yaw = attitudes_rad[index]
        matrices[index] = euler_to_matrix(roll, pitch, yaw)
    return matrices
