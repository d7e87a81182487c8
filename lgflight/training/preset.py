"""Loads preset files, each of which overrides the settings of a base preset."""

from pathlib import Path
from typing import Any

from lgflight.core.errors import LgflightError
from lgflight.core.files import DATA_DIRECTORY, find_config
from lgflight.core.schema import normalize_key, read_toml
from lgflight.tasks.navigate.training import NavigatePreset
from lgflight.tasks.preset import Preset
from lgflight.tasks.registry import get_training_spec

# Users import NavigatePreset from here; see docs/extending.md.
__all__ = ["DEFAULT_PRESET", "NavigatePreset", "load_preset"]

DEFAULT_PRESET = "default"
_MAX_BASE_DEPTH = 10


def load_preset(task: str, name_or_path: str | Path, base_directory: Path = Path()) -> Preset:
    """Load a shipped preset by name, or a file relative to `base_directory`.

    The file overrides the preset named by its key `base`, or else the task's default preset.
    """
    return _load_with_bases(task, name_or_path, base_directory, _MAX_BASE_DEPTH)


def _load_default_preset(task: str) -> Preset:
    preset_type: type[Preset] = get_training_spec(task).preset_type
    path = DATA_DIRECTORY / "configs" / "presets" / task / f"{DEFAULT_PRESET}.toml"
    return preset_type.from_toml(path) if path.exists() else preset_type()


def _load_with_bases(
    task: str, name_or_path: str | Path, base_directory: Path, remaining_depth: int
) -> Preset:
    if str(name_or_path).lower() == DEFAULT_PRESET:
        return _load_default_preset(task)
    path = find_config("preset", name_or_path, task, base_directory)
    overrides = read_toml(path)
    base_key = next((key for key in overrides if normalize_key(key) == "base"), "base")
    base_name = overrides.pop(base_key, DEFAULT_PRESET)
    if not isinstance(base_name, str):
        raise LgflightError(f"{path}: base must be a preset's name or file, not {base_name!r}")
    if not remaining_depth:
        raise LgflightError(
            f"{path}: base = {base_name!r} forms a cycle or exceeds the maximum inheritance depth "
            f"of {_MAX_BASE_DEPTH}"
        )
    base = _load_with_bases(task, base_name, path.parent, remaining_depth - 1)
    preset = base.parse(_merge_tables(base.model_dump(), overrides), path)
    if inactive := preset.inactive_learner:
        if inactive in map(normalize_key, overrides):
            raise LgflightError(
                f'{path}: [{inactive}] has no effect without learner = "{inactive}"'
            )
        if getattr(preset, inactive) != getattr(_load_default_preset(task), inactive):
            raise LgflightError(
                f'{path}: its base\'s [{inactive}] would be lost with learner = "{preset.learner}"'
            )
    return preset


def _merge_tables(base: Any, overrides: Any) -> Any:
    """Merge recursively. Overriding keys keep their case, so that `Schema` detects duplicates."""
    if not (isinstance(base, dict) and isinstance(overrides, dict)):
        return overrides
    overridden_keys = set(map(normalize_key, overrides))
    base_values = {normalize_key(key): value for key, value in base.items()}
    merged = {key: base[key] for key in base if normalize_key(key) not in overridden_keys}
    for key, value in overrides.items():
        merged[key] = _merge_tables(base_values.get(normalize_key(key)), value)
    return merged
