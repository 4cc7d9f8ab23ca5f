"""Finding and waiting for the Prefect and MLflow servers."""

import json
import logging
import os
import socket
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass

from filelock import FileLock, Timeout

from gcl_core.errors import GclError
from gcl_core.files import home, replacing
from gcl_core.tasks.processes import Child
from gcl_core.tasks.tracking.config import TrackingConfig

LOOPBACK = "127.0.0.1"
START_SECONDS = 180
EMBEDDED = "GCL_EMBEDDED_PREFECT"
PREFECT_PORT = 4200
MLFLOW_PORT = 5000
SERVERS = "gcl_core.flows.server_processes"
# The shortest that Prefect allows.
HEARTBEAT_SECONDS = 30
HEARTBEATS = {"PREFECT_FLOWS_HEARTBEAT_FREQUENCY": str(HEARTBEAT_SECONDS)}


@dataclass(frozen=True)
class Addresses:
    """Where `gcl up` is serving this GCL_HOME."""

    prefect: str
    mlflow: str

    @property
    def api(self) -> str:
        return f"{self.prefect}/api"

    @staticmethod
    def lock() -> FileLock:
        home().mkdir(parents=True, exist_ok=True)
        return FileLock(home() / "up.lock", timeout=0.2)

    def publish(self) -> None:
        with replacing(home() / "up.json") as file:
            file.write_text(json.dumps(asdict(self)))

    @classmethod
    def last_published(cls) -> Addresses | None:
        file = home() / "up.json"
        return cls(**json.loads(file.read_bytes())) if file.exists() else None

    @classmethod
    def running(cls) -> Addresses | None:
        try:
            if addresses := cls.last_published():
                with cls.lock().acquire(timeout=0):
                    pass
        except Timeout:
            return addresses
        return None


def mlflow_address() -> str:
    """Where MLflow's UI is, or will be once `gcl up` runs. It holds no password."""
    config = TrackingConfig.read()
    if config.is_server:
        scheme, _, rest = config.tracking_uri.partition("://")
        return f"{scheme}://{rest.rpartition('@')[2].rstrip('/')}"
    addresses = Addresses.last_published()
    return addresses.mlflow if addresses else f"http://{LOOPBACK}:{MLFLOW_PORT}"


def configure_prefect(api_url: str) -> None:
    """Prefect reads its settings once, on import."""
    os.environ |= {"PREFECT_API_URL": api_url, **HEARTBEATS}
    for name, value in {
        "PREFECT_HOME": str(home() / "prefect"),
        "PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED": "false",
        "PREFECT_WORKER_QUERY_SECONDS": "1",
        "PREFECT_WORKER_HEARTBEAT_SECONDS": "5",
        "PREFECT_WORKER_PREFETCH_SECONDS": "1",
    }.items():
        os.environ.setdefault(name, value)


def answers(url: str) -> bool:
    try:
        with urllib.request.urlopen(url, timeout=5):
            return True
    except urllib.error.HTTPError as error:
        return error.code in (401, 403)
    except OSError, ValueError:
        return False


def wait_for(url: str, server: Child, name: str) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not answers(url):
        if not server.alive or time.monotonic() > deadline:
            lines = server.log.read_text(errors="replace").strip().splitlines() if server.log else []
            raise GclError(f"The {name} server did not start: {''.join(lines[-1:])[:200]}\nSee {server.log}.")
        time.sleep(0.05)


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return probe.getsockname()[1]


def find_prefect_api() -> str | None:
    """Return PREFECT_API_URL, or else the address of `gcl up`'s server if that is running."""
    up = Addresses.running()
    return os.environ.get("PREFECT_API_URL") or (up.api if up else None)


@contextmanager
def prefect_api() -> Iterator[Callable[[], None]]:
    """Points Prefect at PREFECT_API_URL, at `gcl up`, or at a server that lasts for the block.

    Yields a function that waits for the server, so that the caller can do its imports meanwhile.
    """
    if url := find_prefect_api():
        if not answers(f"{url.rstrip('/')}/health"):
            raise GclError(f"No Prefect server answers at {url}. Start it with `gcl up`, or unset PREFECT_API_URL.")
        configure_prefect(url)
        yield lambda: None
        return
    port = free_port()
    configure_prefect(url := f"http://{LOOPBACK}:{port}/api")
    # Anyone on this machine can reach a loopback port, and a Prefect server runs what it is told to.
    secret = f"gcl:{os.urandom(16).hex()}"
    os.environ |= {"PREFECT_API_AUTH_STRING": secret, "PREFECT_SERVER_API_AUTH_STRING": secret, EMBEDDED: "1"}
    # It has no CSRF check, and asking for a token takes 0.15 s.
    os.environ["PREFECT_CLIENT_CSRF_SUPPORT_ENABLED"] = "false"
    server = Child(f"{SERVERS}:serve_prefect", LOOPBACK, port, "embedded", log="prefect-server")
    with ExitStack() as stack:
        stack.callback(server.stop)
        stack.callback(flush_prefect_client)
        yield lambda: wait_for(f"{url}/health", server, "Prefect")


def flush_prefect_client() -> None:
    """Task states and logs travel in the background, and must arrive before their server stops."""
    if "prefect.events.worker" in sys.modules:
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker

        EventsWorker.drain_all(timeout=10)
        APILogWorker.drain_all(timeout=10)


def quiet_prefect() -> None:
    """Keeps Prefect's logs off the terminal. They still reach its UI."""
    logging.raiseExceptions = False
    loggers = map(logging.getLogger, (None, "prefect.flow_runs", "prefect._internal"))
    for handler in (handler for logger in loggers for handler in logger.handlers):
        if isinstance(handler, logging.StreamHandler):
            handler.setLevel(logging.CRITICAL + 1)
