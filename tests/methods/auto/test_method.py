"""What `auto` promises: of any kind of graph, of the width, and of a saved model."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import blobs, fit, frames, metrics, read_embeddings, slow, write_frames

import gcl_core
from gcl_core import DKGCCL, GclError, Model
from gcl_core.data.generator import generate
from gcl_core.methods.auto import content
from gcl_core.methods.auto.settings import BlockFactors
from gcl_core.pipeline.findings import Findings

SMALL = {"train.dim": 64, "train.axes": 32, "train.position_dim": 32, "train.epochs": 4, "distill.epochs": 1}


def embed(graph, settings=None):
    return DKGCCL("auto", SMALL | {"distill.epochs": 0} | (settings or {})).fit_transform(graph)


@pytest.mark.parametrize("features", [8, slow(40)], ids=["numbers", "content"])
@pytest.mark.parametrize(
    ("options", "gain"),
    [
        ({"homophily": 0}, -0.015),
        slow({"homophily": 0.9}, -0.015),
        slow({"edges": 110_000, "homophily": 0.1, "signal": 0.4}, -0.015),
        slow({"signal": 0}, -0.015),
        ({"labels": "degree"}, 0.1),
    ],
    ids=str,
)
def test_it_keeps_up_with_every_control_on_any_kind_of_graph(options, gain, features):
    graph = generate(2000, **{"edges": 10_000} | options, features=features, classes=3)
    results = fit("dkgccl", graph, SMALL, preset="auto", until=None)
    scores = Findings.merged(result.findings for result in results.values()).metrics
    controls = [scores[f"control/{name}/accuracy"] for name in ("raw", "propagation", "edges")]
    assert scores["probe/accuracy"] > max(controls) + gain


@pytest.mark.slow
def test_with_a_useless_column_it_still_beats_the_edges_alone():
    graph = generate(3000, 12_000, classes=4, homophily=0.6)
    plans = np.random.default_rng(0).choice(["basic", "plus", "team"], 3000)
    nodes = pd.DataFrame({"id": range(3000), "label": graph.labels, "plan": plans})
    accuracy = gcl_core.run((graph.adjacency, nodes), settings={"predict.when": "never"}).scores.accuracy
    assert accuracy["embeddings"] > accuracy["edges alone"]


@pytest.mark.slow
def test_it_beats_every_control_on_the_graph_that_make_run_shows():
    accuracy = gcl_core.run("digit-halves", settings={"distill.epochs": 0}).scores.accuracy
    assert accuracy.idxmax() == "embeddings"
    assert accuracy["embeddings"] > accuracy[["raw features", "propagation only", "edges alone"]].max() + 0.04


def test_content_learns_as_well_from_a_sample_of_the_nodes(monkeypatch):
    graph = generate(3000, 20_000, 40, 5)
    whole = embed(graph)
    monkeypatch.setattr(content, "MAX_TRAINING_NODES", 1000)
    sampled = embed(graph)
    assert not np.array_equal(whole, sampled)
    assert np.corrcoef((whole[:300] @ whole.T).ravel(), (sampled[:300] @ sampled.T).ravel())[0, 1] > 0.95


def test_neither_labels_nor_the_graphs_name_change_the_embeddings():
    graph = generate(1000, 5000, 8, 3, labels="degree")
    assert np.array_equal(embed(graph), embed(replace(graph, labels=graph.labels * 0, name="cora")))


@pytest.mark.parametrize("width", [2, 128, 3000])
def test_the_width_is_the_one_chosen_whatever_the_graph(width):
    nodes, edges = frames()
    for graph in (blobs(12), blobs(300, 50, sparse=True), edges, (edges, nodes)):
        assert embed(graph, {"propagate.width": width}).shape[1] == width


def test_a_narrow_embedding_is_the_start_of_a_wide_one():
    narrow, wide = (embed(blobs(300), {"propagate.width": width}) for width in (8, 64))
    np.testing.assert_allclose(narrow, wide[:, :8], atol=1e-5)


@pytest.mark.parametrize("block", BlockFactors.model_fields)
def test_each_block_works_alone_and_is_missed_when_left_out(block):
    graph = generate(400, 4000, 8 if "numbers" in block else 40, 3, homophily=0.95, signal=6)
    assert not np.allclose(embed(graph), embed(graph, {f"propagate.{block}": 0}), atol=1e-3)
    others = {f"propagate.{name}": 0 for name in BlockFactors.model_fields if name != block}
    if block == "landmarks":
        with pytest.raises(GclError, match="Every block"):
            embed(graph, others)
    else:
        assert np.square(embed(graph, others)).sum(1).mean() > 0.004


def test_the_flow_and_the_library_agree_and_the_model_stands_alone(tmp_path, run_flow):
    result = run_flow(folder := write_frames(tmp_path / "graph", *frames(400)), SMALL, quick=False)
    stored = read_embeddings(result.output("embeddings.parquet"))[1]
    assert metrics(result)["probe/accuracy"] > 0.9
    np.testing.assert_allclose(DKGCCL(settings=SMALL).fit_transform(folder), stored, atol=1e-4)
    np.testing.assert_allclose(Model.load(result.output("model")).embed(folder), stored, atol=1e-4)
