import numpy as np
import pytest

from lgflight.core.errors import LgflightError
from lgflight.core.files import find_config
from lgflight.vehicle.config import VelocityLimits, load_vehicle

X500_TOML = find_config("vehicle", "x500").read_text()


def load_vehicle_text(directory, text, encoding="utf-8"):
    path = directory / "vehicle.toml"
    path.write_bytes(text.encode(encoding))
    return load_vehicle(path)


def test_bom_crlf_and_key_case_are_ignored(tmp_path, vehicle):
    text = X500_TOML.replace("radius_m", "Radius_M").replace("[lidar]", "[LIDAR]")
    assert load_vehicle_text(tmp_path, text.replace("\n", "\r\n"), "utf-8-sig") == vehicle


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("radius_m", "raduis_m", "unknown key 'raduis_m'; did you mean 'radius_m'"),
        ("min_range_m", "min_range", "lidar: unknown key 'min_range'; did you mean 'min_range_m'"),
        ("radius_m = 0.4", "radius_m = nan", "radius_m: .*finite"),
        ("radius_m = 0.4", "radius_m = -1", "radius_m: .*greater than 0"),
        ("radius_m = 0.4", "radius_m = true", "radius_m: true or false is not a number"),
        ("radius_m = 0.4", "radius_m = 0,4", "not valid TOML.*line"),
        ("radius_m = 0.4", "", "radius_m: Field required"),
        ("[0.3, 0.3, 0.2]", "[0.3, 3, 0.2]", "would hide obstacles"),
        ("lowest_deg = -15.0", "lowest_deg = 20", "lowest_deg = 20 is above highest_deg = 15"),
        ("margin_m", "rings", r"belongs in \[lidar\]"),
        ("noise_m = 0.03", "blind_azimuths_deg = [[0, 360]]", "less than 360"),
        ("version = 1", "version = 2", "version"),
    ],
)
def test_invalid_setting_is_named_in_error(tmp_path, old, new, message):
    with pytest.raises(LgflightError, match=message):
        load_vehicle_text(tmp_path, X500_TOML.replace(old, new))


def test_oversized_file_is_rejected(tmp_path):
    with pytest.raises(LgflightError, match="limit of 1 MB"):
        load_vehicle_text(tmp_path, X500_TOML + "#" * 1_000_000)


def test_deeply_nested_file_is_rejected(tmp_path):
    with pytest.raises(LgflightError, match="not valid TOML"):
        load_vehicle_text(tmp_path, "a = " + "[" * 100_000)


def test_unknown_name_lists_shipped_vehicles():
    with pytest.raises(LgflightError, match="shipped: sih, sih-corridor, sih-track, x500"):
        load_vehicle("x600")


def test_clipping_preserves_horizontal_direction():
    clipped = VelocityLimits().clip(np.array([3.0, 4.0, -9.0, 9.0]))
    np.testing.assert_allclose(clipped, [1.2, 1.6, -1.5, 2])


@pytest.mark.parametrize("name", ["x500-vlp16", "x500-mid360", "x500-os0"])
def test_connection_settings_are_not_serialized(name):
    vehicle = load_vehicle(name)
    assert vehicle.link.url.startswith("serial://")
    assert vehicle.lidar.address not in vehicle.model_dump_json()
    assert "serial" not in vehicle.model_dump_json()
