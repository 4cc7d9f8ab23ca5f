"""The stage graph, run in memory."""

import subprocess
import sys

import numpy as np
import pytest
from helpers import blobs, fit, frames

from gcl_core import as_graph
from gcl_core.graph.adjacency import build_adjacency


def test_held_out_nodes_never_reach_the_second_training():
    graph = as_graph(frames(300))
    results = fit("dkgccl", graph, {"holdout.share": 0.2}, until="holdout")
    held = set(results["holdout"].tables["holdout"]["node_id"].to_pylist())
    assert len(held) == 54
    assert set(results["holdout.propagate"].rows.ids.to_pylist()) == set(graph.ids.to_pylist()) - held
    assert results["holdout"].findings.metrics["holdout/accuracy"] > 0.8


def test_held_out_edges_never_reach_the_second_training():
    graph = as_graph(frames(300)[1])
    rest = fit("dkgccl", graph, {"links.share": 0.2}, until="links")["links.dataset"]
    ends = rest.pairs.source, rest.pairs.target
    assert ((graph.adjacency[ends] > 0) == rest.pairs.is_edge).all()
    assert not rest.graph.adjacency[ends].any()
    assert rest.graph.num_edges == graph.num_edges - rest.pairs.is_edge.sum()
    assert not np.array_equal(rest.graph.x, graph.x)


def test_a_stage_with_nothing_to_work_on_takes_only_its_dependents_out():
    graph = as_graph(build_adjacency(np.array([0, 1]), np.array([1, 2]), 120), blobs().x)
    results = fit("dkgccl", graph, until=None)
    assert "plots" in results
    assert [name for name in results if name.startswith("links")] == ["links.dataset"]
    assert "too few edges" in results["links.dataset"].findings.notes["links_skipped"]


@pytest.mark.parametrize(
    ("module", "forbidden"),
    [("pipeline.runner", {"prefect", "mlflow"}), ("model", {"prefect", "mlflow", "sklearn", "matplotlib"})],
)
def test_the_library_imports_no_orchestration(module, forbidden):
    code = f"import sys, gcl_core.{module}, gcl_core.methods.auto.method; print(*sys.modules)"
    imported = set(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split())
    assert "torch" in imported
    assert not imported & {*forbidden, "gcl_core.tasks", "gcl_core.flows"}
