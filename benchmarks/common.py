"""What the benchmarks share. Each prints a Markdown table, and works in a temporary GCL_HOME."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

GCL = [sys.executable, "-c", "from gcl_core.flows.cli import main; main()"]


@contextmanager
def scratch_home() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"GCL_HOME": folder, "PREFECT_HOME": f"{folder}/prefect"}
        yield Path(folder)


@contextmanager
def up() -> Iterator[str]:
    """`gcl up` on free ports, once it is ready. Yields the address of Prefect's API."""
    from gcl_core.flows.servers import free_port

    prefect_port = free_port()
    ports = ["--prefect-port", str(prefect_port), "--mlflow-port", str(free_port())]
    with subprocess.Popen([*GCL, "up", *ports], stdout=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stdout if line.startswith("Ready"))
            yield f"http://127.0.0.1:{prefect_port}/api"
        finally:
            process.terminate()


@contextmanager
def endpoint(home: Path, model: str) -> Iterator[Callable[[dict], dict]]:
    """`mlflow models serve`, once it answers. Yields what posts a request to it."""
    import requests

    from gcl_core.flows.servers import answers, free_port

    url = f"http://127.0.0.1:{(port := free_port())}"
    serve = ["mlflow", "models", "serve", "-m", model, "-p", str(port), "--env-manager", "local"]
    env = os.environ | {
        "MLFLOW_TRACKING_URI": f"sqlite:///{home}/mlflow.db",
        "PATH": f"{sys.prefix}/bin:{os.environ['PATH']}",
    }

    def post(request: dict) -> dict:
        response = requests.post(f"{url}/invocations", json=request)
        response.raise_for_status()
        return response.json()

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(serve, env=env, start_new_session=True, **quiet) as server:
        try:
            while server.poll() is None and not answers(f"{url}/ping"):
                time.sleep(0.2)
            yield post
        finally:
            os.killpg(server.pid, signal.SIGTERM)


def gcl(*arguments: object, **env: str) -> tuple[str, float]:
    """The command's output and its seconds."""
    start = time.perf_counter()
    done = subprocess.run([*GCL, *map(str, arguments)], capture_output=True, text=True, env=os.environ | env)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout, time.perf_counter() - start


def run(*arguments: object) -> dict[str, Any]:
    """`gcl run --json`, with the wall time, and each stage's seconds and peak memory."""
    output, wall = gcl("run", *arguments, "--json")
    result = json.loads(output)
    costs = {s["name"]: json.loads(Path(s["path"], "manifest.json").read_text())["cost"] for s in result["stages"]}
    seconds = {s["name"]: s["seconds"] for s in result["stages"] if not s["cached"]}
    return result | {
        "wall": wall,
        "seconds": seconds,
        "gb": {name: cost["peak_bytes"] / 2**30 for name, cost in costs.items()},
    }


def in_own_process(work: Callable[[], object]) -> None:
    """So that the memory which it took is free again. It has all that the machine has."""

    def unlimited() -> None:
        os.environ.pop("GCL_MEMORY_GB", None)
        work()

    (process := multiprocessing.get_context("fork").Process(target=unlimited)).start()
    process.join()
    if process.exitcode:
        sys.exit(process.exitcode)


def timed(work: Callable[[], object], repeats: int = 1) -> float:
    """The median seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return median(times)


def row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:,.2f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def heading(*cells: str) -> None:
    row(*cells)
    row("---", *["--:"] * (len(cells) - 1))


def write_tables(graph: Any, folder: Path, features: dict[str, Any] | None = None) -> Path:
    """A graph as Parquet tables, with its own features unless others are given."""
    import numpy as np
    import pyarrow as pa

    from gcl_core.compute.sparse import iterate_upper_edges
    from gcl_core.data.parquet import vectors, write_pieces, write_table

    folder.mkdir(exist_ok=True)
    features = {"x": vectors(graph.x)} if features is None else features
    write_table(folder / "nodes.parquet", {"id": np.arange(graph.num_nodes), **features, "label": graph.labels})
    edges = (
        pa.table({"source": source, "target": target}) for source, target, _ in iterate_upper_edges(graph.adjacency)
    )
    write_pieces(folder / "edges.parquet", edges)
    return folder


def arxiv_graph() -> Any:
    """The real edges and labels of ogbn-arxiv under GCL_DATASETS, with generated features: for timing only."""
    import numpy as np

    from gcl_core.graph.adjacency import build_adjacency
    from gcl_core.graph.graph import Graph

    arrays, rng = np.load(Path(os.environ["GCL_DATASETS"], "topologies", "arxiv.npz")), np.random.default_rng(0)
    labels, edges = arrays["y"].ravel().astype(np.int64), arrays["edges"]
    x = rng.standard_normal((len(labels), 128), np.float32) + 0.2 * rng.standard_normal((40, 128), np.float32)[labels]
    return Graph(x, build_adjacency(*(edges if len(edges) == 2 else edges.T), len(labels)), labels, list(range(40)))
