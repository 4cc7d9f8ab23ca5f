"""The limits that Linux control groups set on this process, as containers, Slurm and systemd use them."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

PROCESS_CGROUPS_FILE = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")
# The kernel throttles a process above `memory.high`. The last file is that of cgroup v1.
MEMORY_LIMIT_FILES = ("memory.max", "memory.high", "memory.limit_in_bytes")


def read_memory_limits() -> Iterator[int]:
    """Yield every memory limit that applies to this process, in bytes."""
    for directory in _iterate_directories("memory"):
        for name in MEMORY_LIMIT_FILES:
            with suppress(OSError, ValueError):  # the file is absent, or contains `max`
                yield int((directory / name).read_text())


def read_cpu_limits() -> Iterator[int]:
    """Yield every CPU quota that applies to this process, rounded up to whole cores."""
    for directory in _iterate_directories("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # the files are absent, or contain `max`
                quota, period = map(int, " ".join((directory / name).read_text() for name in names).split())
                if quota > 0:
                    yield math.ceil(quota / period)


def _iterate_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's group and its ancestors. A container's limits are at the root."""
    lines = PROCESS_CGROUPS_FILE.read_text().splitlines() if PROCESS_CGROUPS_FILE.exists() else []
    for line in lines:
        _, controllers, path = line.split(":", 2)
        # cgroup v2 has one hierarchy, and lists no controllers.
        if controllers and controller not in controllers.split(","):
            continue
        group = PurePosixPath(path.lstrip("/"))
        for ancestor in (group, *group.parents):
            yield CGROUP_ROOT / controllers / ancestor
