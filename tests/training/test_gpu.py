import numpy as np
import pytest
import torch

from lgflight import api
from lgflight.tasks.corridor.dataset import read_dataset, write_dataset

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA device")

SMALL_LOOP = "loop = { envs = 8, batch = 32, replay = 4096, warm_up_steps = 200 }\n"


def test_run_resumes_across_cpu_and_gpu(tmp_path):
    api.train("navigate", tmp_path, steps=20_000)
    gpu_result = api.train("navigate", tmp_path, steps=300_000, resume=True, device="cuda")
    cpu_result = api.train("navigate", tmp_path, steps=301_000, resume=True)
    assert min(gpu_result.scores["success"], cpu_result.scores["success"]) > 0.8


@pytest.mark.parametrize(
    ("task", "base_preset"),
    [
        ("navigate", "sac"),
        ("navigate", "linear"),
        ("navigate", "fork-tr"),
        ("navigate", "td3-abr"),
        ("track", "default"),
        ("corridor", "quick"),
        ("corridor", "paper-pixels"),
    ],
)
def test_resumed_gpu_run_updates_actor(tmp_path, task, base_preset):
    (preset := tmp_path / "small.toml").write_text(f'base = "{base_preset}"\n{SMALL_LOOP}')
    run_directory = tmp_path / "run"
    api.train(task, run_directory, preset=str(preset), steps=1000, device="cuda")
    initial_actor = api.load_bundle(run_directory).actor
    assert api.train(task, run_directory, resume=True, steps=2000, device="cuda").is_model_updated
    resumed_actor = api.load_bundle(run_directory).actor
    observation = np.full((1, resumed_actor.input_size), 0.5, np.float32)
    assert np.abs(resumed_actor(observation) - initial_actor(observation)).max() > 0


def test_segmenter_trains_on_gpu_by_default(tmp_path, corridor_vehicle):
    torch.cuda.reset_peak_memory_stats()
    initial_peak_bytes = torch.cuda.max_memory_allocated()
    api.train("corridor", tmp_path / "run", steps=100_000)
    assert torch.cuda.max_memory_allocated() > initial_peak_bytes
    result = api.train("corridor", tmp_path / "run", steps=300_000, resume=True)
    assert result.scores["pixel_accuracy"] > 0.85


def test_gpu_fine_tuning_preserves_shipped_segmenter_accuracy(tmp_path, corridor_vehicle):
    write_dataset(tmp_path / "data", corridor_vehicle, 8, 4, 0, False, lambda _: None)
    options = {"origin": "shipped", "images": tmp_path / "data", "steps": 800}
    bundle = api.load_bundle(api.train("corridor", tmp_path / "run", **options).bundle)
    images, labels = read_dataset(tmp_path / "data")
    assert (bundle.segmenter(images) == labels).mean() > 0.97
