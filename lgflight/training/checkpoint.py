"""Stores the whole state of a run in one safetensors file: raw arrays, and a JSON header."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from lgflight.core.array_types import Struct
from lgflight.core.errors import LgflightError
from lgflight.core.files import check_file, open_atomic_write
from lgflight.core.schema import Schema
from lgflight.training.run_config import RunConfig

CHECKPOINT_FILE_NAME = "checkpoint.safetensors"
MAX_CHECKPOINT_SIZE_MB = 100_000


class TrainingBudget(Schema):
    """A run ends at whichever limit it reaches first."""

    seconds: float | None
    steps: int | None


class CheckpointHeader(Schema):
    """The field names are the stored JSON keys."""

    version: Literal[1] = 1
    recipe: RunConfig
    budget: TrainingBudget
    spent_s: float  # elapsed wall time, summed over resumes
    steps: int
    counters: dict[str, Any]  # the trainer's counters and random-number generator states


def save_checkpoint(path: Path, header: CheckpointHeader, arrays: Mapping[str, Struct]) -> None:
    buffers = {key: _view_as_bytes(array) for key, array in arrays.items()}
    header_json = header.model_dump_json()
    metadata = {"header": header_json, "crc32": _compute_checksum(header_json, buffers)}
    with open_atomic_write(path) as temporary_path:
        save_file(buffers, temporary_path, metadata)


def read_checkpoint_header(path: Path) -> CheckpointHeader:
    check_file(path, MAX_CHECKPOINT_SIZE_MB)
    try:
        with safe_open(path, "numpy") as file:
            return CheckpointHeader.parse(json.loads(file.metadata()["header"]), path)
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise LgflightError(f"{path}: damaged checkpoint: {error}") from None


def restore_arrays(path: Path, arrays: Mapping[str, Struct]) -> None:
    """Overwrite `arrays` in place with the stored values.

    The file may hold further tensors, such as the unused PSAE tensors of a plain ABR run; those
    are only checksummed.
    """
    buffers = {key: _view_as_bytes(array) for key, array in arrays.items()}
    try:
        with safe_open(path, "numpy") as file:
            for key, buffer in buffers.items():
                buffer[:] = file.get_tensor(key)
            buffers |= {key: file.get_tensor(key) for key in file.keys() - buffers.keys()}
            metadata = file.metadata()
            if metadata["crc32"] != _compute_checksum(metadata["header"], buffers):
                raise ValueError("CRC-32 mismatch")
    except (SafetensorError, KeyError, ValueError) as error:
        raise LgflightError(f"{path}: damaged checkpoint: {error}") from None


def _view_as_bytes(array: Struct) -> Struct:
    """Return a flat uint8 view, since safetensors has no structured dtypes."""
    return np.reshape(array, -1, copy=False).view(np.uint8)


def _compute_checksum(header_json: str, buffers: Mapping[str, Struct]) -> str:
    checksum = zlib.crc32(header_json.encode())
    for key in sorted(buffers):
        checksum = zlib.crc32(buffers[key], checksum)
    return f"{checksum:08x}"
