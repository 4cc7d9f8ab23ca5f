"""Recommendations, nearest nodes and one new node's prediction, on a generated graph of a million nodes.

python benchmarks/million.py [NODES]
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from common import endpoint, gcl, heading, row, run, scratch_home, timed, write_tables

from gcl_core import Model
from gcl_core.data.generator import generate
from gcl_core.data.parquet import read_vectors
from gcl_core.graph.graph import Graph

EDGES_PER_NODE = 31
NEAREST = 10
CHECKED_QUERIES = 500
NEW_EDGES = 20
REQUESTS = 200


def nearest_recall(results: Path, file: Path) -> float:
    """Against a plain search, for other nodes than those that tuned the index."""
    z = read_vectors(results / "embeddings.parquet", "embedding")
    z /= np.linalg.norm(z, axis=1, keepdims=True)
    found = pq.read_table(file)["node_id"].to_numpy().reshape(-1, NEAREST)
    queries = np.random.default_rng(1).choice(len(z), CHECKED_QUERIES, replace=False)
    true = (np.argpartition(z @ z[query], -NEAREST - 1)[-NEAREST - 1 :] for query in queries)
    return np.mean([np.isin(found[query], rows).mean() for query, rows in zip(queries, true, strict=True)])


def new_nodes(graph: Graph) -> list[dict]:
    """Each is like another known node."""
    linked = np.flatnonzero(np.diff(graph.adjacency.indptr) >= NEW_EDGES)
    nodes = np.random.default_rng(0).choice(linked, REQUESTS)
    return [{"x": graph.x[n].tolist(), "edges": graph.adjacency[[n]].indices[:NEW_EDGES].tolist()} for n in nodes]


def milliseconds(ask, records: list[dict]) -> float:
    ask(records[0])
    return 1000 * np.median([timed(lambda record=record: ask(record)) for record in records])


def main(nodes: int) -> None:
    with scratch_home() as home:
        graph = generate(nodes, EDGES_PER_NODE * nodes, 100, 40)
        folder, results, records = write_tables(graph, home / "graph"), home / "results", new_nodes(graph)
        print(graph)
        del graph
        heading("Work", "Time", "Also")
        result = run(folder, "--recommend", 20, "--out", results)
        row("`gcl run --recommend 20`, s", result["wall"], f"{max(result['gb'].values()):.1f} GB")
        row("Its stage `recommend`, s", result["seconds"]["recommend"], f"{result['gb']['recommend']:.1f} GB")
        _, seconds = gcl("nearest", results, "--all", "-k", NEAREST, "--out", home / "nearest.parquet")
        row("`gcl nearest --all`, s", seconds, f"recall {nearest_recall(results, home / 'nearest.parquet'):.1%}")
        row("One new node in Python, ms", milliseconds(Model.load(results / "model").predict_nodes, records), "")
        with endpoint(home, f"runs:/{result['mlflow_run_id']}/predictor") as post:
            row("Over HTTP, ms", milliseconds(lambda record: post({"dataframe_records": [record]}), records), "")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
