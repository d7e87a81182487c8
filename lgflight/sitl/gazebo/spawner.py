"""Spawns, moves and removes an episode's obstacles and target in a running Gazebo."""

import secrets

import numpy as np

from lgflight.core.array_types import Floats
from lgflight.perception.vision.camera_model import CameraModel
from lgflight.sim.episode import Episode
from lgflight.sim.world import compute_displacements
from lgflight.sitl.gazebo import sdf
from lgflight.sitl.gazebo.launch import GazeboClient
from lgflight.sitl.gazebo.messages import encode_vector
from lgflight.vehicle.config import Vehicle

MARKER_FAMILY = "4x4_50"
_MARKER_ID = 7
_MARKER_SIZE_PX = 32  # as seen from the start's altitude
_SRGB_GAMMA = 2.2  # Gazebo's colours are linear


class ModelSpawner:
    """All static obstacles are one model. Each dynamic obstacle is another, as is the target."""

    def __init__(
        self, gazebo: GazeboClient, episode: Episode, vehicle: Vehicle, origin_m: Floats
    ) -> None:
        """Spawn the episode's world, with its origin at the (3,) `origin_m` in Gazebo's frame."""
        self._gazebo = gazebo
        self._episode = episode
        self._origin_m = origin_m
        obstacles = episode.world.obstacles
        is_dynamic = obstacles["reversal_interval"] > 0
        self._dynamic_obstacles = obstacles[is_dynamic]

        if colored_shapes := episode.build_colored_shapes():
            colors = colored_shapes.colors**_SRGB_GAMMA
            model_sdfs = [sdf.build_colored_obstacle_model(colored_shapes.shapes, colors)]
        else:
            model_sdfs = [sdf.build_obstacle_model(obstacles[~is_dynamic])]
        model_sdfs += map(sdf.build_obstacle_model, self._dynamic_obstacles[:, None])
        positions_m = [origin_m] * len(model_sdfs)
        if episode.has_target:
            model_sdfs.append(_build_target_model(episode, vehicle))
            positions_m.append(origin_m + episode.get_target_position(0.0))

        # Unique names, since the previous world's models may not have been removed yet.
        prefix = f"obstacles_{secrets.token_hex(4)}"
        self._names = [f"{prefix}_{index}" for index in range(len(model_sdfs))]
        models = [
            {"name": name, "sdf": model_sdf, "pose": {"position": encode_vector(position_m)}}
            for name, model_sdf, position_m in zip(
                self._names, model_sdfs, positions_m, strict=True
            )
        ]
        gazebo.request("create_multiple", "entity_factory_v.EntityFactory_V", data=models)

    def update_poses(self, world_time_s: float) -> None:
        """Move the dynamic obstacles and the target."""
        if not (moving_names := self._names[1:]):
            return
        offsets_m = compute_displacements(self._dynamic_obstacles, world_time_s)
        if self._episode.has_target:
            offsets_m = np.vstack((offsets_m, self._episode.get_target_position(world_time_s)))
        poses = [
            {"name": name, "position": encode_vector(position_m), "orientation": {"w": 1.0}}
            for name, position_m in zip(moving_names, self._origin_m + offsets_m, strict=True)
        ]
        self._gazebo.request("set_pose_vector", "pose_v.Pose_V", pose=poses)

    def remove_models(self) -> None:
        for name in self._names:
            self._gazebo.request("remove", "entity.Entity", name=name, type="MODEL")


def _build_target_model(episode: Episode, vehicle: Vehicle) -> str:
    """Return the SDF of a fiducial marker that lies on the ground."""
    from lgflight.perception.vision.fiducial_detector import generate_marker_image

    camera = CameraModel(vehicle.required_camera)
    range_m = episode.world.episode_spec["start"][2] / camera.camera_to_body[2, 0] ** 2
    side_m = _MARKER_SIZE_PX * range_m / camera.focal_px[0]
    return sdf.build_marker_model(generate_marker_image(MARKER_FAMILY, _MARKER_ID), side_m)
