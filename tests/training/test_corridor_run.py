import json

import numpy as np
import pytest
from PIL import Image
from safetensors import safe_open

from lgflight import api
from lgflight.core.errors import LgflightError
from lgflight.perception.vision.segmentation import PALETTE
from lgflight.tasks.corridor import segmentation_worker
from lgflight.tasks.corridor.dataset import read_dataset, write_dataset
from lgflight.training.checkpoint import CHECKPOINT_FILE_NAME
from lgflight.vehicle.config import load_vehicle
from tests.support.helpers import DATA_DIRECTORY

TINY_PRESET = """loop = { envs = 8, batch = 16, replay = 2048, warm_up_steps = 64 }
dqn.lifeguard.veto_risk = 1
"""

pytestmark = pytest.mark.usefixtures("short_validation", "short_segmenter_validation")


@pytest.fixture
def short_segmenter_validation(monkeypatch):
    monkeypatch.setattr(segmentation_worker, "_MAX_VALIDATION_IMAGE_COUNT", 4)


@pytest.fixture
def dataset_directory(tmp_path):
    write_dataset(tmp_path / "data", load_vehicle("x500-corridor"), 4, 3, 0, False, lambda _: None)
    return tmp_path / "data"


def write_preset(directory, text):
    (path := directory / "preset.toml").write_text(text)
    return path


def test_resumed_run_gives_same_policy_and_segmenter(tmp_path):
    preset_path = write_preset(tmp_path, TINY_PRESET + "segmenter.batch = 2")
    expected = api.train("corridor", tmp_path / "continuous", preset=preset_path, steps=160)
    api.train("corridor", tmp_path / "resumed", preset=preset_path, steps=104)
    resumed = api.train("corridor", tmp_path / "resumed", resume=True, steps=160)
    assert resumed.bundle.read_bytes() == expected.bundle.read_bytes()


def test_checkpoint_keeps_released_tensor_keys_and_sizes(tmp_path):
    released = json.loads((DATA_DIRECTORY / "release_v1/corridor_checkpoint.json").read_text())
    preset_path = write_preset(tmp_path, released["preset"])
    # The released run had 400 steps, which determine the sizes of the replay tensors.
    api.train("corridor", tmp_path / "run", preset=preset_path, steps=400)
    with safe_open(tmp_path / "run" / CHECKPOINT_FILE_NAME, "numpy") as file:
        sizes = {key: file.get_tensor(key).nbytes for key in file.offset_keys()}
    assert sizes == {
        key: int(size) for size, keys in released["keys_by_size"].items() for key in keys.split()
    }


def save_tiny_resnet(directory):
    from transformers import ResNetConfig, ResNetModel  # slow to import

    config = ResNetConfig(embedding_size=8, hidden_sizes=[8, 8, 16, 16], depths=[1] * 4)
    ResNetModel(config).half().save_pretrained(directory)  # many are published in float16


@pytest.mark.parametrize(
    ("base", "has_segmenter", "max_distance_fraction"),
    [("paper-pixels", False, 1), ("paper-fixed", True, 0.45)],
)
def test_paper_variant_trains_flyable_bundle(tmp_path, base, has_segmenter, max_distance_fraction):
    if has_segmenter:
        save_tiny_resnet(tmp_path / "resnet")
    overrides = f'base = "{base}"\nsegmenter.pretrained = "{tmp_path / "resnet"}"'
    preset_path = write_preset(tmp_path, TINY_PRESET + overrides)
    result = api.train("corridor", tmp_path / "run", preset=preset_path, steps=96)
    bundle = api.load_bundle(result.bundle)
    metrics = api.evaluate(bundle, episodes=1)
    assert (bundle.segmenter is not None) == has_segmenter
    assert (metrics["pixel_accuracy"] is not None) == has_segmenter
    assert 0 < metrics["distance_share"] < max_distance_fraction


def test_fine_tuning_on_images_updates_only_segmenter(tmp_path, dataset_directory):
    for path in (dataset_directory / "labels").iterdir():  # relabel the road as grass
        labels = np.array(Image.open(path))
        Image.fromarray(np.where(labels == 4, 2, labels).astype(np.uint8)).save(path)
    preset_path = write_preset(
        tmp_path, "segmenter.batch = 4\nfine_tuning = { rate_share = 1, rehearsal_share = 0 }"
    )
    options = {"origin": "shipped", "images": dataset_directory, "preset": preset_path}
    tuned = api.load_bundle(api.train("corridor", tmp_path / "run", steps=320, **options).bundle)
    shipped = api.load_bundle("corridor")
    images, labels = read_dataset(dataset_directory)
    assert (shipped.segmenter(images) == labels).mean() < 0.85
    assert (tuned.segmenter(images) == labels).mean() > 0.9
    assert np.array_equal(tuned.actor.layers[0][0], shipped.actor.layers[0][0])


def test_fine_tuning_on_images_with_another_vehicle_raises(tmp_path):
    options = {"origin": "shipped", "images": tmp_path / "data", "vehicle": "sih-corridor"}
    with pytest.raises(LgflightError, match="keeps the policy"):
        api.train("corridor", tmp_path / "run", **options)


def encode_with_reversed_palette(labels):
    image = Image.fromarray((4 - labels).astype(np.uint8))
    image.putpalette(PALETTE[::-1].tobytes())
    return image


def encode_with_unknown_palette(labels):
    image = Image.fromarray(labels)
    image.putpalette(bytes(range(15)))
    return image


@pytest.mark.parametrize(
    "encode",
    [
        Image.fromarray,
        encode_with_reversed_palette,
        encode_with_unknown_palette,
        lambda labels: Image.fromarray(labels).convert("RGBA"),
        lambda labels: Image.fromarray(labels.astype(np.uint16)),
        lambda labels: Image.fromarray(PALETTE[labels]),
    ],
    ids=["grey", "reversed palette", "unknown palette", "RGBA", "16-bit", "RGB"],
)
def test_every_label_encoding_reads_as_same_labels(dataset_directory, encode):
    _, expected = read_dataset(dataset_directory)
    paths = sorted((dataset_directory / "labels").iterdir())
    for path, labels in zip(paths, expected, strict=True):
        path.unlink()
        encode(labels).save(path.with_suffix(".PNG"))
    (dataset_directory / "labels").rename(dataset_directory / "Labels")
    (dataset_directory / "images" / "._00000-000.png").write_text("macOS metadata")
    assert np.array_equal(read_dataset(dataset_directory)[1], expected)


@pytest.mark.parametrize(
    ("corrupt", "expected_message"),
    [
        (lambda path: path.unlink(), "no file of its name in labels"),
        (lambda path: Image.new("L", (64, 48)).save(path), "not of the size"),
        (lambda path: Image.new("L", (128, 96), 7).save(path), "a class from 0 to 4"),
        (lambda path: Image.new("L", (128, 96), 255).save(path), "labels nothing"),
        (lambda path: Image.new("L", (128, 96)).save(path, "JPEG"), "JPEG blurs"),
        (lambda path: path.write_text("text"), "not an image"),
    ],
)
def test_invalid_label_file_error_names_file_and_cause(
    dataset_directory, corrupt, expected_message
):
    corrupt(dataset_directory / "labels" / "00001-001.png")
    with pytest.raises(LgflightError, match=f"00001-001.png: .*{expected_message}"):
        read_dataset(dataset_directory)
