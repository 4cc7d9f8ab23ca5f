"""What the C library does with freed memory, in the processes that run flows. Only glibc listens."""

import ctypes
import gc

import pyarrow as pa

from gcl_core.compute.memory import GIGABYTE, MEGABYTE, get_memory_limit

# From glibc's malloc.h, with its usual values.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
M_MMAP_MAX = -4
USUAL_MMAP_MAX = 65_536
LARGEST_MMAP_THRESHOLD = 32 * MEGABYTE
# A heap with holes in it grows by a tenth or so, which only a small run can afford.
SMALL_RUN_BYTES = 2 * GIGABYTE
SPARE_FACTOR = 2

_libc = ctypes.CDLL(None)


def reuse_memory_if_plentiful(needed_bytes: int) -> bool:
    """Otherwise each large array is new from the kernel, and its page faults take a third of a small training.

    Returns whether it is plentiful.
    """
    plentiful = needed_bytes < min(SMALL_RUN_BYTES, get_memory_limit() // SPARE_FACTOR)
    if not hasattr(_libc, "mallopt"):
        return plentiful
    _libc.mallopt(M_MMAP_MAX, 0 if plentiful else USUAL_MMAP_MAX)
    # Setting any of these stops glibc from raising the two thresholds by itself, so they get their ceilings.
    _libc.mallopt(M_MMAP_THRESHOLD, LARGEST_MMAP_THRESHOLD)
    _libc.mallopt(M_TRIM_THRESHOLD, GIGABYTE if plentiful else 2 * LARGEST_MMAP_THRESHOLD)
    return plentiful


def release_memory() -> None:
    """What was freed would otherwise count towards the peak of the next step or run in this process."""
    gc.collect()
    pa.default_memory_pool().release_unused()
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)
