"""The time and peak memory of a stage."""

import resource
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

from gcl_core.compute import spill
from gcl_core.tasks.store import Cost

SAMPLE_SECONDS = 0.05


def _high_water_mark() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


@contextmanager
def measured(cost: Cost, device: torch.device) -> Iterator[None]:
    """Fills `cost`. The kernel's mark is exact but never falls, so a block that does not raise it is sampled.

    So is one with arrays in files, whose pages the mark would count though the system can drop them.
    """
    process = psutil.Process()
    finished, has_files = threading.Event(), threading.Event()
    on_gpu = device.type == "cuda"
    mark = _high_water_mark()
    cost.device = str(device)

    def look() -> None:
        memory = process.memory_info()
        if spill.get_mapped_bytes():
            has_files.set()
        in_files = getattr(memory, "shared", 0) if has_files.is_set() else 0
        cost.peak_bytes = max(cost.peak_bytes, memory.rss - in_files)

    def sample() -> None:
        while not finished.wait(SAMPLE_SECONDS):
            look()

    look()
    if on_gpu:
        torch.cuda.init()
        torch.cuda.reset_peak_memory_stats(device)
    threading.Thread(target=sample, daemon=True).start()
    start = time.perf_counter()
    try:
        yield
    finally:
        finished.set()
    cost.seconds = time.perf_counter() - start
    if _high_water_mark() > mark and not has_files.is_set():
        cost.peak_bytes = _high_water_mark()
    if on_gpu:
        cost.peak_device_bytes = torch.cuda.max_memory_allocated(device)
