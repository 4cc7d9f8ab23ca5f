"""`gcl up` and `gcl worker`"""

import os
import socket
import time
from contextlib import suppress
from typing import Annotated

import typer
from filelock import Timeout

from gcl_core.errors import GclError
from gcl_core.files import home
from gcl_core.flows import servers, services
from gcl_core.flows.cli.common import stdout
from gcl_core.flows.servers import LOOPBACK, MLFLOW_PORT, PREFECT_PORT, SERVERS, Addresses
from gcl_core.reports.labels import mlflow_runs_url
from gcl_core.tasks.tracking.config import TrackingConfig
from gcl_core.tasks.tracking.runs import call_writer, writer

CpuWorkers = Annotated[int | None, typer.Option(min=0, help="Start this many CPU workers instead of one per GPU.")]
Together = Annotated[
    bool, typer.Option("--together", help="Start one worker, whose runs use all the GPUs, or --cpu-workers processes.")
]


def up(
    host: Annotated[str, typer.Option(help="The address to listen on. Any but loopback needs credentials.")] = LOOPBACK,
    prefect_port: Annotated[int, typer.Option(min=1, max=65535)] = PREFECT_PORT,
    mlflow_port: Annotated[int, typer.Option(min=1, max=65535)] = MLFLOW_PORT,
    cpu_workers: CpuWorkers = None,
    together: Together = False,
) -> None:
    """Start the Prefect and MLflow servers and local workers, until Ctrl-C."""
    services.check_exposure(host)
    try:
        lock = Addresses.lock().acquire()
    except Timeout:
        stdout.print(f"`gcl up` is already running for {home()}.", soft_wrap=True)
        if running := Addresses.running():
            _announce(running)
        return
    with lock, services.supervised() as running_servers, services.supervised() as workers:
        (home() / "up.json").unlink(missing_ok=True)
        addresses, wait = _start_servers(running_servers, host, prefect_port, mlflow_port)
        from gcl_core.flows.deployments import register
        from gcl_core.flows.pools import COORDINATOR_POOL

        writer()
        servers.quiet_prefect()
        servers.wait_for(f"{addresses.api}/health", wait["Prefect"], "Prefect")
        register()
        env = {"MLFLOW_TRACKING_URI": addresses.mlflow}
        names = services.add_compute_workers(workers, cpu_workers, env, together)
        names.append(services.add_worker(workers, COORDINATOR_POOL, "0", services.COORDINATOR_SLOTS, env))
        if "MLflow" in wait:
            servers.wait_for(f"{addresses.mlflow}/health", wait["MLflow"], "MLflow")
        _wait_for_workers(workers, names)
        addresses.publish()
        _announce(addresses)
        stdout.print(f"Ready. Workers: {len(names) - 1}. Ctrl-C stops everything.")
        services.keep_alive(workers, running_servers)


def _start_servers(
    running: services.Services, host: str, prefect_port: int, mlflow_port: int
) -> tuple[Addresses, dict[str, services.Child]]:
    """No MLflow server is started if the configuration names one."""
    tracking = TrackingConfig.read()
    uri, own_mlflow = tracking.tracking_uri, not tracking.is_server
    name = socket.getfqdn() if host == "0.0.0.0" else host
    services.check_port(host, prefect_port, "--prefect-port")
    if own_mlflow:
        services.check_port(host, mlflow_port, "--mlflow-port")
    addresses = Addresses(f"http://{name}:{prefect_port}", f"http://{name}:{mlflow_port}" if own_mlflow else uri)
    servers.configure_prefect(addresses.api)
    if secret := os.environ.get("PREFECT_SERVER_API_AUTH_STRING"):
        os.environ["PREFECT_API_AUTH_STRING"] = secret
    started = {"Prefect": running.add("prefect-server", f"{SERVERS}:serve_prefect", host, prefect_port, "ui")}
    if own_mlflow:
        env = services.mlflow_hosts(name, mlflow_port)
        started["MLflow"] = running.add("mlflow-server", f"{SERVERS}:serve_mlflow", host, mlflow_port, env=env)
    return addresses, started


def _wait_for_workers(workers: services.Services, names: list[str]) -> None:
    from prefect import get_client

    from gcl_core.flows.pools import POOLS, live_workers

    with get_client(sync_client=True) as client:
        while waiting := set(names) - {name for pool in POOLS for name in live_workers(client, pool)}:
            with suppress(StopIteration):
                dead = next(workers.children[name] for name in waiting if not workers.children[name].alive)
                raise GclError(f"A worker did not start. See {dead.log}.")
            time.sleep(0.2)


def _announce(addresses: Addresses) -> None:
    experiment = call_writer("experiment_id")
    mlflow = servers.mlflow_address()
    runs = mlflow if experiment.exception() else mlflow_runs_url(mlflow, experiment.result())
    stdout.print(f"Prefect  {addresses.prefect}/runs", soft_wrap=True)
    stdout.print(f"MLflow   {runs}\n", soft_wrap=True)
    stdout.print(
        f"  export PREFECT_API_URL={addresses.api}\n  prefect deployment run benchmark/all-datasets\n", soft_wrap=True
    )


def worker(cpu_workers: CpuWorkers = None, together: Together = False) -> None:
    """Start a one-slot worker per visible GPU, or a CPU worker, until Ctrl-C."""
    running = Addresses.running()
    if not (running or os.environ.get("PREFECT_API_URL")):
        raise GclError(f"`gcl up` is not running for {home()}. Start it, or set GCL_HOME and PREFECT_API_URL.")
    with servers.prefect_api(), services.supervised() as workers:
        from prefect.exceptions import PrefectHTTPStatusError

        from gcl_core.flows.deployments import register

        servers.quiet_prefect()
        try:
            register()
        except PrefectHTTPStatusError as error:
            raise GclError(f"Prefect answered {error.response.status_code}. Check PREFECT_API_AUTH_STRING.") from None
        uri = os.environ.get("MLFLOW_TRACKING_URI") or (running and running.mlflow)
        names = services.add_compute_workers(
            workers, cpu_workers, {"MLFLOW_TRACKING_URI": uri} if uri else {}, together
        )
        _wait_for_workers(workers, names)
        stdout.print(f"Ready: {', '.join(names)}. Ctrl-C stops them.", soft_wrap=True)
        services.keep_alive(workers)
