"""`benchmark/all-datasets` on two workers: with a folder and SQLite, and with S3, PostgreSQL and homes of their own.

It starts the tests' servers, and so needs SeaweedFS and PostgreSQL.

python benchmarks/bucket.py [DATASET]...
"""

import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import gcl_core.tasks  # noqa: F401  (turns telemetry off)

# isort: split
import postgres
import sqlalchemy
from common import heading, row
from s3 import S3
from servers import Cluster

LONGEST_SECONDS = 7200


def machine(folder: Path, **env: str) -> Cluster:
    folder.mkdir()
    cluster = Cluster(folder)
    cluster.env |= {"GCL_DATASETS": os.environ.get("GCL_DATASETS", ""), "OMP_NUM_THREADS": "1", **env}
    return cluster


def measure(server: Cluster) -> tuple[float, dict[str, float], int]:
    """The seconds, each dataset's score, and how many stages were computed more than once."""
    start = time.perf_counter()
    run_id = server.start("benchmark/all-datasets", **({"datasets": sys.argv[1:]} if sys.argv[1:] else {}))
    assert server.final_state(run_id, LONGEST_SECONDS)["type"] == "COMPLETED"
    seconds = time.perf_counter() - start
    runs = [run.data for run in server.mlflow_runs() if "probe/accuracy" in run.data.metrics]
    stages = Counter(tag for run in runs for name, tag in run.tags.items() if name.startswith("stage."))
    twice = sum(count > 1 for tag, count in stages.items() if tag.startswith("computed"))
    return seconds, {run.tags["dataset"]: run.metrics["probe/accuracy"] for run in runs}, twice


def locally(folder: Path) -> tuple[float, dict[str, float], int]:
    with machine(folder / "local").up("--cpu-workers", "2") as server:
        return measure(server)


def on_a_bucket(folder: Path) -> tuple[float, dict[str, float], int]:
    (folder / "s3").mkdir()
    with S3(folder / "s3") as s3, postgres.running() as database, ExitStack() as stack:
        with sqlalchemy.create_engine(database, isolation_level="AUTOCOMMIT").connect() as connection:
            connection.exec_driver_sql("create database prefect")
        prefect = database.replace("psycopg2", "asyncpg").removesuffix("postgres") + "prefect"
        shared = s3.env | {"GCL_STORE": f"{s3.new_bucket()}/store"}
        databases = {"MLFLOW_TRACKING_URI": database, "PREFECT_SERVER_DATABASE_CONNECTION_URL": prefect}
        server = stack.enter_context(machine(folder / "server", **shared, **databases).up("--cpu-workers", "0"))
        for name in ("one", "two"):
            worker = machine(folder / name, **shared, PREFECT_API_URL=server.api, MLFLOW_TRACKING_URI=server.mlflow)
            stack.enter_context(worker.service("worker"))
        return measure(server)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        local, remote = locally(Path(folder)), on_a_bucket(Path(folder))
    assert local[1].keys() == remote[1].keys()
    difference = max(abs(local[1][name] - remote[1][name]) for name in local[1])
    heading("Datasets", "A folder, s", "A bucket, s", "Ratio", "Largest difference, points", "Stages done twice")
    row(len(local[1]), local[0], remote[0], remote[0] / local[0], 100 * difference, remote[2])


if __name__ == "__main__":
    main()
