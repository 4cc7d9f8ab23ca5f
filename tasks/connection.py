"""What ties a team's processes together besides their work: the leader's orders, and knowing when one has died."""

import json
import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from gcl_core.compute.distributed import MAIN_RANK, ProcessGroup
from gcl_core.compute.memory import get_local_process_count
from gcl_core.compute.runtime import Runtime
from gcl_core.compute.threads import THREADS_VARIABLE, get_cpu_limit, get_thread_count, limit_threads
from gcl_core.errors import GclError

# The others wait while the leader works alone, or for a lock. A death shows at once, as a closed connection.
PATIENCE = timedelta(days=365)
JOINING = timedelta(minutes=5)


class Connection:
    """`store` is where the processes meet. By default torchrun's."""

    def __init__(self, rank: int, size: int, store: dist.Store | None = None) -> None:
        self.rank, self.size = rank, size
        if get_local_process_count() == size:
            # Gloo would listen on the address of the machine's name.
            os.environ.setdefault(
                "GLOO_SOCKET_IFNAME", next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
            )
        store = store or next(dist.rendezvous("env://", timeout=JOINING))[0]
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=PATIENCE)
        self.lifeline: Any = dist.new_group(backend="gloo", timeout=PATIENCE)

    def order(self, content: dict[str, Any] | None = None) -> dict[str, Any]:
        """The leader gives it, and the others wait for it."""
        text = torch.tensor(list(json.dumps(content).encode()), dtype=torch.uint8)
        dist.broadcast(length := torch.tensor(len(text)), MAIN_RANK)
        dist.broadcast(text.resize_(int(length)), MAIN_RANK)
        return json.loads(text.numpy().tobytes())

    def watch(self, rank: int, then: Callable[[bool], None]) -> threading.Thread:
        """Once that process says farewell or dies, `then` is called in a thread of its own, with whether it died."""

        def wait() -> None:
            try:
                dist.recv(torch.zeros(1), rank, self.lifeline)
            except RuntimeError:
                then(True)
            else:
                then(False)

        (thread := threading.Thread(target=wait, daemon=True)).start()
        return thread

    def say_farewell(self, rank: int) -> None:
        with suppress(RuntimeError):
            dist.send(torch.zeros(1), rank, self.lifeline)

    def choose_gpu(self, device: str) -> None:
        """So that `cuda` means this process's own."""
        if device == "cuda":
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", self.rank)))

    @contextmanager
    def sharing(self, runtime: Runtime) -> Iterator[Runtime]:
        """The runtime for a step that all work on. Meanwhile each has its share of the machine's cores."""
        dist.all_reduce(budget := torch.tensor(runtime.get_device_budget()), dist.ReduceOp.MIN)
        thread_count = get_thread_count()
        # The default is the whole machine's budget, while a lower OMP_NUM_THREADS is meant for each process.
        if os.environ.get(THREADS_VARIABLE) in (None, str(get_cpu_limit())):
            thread_count = max(1, thread_count // get_local_process_count())
        group = ProcessGroup(self.rank, self.size, runtime.device.type)
        with limit_threads(thread_count):
            yield replace(runtime, process_group=group, memory_budget=int(budget))


def check_device(device: torch.device) -> None:
    if device.index is not None:
        raise GclError("Each process takes a GPU of its own. Give --device cuda, and choose with CUDA_VISIBLE_DEVICES.")
    if device.type == "cuda" and (gpus := torch.cuda.device_count()) < get_local_process_count():
        raise GclError(
            f"{get_local_process_count()} processes cannot share {gpus} GPUs. Start fewer, or give --device cpu."
        )
