"""Errors that a user can correct."""

from collections.abc import Iterator
from contextlib import contextmanager


class LgflightError(Exception):
    """An error whose message is one line that names the cause."""


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a failed import of an optional dependency into an error that names its `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise LgflightError(
            f"{error.name} is not installed: run pip install '.[{extra}]' in lgflight's directory"
        ) from error
    except ImportError as error:
        raise LgflightError(f"the '{extra}' extra lacks a system library: {error}") from error
