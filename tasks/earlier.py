"""What `--from` names: a folder, or a run or a registered model in MLflow."""

import time
from pathlib import Path

from filelock import FileLock

from gcl_core.buckets import Remote, absolute
from gcl_core.errors import GclError
from gcl_core.files import home, remove, replacing
from gcl_core.tasks.bucket_export import finish_swap
from gcl_core.tasks.tracking.runs import ask_registry

RUN, REGISTERED = "runs:/", "models:/"
# A copy of a run's results is kept so long after its last use.
KEPT_SECONDS = 6 * 3600


def pinned_address(address: str) -> str:
    """One that means the same in any folder and at any time, which an alias does not."""
    if address.startswith(REGISTERED):
        return RUN + ask_registry("run_of", address)
    if address.startswith(RUN):
        if not (run_id := address.removeprefix(RUN).partition("/")[0]).isalnum():
            raise GclError(f"{address} names no run. Write it as runs:/<run id>.")
        return RUN + run_id
    if remote := Remote.of(address):
        finish_swap(remote)
    return absolute(address)


def folder_of(address: str) -> Path:
    """Of a `pinned_address`. A run's results are fetched once."""
    if not address.startswith(RUN):
        return Path(address)
    folder = home() / "fetched" / address.removeprefix(RUN)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(home() / "fetched.lock"):
        if not folder.exists():
            with replacing(folder) as draft:
                ask_registry("fetch_results", folder.name, draft)
        folder.touch()
        for other in folder.parent.iterdir():
            if time.time() - other.stat().st_mtime > KEPT_SECONDS:
                remove(other)
    return folder
