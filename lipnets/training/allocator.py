"""Keeps a step's scratch memory in the process from one step to the next.

XLA's CPU runtime allocates it anew in each step. glibc hands a block of 32 MB or more straight back to the
system, which must then fault in and clear every page again: a large part of a small model's step.
"""

import contextlib
import ctypes
import platform
from collections.abc import Iterator

import jax

# Larger models compute for longer on each page, and could not spare the memory that a heap wastes.
MOST_PARAMETERS = 10**7

# For each of mallopt's parameters, its value inside and after. Any call ends glibc's tuning of the two
# thresholds, so they are left where that tuning would stop.
SETTINGS = {
    -1: (2**30, 2**26),  # M_TRIM_THRESHOLD
    -2: (2**26, 2**17),  # M_TOP_PAD
    -3: (2**25, 2**25),  # M_MMAP_THRESHOLD
    -4: (0, 65536),  # M_MMAP_MAX
}


@contextlib.contextmanager
def reusing_memory(parameters: int) -> Iterator[None]:
    if parameters > MOST_PARAMETERS or jax.default_backend() != "cpu" or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    for name, (inside, _) in SETTINGS.items():
        libc.mallopt(name, inside)
    try:
        yield
    finally:
        for name, (_, after) in SETTINGS.items():
            libc.mallopt(name, after)
        libc.malloc_trim(0)
