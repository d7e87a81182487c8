"""A kernel that is first compiled in flight would stall that tick for seconds."""

import gc
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from numba.core.registry import CPUDispatcher

from lgflight.core.records import STOP, SWEEP_WEDGE_COUNT, Hold, Scan
from lgflight.mission.geofence import Geofence
from lgflight.mission.plan import GeodeticOrigin, GeofenceZone
from lgflight.policy.bundle import get_shipped_bundle_path, load_bundle
from lgflight.sim.single_vehicle import SingleVehicleSimulator
from lgflight.sim.world_generator import OBSTACLE_COUNTS_BY_WORLD_TYPE, generate_worlds
from lgflight.tasks.navigate.pilot import NavigatePilot
from lgflight.vehicle.config import load_vehicle
from tests.support.helpers import make_cylinder, make_world


def get_compiled_signatures():
    kernels = [item for item in gc.get_objects() if type(item) is CPUDispatcher]
    return {
        (kernel.py_func.__name__, str(signature))
        for kernel in kernels
        for signature in kernel.signatures
    }


def add_sensor_artefacts(scan, rng):
    """Add what a real lidar gives: zero points, outliers, lost wedges and per-point times."""
    points_m = np.vstack((scan.points_m, np.zeros((9, 3)), rng.normal(0, 0.5, (2, 3))))
    received_mask = rng.random(SWEEP_WEDGE_COUNT) > 0.02
    elapsed_s = rng.random(len(points_m)) / 10
    return Scan.from_sweep(scan.time_s, points_m, received_mask, elapsed_s, 0.0)


def find_signatures_compiled_in_flight():
    vehicle, bundle = load_vehicle(), load_bundle(get_shipped_bundle_path("navigate"))
    origin = GeodeticOrigin(np.zeros(3), 0.0, 0.0, 0.0)
    geofence = Geofence([GeofenceZone(np.zeros((1, 2)), True, 17.0)], origin)
    worlds = [make_world(), make_world(make_cylinder(5, 1, 0.02))]
    for obstacle_counts in OBSTACLE_COUNTS_BY_WORLD_TYPE.values():
        worlds += generate_worlds(2, 0, obstacle_counts)
    simulators = [
        SingleVehicleSimulator(world, vehicle, np.random.default_rng(0)) for world in worlds
    ]
    for command in (Hold(0, 0, 3.5, 0), STOP, STOP):  # loads the simulator's own kernels
        simulators[0].read_sensors()
        simulators[0].step(command)
    NavigatePilot(bundle, vehicle).warm_up()

    warm_signatures, rng = get_compiled_signatures(), np.random.default_rng(0)
    for index, (world, simulator) in enumerate(zip(worlds, simulators, strict=True)):
        pilot = NavigatePilot(bundle, vehicle)
        pilot.begin(replace(world.make_leg(), geofence=geofence if index % 2 else None))
        for _ in range(150):
            state, scan = simulator.read_sensors()
            decision = pilot.step(
                state.time_s, state, add_sensor_artefacts(scan, rng) if index % 3 else scan
            )
            assert decision.error is None
            simulator.step(decision.command)
    return sorted(get_compiled_signatures() - warm_signatures)


def test_no_kernel_is_compiled_after_warm_up():
    # A new process, in which no other test has loaded a kernel.
    command = [sys.executable, "-m", "tests.control.test_warm_up"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert (result.stdout.strip(), result.stderr) == ("[]", "")


if __name__ == "__main__":
    print(find_signatures_compiled_in_flight())
