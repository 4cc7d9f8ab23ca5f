"""A team's other processes. They read their inputs from the store, and write nothing."""

import os
import time
from typing import Any, NoReturn

import torch.distributed as dist

from gcl_core.compute.distributed import MAIN_RANK
from gcl_core.compute.runtime import Runtime
from gcl_core.errors import GclError
from gcl_core.tasks.allocator import release_memory
from gcl_core.tasks.connection import Connection
from gcl_core.tasks.inputs import Inputs
from gcl_core.tasks.plan import Done, Plan
from gcl_core.tasks.request import RunRequest

# An error that the leader has too, or that comes of its end, is not worth showing twice.
LEADER_ENDS_SECONDS = 3.0


def follow(rank: str, size: str, file: str | None = None) -> NoReturn:
    """Until the leader ends. `file` is where they meet, unless torchrun has started them."""
    connection = Connection(int(rank), int(size), dist.FileStore(file, int(size)) if file else None)
    connection.watch(MAIN_RANK, lambda died: os._exit(1 if died else 0))
    request = None
    try:
        while True:
            order = connection.order()
            if order["request"] != request:
                plan = Plan(RunRequest(**(request := order["request"])))
                inputs = Inputs(plan.store)
                connection.choose_gpu(plan.request.device)
                runtime = Runtime.from_device(plan.request.device, plan.request.seed)
            _obey(order, plan, inputs, connection, runtime)
            release_memory()
    except Exception:
        time.sleep(LEADER_ENDS_SECONDS)
        raise


def _obey(order: dict[str, Any], plan: Plan, inputs: Inputs, connection: Connection, runtime: Runtime) -> None:
    done = _found(order["done"], plan)
    steps = {step.name: step for step in plan.stage_graph(done).steps}
    if order["step"] is None:
        graph = plan.reading_steps[-1]
        inputs.load(steps[graph], done[graph], runtime)
        return
    step = steps[order["step"]]
    if plan.key(step, done) != order["key"]:
        raise GclError(f"Process {connection.rank} has other code or settings than the first. Install one version.")
    inputs.keep_only({earlier.name for earlier in step.inputs.values()})
    results = inputs.of(step, done, runtime)
    with connection.sharing(runtime) as shared:
        step.run(results, shared)


def _found(addresses: dict[str, list[str]], plan: Plan) -> Done:
    found = {name: artifact for name, (stage, key) in addresses.items() if (artifact := plan.store.get(stage, key))}
    if len(found) < len(addresses):
        raise GclError(f"{plan.store.address} lacks the first process's results. Give all one store, with GCL_STORE.")
    return found
