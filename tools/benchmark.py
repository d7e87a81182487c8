"""Time the tick and decoding on one core.

python tools/benchmark.py [OUSTER.pcap...]
"""

import os
import struct
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lgflight.autopilot.mavlink.transport import MavlinkChannel, UdpPort
from lgflight.autopilot.px4.setpoints import SetpointStream
from lgflight.autopilot.px4.telemetry import Telemetry
from lgflight.core.enums import WorldType
from lgflight.core.records import TICK_S, Scan, State
from lgflight.policy.bundle import get_shipped_bundle_path, load_bundle
from lgflight.sensors.driver import ScanAssembler
from lgflight.sensors.io.pcap import read_datagrams
from lgflight.sensors.lidar.mid360 import Mid360ScanAssembler
from lgflight.sensors.lidar.ouster import OusterScanAssembler
from lgflight.sensors.lidar.vlp16 import Vlp16ScanAssembler
from lgflight.sim.single_vehicle import SingleVehicleSimulator
from lgflight.sim.world_generator import (
    OBSTACLE_COUNTS_BY_WORLD_TYPE,
    ObstacleCounts,
    generate_worlds,
)
from lgflight.sitl.vlp16_emulator import Vlp16Emulator
from lgflight.tasks.navigate.pilot import NavigatePilot
from lgflight.vehicle.config import Vehicle, load_vehicle

TICK_COUNT = 3000
SWEEP_COUNT = 300


def resample_scan(scan: Scan, count: int, rng: np.random.Generator) -> Scan:
    """Return the same scene with exactly `count` valid returns, in sweep order."""
    points_m = scan.points_m[np.sort(rng.integers(len(scan.points_m), size=count))]
    return replace(scan, points_m=np.ascontiguousarray(points_m))


def measure_tick_times_ms(
    vehicle: Vehicle, point_count: int, world_type: str
) -> tuple[list[float], float]:
    """Return the times from cloud to sent setpoint, and the fraction of overruled ticks."""
    bundle, rng = load_bundle(get_shipped_bundle_path("navigate")), np.random.default_rng(0)
    dense_lidar_vehicle = vehicle.model_copy(
        update={"lidar": vehicle.required_lidar.model_copy(update={"columns": 1800})}
    )
    sink = UdpPort("udpin://127.0.0.1:0")
    port = UdpPort(f"udpout://127.0.0.1:{sink.local_port}")
    telemetry = Telemetry()
    telemetry.system_id = 1
    times_ms: list[float] = []
    overruled_count = 0
    for world in generate_worlds(
        TICK_COUNT // 50, 1, OBSTACLE_COUNTS_BY_WORLD_TYPE[WorldType(world_type)]
    ):
        pilot, simulator = (
            NavigatePilot(bundle, vehicle),
            SingleVehicleSimulator(world, dense_lidar_vehicle, rng),
        )
        pilot.warm_up()
        pilot.begin(world.make_leg())
        stream = SetpointStream(MavlinkChannel(port, 1, 191), telemetry)
        for _ in range(300):
            state, scan = simulator.read_sensors()
            assert scan
            scan = resample_scan(scan, point_count, rng)
            start_time_s = time.perf_counter()
            decision = pilot.step(state.time_s, state, scan)
            stream.send(decision.command)
            elapsed_s = time.perf_counter() - start_time_s
            if decision.proposed is None or stream.ended:
                break
            times_ms.append(1000 * elapsed_s)
            overruled_count += decision.overruled
            simulator.step(decision.command)
        stream.end()
        if len(times_ms) >= TICK_COUNT:
            break
    return times_ms, overruled_count / len(times_ms)


def measure_decoding_times_ms(
    assembler: ScanAssembler, packets: Sequence[bytes]
) -> tuple[list[float], int]:
    """Return the time to decode each sweep, and the number of points in a sweep."""
    times_ms, point_count, start_time_s = [], 0, time.perf_counter()
    for packet in packets:
        if scan := assembler.add_packet(0.0, packet):
            times_ms.append(1000 * (time.perf_counter() - start_time_s))
            point_count, start_time_s = len(scan.points_m), time.perf_counter()
    return times_ms, point_count


def iter_packet_streams(vehicle: Vehicle) -> Iterator[tuple[str, ScanAssembler, list[bytes]]]:
    """Yield simulated VLP-16 and Mid-360 packets, then each Ouster capture in `sys.argv`."""
    (world,) = generate_worlds(1, 1, ObstacleCounts(fixed=(130, 130)))
    stream = Vlp16Emulator(vehicle.required_lidar, world.obstacles, np.random.default_rng(0))
    hovers = (
        State(n * TICK_S, world.episode_spec["start"], *np.zeros((2, 3)))
        for n in range(SWEEP_COUNT)
    )
    yield (
        "VLP-16",
        Vlp16ScanAssembler(),
        [p for state in hovers for p in stream.generate_packets(state, 0.0)],
    )
    livox = struct.Struct("<3xHH3xB17xQ1344x")
    yield (
        "Mid-360",
        Mid360ScanAssembler(),
        [livox.pack(4750, 96, 1, n * 480_000) for n in range(209 * SWEEP_COUNT)],
    )
    for path in map(Path, sys.argv[1:]):
        ouster = OusterScanAssembler(path.with_suffix(".json").read_text(), path)
        packets = [data for *_, data in read_datagrams(path) if len(data) == ouster.packet_bytes]
        yield path.stem, ouster, packets * SWEEP_COUNT


def main() -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    print("| Points | Worlds | Overruled | Median | 99th percentile |\n|---|---|---|---|---|")
    nominal_cases = [(30_000, world_type) for world_type in OBSTACLE_COUNTS_BY_WORLD_TYPE]
    for point_count, world_type in ((3000, "static"), *nominal_cases, (300_000, "static")):
        times_ms, overruled = measure_tick_times_ms(load_vehicle(), point_count, world_type)
        median, p99 = np.percentile(times_ms, (50, 99))
        print(
            f"| {point_count:,} | `{world_type}` | {overruled:.0%} "
            f"| {median:.2f} ms | {p99:.2f} ms |"
        )

    print("\n| Decoding | Points | Median | 99th percentile |\n|---|---|---|---|")
    for name, assembler, packets in iter_packet_streams(load_vehicle()):
        times_ms, point_count = measure_decoding_times_ms(assembler, packets)
        median, p99 = np.percentile(times_ms, (50, 99))
        print(f"| {name} | {point_count:,} | {median:.2f} ms | {p99:.2f} ms |")


if __name__ == "__main__":
    main()
