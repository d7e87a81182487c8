"""The policy archive: a zip of `manifest.json`, `weights.safetensors` and any ONNX models."""

import json
import zipfile
import zlib
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from lgflight.core.array_types import Floats, VectorLayout
from lgflight.core.errors import LgflightError
from lgflight.core.files import DATA_DIRECTORY, MEGABYTE, check_file, open_atomic_write
from lgflight.core.schema import Positive, PositiveFraction, Schema
from lgflight.policy.mlp import NumbaMLP
from lgflight.policy.onnx_network import OnnxNetwork
from lgflight.vehicle.config import Vehicle

FORMAT_VERSION = 1
BUNDLE_FILE_NAME = "policy.lgb"
MAX_BUNDLE_SIZE_MB = 100
_MANIFEST_MEMBER = "manifest.json"
_WEIGHTS_MEMBER = "weights.safetensors"
_ACTOR_MEMBER = "actor.onnx"
_SEGMENTER_MEMBER = "segmenter.onnx"
# What the zip, JSON and safetensors readers raise for a corrupt file.
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    SafetensorError,
    EOFError,
    KeyError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)

ValueRange = tuple[float, float]  # minimum and maximum
Actor = NumbaMLP | OnnxNetwork


class TrainingDomain(Schema):
    """The training vehicle, and the ranges that domain randomization gave its dynamics."""

    vehicle: Vehicle
    delay_s: ValueRange
    rise_time_s: ValueRange
    stopping_distance_m: ValueRange


class Manifest(Schema):
    """The contents of `manifest.json`. The field names are its keys."""

    version: Literal[1] = 1
    task: str
    task_settings: dict[str, Any]  # the task's config, which includes the action limits
    observation: VectorLayout
    layer_norm: bool  # in both the actor and LifeGuard
    rate_hz: Positive | None  # the control rate; None for a third-party Gymnasium environment
    veto_risk: PositiveFraction  # LifeGuard rejects an action whose collision risk exceeds this
    # With the safety filter, the maximum deviation from the flight level that the policy may cause.
    stray_m: Positive = 0.3
    trained_for: TrainingDomain | None  # None for a third-party Gymnasium environment
    seed: int
    steps: int  # environment steps of training
    command: str  # the command line that reproduces this policy
    preset: dict[str, Any]
    scores: dict[str, float]


@dataclass(frozen=True, slots=True)
class Bundle:
    """A policy archive in memory: the manifest and the networks."""

    is_stateless: ClassVar[bool] = True  # `act` keeps no state; not inherited by subclasses

    manifest: Manifest
    actor: Actor
    lifeguard: NumbaMLP  # the collision classifier: an observation and an action to a logit
    segmenter: OnnxNetwork | None = field(default=None, kw_only=True)

    @property
    def training_domain(self) -> TrainingDomain:
        if self.manifest.trained_for is None:
            raise LgflightError("the policy was not trained for a vehicle")
        return self.manifest.trained_for

    def act(self, observations: Floats) -> Floats:
        """Map (B, size) observations to (B, A) actions in [-1, 1]."""
        return np.tanh(self.actor(observations))

    def predict_risk(self, observation: Floats, actions: Floats) -> Floats:
        """Return the (B,) probabilities of a collision soon after each of (B, A) actions."""
        inputs = np.empty((len(actions), self.lifeguard.input_size), np.float32)
        inputs[:, : len(observation)] = observation
        inputs[:, len(observation) :] = actions
        return (1 + np.tanh(self.lifeguard(inputs)[:, 0] / 2)) / 2  # a sigmoid without overflow

    def save(self, path: Path) -> None:
        with open_atomic_write(path) as temporary_path:
            temporary_path.write_bytes(self.to_bytes())

    def to_bytes(self) -> bytes:
        weights = self.lifeguard.to_tensors("lifeguard")
        if isinstance(self.actor, NumbaMLP):
            weights |= self.actor.to_tensors("actor")
        members = {
            _MANIFEST_MEMBER: self.manifest.model_dump_json(indent=1).encode(),
            _WEIGHTS_MEMBER: safetensors.numpy.save(weights),
        }
        for name, network in ((_ACTOR_MEMBER, self.actor), (_SEGMENTER_MEMBER, self.segmenter)):
            if isinstance(network, OnnxNetwork):
                members[name] = network.model
        buffer = BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, data in members.items():
                # A default ZipInfo has a fixed date, so equal policies give identical files.
                archive.writestr(zipfile.ZipInfo(name), data)
        return buffer.getvalue()


def get_shipped_bundle_path(task: str) -> Path:
    return DATA_DIRECTORY / "policies" / f"{task}.lgb"


def resolve_bundle_path(name: str | Path, task: str, base_directory: Path = Path()) -> Path:
    """Return the task's shipped bundle if `name` is "shipped"; otherwise resolve it as a path."""
    return get_shipped_bundle_path(task) if str(name) == "shipped" else base_directory / name


def load_bundle(path: Path) -> Bundle:
    """Read a bundle file, or the one in a training run's directory."""
    path = path / BUNDLE_FILE_NAME if path.is_dir() else path
    check_file(path, MAX_BUNDLE_SIZE_MB)
    return parse_bundle(path.read_bytes(), path)


def parse_bundle(data: bytes, path: Path) -> Bundle:
    """Parse and validate a bundle. `path` names the data's origin in error messages."""
    try:
        with zipfile.ZipFile(BytesIO(data)) as archive:
            uncompressed_size = sum(member.file_size for member in archive.infolist())
            if uncompressed_size > MAX_BUNDLE_SIZE_MB * MEGABYTE:
                raise ValueError(f"it decompresses to more than {MAX_BUNDLE_SIZE_MB} MB")
            manifest_json = json.loads(archive.read(_MANIFEST_MEMBER))
            if (version := manifest_json["version"]) > FORMAT_VERSION:
                raise LgflightError(f"{path}: bundle format {version} needs a newer lgflight")
            weights = safetensors.numpy.load(archive.read(_WEIGHTS_MEMBER))
            onnx_members = {_ACTOR_MEMBER, _SEGMENTER_MEMBER} & {*archive.namelist()}
            onnx_networks = {name: OnnxNetwork(archive.read(name)) for name in onnx_members}
        layer_norm = bool(manifest_json["layer_norm"])
        onnx_actor = onnx_networks.get(_ACTOR_MEMBER)
        actor = onnx_actor or NumbaMLP.from_tensors("actor", weights, layer_norm)
        lifeguard = NumbaMLP.from_tensors("lifeguard", weights, layer_norm)
    except _CORRUPTION_ERRORS as error:
        raise LgflightError(f"{path}: damaged, or not a policy bundle: {error}") from None

    manifest = Manifest.parse(manifest_json, path)
    observation_size = sum(count for _, count, _ in manifest.observation)
    if (
        actor.input_size != observation_size
        or lifeguard.input_size != observation_size + actor.output_size
        or lifeguard.output_size != 1
    ):
        raise LgflightError(
            f"{path}: damaged: its networks do not fit its observation size of {observation_size}"
        )
    return Bundle(manifest, actor, lifeguard, segmenter=onnx_networks.get(_SEGMENTER_MEMBER))
