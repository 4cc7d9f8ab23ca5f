"""The work pools, and which of them can take work."""

from datetime import UTC, datetime, timedelta

import httpx
from prefect.client.orchestration import SyncPrefectClient

GPU_POOL, CPU_POOL = "gcl-gpu", "gcl-cpu"
# Flows that only hand out work wait here. On a one-slot worker they would block their own children.
COORDINATOR_POOL = "gcl-coordinator"
POOLS = (GPU_POOL, CPU_POOL, COORDINATOR_POOL)
MISSED_WORKER_HEARTBEATS = 4


def live_workers(client: SyncPrefectClient, pool: str) -> list[str]:
    try:
        workers = client.read_workers_for_work_pool(pool)
    except httpx.HTTPStatusError as error:
        if error.response.status_code != httpx.codes.NOT_FOUND:
            raise
        return []
    return [
        worker.name
        for worker in workers
        if worker.last_heartbeat_time
        and datetime.now(UTC) - worker.last_heartbeat_time
        < timedelta(seconds=MISSED_WORKER_HEARTBEATS * (worker.heartbeat_interval_seconds or 30))
    ]


def slots_in(client: SyncPrefectClient, pool: str) -> int:
    """One per worker, unless the pool sets a limit: a Kubernetes pool's one worker starts many jobs."""
    workers = len(live_workers(client, pool))
    return (client.read_work_pool(pool).concurrency_limit or workers) if workers else 1


def best_pool(client: SyncPrefectClient) -> str | None:
    return next((pool for pool in (GPU_POOL, CPU_POOL) if live_workers(client, pool)), None)
