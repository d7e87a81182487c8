import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from functools import partial

import numpy as np
import psutil
import pytest

from lgflight.core import process_pool
from lgflight.core.errors import LgflightError
from lgflight.evaluation.backends import BackendConfig, EpisodeRunner
from lgflight.evaluation.evaluate import evaluate_policy
from lgflight.sim.world_generator import ObstacleCounts, generate_worlds
from lgflight.tasks.corridor.dataset import read_dataset, write_dataset
from lgflight.tasks.corridor.world import generate_corridor_worlds
from lgflight.tasks.registry import get_task
from lgflight.tasks.track.episode import TrackEpisodeConfig, generate_track_worlds
from tests.support.sitl_harness import wait_until

INTERRUPTIBLE_SCRIPT = """
import pathlib, threading
from lgflight.core.process_pool import parallel_map_unordered
from lgflight.core.signals import capture_stop_signals

def touch_and_block(name):
    pathlib.Path(name).touch()
    threading.Event().wait(600)

print("started")
with capture_stop_signals() as stop_event:
    for _ in parallel_map_unordered(touch_and_block, "ab", 2):
        if stop_event.is_set():
            break
"""


def force_workers(monkeypatch):
    """Make `parallel_map` send all but its first two items to two workers."""
    monkeypatch.setattr(process_pool, "_MIN_PARALLEL_WORK_S", 0.0)
    monkeypatch.setattr(process_pool, "cpu_count", lambda: 2)


def test_results_from_workers_are_yielded_in_order(monkeypatch, tmp_path):
    fifo_path = tmp_path / "fifo"

    def get_item_and_pid(item):
        if item == 2:  # the first item in a worker completes after those that follow it
            os.close(os.open(fifo_path, os.O_RDONLY))
        if item == 29:
            os.close(os.open(fifo_path, os.O_WRONLY))
        return item, os.getpid()

    os.mkfifo(fifo_path)  # opening one end blocks until the other is opened
    force_workers(monkeypatch)
    results = process_pool.parallel_map(get_item_and_pid, range(30), lambda: None)
    items, pids = zip(*results, strict=True)
    assert items == tuple(range(30))
    assert [pid == os.getpid() for pid in pids] == [True] * 2 + [False] * 28


@pytest.mark.parametrize("case", ["navigate", "random", "track", "corridor"])
def test_episodes_do_not_depend_on_worker_count(request, monkeypatch, case):
    get_fixture = request.getfixturevalue
    if case == "track":
        worlds = generate_track_worlds(4, 0, TrackEpisodeConfig(duration_s=5))
        bundle, vehicle = get_fixture("track_bundle"), get_fixture("track_vehicle")
    elif case == "corridor":
        worlds = generate_corridor_worlds(4, 0)
        bundle, vehicle = get_fixture("corridor_bundle"), get_fixture("corridor_vehicle")
    else:
        worlds = generate_worlds(4, 0, ObstacleCounts())
        bundle, vehicle = get_fixture("bundle"), get_fixture("vehicle")
    for world in worlds:
        world.episode_spec["time_limit"] = 3.0

    def run_episodes(on_poll):
        task = get_task(bundle.manifest.task)
        policy = task.load_policy("random", vehicle) if case == "random" else bundle
        runner = EpisodeRunner(BackendConfig(), vehicle)
        episodes = list(evaluate_policy(worlds, policy, runner, on_poll=on_poll))
        return [episode.path for episode in episodes], task.evaluation.compute_metrics(episodes)

    force_workers(monkeypatch)
    assert run_episodes(on_poll=lambda: None) == run_episodes(on_poll=None)


def test_dataset_does_not_depend_on_worker_count(tmp_path, monkeypatch, corridor_vehicle):
    write_dataset(tmp_path / "serial", corridor_vehicle, 5, 2, 0, False, lambda _: None)
    force_workers(monkeypatch)
    write_dataset(tmp_path / "parallel", corridor_vehicle, 5, 2, 0, False, lambda _: None)
    np.testing.assert_equal(read_dataset(tmp_path / "serial"), read_dataset(tmp_path / "parallel"))


@pytest.mark.parametrize("is_killed", [False, True])
def test_worker_failure_raises_and_terminates_every_worker(is_killed):
    def block_or_fail(should_block):
        if should_block:
            threading.Event().wait(600)
        if is_killed:
            os.kill(os.getpid(), signal.SIGKILL)
        raise LgflightError("the cause")

    previous_children = set(multiprocessing.active_children())
    with pytest.raises(LgflightError, match="was killed" if is_killed else "the cause"):
        list(process_pool.parallel_map_unordered(block_or_fail, [True, False, True], 2))
    assert set(multiprocessing.active_children()) <= previous_children


def test_worker_exit_while_unpickling_raises_instead_of_hanging():
    class ExitOnUnpickle:
        def __reduce__(self):
            return os._exit, (1,)

    large_function = partial(print, ExitOnUnpickle(), bytes(10**6))
    with pytest.raises(LgflightError, match="was killed"):
        list(process_pool.parallel_map_unordered(large_function, [0], 1))


def test_daemon_process_starts_no_workers(monkeypatch):
    force_workers(monkeypatch)
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    pids = process_pool.parallel_map(lambda _: os.getpid(), range(9), lambda: None)
    assert set(pids) == {os.getpid()}


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_script_without_main_guard_runs_once_and_leaves_no_worker(tmp_path, stop_signal):
    (tmp_path / "script.py").write_text(INTERRUPTIBLE_SCRIPT)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [sys.executable, "-u", "script.py"]
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True, **pipes) as process:
        wait_until(lambda: len([*tmp_path.glob("[ab]")]) == 2, "both workers")
        workers = psutil.Process(process.pid).children()
        send_signal = os.kill if stop_signal == signal.SIGKILL else os.killpg
        send_signal(process.pid, stop_signal)
        stdout, stderr = process.communicate(timeout=90)
    assert stdout == b"started\n"
    assert b"Traceback" not in stderr
    wait_until(lambda: all(map(has_exited, workers)), "every worker to exit")
