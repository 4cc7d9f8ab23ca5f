"""Registering the pools and the deployments."""

from contextlib import suppress
from typing import Any

from prefect import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.exceptions import ObjectAlreadyExists
from prefect.types.entrypoint import EntrypointType
from prefect.workers.process import ProcessWorker

from gcl_core.flows.ablation import ablation
from gcl_core.flows.benchmark import benchmark
from gcl_core.flows.liveness import TAG, expect_heartbeats, start_waiting_for_heartbeats
from gcl_core.flows.pools import COORDINATOR_POOL, CPU_POOL, GPU_POOL, POOLS
from gcl_core.flows.refresh import refresh
from gcl_core.flows.run import run_graph
from gcl_core.flows.servers import HEARTBEATS
from gcl_core.flows.single import one_graph, one_stage
from gcl_core.flows.tune import tune

DEPLOYMENTS: list[tuple[Any, str, str]] = [
    (benchmark, "all-datasets", COORDINATOR_POOL),
    (ablation, "one-dataset", COORDINATOR_POOL),
    (tune, "one-graph", COORDINATOR_POOL),
    (one_graph, "one-graph", COORDINATOR_POOL),
    (refresh, "one-graph", COORDINATOR_POOL),
    (one_stage, "one-stage", COORDINATOR_POOL),
    (run_graph, "cpu", CPU_POOL),
    (run_graph, "gpu", GPU_POOL),
]


def register() -> None:
    """Safe to repeat. Entry points are module paths, so workers need the package and no checkout."""
    template = ProcessWorker.get_default_base_job_template()
    with get_client(sync_client=True) as client:
        expect_heartbeats(client)
        start_waiting_for_heartbeats(client)
        for pool in POOLS:
            with suppress(ObjectAlreadyExists):
                client.create_work_pool(WorkPoolCreate(name=pool, type="process", base_job_template=template))
    for flow, name, pool in DEPLOYMENTS:
        flow.to_deployment(
            name,
            work_pool_name=pool,
            tags=[TAG],
            job_variables={"env": HEARTBEATS},
            entrypoint_type=EntrypointType.MODULE_PATH,
        ).apply()
