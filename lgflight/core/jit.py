"""Compiles numba kernels and caches them on disk.

Fast-math is off: with it, freshly compiled and cached code round differently.
"""

import re
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_IMPORT_PATTERN = re.compile(r"^ *from lgflight([\w.]*) import (\([^)]*|.*)", re.MULTILINE)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on first use, and cache the result on disk."""
    configured_directory = numba.config.CACHE_DIR
    cache_key = _compute_cache_key(Path(function.__code__.co_filename))
    cache_root = Path(configured_directory or _PACKAGE_DIRECTORY / "__pycache__")
    numba.config.CACHE_DIR = str(cache_root / f"kernels-{cache_key:08x}")
    try:
        compiler = numba.njit(cache=True, nogil=True, error_model="numpy")
        return cast(Function, compiler(function))
    finally:
        numba.config.CACHE_DIR = configured_directory


def inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` into its callers, so that a loop that calls it can be vectorised."""
    compiler = numba.njit(forceinline=True, error_model="numpy")
    return cast(Function, compiler(function))


@cache
def _compute_cache_key(module_path: Path) -> int:
    """Return a checksum of the module and of every lgflight module that it imports, recursively.

    Numba detects a change to a kernel's own file only, but it also compiles in the kernels and
    constants that the file imports.
    """
    paths = [module_path]
    for path in paths:
        paths += sorted(_find_imported_paths(path).difference(paths))
    return zlib.crc32(b"".join(path.read_bytes() for path in paths))


@cache
def _find_imported_paths(module_path: Path) -> frozenset[Path]:
    """Return the source files named by the module's `from lgflight... import` statements."""
    candidates: list[Path] = []
    for module_name, names in _IMPORT_PATTERN.findall(module_path.read_text("utf-8")):
        base = _PACKAGE_DIRECTORY.joinpath(*module_name.split("."))
        for path in (base, *(base / name for name in re.findall(r"\w+", names))):
            candidates += path.with_suffix(".py"), path / "__init__.py"
    return frozenset(filter(Path.is_file, candidates))
