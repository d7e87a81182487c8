import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from sklearn.ensemble import HistGradientBoostingClassifier

from lgflight.perception.vision.camera_model import CameraModel
from lgflight.perception.vision.ground_contact import BEARING_TANGENTS, GroundContactEstimator
from lgflight.perception.vision.segmentation import (
    SEGMENTATION_SIZE,
    SemanticClass,
    compute_confusion_matrix,
    compute_segmentation_metrics,
)
from lgflight.sim.world import compute_clearance
from lgflight.tasks.corridor.config import Action, CorridorConfig, Reward, compute_next_setpoints
from lgflight.tasks.corridor.env import CorridorVectorEnv
from lgflight.tasks.corridor.randomization import CorridorRandomization
from lgflight.tasks.corridor.rendering.camera import DatasetGenerator, SimulatedCamera
from lgflight.tasks.corridor.rendering.textures import get_texture_bank
from lgflight.tasks.corridor.sensor_model import GroundContactSensorModel, RangeNoise
from lgflight.tasks.corridor.world import ROAD_DTYPE, generate_corridor_worlds
from lgflight.vehicle.config import CameraConfig

CAMERA = CameraModel(CameraConfig())
NO_RANDOMIZATION = dict.fromkeys(CorridorRandomization.model_fields, 0.0)


def render_labels(road, position, attitude=(0, 0, 0), camera=CAMERA):
    simulated_camera = SimulatedCamera(camera, SEGMENTATION_SIZE, SEGMENTATION_SIZE, held_out=False)
    poses = simulated_camera.compute_poses(np.array([position], float), np.array([attitude], float))
    return simulated_camera.render_labels(poses, np.array([road]))[0]


def make_road(*pillars):
    road = np.zeros(1, ROAD_DTYPE)[0]
    road["pillar_count"], road["pillars"][: len(pillars)] = len(pillars), pillars
    road["pillar_height"], road["wall_height"], road["road_half_widths"] = 4, 3, 3
    return road


def test_straight_flight_collides_in_at_least_80_percent_of_worlds():
    line_m = [np.array([east, 0, 1.5]) for east in np.arange(0, 115, 0.5)]
    worlds = generate_corridor_worlds(100, 3)
    collided = [
        any(compute_clearance(world.obstacles, point, 0, 1) < 0.4 for point in line_m)
        for world in worlds
    ]
    assert np.mean(collided) >= 0.8
    assert {int(world.road["pillar_count"]) for world in worlds} == {22}


def test_rendered_pillar_matches_pinhole_projection():
    labels = render_labels(make_road((10.5, 2)), (0, 0, 1.5))
    focal = 64 / np.tan(np.radians(40))
    rows, columns = np.nonzero(labels[:46] == SemanticClass.PILLAR)
    assert columns.min() == round(64 - focal * 2.5 / 10)
    assert columns.max() == round(64 - focal * 1.5 / 11) - 1
    assert rows.min() == round(48 - focal * 2.5 / 10)
    assert (labels[0, 64], labels[-1, 64], labels[48, 0]) == (
        SemanticClass.SKY,
        SemanticClass.ROAD,
        SemanticClass.WALL,
    )
    assert SemanticClass.GRASS in labels


@pytest.mark.parametrize("seed", range(10))
def test_pillar_labels_match_collision_geometry(seed):
    """Compare with sphere tracing of the obstacles, at any attitude including backwards."""
    rng, (world,) = np.random.default_rng(seed), generate_corridor_worlds(1, seed)
    position = np.array([rng.uniform(40, 80), 0, 1.5])
    attitude = np.array([*rng.normal(0, 0.3, 2), rng.uniform(-3, 3)])
    labels = render_labels(world.road, position, attitude)
    simulated_camera = SimulatedCamera(CAMERA, SEGMENTATION_SIZE, SEGMENTATION_SIZE, held_out=False)
    axes = simulated_camera.compute_poses(position[None], attitude[None])["axes"][0]
    for row, column in rng.integers((96, 128), size=(40, 2)):
        ray = axes @ (1, *-CAMERA.compute_normalized_grid(SEGMENTATION_SIZE)[row, column])
        point, ray = position.copy(), ray / np.linalg.norm(ray)
        while True:
            clearance = min(compute_clearance(world.obstacles, point, 0, 5), point[2])
            if clearance <= 1e-5 or point[2] >= 7:
                break
            point += clearance * ray
            if abs(point[0] - 60) > 200:
                break
        is_pillar = clearance <= 1e-5 and point[2] > 1e-3 and abs(point[1]) < 4.499
        assert (labels[row, column] == SemanticClass.PILLAR) == is_pillar


@pytest.mark.parametrize("attitude", [(0, 0, 0), (0.3, 0, 0), (-0.2, 0.2, 0.1), (0, -0.2, -0.1)])
@pytest.mark.parametrize("distortion", [(), (-0.1, 0.02, 0, 0)])
def test_ground_contacts_give_distance_at_any_attitude(attitude, distortion):
    lens = {"focal_px": (190, 190), "centre_px": (162, 118), "distortion": distortion}
    camera = CameraModel(CameraConfig(lens=lens))
    labels = render_labels(make_road((6.5, 1)), (0, 0, 1.5), attitude, camera)
    distances_m = GroundContactEstimator(camera)(labels, np.array(attitude, float), 1.5)
    assert distances_m[(BEARING_TANGENTS > 0.11) & (BEARING_TANGENTS < 0.22)] == pytest.approx(
        6, abs=0.35
    )
    at_wall = (BEARING_TANGENTS < -0.4) & (BEARING_TANGENTS > -0.6)
    assert (distances_m * BEARING_TANGENTS)[at_wall] == pytest.approx(-4.2, abs=0.35)
    assert (distances_m[np.abs(BEARING_TANGENTS) < 0.04] > 16).all()


def test_sensor_model_matches_estimator_on_true_labels(corridor_vehicle):
    env, camera = (
        CorridorVectorEnv(20, variation=NO_RANDOMIZATION),
        CameraModel(corridor_vehicle.camera),
    )
    env.reset(seed=0)
    for action in [Action.FASTER] * 6 + [Action.LEFT] * 2:
        env.step(np.full(20, action))
    no_noise = RangeNoise(**dict.fromkeys(RangeNoise.model_fields, 0))
    sim, sensor_model = env.batch_sim, GroundContactSensorModel(20, camera, no_noise)
    sensor_model.state["fov_scale"] = 1
    simulated_m = sensor_model(env.np_random, sim, np.zeros(20, bool))[..., 0] - 0.15
    poses = zip(sim.roads, sim.vehicle_states["position"], sim.compute_attitudes_rad(), strict=True)
    estimated_m = np.array(
        [
            GroundContactEstimator(camera)(render_labels(*pose, camera), pose[2], pose[1][2] - 0.05)
            for pose in poses
        ]
    )
    near = (simulated_m < 10) & np.isfinite(estimated_m)
    assert near.sum() > 500
    assert np.percentile(np.abs(estimated_m / simulated_m - 1)[near], 85) < 0.07


def test_pixel_color_does_not_predict_class():
    rng = np.random.default_rng(0)
    (images, labels), (test_images, test_labels) = (
        DatasetGenerator(CAMERA).generate_samples(rng, 300) for _ in range(2)
    )
    model = HistGradientBoostingClassifier(max_iter=20)
    model.fit(images.reshape(-1, 3)[::211], labels.ravel()[::211])
    accuracy = model.score(test_images.reshape(-1, 3)[::211], test_labels.ravel()[::211])
    assert accuracy < np.bincount(test_labels.ravel()).max() / test_labels.size + 0.05


def test_held_out_textures_differ_from_training_textures():
    training, held_out = (get_texture_bank(flag).reshape(-1, 64 * 64) for flag in (False, True))
    assert np.abs(np.corrcoef(training, held_out)[: len(training), len(training) :]).max() < 0.95


def test_actions_and_rewards_match_paper():
    actions = np.arange(5)
    setpoints = compute_next_setpoints(np.tile([4.0, 1.25], (5, 1)), actions)
    assert setpoints.tolist() == [[4, 0], [4, 1.25], [4, -1.25], [4, 1.25], [3.5, 1.25]]
    assert compute_next_setpoints(np.array([[0.5, 0.0]]), actions[4:]).tolist() == [[0.5, 0]]
    assert Reward()(setpoints, actions, actions == 2) == pytest.approx([6.4, 3.8, -75, 3.8, 2.8])
    assert CorridorConfig(fixed_speed_m_s=1.75).action_count == 3


def test_curriculum_increases_pillar_count():
    env, counts = CorridorVectorEnv(4, curriculum=[(1, 8), (11, 16)]), []
    for _ in range(3):
        env.reset()
        counts.append(env.batch_sim.roads["pillar_count"][0])
        env.step(np.zeros(4, int))
    assert counts == [1, 11, 22]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("sees", ["lanes", "labels", "pixels"])
def test_env_passes_gymnasium_checker(sees):
    env = gymnasium.make("lgflight/Corridor-v0", task={"sees": sees})
    check_env(env.unwrapped)
    with pytest.raises(ValueError, match="Discrete"):
        env.unwrapped.step(5)


def test_segmentation_metrics_give_pixel_accuracy_and_class_iou():
    expected, predicted = (
        np.array([0, 0, 1, 1, 4, 255], np.uint8),
        np.array([0, 1, 1, 1, 4, 0], np.uint8),
    )
    assert compute_segmentation_metrics(compute_confusion_matrix(expected, predicted)) == {
        "pixel_accuracy": 0.8,
        "overlap_sky": 0.5,
        "overlap_pillar": 0.6667,
        "overlap_road": 1.0,
    }
