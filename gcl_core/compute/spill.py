"""Large host arrays: in RAM while the budget allows, and memory-mapped beyond that.

Both kinds are ordinary NumPy arrays, so one implementation serves small graphs and those larger than memory, provided
that it accesses them sequentially. Scratch files have no names, and disappear with their arrays or with the process.
"""

import errno
import mmap
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike

from gcl_core.compute.memory import (
    COLUMNS_FRACTION,
    MEGABYTE,
    RESIDENT_FRACTION,
    get_local_process_count,
    get_memory_budget,
)
from gcl_core.errors import ScratchSpaceError
from gcl_core.files import home

# An array up to this size is always in RAM, and is not tracked.
SMALL_BYTES = 4 * MEGABYTE
CHUNK_ELEMENTS = 2**21
# This much of the memory budget is reserved for temporaries and small arrays.
RESERVED_BYTES = 1100 * MEGABYTE
# Large arrays get at least this fraction of the budget, so that a small graph needs no disk.
MIN_RESIDENT_FRACTION = 0.1
# A `spill_first` array, such as the features, is written once and then read sequentially, so a file slows it least.
# It stays in RAM only while all tracked arrays take less than this fraction of their budget.
PREFER_DISK_FRACTION = 0.25

# The size of each large array, by the id of its owner.
_allocated_bytes: dict[int, int] = {}
_mapped_bytes: dict[int, int] = {}


def make_slices(length: int, slice_length: int) -> list[slice]:
    return [slice(start, min(start + slice_length, length)) for start in range(0, length, slice_length)]


def split_into_chunks(row_count: int, element_count: int | None = None) -> list[slice]:
    """Return at least one slice of rows, each with about CHUNK_ELEMENTS of the array's `element_count` elements."""
    element_count = row_count if element_count is None else element_count
    rows_per_chunk = max(1, CHUNK_ELEMENTS * row_count // max(element_count, 1))
    return make_slices(row_count, rows_per_chunk) or [slice(0, 0)]


def get_array_budget(spill_first: bool = False) -> int:
    """Return the bytes of RAM that all large arrays may take together."""
    memory_budget = get_memory_budget()
    budget = int(max(RESIDENT_FRACTION * (memory_budget - RESERVED_BYTES), MIN_RESIDENT_FRACTION * memory_budget))
    if not spill_first:
        return budget
    # Several processes on one machine would each hold the same graph.
    return int(PREFER_DISK_FRACTION * budget) if get_local_process_count() == 1 else 0


def fits_in_memory(byte_count: int, spill_first: bool = False) -> bool:
    if byte_count <= SMALL_BYTES:
        return True
    return byte_count + sum(_allocated_bytes.copy().values()) <= get_array_budget(spill_first)


def supports_random_access(byte_count: int) -> bool:
    """Return whether the page cache can hold an array of this size, so that random reads are fast even in a file."""
    return byte_count <= SMALL_BYTES or byte_count <= COLUMNS_FRACTION * get_memory_budget()


def track_allocation(owner: object, byte_count: int) -> None:
    """Count `byte_count` against the array budget for as long as `owner` lives."""
    if byte_count > SMALL_BYTES and id(owner) not in _allocated_bytes:
        _allocated_bytes[id(owner)] = byte_count
        weakref.finalize(owner, _allocated_bytes.pop, id(owner))


def get_scratch_directory() -> Path:
    """The system's temporary directory may itself be in RAM, so it is the last choice."""
    if not (configured := os.environ.get("GCL_SCRATCH")):
        return home() if os.access(home(), os.W_OK) else Path(tempfile.gettempdir())
    path = Path(configured).expanduser()
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ScratchSpaceError(f"GCL_SCRATCH must name a directory that can be created: {error}.") from None
    return path


@contextmanager
def open_scratch_file() -> Iterator[IO[bytes]]:
    try:
        with tempfile.TemporaryFile(dir=get_scratch_directory()) as file:
            yield file
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise ScratchSpaceError(
            f"The disk under {get_scratch_directory()} has no space for the arrays that exceed memory. "
            "Free some space, or point GCL_SCRATCH at a larger disk."
        ) from None


def map_file(file: IO[bytes], byte_count: int) -> mmap.mmap:
    """Map a file into memory. The mapping outlives the open file."""
    # A process may have many more arrays than its limit of open files.
    options: dict[str, Any] = {"trackfd": False} if os.name == "posix" else {}
    mapping = mmap.mmap(file.fileno(), byte_count, **options)
    # With huge pages, rewriting an array that the kernel has flushed meanwhile is twenty times faster.
    with suppress(AttributeError, OSError):
        mapping.madvise(mmap.MADV_HUGEPAGE)
    _mapped_bytes[id(mapping)] = byte_count
    weakref.finalize(mapping, _mapped_bytes.pop, id(mapping))
    return mapping


def get_mapped_bytes() -> int:
    return sum(_mapped_bytes.copy().values())


def allocate_memmap(shape: Sequence[int], dtype: DTypeLike) -> np.ndarray:
    byte_count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    with open_scratch_file() as file:
        # Otherwise a full disk would show only when a page is written, as a signal that kills the process.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, byte_count)
        file.truncate(byte_count)
        return np.frombuffer(map_file(file, byte_count), dtype).reshape(shape)


def allocate_array(shape: Sequence[int], dtype: DTypeLike = np.float32, spill_first: bool = True) -> np.ndarray:
    """Allocate an array in RAM or memory-mapped. Most NumPy arrays hold the graph, hence the default."""
    byte_count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    if not fits_in_memory(byte_count, spill_first):
        return allocate_memmap(shape, dtype)
    array = np.empty(shape, dtype)
    track_allocation(array, byte_count)
    return array


def concat_chunks(chunks: Iterable[np.ndarray], row_count: int) -> np.ndarray:
    """Concatenate one or more lazily created chunks that have `row_count` rows in total."""
    output, start = None, 0
    for chunk in chunks:
        if output is None:
            output = allocate_array((row_count, *chunk.shape[1:]), chunk.dtype)
        output[start : start + len(chunk)] = chunk
        start += len(chunk)
    assert output is not None and start == row_count
    return output


def take_rows(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `array[rows]`. An array that is too large for random access is read in two sequential passes."""
    output = allocate_array((len(rows), *array.shape[1:]), array.dtype)
    output_chunks = split_into_chunks(len(rows), output.size)
    if supports_random_access(array.nbytes):
        for chunk in output_chunks:
            chunk_rows = rows[chunk]
            output[chunk] = array[chunk_rows]
        return output

    def get_non_negative_rows(chunk: slice) -> np.ndarray:
        chunk_rows = rows[chunk]
        return np.where(chunk_rows < 0, chunk_rows + len(array), chunk_rows)

    # The first pass fills each output chunk with its rows in ascending order. The second permutes each chunk.
    sorted_rows_by_chunk = [np.sort(get_non_negative_rows(chunk)) for chunk in output_chunks]
    for sorted_rows in sorted_rows_by_chunk:
        if len(sorted_rows) and not 0 <= sorted_rows[0] <= sorted_rows[-1] < len(array):
            raise IndexError(f"A row index is out of range for {len(array)} rows.")
    for source in split_into_chunks(len(array), array.size):
        for chunk, sorted_rows in zip(output_chunks, sorted_rows_by_chunk, strict=True):
            start, stop = sorted_rows.searchsorted([source.start, source.stop])
            source_rows = sorted_rows[start:stop]
            output[chunk][start:stop] = array[source_rows]
    for chunk in output_chunks:
        output[chunk][get_non_negative_rows(chunk).argsort()] = output[chunk].copy()
    return output
