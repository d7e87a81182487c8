import os
import signal

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lgflight import api
from lgflight.core.errors import LgflightError
from lgflight.evaluation.backends import BackendConfig, EpisodeRunner
from lgflight.evaluation.evaluate import evaluate_policy
from lgflight.policy.bundle import load_bundle
from lgflight.training.checkpoint import CHECKPOINT_FILE_NAME, read_checkpoint_header
from lgflight.training.prepare import prepare_run
from lgflight.training.session import TrainingSession
from lgflight.vehicle.config import load_vehicle
from tests.support.helpers import make_task_worlds, make_world, run_cli_json
from tests.support.paused_cli import signal_and_wait, start_paused_cli

ENV_COUNT = 8
SMALL_LOOP = f"[loop]\nenvs = {ENV_COUNT}\nbatch = 32\nreplay = 2048\nwarm_up_steps = 200\n"
SMALL_PRESET = f"{SMALL_LOOP}[td3]\nhidden = [16]\n"
LINEAR_LIFEGUARD = '[td3.lifeguard]\nkind = "linear"\n'


@pytest.fixture
def preset_path(tmp_path):
    (path := tmp_path / "small.toml").write_text(SMALL_PRESET)
    return path


def train_bundle_bytes(output_directory, task="navigate", **options):
    return api.train(task, output_directory, **options).bundle.read_bytes()


def get_input_weights(network):
    return network.layers[0][0]


@pytest.mark.parametrize("lifeguard_table", ["", LINEAR_LIFEGUARD], ids=["network", "linear"])
@pytest.mark.usefixtures("short_validation")
def test_resumed_run_gives_same_bundle(tmp_path, preset_path, lifeguard_table):
    preset_path.write_text(SMALL_PRESET + lifeguard_table)
    expected = train_bundle_bytes(tmp_path / "continuous", preset=preset_path, steps=2600, seed=1)
    directory = tmp_path / "resumed"
    train_bundle_bytes(directory, preset=preset_path, steps=100, seed=1)  # before any update
    train_bundle_bytes(directory, steps=2200, resume=True)  # after the replay buffer has wrapped
    assert train_bundle_bytes(directory, steps=2600, resume=True) == expected


@pytest.mark.usefixtures("short_validation")
def test_different_seeds_give_different_weights(tmp_path, preset_path):
    for seed in (1, 2):
        api.train("navigate", tmp_path / str(seed), preset=preset_path, steps=400, seed=seed)
    first, second = (get_input_weights(load_bundle(tmp_path / name).actor) for name in "12")
    assert (first != second).all()


@pytest.mark.usefixtures("short_validation")
def test_resumed_run_restores_abr_and_fork_state(tmp_path, preset_path):
    """Start from the shipped actor, since ABR needs successful episodes."""
    preset_path.write_text(
        f"{SMALL_LOOP}collisions_per_success = 2\n"
        "[td3.fork]\nweight = 1\ngoal_return = 50\n"
        "[fine_tuning]\nhead_start_updates = 0\n"
        '[backward]\nkind = "abr+"\nfit_after_steps = 1200\nstates = 600\n'
        "clusters = [5, 20]\ncluster_step = 5\n"
    )
    options = {"origin": "shipped", "preset": preset_path}
    api.train("navigate", tmp_path / "continuous", steps=2000, **options)
    api.train("navigate", tmp_path / "resumed", steps=800, **options)  # with one-shot clusters
    for steps in (1200, 1600, 2000):  # just before the PSAE fit, and twice after it
        api.train("navigate", tmp_path / "resumed", steps=steps, resume=True)
    expected = load_file(tmp_path / "continuous" / CHECKPOINT_FILE_NAME)
    np.testing.assert_equal(load_file(tmp_path / "resumed" / CHECKPOINT_FILE_NAME), expected)
    for key in ("stacks", "psae.count", "one_shot.count"):
        assert expected[f"backward.{key}"].any()


@pytest.mark.parametrize(
    ("signal_number", "expected_status", "is_saved"),
    [(signal.SIGINT, 130, True), (signal.SIGKILL, -signal.SIGKILL, False)],
    ids=["SIGINT", "SIGKILL"],
)
@pytest.mark.usefixtures("short_validation")
def test_run_resumed_after_signal_gives_same_bundle(
    tmp_path, preset_path, signal_number, expected_status, is_saved
):
    directory, iteration_count = tmp_path / "stopped", 60
    arguments = "train", "Navigate", "--preset", preset_path, "--steps", 800, "--out", directory
    step_path = "lgflight.training.session:TrainingSession.step"
    with start_paused_cli(step_path, iteration_count, *arguments) as process:
        signal_and_wait(process, signal_number)
    assert process.returncode == expected_status
    if is_saved:
        assert iteration_count * ENV_COUNT <= load_bundle(directory).manifest.steps <= 800

    expected = train_bundle_bytes(tmp_path / "continuous", preset=preset_path, steps=1000)
    assert train_bundle_bytes(directory, resume=True, steps=1000) == expected


@pytest.mark.usefixtures("short_validation")
def test_run_resumed_from_periodic_checkpoint_gives_same_bundle(tmp_path, preset_path, monkeypatch):
    expected = train_bundle_bytes(tmp_path / "continuous", preset=preset_path, steps=800)
    run = prepare_run(tmp_path / "crashed", task="navigate", preset=preset_path, steps=800)
    step_session = TrainingSession.step

    def step_or_crash(session):
        if session.steps >= 600:
            raise RuntimeError("simulated crash")
        step_session(session)

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="simulated crash"):
        patch.setattr(TrainingSession, "step", step_or_crash)
        # The first periodic save, at 30 s, is then the only one before the crash.
        patch.setattr(run, "_get_elapsed_s", lambda: run._session.steps * 30 / 400)
        run.train()
    assert read_checkpoint_header(tmp_path / "crashed" / CHECKPOINT_FILE_NAME).steps == 400
    assert train_bundle_bytes(tmp_path / "crashed", resume=True) == expected


@pytest.mark.parametrize("name", ["paper", "td3-abr", "td3-abr-plus", "fork-tr", "fork-abr-plus"])
@pytest.mark.usefixtures("short_validation")
def test_paper_preset_trains_flyable_bundle(tmp_path, name, vehicle):
    (preset_path := tmp_path / "small.toml").write_text(f'base = "{name}"\nloop.replay = 16_384')
    result = api.train("navigate", tmp_path / "run", preset=preset_path, steps=2500)
    bundle, runner = load_bundle(result.bundle), EpisodeRunner(BackendConfig(), vehicle)
    assert result.is_model_updated
    assert (bundle.actor.input_size, len(bundle.lifeguard.layers)) == (3 * 35, 1)
    world = make_world(time_limit_s=3)
    (episode,) = evaluate_policy([world], bundle, runner, use_safety_filter=False)
    assert all(decision.proposed is not None for decision in episode.decisions)


def test_short_navigate_run_learns_and_writes_curves(tmp_path):
    result = api.train("navigate", tmp_path / "run", steps=256_000)
    assert result.scores["success"] > 0.8  # flying straight scores 0.2
    tags = EventAccumulator(str(tmp_path / "run")).Reload().Tags()["scalars"]
    assert {"episode/success", "loss/critic", "loss/lifeguard", "validation/success"} <= set(tags)
    assert "--steps 256000 --seed 0" in load_bundle(result.bundle).manifest.command


@pytest.mark.slow
def test_short_track_run_learns_to_follow(tmp_path):
    (preset_path := tmp_path / "quick.toml").write_text("[loop]\nenvs = 128\nbatch = 256\n")
    scores = api.train("track", tmp_path / "run", preset=preset_path, steps=500_000).scores
    assert scores["success"] > 0.8
    assert scores["mean_error_px"] < 50


@pytest.mark.slow
def test_freshly_compiled_and_cached_kernels_train_same_bundle(tmp_path, preset_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    for name in ("fresh", "cached"):
        arguments = "--preset", preset_path, "--steps", 8000, "--out", tmp_path / name
        run_cli_json("train", "navigate", *arguments, env=environment)
    fresh, cached = ((tmp_path / name / "policy.lgb").read_bytes() for name in ("fresh", "cached"))
    assert fresh == cached


@pytest.mark.usefixtures("short_validation")
def test_simulator_thread_does_not_change_weights(tmp_path, preset_path):
    for thread_count in (1, 2):
        preset_path.write_text(SMALL_PRESET.replace("[td3]", f"threads = {thread_count}\n[td3]"))
        api.train("navigate", tmp_path / str(thread_count), preset=preset_path, steps=1600)
    np.testing.assert_equal(*(load_bundle(tmp_path / name).actor.to_tensors("") for name in "12"))


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_gpu_raises(tmp_path):
    with pytest.raises(LgflightError, match="finds no GPU"):
        api.train("navigate", tmp_path / "run", device="cuda")


@pytest.mark.parametrize(
    ("task", "option_name", "expected_message"),
    [
        ("track", "world", "--world is for navigate, not for track"),
        ("navigate", "images", "--images is for corridor, not for navigate"),
        ("gymnasium", "vehicle", "gymnasium takes no vehicle"),
    ],
)
def test_option_of_another_task_raises(tmp_path, task, option_name, expected_message):
    with pytest.raises(LgflightError, match=expected_message):
        api.train(task, tmp_path / "run", **{option_name: "x500"})


def test_divergence_raises(tmp_path, preset_path):
    preset_path.write_text(f"{SMALL_PRESET}[env.reward]\nroughness = 1e40\n")
    with pytest.raises(LgflightError, match="diverged"):
        api.train("navigate", tmp_path / "run", preset=preset_path, steps=4000)


@pytest.mark.usefixtures("short_validation")
def test_existing_run_is_never_overwritten(tmp_path, preset_path):
    directory = tmp_path / "run"
    expected = train_bundle_bytes(directory, preset=preset_path, steps=80)
    with pytest.raises(LgflightError, match="--steps is the total"):
        api.train("navigate", directory, steps=8, resume=True)
    with pytest.raises(LgflightError, match="already exists"):
        api.train("navigate", directory, preset=preset_path, steps=800)
    with pytest.raises(LgflightError, match="another --seed"):
        api.train("navigate", directory, seed=5, resume=True)
    with pytest.raises(LgflightError, match="is a run of navigate, not of track"):
        api.train("track", directory, resume=True)
    assert (directory / "policy.lgb").read_bytes() == expected


@pytest.mark.parametrize(
    "corrupt",
    [lambda data: data[:-99], lambda data: data[:-1] + b"?"],
    ids=["truncated", "one byte changed"],
)
@pytest.mark.usefixtures("short_validation")
def test_corrupt_checkpoint_raises(tmp_path, preset_path, corrupt):
    api.train("navigate", tmp_path / "run", preset=preset_path, steps=80)
    path = tmp_path / "run" / CHECKPOINT_FILE_NAME
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(LgflightError, match="damaged checkpoint"):
        api.train("navigate", tmp_path / "run", steps=160, resume=True)


@pytest.mark.slow
def test_fine_tuning_freezes_actor_during_critic_warm_up_and_keeps_success_rate(tmp_path, bundle):
    shipped_weights = get_input_weights(bundle.actor)
    result = api.train("navigate", tmp_path / "run", origin="shipped", steps=128 * 300)
    assert not result.is_model_updated
    assert np.array_equal(get_input_weights(load_bundle(result.bundle).actor), shipped_weights)

    result = api.train("navigate", tmp_path / "run", resume=True, steps=128 * 5000)
    tuned = load_bundle(result.bundle)
    assert (get_input_weights(tuned.actor) != shipped_weights).all()
    assert result.scores["success"] > 0.94
    assert "--from navigate.lgb" in tuned.manifest.command


@pytest.mark.usefixtures("short_validation")
def test_fine_tuning_starts_from_linear_lifeguard_weights(tmp_path, preset_path):
    preset_path.write_text(SMALL_PRESET + LINEAR_LIFEGUARD)
    api.train("navigate", tmp_path / "origin", preset=preset_path, steps=4000)
    api.train("navigate", tmp_path / "tuned", origin=tmp_path / "origin", steps=400)
    origin_weights, tuned_weights = (
        get_input_weights(load_bundle(tmp_path / name).lifeguard) for name in ("origin", "tuned")
    )
    np.testing.assert_allclose(tuned_weights, origin_weights, atol=0.5)
    assert np.abs(origin_weights).max() > 2


@pytest.mark.parametrize("task_table", ['kind = "paper"', "command_hz = 2"])
@pytest.mark.usefixtures("short_validation")
def test_resumed_sac_track_run_gives_same_flyable_bundle(tmp_path, preset_path, task_table):
    preset_path.write_text(SMALL_PRESET.replace("td3", "sac") + f"[env.task]\n{task_table}\n")
    expected = train_bundle_bytes(tmp_path / "continuous", "track", preset=preset_path, steps=1200)
    api.train("track", tmp_path / "resumed", preset=preset_path, steps=600)
    assert train_bundle_bytes(tmp_path / "resumed", "track", steps=1200, resume=True) == expected

    runner = EpisodeRunner(BackendConfig(), load_vehicle("x500-track"))
    worlds = make_task_worlds("track", 1, 0, minutes=0.1)
    (episode,) = evaluate_policy(worlds, load_bundle(tmp_path / "continuous"), runner)
    assert sum(decision.proposed is not None for decision in episode.decisions) > 50
