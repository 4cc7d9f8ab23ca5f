"""The two places where a child runs: on Prefect's work pools, or in one process beside this one."""

import os
import re
import threading
import time
import uuid
from contextlib import suppress
from typing import Any, Protocol
from uuid import UUID

from prefect import get_client, get_run_logger
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import FlowRun, TaskRunResult
from prefect.context import TaskRunContext
from prefect.deployments import run_deployment
from prefect.exceptions import ObjectNotFound
from prefect.flow_engine import run_flow
from prefect.runtime import deployment
from prefect.states import Cancelled, Cancelling, Crashed, Pending

from gcl_core.errors import GclError
from gcl_core.flows.liveness import PARENT_ENDED, TAG, close_crashed
from gcl_core.flows.pools import CPU_POOL, GPU_POOL, best_pool, slots_in
from gcl_core.flows.run import RESULT_LABEL, run_graph
from gcl_core.flows.servers import EMBEDDED, flush_prefect_client, quiet_prefect
from gcl_core.progress import console
from gcl_core.tasks.allocator import release_memory
from gcl_core.tasks.processes import Sidecar, SidecarError
from gcl_core.tasks.request import RunRequest
from gcl_core.tasks.result import RunResult

POLL_SECONDS = 1.0
WAIT_FOR_WORKER_SECONDS = 600
WARN_EVERY_SECONDS = 30
NO_WORKER = f"No worker is alive in {GPU_POOL} or {CPU_POOL}. Start one with `gcl worker`."


class ChildCrashed(GclError):
    """Worth another try, which resumes from the last finished stage."""


class Place(Protocol):
    # How many children should wait beyond those that run, so that a worker is never idle.
    queued: int

    def slots(self) -> int: ...
    def run(self, request: RunRequest, title: str, closed: threading.Event) -> RunResult: ...
    def close(self) -> None: ...


def choose_place() -> Place:
    with get_client(sync_client=True) as client:
        has_workers = not os.environ.get(EMBEDDED) and best_pool(client)
    return Pools() if deployment.id or has_workers else Beside()


def _child_result(client: SyncPrefectClient, run: FlowRun) -> RunResult:
    """Of a child that has ended."""
    assert run.state
    message = re.sub(r"^Flow run encountered an exception: (GclError: |TrainingError: )?", "", run.state.message or "")
    if run.state.is_crashed():
        close_crashed(client, {run.id})
        raise ChildCrashed(f"It crashed, perhaps for lack of memory. {message}")
    if not run.state.is_completed():
        raise GclError(message or f"It ended as {run.state.name}.")
    if (result := RunResult.load(str(run.labels.get(RESULT_LABEL)))) is None:
        raise GclError("Its results are not in this store. Workers need the same GCL_STORE or GCL_HOME.")
    return result


class Beside:
    """One process serves every child, so imports are paid once, and its death stops only one of them."""

    queued = 0

    def __init__(self) -> None:
        self.sidecar: Sidecar | None = None

    def slots(self) -> int:
        return 1

    def run(self, request: RunRequest, title: str, closed: threading.Event) -> RunResult:
        self.sidecar = self.sidecar or Sidecar(log=None)
        with get_client(sync_client=True) as client:
            run_id = _create_subflow(client, request, title)
            with suppress(SidecarError):
                self.sidecar.submit(f"{__name__}:run_here", run_id).result()
            try:
                state = client.read_flow_run(run_id).state
                if closed.is_set():
                    client.set_flow_run_state(run_id, Cancelled(message=PARENT_ENDED), force=True)
                elif state and not state.is_final():
                    client.set_flow_run_state(run_id, Crashed(message="Its process was killed."), force=True)
                return _child_result(client, client.read_flow_run(run_id))
            except ObjectNotFound:
                raise ChildCrashed("Its run was deleted in Prefect.") from None

    def close(self) -> None:
        if self.sidecar:
            self.sidecar.stop()


def _create_subflow(client: SyncPrefectClient, request: RunRequest, title: str) -> UUID:
    """Linked to the calling task as `run_deployment` links its runs: through a task run that stands for it."""
    context = TaskRunContext.get()
    assert context
    stand_in = client.create_task_run(
        context.task,
        context.task_run.flow_run_id,
        dynamic_key=uuid.uuid4().hex,
        name=title,
        task_inputs={"__parents__": [TaskRunResult(id=context.task_run.id)]},
        state=Pending(),
    )
    parameters = request.model_dump(mode="json")
    return client.create_flow_run(run_graph, title, parameters, tags=[TAG], parent_task_run_id=stand_in.id).id


def run_here(flow_run_id: UUID) -> None:
    """In the process beside. How the run ends is told through Prefect, as a worker's is."""
    release_memory()
    quiet_prefect()
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        flow_run = client.read_flow_run(flow_run_id)
        console.print(flow_run.name, style="bold")
        run_flow(run_graph, flow_run, return_type="state")
    flush_prefect_client()


class Pools:
    queued = 1

    def __init__(self) -> None:
        self.worker_seen = time.monotonic()
        self.warned = -float("inf")

    def slots(self) -> int:
        with get_client(sync_client=True) as client:
            return slots_in(client, best_pool(client) or CPU_POOL)

    def run(self, request: RunRequest, title: str, closed: threading.Event) -> RunResult:
        with get_client(sync_client=True) as client:
            try:
                while True:
                    pool = best_pool(client) or CPU_POOL
                    name = "run/gpu" if pool == GPU_POOL else "run/cpu"
                    parameters = request.model_dump(mode="json")
                    run: Any = run_deployment(name, parameters=parameters, flow_run_name=title, timeout=0)
                    if ended := self._wait(client, run.id, pool, closed):
                        return _child_result(client, ended)
            except ObjectNotFound:
                raise ChildCrashed("Its run was deleted in Prefect.") from None

    def _wait(self, client: SyncPrefectClient, run_id: UUID, pool: str, closed: threading.Event) -> FlowRun | None:
        """The run once it has ended; None if it was taken off the queue because another pool is better now."""
        while not closed.wait(POLL_SECONDS):
            run = client.read_flow_run(run_id)
            if run.state and run.state.is_final():
                return run
            if run.state and not run.state.is_scheduled():
                self.worker_seen = time.monotonic()
            elif (best := best_pool(client)) is None:
                self._do_without_workers(client, run_id)
            elif best == pool:
                self.worker_seen = time.monotonic()
            else:
                client.set_flow_run_state(run_id, Cancelling(message=f"Moved to {best}."))
                return None
        client.set_flow_run_state(run_id, Cancelling(message=PARENT_ENDED))
        raise GclError(PARENT_ENDED)

    def _do_without_workers(self, client: SyncPrefectClient, run_id: UUID) -> None:
        now = time.monotonic()
        if now - self.worker_seen > WAIT_FOR_WORKER_SECONDS:
            client.set_flow_run_state(run_id, Cancelled(message=NO_WORKER))
        elif now - self.warned > WARN_EVERY_SECONDS:
            self.warned = now
            get_run_logger().warning(NO_WORKER)
            console.print(NO_WORKER, style="yellow")

    def close(self) -> None:
        pass
