"""Keeps freed memory in the process while the engine runs on a CPU.

glibc hands each large block back to the kernel, so every layer and every chunk of logits would
fault its pages in again. That costs 2 to 3% of the time.
"""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# mallopt(3)'s parameters.
TRIM_THRESHOLD, MMAP_THRESHOLD, MMAP_MAX = -1, -3, -4

KEEPING = {MMAP_MAX: 0, TRIM_THRESHOLD: 2**30}
# The settings cannot be read back. These are where glibc's own adjustment of them ends up.
USUAL = {MMAP_MAX: 65536, TRIM_THRESHOLD: 64 * 2**20, MMAP_THRESHOLD: 32 * 2**20}


@contextmanager
def freed_memory_kept() -> Iterator[None]:
    tuned_by_user = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if tuned_by_user or platform.libc_ver()[0] != "glibc":
        yield
        return
    mallopt = ctypes.CDLL(None).mallopt
    try:
        for setting in KEEPING.items():
            mallopt(*setting)
        yield
    finally:
        for setting in USUAL.items():
            mallopt(*setting)
