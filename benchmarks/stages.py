"""Every stage of a run in memory, from an edge list on the host, beside the plain program. Needs no Prefect or MLflow.

python benchmarks/stages.py [--device cuda] [--scale 0.1] [arxiv | products]...
"""

import argparse
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

import numpy as np
import pymetis
import scipy.sparse as sp
from common import heading, row
from epoch import plain_loss

from gcl_core.compute.runtime import Runtime
from gcl_core.data.generator import generate
from gcl_core.graph.adjacency import build_adjacency
from gcl_core.graph.graph import Graph
from gcl_core.graph.splits import Probe, make_splits
from gcl_core.pipeline import runner
from gcl_core.pipeline.recipe import Recipe

import torch  # isort: skip  (after gcl_core, as in a real run)


class Size(NamedTuple):
    node_count: int
    edge_count: int
    feature_count: int
    class_count: int
    plain_probe_epochs: int


SIZES = {"arxiv": Size(169_343, 1_200_000, 128, 40, 1000), "products": Size(2_449_029, 62_000_000, 100, 47, 1200)}
# A first run of this size loads the libraries and CUDA's kernels.
WARM_UP_NODES = 5000
PLAIN_PROBE_LEARNING_RATE = 0.05
ONE_SPLIT = {"probe.first_split_only": True}


class Inputs(NamedTuple):
    source: np.ndarray
    target: np.ndarray
    x: np.ndarray
    labels: np.ndarray

    def build_graph(self) -> Graph:
        adjacency = build_adjacency(self.source, self.target, len(self.x))
        return Graph(self.x, adjacency, self.labels, list(range(self.labels.max() + 1)))


class Measurement(NamedTuple):
    stage_seconds: dict[str, float]
    accuracy: float


def generate_inputs(size: Size, scale: float) -> Inputs:
    graph = generate(int(scale * size.node_count), int(scale * size.edge_count), size.feature_count, size.class_count)
    edges = sp.triu(graph.adjacency, format="coo")
    return Inputs(edges.row, edges.col, graph.x, graph.labels)


def wait_for_device(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize()


def measure_gcl(inputs: Inputs, recipe: Recipe, device: str, *until: str) -> Measurement:
    runtime = Runtime.from_device(device)
    stage_seconds = {}
    last_time = time.perf_counter()

    def record_stage(name: str, _seconds: float = 0) -> None:
        nonlocal last_time
        wait_for_device(runtime.device)
        previous_time, last_time = last_time, time.perf_counter()
        stage_seconds[name] = last_time - previous_time

    graph = runtime.run(lambda _: inputs.build_graph())
    record_stage("adjacency")
    with mock.patch.object(runner, "print_done", record_stage):
        results = runner.run_in_memory(graph, recipe, runtime, *until, verbose=True)
    return Measurement(stage_seconds, results["probe"].findings.metrics["probe/accuracy"])


def measure_plain(inputs: Inputs, recipe: Recipe, probe_epochs: int, device_name: str) -> Measurement:
    """METIS on the whole graph, autograd on whole arrays, and Adam for the probe. It has no student."""
    device = Runtime.from_device(device_name).device
    settings, node_count = recipe.settings(None), len(inputs.x)
    train, propagate = settings.train, settings.propagate
    split = make_splits(inputs.build_graph(), Probe(first_split_only=True))[0]
    stage_seconds = {}

    @contextmanager
    def time_stage(name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        wait_for_device(device)
        stage_seconds[name] = time.perf_counter() - start

    with time_stage("adjacency"):
        source, target, x, labels = (torch.from_numpy(array).to(device) for array in inputs)
        ends = torch.stack([torch.cat([source, target]), torch.cat([target, source])])
        adjacency = torch.sparse_coo_tensor(ends, x.new_ones(ends.shape[1]), (node_count, node_count)).to_sparse_csr()
        # Each node has a self-loop of weight 2.
        looped_degrees = adjacency.crow_indices().diff()[:, None] + 2

    with time_stage("partition"):
        host_graph = pymetis.CSRAdjacency(adjacency.crow_indices().cpu().numpy(), adjacency.col_indices().cpu().numpy())
        part_count = max(2, round(settings.partition.rate * node_count))
        parts = pymetis.part_graph(part_count, host_graph, recursive=False).vertex_part
        _, community, sizes = torch.tensor(parts, device=device).unique(return_inverse=True, return_counts=True)
        coarse = torch.diag(x.new_zeros(len(sizes)).index_add(0, community, 2 / looped_degrees[:, 0]))
        coarse.index_put_(tuple(community[ends]), 1 / looped_degrees[ends[0], 0], accumulate=True)
        coarse /= sizes * sizes[:, None]

    with time_stage("train"):
        layers = torch.nn.Linear(x.shape[1], train.dim), torch.nn.Dropout(train.dropout), torch.nn.LayerNorm(train.dim)
        encoder = torch.nn.Sequential(*layers).to(device)
        optimizer = torch.optim.Adam(encoder.parameters(), train.lr)
        for _ in range(train.epochs):
            optimizer.zero_grad()
            plain_loss(encoder(x), community, coarse, train).backward()
            optimizer.step()

    with time_stage("propagate"), torch.no_grad():
        power = encoder.eval()(x)
        mixed = propagate.self_weight * power
        for _ in range(propagate.hops):
            power = (adjacency @ power + 2 * power) / looped_degrees
            mixed += power / propagate.hops
        z = (power if propagate.last_hop_only else mixed).relu()

    with time_stage("probe"):
        train_nodes, val_nodes, test_nodes = (torch.from_numpy(nodes).to(device) for nodes in split)
        classifier = torch.nn.Linear(train.dim, int(labels.max()) + 1).to(device)
        optimizer = torch.optim.Adam(classifier.parameters(), PLAIN_PROBE_LEARNING_RATE)
        test_by_validation = {}
        for _ in range(probe_epochs):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(classifier(z[train_nodes]), labels[train_nodes]).backward()
            optimizer.step()
            with torch.no_grad():
                is_correct = (classifier(z).argmax(1) == labels).float()
            test_by_validation.setdefault(float(is_correct[val_nodes].mean()), float(is_correct[test_nodes].mean()))
    return Measurement(stage_seconds, test_by_validation[max(test_by_validation)])


def measure_all(name: str, scale: float, device: str) -> dict[str, Measurement]:
    inputs = generate_inputs(SIZES[name], scale)
    published = Recipe.choose("dkgccl", f"ogbn-{name}", ONE_SPLIT)
    return {
        "Plain": measure_plain(inputs, published, SIZES[name].plain_probe_epochs, device),
        "gcl": measure_gcl(inputs, published, device, "probe"),
        "gcl, default preset": measure_gcl(inputs, Recipe.choose("dkgccl", "auto"), device),
    }


def print_table(columns: dict[str, Measurement]) -> None:
    heading("Seconds", *columns)
    for stage in columns["gcl, default preset"].stage_seconds:
        row(stage, *(column.stage_seconds.get(stage, "") for column in columns.values()))
    plain_total, gcl_total, default_total = (sum(column.stage_seconds.values()) for column in columns.values())
    row("All", plain_total, gcl_total, default_total)
    row("Speed-up", "", plain_total / gcl_total, "")
    row("Accuracy, %", *(100 * column.accuracy for column in columns.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=list(SIZES))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of nodes and edges")
    arguments = parser.parse_args()
    print("Warming up", flush=True)
    measure_all("arxiv", WARM_UP_NODES / SIZES["arxiv"].node_count, arguments.device)
    for name in arguments.sizes:
        print(f"\nThe size of ogbn-{name} x {arguments.scale:g}, with {torch.get_num_threads()} threads\n")
        print_table(measure_all(name, arguments.scale, arguments.device))


if __name__ == "__main__":
    main()
