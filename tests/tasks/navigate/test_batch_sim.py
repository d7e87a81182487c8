import numpy as np

from lgflight.perception.range.preprocessing import ScanPreprocessor
from lgflight.sim.sensors.lidar import SimulatedLidar
from lgflight.sim.world_generator import ObstacleCounts
from lgflight.tasks.navigate.batch_sim import NavigateBatchSim
from lgflight.tasks.navigate.randomization import NO_RANDOMIZATION
from lgflight.vehicle.dynamics import model_state_to_state
from tests.support.helpers import make_state


def make_batch_sim(batch_size, vehicle, use_sectors):
    counts = [ObstacleCounts(fixed=(90, 90))]
    return NavigateBatchSim(batch_size, vehicle, counts, NO_RANDOMIZATION, use_sectors=use_sectors)


def process_full_scan(vehicle, obstacles, state, rng):
    scan = SimulatedLidar(vehicle.lidar, obstacles, rng).simulate_scan(state, 0.0)
    return ScanPreprocessor(vehicle.lidar)(scan, state)


def test_training_sectors_match_full_scan(vehicle):
    batch_size = 60
    batch_sim = make_batch_sim(batch_size, vehicle, use_sectors=True)
    rng = np.random.default_rng(0)
    commands = rng.uniform(-1.4, 1.4, (batch_size, 4))
    for tick in range(7):
        batch_sim.step(rng, commands, np.full(batch_size, tick == 0))
    expected_m = np.empty_like(batch_sim.sectors_m)
    for index, obstacles in enumerate(batch_sim.obstacles.reshape(batch_size, -1)):
        state = model_state_to_state(batch_sim.vehicle_states[index], 0.0)
        expected_m[index] = process_full_scan(vehicle, obstacles, state, rng).sectors_m
    assert (np.isnan(expected_m) == np.isnan(batch_sim.sectors_m)).mean() > 0.98
    errors_m = np.abs(expected_m - batch_sim.sectors_m)[expected_m < 4]
    assert np.nanmedian(errors_m) < 0.08


def test_training_planar_rays_match_full_scan(vehicle):
    batch_size = 40
    batch_sim = make_batch_sim(batch_size, vehicle, use_sectors=False)
    rng = np.random.default_rng(0)
    batch_sim.step(rng, np.zeros((batch_size, 4)), np.ones(batch_size, bool))
    errors_m = []
    for index, obstacles in enumerate(batch_sim.obstacles.reshape(batch_size, -1)):
        state = make_state(batch_sim.vehicle_states[index]["position"])
        planar_scan_m = process_full_scan(vehicle, obstacles, state, rng).planar_scan_m[0]
        expected_m = np.roll(planar_scan_m, 180)[::45]  # every 45 degrees, from east
        ranges_m = np.hypot(*batch_sim.points[index, ::16, :2].T)
        errors_m += (expected_m - ranges_m)[ranges_m < 7].tolist()
    assert np.percentile(np.abs(errors_m), 80) < 0.12
