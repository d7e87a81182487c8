"""Speeds up large imports, such as torch, by suspending the garbage collector."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def freeze_gc_after_imports() -> Iterator[None]:
    """Exclude the objects created inside, which are never garbage, from all later collections."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
