"""Cuts the time and memory that tracing and compiling a large network take."""

import contextlib
import ctypes
import gc
import platform
from collections.abc import Iterator


@contextlib.contextmanager
def pausing_garbage_collection() -> Iterator[None]:
    """Tracing makes millions of objects that live on, and going through them takes a third of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def release_freed_memory() -> None:
    """glibc keeps the gigabytes that the compiler has freed, though a step maps its scratch memory anew."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
