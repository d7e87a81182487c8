"""File lookup, size-limited reading, atomic writing and directory locking."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, count
from pathlib import Path

from lgflight.core.errors import LgflightError

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
MEGABYTE = 1_000_000
_CONFIG_SUBDIRECTORIES = {"vehicle": "vehicles", "preset": "presets", "study": "studies"}


def check_file(path: Path, max_size_mb: int) -> None:
    """Raise unless `path` is a regular file of at most `max_size_mb`."""
    if not path.is_file():
        raise LgflightError(f"{path}: {'not a file' if path.exists() else 'no such file'}")
    if path.stat().st_size > max_size_mb * MEGABYTE:
        raise LgflightError(f"{path}: larger than the limit of {max_size_mb} MB")


def read_text(path: Path, max_size_mb: int) -> str:
    """Read a UTF-8 file, with or without a byte order mark."""
    check_file(path, max_size_mb)
    with _convert_decode_errors(path):
        return path.read_text(encoding="utf-8-sig")


def read_lines(path: Path, max_size_mb: int, max_line_length: int) -> Iterator[str]:
    """Yield the lines of a UTF-8 file, holding at most `max_line_length` characters in memory."""
    check_file(path, max_size_mb)
    with _convert_decode_errors(path), path.open(encoding="utf-8-sig") as file:
        lines = iter(partial(file.readline, max_line_length + 1), "")
        for line_number, line in enumerate(lines, 1):
            if len(line) > max_line_length:
                raise LgflightError(
                    f"{path}: line {line_number} is over the limit of "
                    f"{max_line_length:,} characters"
                )
            yield line


@contextmanager
def _convert_decode_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise LgflightError(f"{path}: not UTF-8 text; save it as UTF-8") from None


def find_config(
    config_type: str, name_or_path: str | Path, task: str = "", base_directory: Path = Path()
) -> Path:
    """Return the shipped config file of that name, or else the path from `base_directory`.

    `config_type` is "vehicle", "study" or "preset". Presets are shipped for each `task`.
    """
    directory = DATA_DIRECTORY / "configs" / _CONFIG_SUBDIRECTORIES[config_type] / task
    shipped_paths = {path.stem: path for path in directory.glob("*.toml")}
    path = shipped_paths.get(str(name_or_path).lower(), base_directory / name_or_path)
    if not path.exists():
        names = ", ".join(sorted(shipped_paths))
        raise LgflightError(f"{path}: no such file, and no such {config_type} (shipped: {names})")
    return path


def resolve_relative_path(referring_file: Path, path: str) -> Path:
    """Resolve a `path` written in `referring_file` against that file's directory, expanding `~`."""
    # Path.expanduser raises for an unknown user.
    return referring_file.parent / os.path.expanduser(path)  # noqa: PTH111


def require_empty_directory(
    directory: Path, remedy: str = "choose another output directory"
) -> None:
    """Raise unless `directory` is empty or does not exist."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise LgflightError(f"{directory}: already exists; {remedy}")


def make_unique_path(path: Path) -> Path:
    """Return the first of `path`, NAME-2, NAME-3 and so on that does not exist."""
    numbered_paths = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return next(candidate for candidate in chain([path], numbered_paths) if not candidate.exists())


@contextmanager
def open_atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, then rename it to `path`.

    A process that is killed leaves either the old file or the complete new one.
    """
    temporary_path = path.with_name(path.name + ".partial")
    try:
        yield temporary_path
        with temporary_path.open("rb") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and hold an exclusive lock on it, so that no other run trains there."""
    directory.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise LgflightError(f"{directory}: another run is training there") from None
        yield
    finally:
        os.close(descriptor)
