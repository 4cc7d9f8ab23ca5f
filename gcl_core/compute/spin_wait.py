"""Stopping OpenMP's idle threads from spinning while other processes need the cores.

Between two operators, an idle thread of GNU OpenMP spins for milliseconds. On free cores that makes a loop of small
operators a fifth faster than sleeping does. On busy cores it makes the loop ten times slower, because the thread that
is awaited cannot run. `GOMP_SPINCOUNT` is read only once, but its documentation gives a second rule: the spin drops to
100 iterations while there are more OpenMP threads than cores. So this module holds a team of sleeping threads for as
long as the process waits for cores. The number of working threads stays the same, and so do the results.
"""

import ctypes
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from gcl_core.compute.threads import get_thread_count

THREADS_DIRECTORY = Path("/proc/self/task")
POLL_SECONDS = 0.1
# The cores count as busy once the threads together wait for one during this fraction of the time.
BUSY_WAIT_FRACTION = 0.2
# They count as free again after this many polls below that fraction.
FREE_POLL_COUNT = 3


@contextmanager
def throttle_spinning_when_busy() -> Iterator[None]:
    """Monitor the cores during the block. With one thread, or without Linux and GNU OpenMP, do nothing."""
    if get_thread_count() == 1 or (openmp := _find_gnu_openmp()) is None:
        yield
        return
    is_finished = threading.Event()
    threading.Thread(target=_monitor_cores, args=(openmp, is_finished), daemon=True).start()
    try:
        yield
    finally:
        is_finished.set()


@cache
def _find_gnu_openmp() -> ctypes.CDLL | None:
    """Return the library that PyTorch has loaded, which LightGBM shares."""
    if THREADS_DIRECTORY.exists():
        with suppress(OSError):
            return ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD)
    return None


def _monitor_cores(openmp: ctypes.CDLL, is_finished: threading.Event) -> None:
    busy_flags = _iterate_busy_flags(is_finished)
    for is_busy in busy_flags:
        if is_busy:
            # OpenMP frees a team when the thread that started it ends.
            holder = threading.Thread(target=_hold_sleeping_team, args=(openmp, busy_flags), daemon=True)
            holder.start()
            holder.join()


def _hold_sleeping_team(openmp: ctypes.CDLL, busy_flags: Iterator[bool]) -> None:
    """Start a team with more threads than there are cores, and return once the cores are free."""
    # Each thread calls this harmless function once, and then sleeps.
    openmp.GOMP_parallel(openmp.omp_get_thread_num, None, (os.process_cpu_count() or 1) + 1, 0)
    free_poll_count = 0
    for is_busy in busy_flags:
        free_poll_count = 0 if is_busy else free_poll_count + 1
        if free_poll_count == FREE_POLL_COUNT:
            return


def _iterate_busy_flags(is_finished: threading.Event) -> Iterator[bool]:
    """Yield whether the cores were busy, once per poll, until `is_finished` is set."""
    # Most calls of a served model end before this.
    if is_finished.wait(POLL_SECONDS / 10):
        return
    previous = _read_wait_seconds()
    while not is_finished.wait(POLL_SECONDS):
        current = _read_wait_seconds()
        wait_seconds = sum(seconds - previous.get(thread, seconds) for thread, seconds in current.items())
        yield wait_seconds > BUSY_WAIT_FRACTION * POLL_SECONDS
        previous = current


def _read_wait_seconds() -> dict[str, float]:
    """Return how long each thread has been runnable without a core, by its id."""
    wait_seconds = {}
    for thread in THREADS_DIRECTORY.iterdir():
        with suppress(OSError):  # the thread has ended
            _, wait_nanoseconds, _ = (thread / "schedstat").read_bytes().split()
            wait_seconds[thread.name] = int(wait_nanoseconds) / 1e9
    return wait_seconds
