"""Whether this process is one of several that work on one graph. It imports nothing large, as every command asks."""

import os

# Set by a worker that gives so many processes to each run.
WORKER_PROCESSES = "GCL_PROCESSES"
TORCHRUN_MARK = "TORCHELASTIC_RUN_ID"


def by_torchrun() -> bool:
    """Whether torchrun itself has started it, as one of several. What those start inherits their variables."""
    if TORCHRUN_MARK not in os.environ or int(os.environ["WORLD_SIZE"]) == 1:
        return False
    import psutil

    return TORCHRUN_MARK not in psutil.Process(os.getppid()).environ()


def worker_processes() -> int:
    return int(os.environ.get(WORKER_PROCESSES) or 1)
