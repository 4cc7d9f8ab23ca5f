"""The host's memory limit, and the budgets that derive from it."""

import math
import os
from collections.abc import Iterable, Iterator

import psutil

from gcl_core.compute.cgroups import read_memory_limits
from gcl_core.files import gigabytes_in

MEGABYTE = 2**20
GIGABYTE = 2**30
# Python with PyTorch's CUDA build, Prefect and scikit-learn loaded.
BASE_BYTES = 0.95 * GIGABYTE
MAX_BLOCK_BYTES = 320 * MEGABYTE
BLOCKS_IN_MEMORY = 24
# Fractions of the memory budget: for long-lived arrays, and for the columns that one propagation works on.
RESIDENT_FRACTION = 0.48
COLUMNS_FRACTION = 0.45
MIN_BUDGET_FRACTION = 0.1
LIMIT_VARIABLE = "GCL_MEMORY_GB"
# A process group sets it to the number of its processes on this machine.
LOCAL_PROCESSES_VARIABLE = "GCL_LOCAL_PROCESSES"
# Address space that PyTorch and the other libraries map and never fill.
UNUSED_BYTES_BY_RLIMIT = {"RLIMIT_AS": 2 * GIGABYTE, "RLIMIT_DATA": 0}


def get_memory_limit() -> int:
    """Return this process's share of the lowest limit: the machine's, a cgroup's, Slurm's, `ulimit` or the user's."""
    total = psutil.virtual_memory().total
    machine_limit = min(total, gigabytes_in(LIMIT_VARIABLE, total), *read_memory_limits(), *_read_slurm_limits())
    return min([machine_limit // get_local_process_count(), *_read_rlimits()])


def get_local_process_count() -> int:
    return int(os.environ.get(LOCAL_PROCESSES_VARIABLE) or 1)


def describe_memory_limit() -> str:
    """Return the limit as text for an error message, naming GCL_MEMORY_GB if that sets it."""
    text = f"{get_memory_limit() / GIGABYTE:.1f} GB"
    if get_local_process_count() > 1:
        text += f" for each of {get_local_process_count()} processes"
    is_set_by_user = gigabytes_in(LIMIT_VARIABLE, -1) // get_local_process_count() == get_memory_limit()
    return f"{text}, by {LIMIT_VARIABLE}" if is_set_by_user else text


def get_memory_budget() -> int:
    """Return the bytes that the memory limit leaves once the libraries are loaded."""
    limit = get_memory_limit()
    return int(max(limit - BASE_BYTES, MIN_BUDGET_FRACTION * limit))


def get_block_bytes() -> int:
    """Return the maximum size of one temporary array."""
    return max(MEGABYTE, min(MAX_BLOCK_BYTES, get_memory_limit() // BLOCKS_IN_MEMORY))


def get_address_space_limit() -> float:
    """Return `ulimit -v`, which also counts memory-mapped files."""
    return min(_read_rlimits(["RLIMIT_AS"]), default=math.inf)


def _read_slurm_limits() -> Iterator[int]:
    """A cluster may enforce these without control groups. They are in megabytes, and 0 means no limit."""
    per_node, per_cpu, cpu_count = (
        int(value) if (value := os.environ.get(f"SLURM_{name}", "")).isdigit() else 0
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    if megabytes := per_node or per_cpu * cpu_count:
        yield megabytes * MEGABYTE


def _read_rlimits(names: Iterable[str] = tuple(UNUSED_BYTES_BY_RLIMIT)) -> Iterator[int]:
    """psutil defines the constants only on systems that have these limits."""
    for name in names:
        if hasattr(psutil, name) and (limit := psutil.Process().rlimit(getattr(psutil, name))[0]) > 0:
            yield max(limit - UNUSED_BYTES_BY_RLIMIT[name], limit // 2)
