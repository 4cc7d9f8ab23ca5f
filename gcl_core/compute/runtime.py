"""Where a computation runs, where its arrays are placed, and how it is split into blocks."""

import gc
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gcl_core.compute import spill
from gcl_core.compute.cache import ArrayCache
from gcl_core.compute.devices import (
    CPU,
    choose_device,
    get_available_device_memory,
    get_device_memory,
    is_out_of_device_memory,
)
from gcl_core.compute.distributed import SINGLE_PROCESS, ProcessGroup
from gcl_core.compute.matmul import enable_onednn_matmul
from gcl_core.compute.memory import (
    COLUMNS_FRACTION,
    GIGABYTE,
    MAX_BLOCK_BYTES,
    MEGABYTE,
    RESIDENT_FRACTION,
    get_block_bytes,
    get_memory_budget,
)
from gcl_core.compute.spill import make_slices
from gcl_core.compute.spin_wait import throttle_spinning_when_busy
from gcl_core.compute.threads import map_in_threads

FLOAT_BYTES = 4
MAX_GPU_BLOCK_BYTES = 2 * GIGABYTE
BLOCKS_PER_GPU = 32
# Several temporaries of a tile's size exist at once.
GPU_TILES_PER_BLOCK = 3
# Sorting a chunk of sparse entries takes about eight int64 arrays.
BYTES_PER_CHUNK_ENTRY = 64
# After an out-of-memory error, the budget and the blocks shrink by this factor, down to this size.
RETRY_SHRINK_FACTOR = 4
MIN_RETRY_BYTES = MEGABYTE
# On a CPU, propagation takes this many columns at a time: few enough for the cache, and enough for vector registers.
CPU_HOP_COLUMNS = 128
CACHE_LINE_COLUMNS = 16
# An iterative solver on a GPU reads its convergence flag once in this many steps.
GPU_SYNC_INTERVAL = 4
RESIDENT_CACHE_KEY = "resident"


class RandomStream(IntEnum):
    """The purposes that have a random number stream of their own. The values determine the seeds."""

    ENCODER = 0
    EPOCH = 1
    STUDENT = 2
    TRAINING_SETUP = 3
    EMBEDDING = 4
    TRAINING = 5
    INITIALIZATION = 6


@dataclass(frozen=True)
class Runtime:
    """What a computation needs besides its inputs and settings. Only the seed may change more than rounding.

    Attributes:
        block_bytes: the maximum size of one temporary array.
        progress: called with the number of finished steps and the total.
        checkpoint: the file in which a long training saves its state, and from which it resumes.
        process_group: the processes that share the work.
        memory_budget: the bytes available on the device. By default all that its limit leaves.
        cache: the graph's copies on the device and its operators. All stages of a run share it.
    """

    seed: int = 0
    device: torch.device = CPU
    block_bytes: int = MAX_BLOCK_BYTES
    progress: Callable[[int, int], None] = lambda done, total: None
    checkpoint: Path | None = None
    process_group: ProcessGroup = SINGLE_PROCESS
    memory_budget: int | None = None
    cache: ArrayCache = field(default_factory=ArrayCache, compare=False)

    @classmethod
    def from_device(cls, name: str, seed: int = 0) -> Runtime:
        """Return a runtime whose block size suits the memory of the named device."""
        device = choose_device(name)
        if device.type == "cuda":
            return cls(seed, device, min(MAX_GPU_BLOCK_BYTES, get_device_memory(device) // BLOCKS_PER_GPU))
        return cls(seed, device, get_block_bytes())

    @property
    def is_gpu(self) -> bool:
        return self.device.type == "cuda"

    def run[T](self, function: Callable[[Runtime], T]) -> T:
        """Call `function` with this runtime active. If the GPU runs out of memory, retry with a smaller budget.

        The retry streams from the host whatever no longer fits on the device.
        """
        token = _active_runtime.set(self)
        try:
            with enable_onednn_matmul(), throttle_spinning_when_busy():
                return function(self)
        except RuntimeError as error:
            # The other processes of a group could not restart with this one.
            can_retry = self.block_bytes > MIN_RETRY_BYTES and self.process_group.size == 1
            if not (can_retry and is_out_of_device_memory(error)):
                raise
        finally:
            _active_runtime.reset(token)
        # This is outside the handler, whose traceback still references the tensors.
        self.cache.clear()
        gc.collect()
        torch.cuda.empty_cache()
        memory_budget = self.get_device_budget()
        if self.is_gpu:
            # Another process may hold a part of the device.
            memory_budget = min(memory_budget, get_available_device_memory(self.device))
        block_bytes = min(self.block_bytes, memory_budget // BLOCKS_PER_GPU) // RETRY_SHRINK_FACTOR
        memory_budget //= RETRY_SHRINK_FACTOR
        return replace(self, block_bytes=block_bytes, memory_budget=memory_budget).run(function)

    def without_progress(self) -> Runtime:
        """Return a runtime for a subtask, whose progress would be mistaken for that of the stage."""
        return replace(self, progress=Runtime.progress)

    @contextmanager
    def use_seed(self, *stream: RandomStream | int) -> Iterator[None]:
        """Seed PyTorch for one stream, and restore the caller's random state afterwards."""
        seed = int(np.random.SeedSequence([self.seed, *map(int, stream)]).generate_state(1)[0])
        gpus = [self.device] if self.is_gpu else []
        with torch.random.fork_rng(gpus):
            torch.default_generator.manual_seed(seed)
            for gpu in gpus:
                with torch.cuda.device(gpu):
                    torch.cuda.manual_seed(seed)
            yield

    def should_check_convergence(self, step: int) -> bool:
        """Return whether a solver should read a flag from the device after `step`. On a GPU, that stalls the queue."""
        return not self.is_gpu or (step + 1) % GPU_SYNC_INTERVAL == 0

    # Placement

    def get_device_budget(self) -> int:
        return self.memory_budget or (get_device_memory(self.device) if self.is_gpu else get_memory_budget())

    def fits_on_gpu(self, byte_count: int) -> bool:
        """Return whether the device is a GPU with space for `byte_count` more long-lived bytes."""
        if not self.is_gpu:
            return False
        return byte_count + torch.cuda.memory_allocated(self.device) <= RESIDENT_FRACTION * self.get_device_budget()

    def allocate(self, *shape: int, dtype: torch.dtype = torch.float32, spill_first: bool = False) -> Tensor:
        """Allocate a tensor on the GPU, in RAM or memory-mapped, whichever first has space. Access it in blocks.

        With `spill_first`, the tensor is written once and read sequentially, and so is the first to leave RAM.
        """
        byte_count = dtype.itemsize * math.prod(shape)
        if self.fits_on_gpu(byte_count):
            return torch.empty(shape, dtype=dtype, device=self.device)
        if not spill.fits_in_memory(byte_count, spill_first):
            return torch.from_numpy(spill.allocate_memmap([byte_count], np.uint8)).view(dtype).view(shape)
        tensor = torch.empty(shape, dtype=dtype)
        spill.track_allocation(tensor.untyped_storage(), byte_count)
        return tensor

    def store_or_spill(self, tensor: Tensor, spill_first: bool = False) -> Tensor:
        """Return `tensor` if it lies where `allocate` would place it, and otherwise a copy there."""
        if tensor.is_cuda and self.fits_on_gpu(0):
            return tensor
        if tensor.is_cuda or self.fits_on_gpu(tensor.nbytes) or not spill.fits_in_memory(tensor.nbytes, spill_first):
            return self.allocate(*tensor.shape, dtype=tensor.dtype, spill_first=spill_first).copy_(tensor)
        spill.track_allocation(tensor.untyped_storage(), tensor.nbytes)
        return tensor

    def to_device(self, array: np.ndarray | Tensor) -> Tensor:
        """Return `array` as a tensor on the device. A small upload does not wait for the queued work."""
        return to_tensor(array).to(self.device, non_blocking=self.is_gpu)

    def get_resident(self, array: np.ndarray | Tensor) -> Tensor:
        """Return the copy of a host array on the GPU, uploaded once per run. Without space there, return the array."""
        if (resident := self.cache.get(array, RESIDENT_CACHE_KEY)) is not None:
            return resident
        if not self.fits_on_gpu(array.nbytes):
            return to_tensor(array)
        self.cache.put(array, RESIDENT_CACHE_KEY, resident := self.to_device(array))
        return resident

    def to_host(self, tensor: Tensor) -> Tensor:
        """Return a stage's result on the host. `get_resident` then finds the original without an upload."""
        if not tensor.is_cuda:
            return tensor
        host_tensor = replace(self, device=CPU).allocate(*tensor.shape, dtype=tensor.dtype).copy_(tensor)
        self.cache.put(host_tensor, RESIDENT_CACHE_KEY, tensor)
        return host_tensor

    # Splitting work

    @property
    def chunk_entries(self) -> int:
        """The number of sparse entries to process at a time."""
        return max(1, self.block_bytes // BYTES_PER_CHUNK_ENTRY) if self.is_gpu else spill.CHUNK_ELEMENTS

    def map_chunks[T, R](self, function: Callable[[T], R], chunks: Iterable[T]) -> Iterator[R]:
        """Apply `function` to each chunk in order. A CPU uses threads, because sorts and scatters take one core."""
        return map(function, chunks) if self.is_gpu else map_in_threads(function, chunks)

    def split_into_blocks(self, row_count: int, width: int) -> list[slice]:
        """Return slices of float32 rows that each fit into `block_bytes`."""
        return make_slices(row_count, max(1, self.block_bytes // (FLOAT_BYTES * width)))

    def split_into_tiles(self, row_count: int, width: int, megabytes: int = 8) -> list[slice]:
        """Return slices of float32 rows that stay in a CPU's cache. A GPU gets few large ones, to save launches."""
        if self.is_gpu:
            tile_bytes = self.block_bytes // GPU_TILES_PER_BLOCK
        else:
            tile_bytes = min(megabytes * MEGABYTE, self.block_bytes)
        return make_slices(row_count, max(1, tile_bytes // (FLOAT_BYTES * width)))

    def split_columns(self, row_count: int, width: int, copies: int) -> list[slice]:
        """Return slices of columns, such that `copies` arrays of all rows of one slice fit on the device."""
        column_count = max(1, width) if self.is_gpu else CPU_HOP_COLUMNS
        if self.is_gpu or self.memory_budget or FLOAT_BYTES * row_count * width > spill.SMALL_BYTES:
            bytes_per_column = FLOAT_BYTES * max(1, row_count) * copies
            column_count = min(
                column_count, max(1, int(COLUMNS_FRACTION * self.get_device_budget()) // bytes_per_column)
            )
        if CACHE_LINE_COLUMNS < column_count < width:
            column_count -= column_count % CACHE_LINE_COLUMNS
        return make_slices(width, column_count)


_active_runtime: ContextVar[Runtime | None] = ContextVar("runtime", default=None)


def get_active_runtime() -> Runtime:
    """Return the runtime of the enclosing `Runtime.run`, or a CPU's. It is for code that the table readers call."""
    return _active_runtime.get() or Runtime()


def to_tensor(array: np.ndarray | Tensor) -> Tensor:
    """Return a tensor that shares the array's memory. A read-only array is copied, because PyTorch has no such flag."""
    return array if isinstance(array, Tensor) else torch.from_numpy(np.require(array, requirements="W"))


def estimate_hop_elements(node_count: int, width: int, copies: int) -> int:
    """Return the number of float32 values in the column blocks that one propagation holds."""
    return copies * node_count * Runtime().split_columns(node_count, max(1, width), copies)[0].stop
