"""The long-lived processes of `gcl up` and `gcl worker`, restarted when they die."""

import ipaddress
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from uuid import UUID

import psutil

from gcl_core.buckets import absolute
from gcl_core.compute.threads import THREADS_VARIABLE, get_thread_count
from gcl_core.errors import GclError
from gcl_core.files import home
from gcl_core.methods.registry import METHOD_PATH, method_folders
from gcl_core.progress import console
from gcl_core.tasks.launch import WORKER_PROCESSES
from gcl_core.tasks.processes import Child
from gcl_core.tasks.tracking.config import config_file

CHECK_SECONDS = 3
COORDINATOR_SLOTS = 8
ALLOWED_HOSTS, ALLOWED_ORIGINS = "MLFLOW_SERVER_ALLOWED_HOSTS", "MLFLOW_SERVER_CORS_ALLOWED_ORIGINS"
TRY_CUDA = "import torch; torch.ones(1, device='cuda').add(1).item()"
CUDA_START_SECONDS = 120


@dataclass
class Services:
    starters: dict[str, Callable[[], Child]] = field(default_factory=dict)
    children: dict[str, Child] = field(default_factory=dict)

    def add(self, name: str, target: str, *arguments: object, env: dict[str, str] | None = None) -> Child:
        self.starters[name] = partial(Child, target, *arguments, log=name, env=env)
        self.children[name] = self.starters[name]()
        return self.children[name]

    def restart_dead(self) -> None:
        for name, child in self.children.items():
            if not child.alive:
                console.print(f"{name} died and is restarting; see {child.log}", style="yellow")
                # A dead worker's job would otherwise share its device with the next one.
                child.stop()
                self.children[name] = self.starters[name]()

    def stop(self) -> None:
        for child in self.children.values():
            child.ask_to_end()
        for child in self.children.values():
            child.stop()


@contextmanager
def supervised() -> Iterator[Services]:
    """Stops every service when the block ends, by Ctrl-C or SIGTERM too."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(0))
    # Runs start in a temporary folder.
    os.environ |= {"GCL_HOME": str(home()), "GCL_MLFLOW_CONFIG": str(config_file())}
    os.environ[METHOD_PATH] = os.pathsep.join(method_folders())
    if store := os.environ.get("GCL_STORE"):
        os.environ["GCL_STORE"] = absolute(Path(store).expanduser())
    if python_path := os.environ.get("PYTHONPATH"):
        os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, python_path.split(os.pathsep)))
    if datasets := os.environ.get("GCL_DATASETS"):
        os.environ["GCL_DATASETS"] = str(Path(datasets).expanduser().resolve())
    services = Services()
    try:
        yield services
    finally:
        services.stop()


def keep_alive(workers: Services, servers: Services | None = None) -> None:
    """Until interrupted. The workers stop first, so that their runs can still tell the servers."""
    closed: set[UUID] = set()
    try:
        while True:
            time.sleep(CHECK_SECONDS)
            if servers:
                servers.restart_dead()
                _close_crashes(closed)
            workers.restart_dead()
    finally:
        console.print("Stopping.")
        workers.stop()
        if servers:
            _close_crashes(closed, stopping=True)


def _close_crashes(closed: set[UUID], stopping: bool = False) -> None:
    """A parent does this for its children, but nobody does for the parent."""
    import httpx
    from prefect import get_client

    from gcl_core.flows.liveness import close_crashed, finish_cancelling, recent_crashes

    # The server may be restarting; the next round tries again.
    with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
        if crashed := recent_crashes(client) - closed:
            close_crashed(client, crashed)
            closed |= crashed
        if stopping:
            finish_cancelling(client)


def add_compute_workers(
    services: Services, cpu_workers: int | None, env: dict[str, str], together: bool = False
) -> list[str]:
    """One worker per visible GPU; or CPU workers, if asked for or if there is no GPU.

    `together`, they are one worker, whose runs have a process for each.
    """
    from gcl_core.compute.devices import DEVICE_VARIABLE
    from gcl_core.flows.pools import CPU_POOL, GPU_POOL

    if gpus := working_gpus() if cpu_workers is None else []:
        # If its GPU fails later, a run there is an error, and does not take hours on the CPU.
        env = env | {DEVICE_VARIABLE: "cuda"}
        if together:
            env |= {"CUDA_VISIBLE_DEVICES": ",".join(gpus), WORKER_PROCESSES: str(len(gpus))}
            return [add_worker(services, GPU_POOL, "all", 1, env)]
        return [add_worker(services, GPU_POOL, gpu, 1, env | {"CUDA_VISIBLE_DEVICES": gpu}) for gpu in gpus]
    count = 1 if cpu_workers is None else cpu_workers
    if together and count:
        return [
            add_worker(services, CPU_POOL, "all", 1, env | {"CUDA_VISIBLE_DEVICES": "", WORKER_PROCESSES: str(count)})
        ]
    threads = {THREADS_VARIABLE: str(max(1, get_thread_count() // count))} if count > 1 else {}
    cpu_env = env | threads | {"CUDA_VISIBLE_DEVICES": ""}
    return [add_worker(services, CPU_POOL, str(index), 1, cpu_env) for index in range(count)]


def working_gpus() -> list[str]:
    """The visible ones on which CUDA starts. With a broken driver, PyTorch still counts them."""
    import torch

    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",")[:count] if visible else [str(index) for index in range(count)]
    with ThreadPoolExecutor() as pool:
        faults = dict(zip(gpus, pool.map(_why_cuda_fails, gpus), strict=True))
    for gpu, fault in faults.items():
        if fault:
            console.print(f"GPU {gpu} gets no worker, since CUDA does not start on it: {fault}", style="yellow")
    return [gpu for gpu in gpus if not faults[gpu]]


def _why_cuda_fails(gpu: str) -> str | None:
    """Tried in a process of its own, which leaves the device's memory free, and may hang."""
    command, env = [sys.executable, "-P", "-c", TRY_CUDA], os.environ | {"CUDA_VISIBLE_DEVICES": gpu}
    try:
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=CUDA_START_SECONDS)
    except subprocess.TimeoutExpired:
        return f"it gave no answer in {CUDA_START_SECONDS} s."
    return (done.stderr.strip().rpartition("\n")[2] or "it crashed.") if done.returncode else None


def add_worker(services: Services, pool: str, slot: str, limit: int, env: dict[str, str]) -> str:
    name = f"{pool}-{slot.replace('/', '-')}-{socket.gethostname()}-{os.getpid()}"
    services.add(name, "gcl_core.flows.worker:serve", pool, name, limit, env=env)
    return name


def check_exposure(host: str) -> None:
    try:
        loopback = host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        loopback = False
    needed = ["PREFECT_SERVER_API_AUTH_STRING"]
    needed += (
        [] if os.environ.get("MLFLOW_TRACKING_TOKEN") else ["MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD"]
    )
    if not loopback and (missing := [name for name in needed if not os.environ.get(name)]):
        raise GclError(
            f"Whoever reaches {host} could run code on the workers, so both servers need credentials. "
            f"Set {', '.join(missing)}."
        )


def mlflow_hosts(name: str, port: int) -> dict[str, str]:
    """Its server's variables for the names under which it may be reached.

    A browser's POST is refused unless its origin is listed too, so the UI would otherwise work only on localhost.
    """
    addresses = (address for own in psutil.net_if_addrs().values() for address in own)
    own = [address.address for address in addresses if address.family == socket.AF_INET]
    further = [host.strip() for host in os.environ.get(ALLOWED_HOSTS, "").split(",") if host.strip()]
    hosts = [
        host if ":" in host else f"{host}:{port}" for host in (name, socket.gethostname(), "localhost", *own, *further)
    ]
    hosts = list(dict.fromkeys([*hosts, *further]))
    # A pattern for hosts must not let every web page post.
    origins = [f"{scheme}://{host}" for host in hosts if "*" not in host for scheme in ("http", "https")]
    origins += filter(None, [os.environ.get(ALLOWED_ORIGINS)])
    return {ALLOWED_HOSTS: ",".join(hosts), ALLOWED_ORIGINS: ",".join(origins)}


def check_port(host: str, port: int, option: str) -> None:
    try:
        socket.create_server((host, port)).close()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise GclError(
            f"Cannot listen on port {port} of {host}: {cause}. Free it, or choose another with {option}."
        ) from None
