"""The configuration of a training run, its defaults and its validation."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import SerializationInfo, TypeAdapter, field_serializer, field_validator

from lgflight.core.enums import Backend
from lgflight.core.errors import LgflightError
from lgflight.core.schema import Schema
from lgflight.policy.bundle import Bundle, load_bundle
from lgflight.policy.mlp import NumbaMLP
from lgflight.tasks.preset import Preset
from lgflight.tasks.registry import get_training_spec, list_trainable_task_names
from lgflight.tasks.training_spec import TrainingOptions, TrainingSpec
from lgflight.training.preset import DEFAULT_PRESET, load_preset
from lgflight.vehicle.config import Vehicle, load_vehicle

PYTHON_PRESET_SOURCE = "(given in Python)"  # stored in checkpoints and bundles
_TASK_SPECIFIC_OPTION_NAMES = ("world", "level", "images")

_log = logging.getLogger(__name__)


class RunConfig(Schema):
    """With a step count, this determines the result of a run on the fast backend.

    It is stored in checkpoint headers, and hashed into study fingerprints.
    """

    preset: Preset
    vehicle: Vehicle
    seed: int
    preset_source: str  # a name or a file name, as the user gave it
    vehicle_source: str  # likewise
    origin: str | None = None  # the file name of the bundle that is being fine-tuned
    backend: Backend = Backend.FAST
    instances: int = 1  # of Gazebo
    world: str | None = None  # the path of a mesh, a scan or a scenario file
    level: float | None = None  # m: the flight altitude in a mesh or a scan
    images: str | None = None  # the directory of labelled images for the segmenter

    @field_validator("preset", mode="before")
    @classmethod
    def _parse_preset(cls, preset: Any) -> Any:
        if isinstance(preset, Preset):
            return preset
        return get_training_spec(str(preset["task"])).preset_type.model_validate(preset)

    @field_serializer("preset")
    def _dump_preset(self, preset: Preset, info: SerializationInfo) -> Any:
        """Dump the fields of the task's preset type, and none that a user's subclass adds."""
        adapter = TypeAdapter(self.spec.preset_type)
        return adapter.dump_python(preset, mode="json" if info.mode_is_json() else "python")

    @property
    def spec(self) -> TrainingSpec[Any]:
        return get_training_spec(self.preset.task)

    @property
    def is_policy_frozen(self) -> bool:
        """Whether only the segmenter is fine-tuned. One step is then one image."""
        return bool(self.origin and self.images)

    def make_options(self, gui: bool = False) -> TrainingOptions:
        return TrainingOptions(
            seed=self.seed,
            is_fine_tuning=bool(self.origin),
            backend=self.backend,
            instance_count=self.instances,
            gui=gui,
            world=Path(self.world) if self.world else None,
            level=self.level,
            images=Path(self.images) if self.images else None,
        )


def make_run_config(
    task: str,
    overrides: Mapping[str, Any],
    preset_source: str,
    vehicle_source: str | None,
    origin_path: Path | None,
    gui: bool = False,
) -> tuple[RunConfig, Bundle | None]:
    """Return the config of a new run, and the bundle at `origin_path` that it fine-tunes.

    `overrides` holds fields of RunConfig. The others come from that bundle, or are the defaults.
    """
    spec = get_training_spec(task)
    if vehicle_source and not spec.uses_vehicle:
        raise LgflightError(f"{task} takes no vehicle, but {vehicle_source!r} was given")
    origin = load_bundle(origin_path) if origin_path else None
    config = RunConfig(
        **{**_load_default_fields(spec, origin), **overrides},
        preset_source=preset_source,
        vehicle_source=Path(vehicle_source or spec.default_vehicle_name).name,
        origin=origin_path.resolve().name if origin_path else None,
    )
    check_backend(config, gui)
    _check_options_accepted(config)
    if origin:
        _check_networks_match(config, origin)
        if "preset" not in overrides and f"{PYTHON_PRESET_SOURCE} " in origin.manifest.command:
            _log.warning(
                "the policy was trained with custom Python classes in its preset; "
                "a bundle stores no code, so this run does not use them"
            )
    config.spec.check_options(config.preset, config.vehicle, config.make_options(gui), origin)
    return config, origin


def check_backend(config: RunConfig, gui: bool) -> None:
    spec = config.spec
    if config.backend not in spec.backends:
        raise LgflightError(
            f"{spec.name} trains on {' or '.join(spec.backends)}, not on {config.backend}"
        )
    if config.backend == Backend.FAST and (gui or config.instances != 1):
        raise LgflightError("--gui and --instances need --backend gazebo")


def describe_python_preset(preset: Preset) -> str:
    """Return the `preset_source` of a preset object: a marker, and each table of a custom class."""
    task_types = set(map(type, _iter_tables(get_training_spec(preset.task).preset_type())))
    custom_tables = (
        repr(table)
        for table in _iter_tables(preset)
        if type(table) not in task_types and not type(table).__module__.startswith("lgflight.")
    )
    return " ".join((PYTHON_PRESET_SOURCE, *custom_tables))


def _iter_tables(table: Schema) -> Iterator[Schema]:
    """Yield `table` and its nested tables, depth first."""
    yield table
    for _, value in table:
        if isinstance(value, Schema):
            yield from _iter_tables(value)


def _load_default_fields(spec: TrainingSpec[Any], origin: Bundle | None) -> dict[str, Any]:
    vehicle = load_vehicle(spec.default_vehicle_name)
    if origin is None:
        preset = load_preset(spec.name, DEFAULT_PRESET)
    else:
        spec.load_config(origin)  # raises if it is another task's
        preset = spec.preset_type.parse(origin.manifest.preset, "the policy's preset")
        if domain := origin.manifest.trained_for:
            vehicle = domain.vehicle
    return {"seed": 0, "preset": preset, "vehicle": vehicle}


def _check_options_accepted(config: RunConfig) -> None:
    for name in _TASK_SPECIFIC_OPTION_NAMES:
        if getattr(config, name) and name not in config.spec.option_names:
            specs = map(get_training_spec, list_trainable_task_names())
            owners = " and ".join(spec.name for spec in specs if name in spec.option_names)
            raise LgflightError(f"--{name} is for {owners}, not for {config.spec.name}")


def _check_networks_match(config: RunConfig, origin: Bundle) -> None:
    """Raise unless the weights of `origin` fit the networks that the preset describes."""
    preset, settings = config.preset, config.preset.learner_settings
    lifeguard_widths = settings.lifeguard.hidden if settings.lifeguard.kind == "network" else ()
    matches_by_key = {
        "env.task": config.spec.load_config(origin) == preset.env.task,
        f"{preset.learner}.hidden": (
            not isinstance(origin.actor, NumbaMLP)
            or _get_hidden_widths(origin.actor) == settings.hidden
        ),
        f"{preset.learner}.layer_norm": origin.manifest.layer_norm == settings.layer_norm,
        f"{preset.learner}.lifeguard": _get_hidden_widths(origin.lifeguard) == lifeguard_widths,
    }
    for key, is_match in matches_by_key.items():
        if not is_match:
            raise LgflightError(f"the policy to fine-tune was trained with another {key}")


def _get_hidden_widths(network: NumbaMLP) -> tuple[int, ...]:
    return tuple(len(bias) for _, bias in network.layers[:-1])
