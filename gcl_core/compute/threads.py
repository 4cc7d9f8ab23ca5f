"""One thread budget for PyTorch, BLAS, Arrow, LightGBM and faiss, and thread pools that keep to it.

This module imports no numerical library at load time: `configure_threads` must run before they do.
"""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import chain, islice
from typing import Any

from gcl_core.compute.cgroups import read_cpu_limits

THREADS_VARIABLE = "OMP_NUM_THREADS"
# By default an idle worker thread spins for milliseconds, and takes the core from any other process.
# `spin_wait.py` handles GNU OpenMP.
IDLE_THREAD_SETTINGS = {
    "KMP_BLOCKTIME": "0",  # LLVM's and Intel's OpenMP: milliseconds
    "OPENBLAS_THREAD_TIMEOUT": "16",  # a power of two of CPU cycles
}
# For fewer rows, starting the threads takes longer than the work. That matters to a request for one node.
MIN_ROWS_FOR_THREADS = 20_000
MAX_CONCURRENT_CHUNKS = 4


@cache
def get_cpu_limit() -> int:
    """Return the number of cores that this process's affinity mask and container allow."""
    return min([os.process_cpu_count() or 1, *read_cpu_limits()])


def configure_threads() -> None:
    """Set the variables that the numerical libraries read when they load. The user's own values take precedence."""
    if "OMP_WAIT_POLICY" not in os.environ:
        for name, value in IDLE_THREAD_SETTINGS.items():
            os.environ.setdefault(name, value)
    # The libraries respect the affinity mask by themselves, but not a container's quota.
    if get_cpu_limit() < (os.process_cpu_count() or 1):
        os.environ.setdefault(THREADS_VARIABLE, str(get_cpu_limit()))


def get_thread_count() -> int:
    """Return the thread budget: PyTorch's thread count, which follows OMP_NUM_THREADS, within the CPU limit."""
    library = sys.modules.get("torch")
    if library is not None:
        return min(library.get_num_threads(), get_cpu_limit())
    import pyarrow as pa  # follows the same variable, and is much quicker to import

    return min(pa.cpu_count(), get_cpu_limit())


@contextmanager
def limit_threads(thread_count: int) -> Iterator[None]:
    """Limit every loaded library to `thread_count` threads, including any that was imported before gcl."""
    import pyarrow as pa

    with ExitStack() as stack:
        # Listing the loaded libraries takes milliseconds. Each has a thread per core, or as many as Arrow has.
        if thread_count < max(os.process_cpu_count() or 1, pa.cpu_count()):
            import torch
            from threadpoolctl import threadpool_limits

            stack.callback(torch.set_num_threads, torch.get_num_threads())
            stack.callback(pa.set_cpu_count, pa.cpu_count())
            stack.enter_context(threadpool_limits(thread_count))
            torch.set_num_threads(thread_count)
            pa.set_cpu_count(thread_count)
        yield


class _InlineExecutor(Executor):
    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(function(*args, **kwargs))
        return future


def make_executor(row_count: int, task_count: int) -> Executor:
    """Return a thread pool for `task_count` tasks, or an executor without threads if `row_count` is small."""
    if row_count < MIN_ROWS_FOR_THREADS:
        return _InlineExecutor()
    return ThreadPoolExecutor(min(task_count, get_thread_count()))


def map_in_threads[T, R](function: Callable[[T], R], chunks: Iterable[T]) -> Iterator[R]:
    """Apply a function that releases the GIL to each chunk, in order. Few chunks are in memory at a time."""
    chunks = iter(chunks)
    first_chunks = list(islice(chunks, 2))
    if len(first_chunks) < 2 or (thread_count := min(MAX_CONCURRENT_CHUNKS, get_thread_count())) == 1:
        yield from map(function, chain(first_chunks, chunks))
        return
    chunks = chain(iter(first_chunks), chunks)
    del first_chunks
    with ThreadPoolExecutor(thread_count) as pool:
        yield from pool.map(function, chunks, buffersize=thread_count)
