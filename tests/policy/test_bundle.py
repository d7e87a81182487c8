import json
import zipfile

import numpy as np
import pytest

from lgflight.core.errors import LgflightError
from lgflight.policy.bundle import get_shipped_bundle_path, load_bundle

SHIPPED_PATH = get_shipped_bundle_path("navigate")


def write_bundle_with_manifest_changes(directory, **changes):
    path = directory / "changed.lgb"
    with zipfile.ZipFile(SHIPPED_PATH) as source, zipfile.ZipFile(path, "w") as destination:
        manifest = json.loads(source.read("manifest.json")) | changes
        destination.writestr("manifest.json", json.dumps(manifest))
        destination.writestr("weights.safetensors", source.read("weights.safetensors"))
    return path


def flip_bit(data, offset, bit):
    return data[:offset] + bytes([data[offset] ^ 1 << bit]) + data[offset + 1 :]


def test_saving_loaded_bundle_gives_identical_file(bundle, tmp_path):
    bundle.save(tmp_path / "policy.lgb")
    assert (tmp_path / "policy.lgb").read_bytes() == SHIPPED_PATH.read_bytes()
    assert load_bundle(tmp_path).manifest == bundle.manifest


def test_corruption_never_loads_as_different_policy(bundle, tmp_path):
    data, rng, path = SHIPPED_PATH.read_bytes(), np.random.default_rng(0), tmp_path / "corrupt.lgb"
    offsets = [*range(60), *range(len(data) - 150, len(data)), *rng.integers(len(data), size=50)]
    flipped = (flip_bit(data, offset, rng.integers(8)) for offset in offsets)
    rejected_count = 0
    for corrupt_data in (b"", data[:100], data[:-30], *flipped):
        path.write_bytes(corrupt_data)
        try:
            loaded = load_bundle(path)
        except LgflightError:
            rejected_count += 1
        else:
            assert loaded.manifest == bundle.manifest
            np.testing.assert_equal(loaded.actor.layers, bundle.actor.layers)
    assert rejected_count > 100


def test_newer_format_version_is_rejected(tmp_path):
    with pytest.raises(LgflightError, match="format 2 needs a newer"):
        load_bundle(write_bundle_with_manifest_changes(tmp_path, version=2))


def test_observation_layout_must_match_network_sizes(tmp_path):
    with pytest.raises(LgflightError, match="do not fit"):
        load_bundle(write_bundle_with_manifest_changes(tmp_path, observation=[["x", 3, 1.0]]))


def test_zip_bomb_is_rejected_before_decompression(tmp_path):
    with zipfile.ZipFile(tmp_path / "bomb.lgb", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("manifest.json", bytes(101_000_000))
    with pytest.raises(LgflightError, match="more than 100 MB"):
        load_bundle(tmp_path / "bomb.lgb")
