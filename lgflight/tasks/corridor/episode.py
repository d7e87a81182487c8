"""One scored flight down a corridor: its camera's frames, and how well they were segmented."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from lgflight.core.array_types import Ints, Seed, Struct
from lgflight.core.records import Detections, Frame, State
from lgflight.core.step_record import StepRecord
from lgflight.perception.vision.segmentation import (
    SEGMENTATION_SIZE,
    SemanticClass,
    compute_confusion_matrix,
    compute_segmentation_metrics,
)
from lgflight.sim.episode import (
    NO_GOAL_RADIUS_M,
    ColoredShapes,
    Episode,
    compute_intervention_rate,
    compute_outcome_rates,
)
from lgflight.sim.world import BOX, OBSTACLE_DTYPE, Outcome
from lgflight.tasks.corridor.config import make_forward_camera
from lgflight.tasks.corridor.rendering.camera import SimulatedCamera
from lgflight.tasks.corridor.rendering.materials import (
    FIRST_PILLAR,
    GRASS,
    PILLAR_SURFACE_COUNT,
    ROAD_SURFACE,
    SHOULDER,
    SIDE_WALL,
)
from lgflight.tasks.corridor.rendering.renderer import CAMERA_POSE_DTYPE
from lgflight.tasks.corridor.world import (
    HALF_WIDTH_M,
    LENGTH_M,
    REAR_WALL_LENGTH_M,
    ROAD_DTYPE,
    SHOULDER_WIDTH_M,
    CorridorWorld,
    compute_distance_fraction,
)
from lgflight.vehicle.config import Vehicle

_GROUND_STRIP_HEIGHT_M = 0.02  # above a simulator's own ground plane


class CorridorEpisode(Episode):
    """Succeeds by lasting until its time limit. Its textures are held out from training."""

    renders_frames = True

    def __init__(self, world: CorridorWorld, vehicle: Vehicle, seed: Seed) -> None:
        super().__init__(world, vehicle.radius_m, goal_radius_m=NO_GOAL_RADIUS_M)
        self.road = world.road
        self._vehicle = vehicle
        self._roads = np.array([world.road])
        self._rng = np.random.default_rng(seed)
        material_rng = np.random.default_rng(world.material_seed)
        self.materials = self._camera.sample_materials(material_rng, 1)
        self.confusion_matrix: Ints = np.zeros((len(SemanticClass), len(SemanticClass)), np.int64)
        self._unscored_poses: dict[float, Struct] = {}  # by the time of their frame

    @property
    def outcome_name(self) -> str:
        is_success = self.outcome == Outcome.TIMEOUT and self.abort_reason is None
        return "success" if is_success else super().outcome_name

    @property
    def distance_m(self) -> float:
        times_s, easts_m, *_ = np.transpose(self.path)
        return float(np.interp(self.end_time_s, times_s, easts_m))

    def simulate_camera(self, time_s: float, true_state: State) -> None:
        if self.render_enabled:
            self.detections = Detections(true_state.time_s, (), self.render_frame(true_state))

    def render_frame(self, true_state: State) -> Frame:
        poses = self._compute_camera_poses(true_state)
        (pixels,) = self._camera.render_rgb(self._rng, poses, self._roads, self.materials)
        return Frame(true_state.time_s, pixels)

    def build_colored_shapes(self) -> ColoredShapes:
        """Return the obstacles and the strips of ground in their colours, without textures."""
        shoulder_m = HALF_WIDTH_M - SHOULDER_WIDTH_M
        edges_m = np.array(
            [
                -HALF_WIDTH_M,
                -shoulder_m,
                *self.road["road_half_widths"] * (-1, 1),
                shoulder_m,
                HALF_WIDTH_M,
            ]
        )
        strips = np.zeros(len(edges_m) - 1, OBSTACLE_DTYPE)
        strips["shape"] = BOX
        strips["centre"] = (LENGTH_M - REAR_WALL_LENGTH_M) / 2, 0.0, 0.0
        strips["half_size"] = (LENGTH_M + REAR_WALL_LENGTH_M) / 2, 0.0, _GROUND_STRIP_HEIGHT_M
        strips["half_size"][:, 1] = np.diff(edges_m) / 2
        strips["centre"][:, 1] = edges_m[1:] - strips["half_size"][:, 1]
        pillar_surfaces = FIRST_PILLAR + np.arange(self.road["pillar_count"]) % PILLAR_SURFACE_COUNT
        obstacle_surfaces = *pillar_surfaces, FIRST_PILLAR, SIDE_WALL, SIDE_WALL
        surfaces = [*obstacle_surfaces, SHOULDER, GRASS, ROAD_SURFACE, GRASS, SHOULDER]
        colors = self.materials[0]["surfaces"]["colour"][surfaces]
        return ColoredShapes(np.hstack((self.world.obstacles, strips)), colors)

    def record_ground_truth(self, time_s: float, true_state: State) -> None:
        if not self.is_done:
            poses = self._compute_camera_poses(true_state)
            self._unscored_poses[round(true_state.time_s, 3)] = poses
        super().record_ground_truth(time_s, true_state)

    def record_step(self, step: StepRecord) -> None:
        super().record_step(step)
        sighting = step.sighting
        if not (sighting and sighting.frame and sighting.processed_image is not None):
            return
        poses = self._unscored_poses.pop(round(sighting.frame.time_s, 3), None)
        is_label_image = sighting.processed_image.ndim == 2
        if poses is not None and is_label_image:
            (true_labels,) = self._camera.render_labels(poses, self._roads)
            self.confusion_matrix += compute_confusion_matrix(true_labels, sighting.processed_image)

    @property
    def _camera(self) -> SimulatedCamera:
        return _get_shared_camera(self._vehicle)

    def _compute_camera_poses(self, true_state: State) -> Struct:
        position_m, attitude_rad = true_state.position_m, true_state.attitude_rad
        return self._camera.compute_poses(position_m[None], attitude_rad[None])


@lru_cache(maxsize=1)
def _get_shared_camera(vehicle: Vehicle) -> SimulatedCamera:
    """Share one camera among episodes, since its tables would dominate their memory."""
    model = make_forward_camera(vehicle)
    camera = SimulatedCamera(model, (*model.size_px,), SEGMENTATION_SIZE, held_out=True)
    camera.render_labels(np.zeros(0, CAMERA_POSE_DTYPE), np.zeros(0, ROAD_DTYPE))  # to compile it
    return camera


def compute_corridor_metrics(episodes: Sequence[CorridorEpisode]) -> dict[str, float | None]:
    distances_m = np.array([episode.distance_m for episode in episodes])
    confusion_matrix = np.sum([episode.confusion_matrix for episode in episodes], axis=0)
    overlap_names = (f"overlap_{semantic_class.name.lower()}" for semantic_class in SemanticClass)
    return {
        "episodes": len(episodes),
        "distance_share": round(float(compute_distance_fraction(distances_m).mean()), 4),
        **compute_outcome_rates(episodes, Outcome.COLLISION, Outcome.OUT_OF_BOUNDS),
        "guarded_ticks": compute_intervention_rate(episodes),
        **dict.fromkeys(("pixel_accuracy", *overlap_names)),  # None, if nothing was segmented
        **compute_segmentation_metrics(confusion_matrix),
    }
