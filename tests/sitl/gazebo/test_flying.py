"""Flights on PX4 in Gazebo."""

import os
import signal
import subprocess
import sys
import time

import gymnasium
import numpy as np
import psutil
import pytest

from lgflight.autopilot.px4 import adapter
from lgflight.core.enums import Backend
from lgflight.core.records import TICK_S, Hold
from lgflight.core.transforms import euler_to_matrix
from lgflight.evaluation.backends import BackendConfig, EpisodeRunner, run_fast_episode
from lgflight.policy.bundle import load_bundle
from lgflight.runtime.synchronizer import SensorSynchronizer
from lgflight.sim.episode import Episode
from lgflight.sim.world import Outcome, compute_clearance
from lgflight.sitl.gazebo.launch import start_gazebo
from lgflight.sitl.gazebo.session import start_gazebo_session
from lgflight.tasks.navigate.pilot import NavigatePilot
from tests.support.helpers import (
    make_box,
    make_constant_policy,
    make_cylinder,
    make_world,
    requires_gazebo,
    run_cli,
    run_cli_json,
)

pytestmark = requires_gazebo

ENV_ID = "lgflight.sitl:lgflight/NavigateGazebo-v0"
SITE_SDF = """<sdf version="1.9"><world name="yard">
<model name="ground"><static>true</static><link name="l">
  <collision name="c"><geometry><plane><size>99 99</size></plane></geometry></collision>
</link></model>
<model name="silo"><static>true</static><pose>25 -10 4 0 0 0</pose><link name="l">
  <collision name="c"><geometry><box><size>1 1 8</size></box></geometry></collision>
  <visual name="v"><geometry><box><size>1 1 8</size></box></geometry></visual>
</link></model></world></sdf>"""


def find_child_processes(name, parent=None):
    children = psutil.Process(parent).children(recursive=True)
    return [child for child in children if child.name().startswith(name)]


def test_lidar_and_camera_match_scored_world(vehicle):
    mount = {"position_m": (0.1, 0.05, 0.1), "roll_pitch_yaw_deg": (0, 5, 90)}
    vehicle = vehicle.model_copy(update={"lidar": vehicle.lidar.model_copy(update=mount)})
    world = make_world(
        make_box([4, -3, 3], [1, 3, 6], yaw_deg=30),
        {"shape": "sphere", "center": [-3, 0, 3.5], "radius": 1},
        make_cylinder(3, 1, 0.4, velocity=[0, 1.5, 0], turn_after_s=1.0),
    )

    async def collect_samples(session):
        autopilot, backend, episode = (
            session.autopilot,
            session.backend,
            Episode(world, vehicle.radius_m),
        )
        await session.move_to_start(world)
        backend.load_episode(episode, 0, autopilot.states.latest)
        backend.start_episode()
        synchronizer = SensorSynchronizer(autopilot, backend, vehicle)
        hold, samples = Hold.from_state(autopilot.states.latest), []
        while len(episode.path) < 25:
            state, _, scan, _ = await synchronizer.wait_for_snapshot()
            session.commander.send_command(hold)
            if scan:
                assert state.time_s - scan.time_s < vehicle.delay_s + 0.02
                samples.append((episode.path[-1], scan, backend.frame))
        return samples

    with start_gazebo_session(vehicle, 5.0) as session:
        session.backend.subscribe_to_camera()
        samples = session.run(collect_samples(session))

    np.testing.assert_allclose(
        [point[0] for point, *_ in samples], np.arange(25) * TICK_S, atol=1e-3
    )
    for (time_s, *position_m), scan, _ in samples:
        body_m = (
            scan.get_valid_points() @ vehicle.lidar.compute_sensor_to_body_rotation().T
            + mount["position_m"]
        )
        body_m = body_m[np.linalg.norm(body_m, axis=1) < 6]
        # The estimator's heading has an error of several degrees.
        errors_m = min(
            (
                [compute_clearance(world.obstacles, point, time_s, 1.0) for point in points]
                for yaw in np.radians(np.arange(-9, 10))
                for points in [body_m[::5] @ euler_to_matrix(0.0, 0.0, yaw).T + position_m]
            ),
            key=sum,
        )
        assert len(errors_m) > 200
        assert np.percentile(errors_m, 99) < 0.12, time_s

    pixels = samples[0][2].pixels.astype(int)
    rows, columns = np.nonzero(pixels[..., 0] > pixels[..., 2] + 40)  # dynamic obstacles are orange
    assert pixels.shape == (240, 320, 3)
    assert (np.ptp(rows), 40 < columns.mean() < 150) == (239, True)  # upright, and to the left


def test_consecutive_episodes_survive_collision_and_px4_crash(bundle, vehicle, monkeypatch, caplog):
    monkeypatch.setattr(adapter, "_LOCKSTEP_STALL_TIMEOUT_S", 5.0)
    wall, slalom = (
        make_world(make_box([6, 0, 4], [1, 40, 8])),
        make_world(make_cylinder(5, 0.5, 0.6), yaw_deg=90),
    )
    forward_policy = make_constant_policy(bundle, (1, 0, 0, 0))
    processes_to_kill = []

    def kill_in_mid_flight(status):
        if processes_to_kill and status.decision and status.state.speed_m_s > 1:
            processes_to_kill.pop().kill()

    with EpisodeRunner(BackendConfig(Backend.GAZEBO), vehicle, kill_in_mid_flight) as runner:
        crash = runner.run_episode(
            wall, lambda: NavigatePilot(forward_policy, vehicle, use_safety_filter=False), 0
        )
        (px4,) = find_child_processes("px4")
        second = runner.run_episode(slalom, lambda: NavigatePilot(bundle, vehicle), 0)
        processes_to_kill.append(px4)
        third = runner.run_episode(slalom, lambda: NavigatePilot(bundle, vehicle), 0)
    assert [episode.outcome for episode in (crash, second, third)] == [
        Outcome.COLLISION,
        *[Outcome.SUCCESS] * 2,
    ]
    expected = run_fast_episode(
        wall, NavigatePilot(forward_policy, vehicle, use_safety_filter=False), 0
    )
    assert crash.end_time_s == pytest.approx(expected.end_time_s, abs=0.2)
    assert caplog.text.count("again in a new simulator") == 1
    assert (
        not find_child_processes("px4") + find_child_processes("gz") + find_child_processes("ruby")
    )


def test_sdf_world_is_solid(tmp_path, bundle):
    (tmp_path / "site.sdf").write_text(SITE_SDF)
    make_constant_policy(bundle, (1, 0, 0, 0)).save(tmp_path / "forward.lgb")
    leg = "--world", tmp_path / "site.sdf", "--start", "20,-10,3", "--goal", "31,-10,3"
    arguments = "eval", "navigate", "--backend", "gazebo", *leg
    assert run_cli_json(*arguments)[0]["success"] == 1
    assert (
        run_cli_json(*arguments, "--no-guard", "--policy", tmp_path / "forward.lgb")[0]["collision"]
        == 1
    )


def test_unloadable_sdf_world_reports_cause(tmp_path):
    missing = "<include><uri>model://no_such_barn</uri></include></world>"
    (tmp_path / "site.sdf").write_text(SITE_SDF.replace("</world>", missing))
    leg = "--world", tmp_path / "site.sdf", "--start", "0,0,3", "--goal", "9,0,3"
    (line,) = run_cli("eval", "navigate", "--backend", "gazebo", *leg).stderr.splitlines()
    assert "no_such_barn" in line


def test_running_simulator_can_be_joined_twice(vehicle):
    with start_gazebo(vehicle, 4.0) as gazebo:
        partition = find_child_processes("sh")[0].environ()["GZ_PARTITION"]
        arguments = "eval", "navigate", "--backend", "gazebo", "--connect", gazebo.url
        other_partition = run_cli(*arguments, env=os.environ | {"GZ_PARTITION": f"{partition}-not"})
        assert "found no running Gazebo" in other_partition.stderr
        for _ in range(2):
            environment = os.environ | {"GZ_PARTITION": partition}
            assert run_cli_json(*arguments, "--episodes", 1, env=environment)[0]["success"] == 1


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_lgflight(tmp_path, stop_signal):
    command = [sys.executable, "-m", "lgflight", "eval", "navigate", "--backend", "gazebo"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=environment) as process:
        assert b"flown" in process.stderr.readline()
        processes = find_child_processes("", process.pid)
        assert {"px4", "sh"} < {child.name() for child in processes}
        process.send_signal(stop_signal)
    _, alive = psutil.wait_procs(processes, timeout=15)
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []


def test_instances_wait_for_learner_and_stall_truncates_one_episode(bundle, monkeypatch):
    monkeypatch.setattr(adapter, "_LOCKSTEP_STALL_TIMEOUT_S", 5.0)
    envs = gymnasium.make_vec(ENV_ID, 2, clutter={"fixed": (10, 10)})
    observations, _ = envs.reset(seed=1)
    episode_ends = []
    for step in range(60):
        before_m = envs.batch_sim.estimates["position"].copy()
        if step == 4:
            time.sleep(6)  # longer than the simulator may be silent
        if step == 6:
            max(
                find_child_processes("gz") + find_child_processes("ruby"),
                key=lambda child: child.memory_info().rss,
            ).suspend()
        observations, _, terminated, truncated, info = envs.step(bundle.act(observations))
        if step == 4:
            moved_m = np.linalg.norm(envs.batch_sim.estimates["position"] - before_m, axis=1)
            assert ((moved_m > 0.25) & (moved_m < 1.3)).all()
        for index in np.flatnonzero(terminated | truncated):
            episode_ends.append((info["simulator_lost"][index], info["is_success"][index]))
    envs.close()
    assert episode_ends[0] == (True, False)
    assert episode_ends[1:] == [(False, True)] * (len(episode_ends) - 1)
    assert len(episode_ends) >= 3
    assert not find_child_processes("px4")


def test_training_from_scratch_can_be_resumed(tmp_path):
    (tmp_path / "quick.toml").write_text("[loop]\nwarm_up_steps = 20\n")
    arguments = "train", "navigate", "--out", tmp_path / "run"
    run_cli_json(
        *arguments, "--backend", "gazebo", "--preset", tmp_path / "quick.toml", "--steps", 40
    )
    first = load_bundle(tmp_path / "run")
    assert run_cli_json(*arguments, "--resume", "--steps", 60)[0]["steps"] == 60
    assert (load_bundle(tmp_path / "run").actor.layers[0][0] != first.actor.layers[0][0]).any()
    assert first.manifest.trained_for.delay_s == (0.1, 0.1)  # the only delay it trained with
    assert "--backend gazebo" in first.manifest.command
