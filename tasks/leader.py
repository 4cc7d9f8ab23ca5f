"""The first of a team's processes. It runs the flow, and has the others join in the steps that are `shared`."""

import os
import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch.distributed as dist

from gcl_core.compute.devices import choose_device
from gcl_core.compute.distributed import MAIN_RANK
from gcl_core.compute.memory import LOCAL_PROCESSES_VARIABLE
from gcl_core.compute.runtime import Runtime
from gcl_core.errors import GclError
from gcl_core.pipeline.stage import Step
from gcl_core.progress import console
from gcl_core.tasks import launch
from gcl_core.tasks.connection import Connection, check_device
from gcl_core.tasks.plan import Done, Plan
from gcl_core.tasks.processes import GRACE_SECONDS, POLL_SECONDS, Child

# A broken exchange may show a moment before the death that caused it.
NOTICE_SECONDS = 1.0

_launched: Leader | None = None


class Leader:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.is_dismissed = False
        self.followers = range(MAIN_RANK + 1, connection.size)
        self.watches = [connection.watch(rank, partial(self._lost, rank)) for rank in self.followers]

    def _lost(self, rank: int, died: bool) -> None:
        if not self.is_dismissed:
            self.is_dismissed = True
            _crash_with(rank)

    def announce(self, plan: Plan, done: Done, step: Step | None = None) -> None:
        """Without a step, they only read the graph meanwhile."""
        device = choose_device(plan.request.device).type
        self.connection.order(
            {
                "request": plan.request.changed(device=device).model_dump(mode="json"),
                "done": {name: [artifact.stage, artifact.key] for name, artifact in done.items()},
                "step": step and step.name,
                "key": step and plan.key(step, done),
            }
        )

    @contextmanager
    def sharing(self, plan: Plan, done: Done, step: Step, runtime: Runtime) -> Iterator[Runtime]:
        try:
            self.announce(plan, done, step)
            with self.connection.sharing(runtime) as shared:
                yield shared
        except BaseException as error:
            if isinstance(error, RuntimeError):
                time.sleep(NOTICE_SECONDS)
            # They cannot be called back from the middle of a step.
            self.dismiss()
            raise

    def dismiss(self) -> None:
        if self.is_dismissed:
            return
        self.is_dismissed = True
        for rank in self.followers:
            self.connection.say_farewell(rank)
        for watch in self.watches:
            watch.join(GRACE_SECONDS)


def _crash_with(rank: int) -> None:
    """Ends this process as a kill would, so that Prefect sees a crash. A GPU's exchange would wait for ever."""
    console.print(f"Error: Process {rank} has ended. The same command goes on from the last checkpoint.", style="red")
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    os._exit(1)


@contextmanager
def leading_launched_team() -> Iterator[None]:
    """Meanwhile, the one run of this command has the processes that torchrun has started."""
    global _launched
    _launched = Leader(Connection(MAIN_RANK, int(os.environ["WORLD_SIZE"])))
    try:
        yield
    finally:
        _launched.dismiss()


def check_team(plan: Plan) -> None:
    if not plan.recipe.method.works_in_team:
        raise GclError(f"{plan.recipe.name} cannot share a graph among processes; only dkgccl can. Leave out torchrun.")
    check_device(choose_device(plan.request.device))


@contextmanager
def leading(plan: Plan, done: Done) -> Iterator[Leader | None]:
    """Under torchrun, or on a worker that gives several processes to a run. There, other methods just use one."""
    if _launched:
        check_team(plan)
        yield None if _launched.is_dismissed else _launched
    elif (size := launch.worker_processes()) > 1 and has_shared_work(plan, done):
        with _own_team(size) as leader:
            yield leader
    else:
        yield None


def has_shared_work(plan: Plan, done: Done) -> bool:
    return plan.recipe.method.works_in_team and any(step.stage.shared for step in plan.pending(done))


@contextmanager
def _own_team(size: int) -> Iterator[Leader]:
    """They meet through a file, and end with this process as its other children do."""
    os.environ[LOCAL_PROCESSES_VARIABLE] = str(size)
    with tempfile.TemporaryDirectory() as folder:
        file = f"{folder}/rendezvous"
        children = [Child("gcl_core.tasks.follower:follow", rank, size, file, log=None) for rank in range(1, size)]
        try:
            with _watching(children):
                leader = Leader(Connection(MAIN_RANK, size, dist.FileStore(file, size)))
            try:
                yield leader
            finally:
                leader.dismiss()
        finally:
            for child in children:
                child.stop()
            if dist.is_initialized():
                dist.destroy_process_group()
            del os.environ[LOCAL_PROCESSES_VARIABLE]


@contextmanager
def _watching(children: list[Child]) -> Iterator[None]:
    """Until they have joined, there is no connection whose end would tell of a death."""
    joined = threading.Event()

    def watch() -> None:
        while not joined.wait(POLL_SECONDS):
            for rank, child in enumerate(children, MAIN_RANK + 1):
                if not child.alive:
                    _crash_with(rank)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        joined.set()
