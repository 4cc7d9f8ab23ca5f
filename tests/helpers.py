import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp

from gcl_core.graph.adjacency import build_adjacency
from gcl_core.graph.graph import Graph, as_features

BIN = Path(sys.executable).parent
ROOT = Path(__file__).parent.parent
QUICK = ["--set", "train.epochs=2", "--set", "train.dim=32", "--set", "distill.epochs=2", "--set", "cluster.starts=1"]
QUICK_SETTINGS = dict(pair.split("=") for pair in QUICK[1::2])
SMALL = {"train.dim": 16, "train.epochs": 2, "distill.epochs": 1}
TINY = {"train.dim": 32, "train.axes": 16, "train.position_dim": 16, "train.epochs": 4, "propagate.width": 32}
TINY |= {"distill.epochs": 0, "cluster.starts": 1}
REAL_DATA = os.environ.get("GCL_DATASETS")
needs_real_data = pytest.mark.skipif(not REAL_DATA, reason="GCL_DATASETS is not set")


def slow(*values):
    """One case of a parametrised test."""
    return pytest.param(*values, marks=pytest.mark.slow)


def blobs(nodes=120, features=12, classes=3, seed=0, sparse=False):
    """A graph whose features and edges both follow the labels."""
    rng = np.random.default_rng(seed)
    labels = np.arange(nodes) % classes
    x = rng.normal(size=(classes, features))[labels] + rng.normal(size=(nodes, features))
    source, target = rng.integers(nodes, size=(2, nodes * 8))
    keep = (labels[source] == labels[target]) | (rng.random(nodes * 8) < 0.05)
    x = sp.csr_array(x * (x > 2.6)) if sparse else x
    return Graph(as_features(x), build_adjacency(source[keep], target[keep], nodes), labels, list(range(classes)))


def gcl(*arguments, check=True, cwd=None, **env):
    command = [BIN / "gcl", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | env, cwd=cwd, timeout=300)
    assert not check or done.returncode == 0, done.stderr
    return done


def run_json(*arguments, **env):
    return json.loads(gcl("run", *arguments, "--json", **env).stdout)


def computed(result):
    return {stage["name"] for stage in result["stages"] if not stage["cached"]}


def read_embeddings(file):
    table = pq.read_table(file)
    return table["node_id"].to_pylist(), np.array(table["embedding"].to_pylist(), dtype=np.float32)


def eventually(condition, seconds=120, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return value


def fit(method, graph, settings=None, runtime=None, preset="general", until="distill"):
    """Each step's result, from the stage graph in memory and with small settings."""
    from gcl_core.compute.runtime import Runtime
    from gcl_core.pipeline.recipe import Recipe
    from gcl_core.pipeline.runner import run_in_memory

    small = SMALL | ({"train.hidden": 16} if method == "gtca" else {})
    return run_in_memory(
        graph, Recipe.choose(method, preset, small | (settings or {})), runtime or Runtime(), *filter(None, [until])
    )


def metrics(result):
    return result.record.findings.metrics


def documented_method():
    """The source of the example in docs/own-method.md."""
    return re.search(r"```python\n(.*?)```", (ROOT / "docs" / "own-method.md").read_text(), re.DOTALL)[1]


def served_width(tracking_uri, model):
    """Of a model of `digits` that a new process loads from MLflow."""
    code = "import sys, mlflow, numpy; model = mlflow.pyfunc.load_model(sys.argv[1])"
    code += "; print(model.predict(numpy.ones((1, 64), 'float32')).size)"
    env = os.environ | {"MLFLOW_TRACKING_URI": tracking_uri}
    done = subprocess.run([sys.executable, "-c", code, model], env=env, cwd=BIN, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return int(done.stdout.split()[-1])


def frames(count=150, seed=0):
    """A node table with every kind of column, and an edge table."""
    import pandas as pd

    graph, rng = blobs(count, 3, seed=seed), np.random.default_rng(seed)
    ids, names = np.array([f"user-{i}" for i in range(count)]), np.array(["red", "green", "blue"])
    nodes = pd.DataFrame({"id": ids, "age": (40 + 5 * graph.x[:, 0]).astype(float).round(2)})
    nodes["income"] = (1e6 * graph.x[:, 1]).astype(float).round(1)
    nodes["city"] = np.array(["Oslo", "São Paulo", "Rome"])[(graph.labels + (rng.random(count) < 0.3)) % 3]
    nodes["bio"] = [f"likes {names[label]} things, and number {rng.integers(9)} a lot" for label in graph.labels]
    nodes["label"] = np.where(np.arange(count) % 10 == 9, None, names[graph.labels])
    nodes.loc[3, ["age", "city", "bio"]] = None
    source, target = sp.triu(graph.adjacency).nonzero()
    return nodes, pd.DataFrame(
        {"source": ids[source], "target": ids[target], "weight": rng.integers(1, 9, len(source)) / 2}
    )


def write_frames(folder, nodes, edges, ending="csv", **options):
    folder.mkdir(parents=True, exist_ok=True)
    for name, frame in (("nodes", nodes), ("edges", edges)):
        if frame is not None:
            (frame.to_parquet if ending == "parquet" else frame.to_csv)(
                folder / f"{name}.{ending}", index=False, **options
            )
    return folder


def dense_matrix(x):
    return sp.csr_array(x).toarray()


def dense(graph):
    return dense_matrix(graph.x)


def assert_same(graph, other):
    assert graph.ids.to_pylist() == other.ids.to_pylist()
    np.testing.assert_allclose(dense(graph), dense(other), atol=1e-6)
    assert (graph.adjacency != other.adjacency).nnz == 0
    assert (graph.classes, graph.labels.tolist()) == (other.classes, other.labels.tolist())
