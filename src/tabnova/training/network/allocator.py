"""glibc allocator settings that let one training step reuse the memory of the previous one."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# Parameter numbers from mallopt(3).
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_MALLOC_ENVIRONMENT_VARIABLES = ("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_", "GLIBC_TUNABLES")
# glibc's dynamic mmap threshold ends at this value, with a trim threshold of twice as much.
_MAX_MMAP_THRESHOLD_BYTES = 32 << 20
_RETAINED_BYTES = 1 << 30


@contextmanager
def retain_heap_memory() -> Iterator[None]:
    """Keep freed memory in the process, unless the environment already configures malloc.

    By default glibc returns a step's activations to the system, and the page faults take a sixth of the next step.
    """
    if platform.libc_ver()[0] != "glibc" or any(name in os.environ for name in _MALLOC_ENVIRONMENT_VARIABLES):
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, _MAX_MMAP_THRESHOLD_BYTES)
    libc.mallopt(_M_TRIM_THRESHOLD, _RETAINED_BYTES)
    try:
        yield
    finally:
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * _MAX_MMAP_THRESHOLD_BYTES)
        libc.malloc_trim(0)
