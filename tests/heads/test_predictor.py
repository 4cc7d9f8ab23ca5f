"""The predictor learns, keeps labels where they belong, and is honest about how sure it is."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from helpers import TINY, blobs, fit, slow
from sklearn.kernel_ridge import KernelRidge

import gcl_core
from gcl_core import Columns, Model, as_graph
from gcl_core.compute.runtime import Runtime
from gcl_core.data.generator import generate
from gcl_core.data.payments import generate_payments
from gcl_core.data.summaries import summarised_columns
from gcl_core.evaluation.metrics import calibration_error
from gcl_core.heads.predict import on_embeddings
from gcl_core.heads.predict.folds import Folds
from gcl_core.heads.predict.nearby_labels import PRIOR_WEIGHTS, nearby_labels
from gcl_core.heads.predict.target import Target
from gcl_core.ops.aggregation import NeighborAggregator


def tables(count=1500, seed=0, **options):
    """Nodes with the columns a to d and their planted class, and edges."""
    graph = generate(count, 5 * count, 4, 3, seed=seed, **options)
    nodes = pd.DataFrame(graph.x, columns=list("abcd")).assign(id=range(count), label=graph.labels.astype(str))
    nodes["split"] = np.random.default_rng(seed).choice(["train", "val", "test"], count, p=[0.3, 0.1, 0.6])
    return nodes, pd.DataFrame(dict(zip(("source", "target"), sp.triu(graph.adjacency).nonzero(), strict=True)))


def predicted(graph):
    return fit("dkgccl", as_graph(graph), TINY, preset="auto", until="predict")["predict"]


def test_it_finds_what_a_line_cannot_and_names_the_columns():
    nodes, edges = tables(3000)
    result = predicted((edges, nodes.assign(label=(nodes.b > 0.5) & (nodes.d.abs() < 0.6))))
    assert result.findings.metrics["predict/roc_auc"] > 0.99
    assert set(list(result.findings.notes["important_columns"])[:2]) == {"b", "d"}


def test_it_names_the_type_of_edge_that_holds_the_labels(tmp_path):
    nodes, edges = tables(signal=0, homophily=0.9)
    nodes.to_csv(tmp_path / "nodes.csv", index=False)
    edges.to_csv(tmp_path / "friends.csv", index=False)
    edges.assign(target=edges.target.sample(frac=1, random_state=0).values).to_csv(tmp_path / "calls.csv", index=False)
    edge_types = "calls: {file: calls.csv}, friends: {file: friends.csv}"
    (tmp_path / "graph.yaml").write_text(f"nodes: {{person: {{file: nodes.csv}}}}\nedges: {{{edge_types}}}")
    assert predicted(tmp_path).findings.notes["important_edge_types"]["friends"] > 0.9


def test_probabilities_are_calibrated_and_intervals_cover():
    nodes, edges = tables(4000, homophily=0.5, signal=0.7)
    assert predicted((edges, nodes)).findings.metrics["predict/calibration_error"] < 0.04
    noise = np.random.default_rng(1).normal(size=4000)
    result = predicted((edges, nodes.assign(label=1e9 + nodes.a.astype(float) ** 2 + noise)))
    rows = result.tables["predictions"].to_pandas().set_index("node_id")
    truth = (1e9 + nodes.a.astype(float) ** 2 + noise)[rows.index]
    assert 0.87 < truth.between(rows.low, rows.high).mean() < 0.93
    assert result.findings.metrics["predict/r2"] > 0.5


def test_the_calibration_error_has_its_known_value():
    sure, truth = np.tile([0.05, 0.95], (100, 1)), np.arange(100) < 70
    assert calibration_error(truth.astype(int), sure) == pytest.approx(0.25)


@pytest.mark.parametrize("task", ["classes", slow("number"), slow("tags")])
def test_test_labels_change_nothing_and_are_not_in_the_model(task, tmp_path):
    nodes, edges = tables(500)
    label = {"classes": nodes.label, "number": nodes.a * 1.5, "tags": nodes.label + np.where(nodes.b > 0, "|x", "")}[
        task
    ]
    is_test = nodes.split == "test"
    changed = label.mask(is_test, label[is_test].sample(frac=1, random_state=0).set_axis(label[is_test].index))
    one, other = (gcl_core.run((edges, nodes.assign(label=own)), settings=TINY) for own in (label, changed))
    pd.testing.assert_frame_equal(one.predictions, other.predictions)
    assert one.predictions.node_id.tolist() == nodes.id[is_test].tolist()
    assert one.metrics[f"predict/{one.graph.metric}"] > other.metrics[f"predict/{one.graph.metric}"] + 0.15
    one.model.save(tmp_path / "model")
    assert np.array_equal(Model.load(tmp_path / "model").known.graph.labelled, ~is_test)


@pytest.mark.parametrize("hubs", [False, True])
def test_shuffled_labels_score_at_chance_on_validation_too(hubs):
    nodes, edges = tables(3000)
    if hubs:
        edges = pd.DataFrame({"source": nodes.id[4:], "target": nodes.id[4:] % 4})
    result = predicted((edges, nodes.assign(label=np.random.default_rng(1).random(3000) < 0.4)))
    for name in ("roc_auc", "val_roc_auc"):
        assert result.findings.metrics[f"predict/{name}"] == pytest.approx(0.5, abs=0.05)
    assert result.tables["predictions"]["probability"].to_numpy().std() < 0.04
    assert not result.findings.notes["important_columns"]


def test_few_labels_of_noise_do_not_flatter_validation():
    nodes, edges = tables(200)
    noise = (np.random.default_rng(seed).random(200) < 0.5 for seed in range(6))
    results = [predicted((edges, nodes.drop(columns="split").assign(label=labels))) for labels in noise]
    assert np.mean([result.findings.metrics["predict/val_roc_auc"] for result in results]) < 0.53


def test_an_amount_that_was_never_negative_stays_so():
    nodes, edges = tables(300)
    rows = predicted((edges, nodes.assign(label=np.exp(2 * nodes.a)))).tables["predictions"].to_pandas()
    assert rows.low.min() == 0 and (rows.low <= rows.label).all() and (rows.label < rows.high).all()


@pytest.mark.parametrize("directed", [False, True])
def test_a_nodes_own_label_never_reaches_it(directed):
    nodes, edges = tables(200)
    graph = as_graph((edges.assign(weight=1 + edges.source % 3), nodes), columns=Columns(directed=directed))
    target, labels = Target.of(graph), graph.labels.copy()
    labels[7] = (labels[7] + 1) % 3
    one, other = (
        torch.cat(nearby_labels(NeighborAggregator(own, Runtime()), np.arange(200), 1 + directed, target), 1)
        for own in (graph, replace(graph, labels=labels))
    )
    torch.testing.assert_close(one[7], other[7], atol=1e-4, rtol=0)
    assert (one - other).abs().max() > 0.1


def test_nearby_labels_are_the_sums_over_paths():
    graph = blobs(60).with_labels_of(np.arange(0, 60, 2))
    target, adjacency = Target.of(graph), graph.adjacency.toarray()
    degree = adjacency.sum(1).clip(min=1)
    votes = np.eye(3)[graph.labels] * graph.labelled[:, None] / np.sqrt(degree)[:, None]
    two_hops = adjacency @ (adjacency / degree[:, None])
    np.fill_diagonal(two_hops, 0)
    found = nearby_labels(NeighborAggregator(graph, Runtime()), np.arange(60), 1, target)
    for member, paths, weight in zip(found, (adjacency, two_hops), PRIOR_WEIGHTS, strict=True):
        sums = paths @ votes
        shares = (sums + weight * np.array(target.prior)) / (sums.sum(1, keepdims=True) + weight)
        np.testing.assert_allclose(member, np.log(shares / target.prior), atol=1e-4)


def test_no_later_label_or_edge_reaches_a_prediction(tmp_path):
    data = generate_payments(400)
    data = data._replace(customers=data.customers.assign(is_fraud=np.arange(400) % 3))
    graph = as_graph(data.write(tmp_path))
    results = fit("dkgccl", graph, TINY, preset="auto", until="predict")
    predictor, z = results["predict"].predictor, results["propagate"].z
    predictor.weights |= dict.fromkeys(predictor._context(graph, np.arange(3), Runtime()).labels, 1.0)
    day = np.median(graph.as_of[:400])
    early, late = np.flatnonzero(graph.as_of <= day), np.flatnonzero(graph.as_of[:400] > day)
    labels = graph.labels.copy()
    labels[late] = np.where(graph.labelled[late], 0, -1)
    other = replace(
        graph, labels=labels, relations={name: rows.filter_until(day) for name, rows in graph.relations.items()}
    )
    torch.testing.assert_close(
        predictor.logits(z, graph, early, Runtime()), predictor.logits(z, other, early, Runtime())
    )
    assert not torch.allclose(
        predictor.logits(z, graph, late, Runtime()), predictor.logits(z, other, late, Runtime()), atol=0.01
    )
    for edge_type in graph.spec.edges.values():
        assert len(summarised_columns(edge_type)) == len(edge_type.scalers[0].centre)


@pytest.mark.parametrize("labelled", [6, 7, 15])
@pytest.mark.parametrize("labels", [list("ab"), list("abcde"), [0.5, 1.5, 9.25], ["a|b", "b", "c|a"]], ids=str)
def test_few_labels_give_a_sensible_answer(labelled, labels):
    nodes, edges = tables(100)
    column = pd.Series((labels * 8)[:labelled]).reindex(range(100))
    rows = predicted((edges[edges.target < 99], nodes.drop(columns="split").assign(label=column))).tables["predictions"]
    assert len(rows) == 100 - labelled
    assert np.isfinite(rows.to_pandas().select_dtypes("number")).all(axis=None)


def test_one_class_gives_no_predictor_and_says_why():
    nodes, edges = tables(100)
    result = gcl_core.run((edges, nodes.assign(label="a")), settings=TINY)
    assert result.predictions is None
    assert "not all the same" in repr(result)
    with pytest.raises(gcl_core.GclError, match="has no predictor"):
        result.model.predict_nodes({"id": 1})


@pytest.mark.parametrize("validated", [[range(20), range(20, 40), range(40, 60)], [range(45, 60)]])
def test_the_kernel_in_blocks_is_kernel_ridge_regression(validated):
    runtime = Runtime(block_bytes=7 * 60 * 4)
    generator = torch.Generator().manual_seed(0)
    rows, truth = torch.randn(60, 10, generator=generator), torch.randn(60, 3, generator=generator)
    splits = [(np.delete(np.arange(60), val), np.array(val)) for val in validated]
    logits = (kernel := on_embeddings.Kernel()).fit(rows, truth, Folds(np.arange(60), splits), 60, runtime)
    exact = KernelRidge(on_embeddings.KERNEL_PENALTY, kernel="rbf", gamma=float(kernel.sharpness))
    by_fold = [exact.fit(rows[train], truth[train]).predict(rows) for train, _ in splits]
    held_out = [own[val] for own, (_, val) in zip(by_fold, splits, strict=True)]
    np.testing.assert_allclose(logits, np.concatenate(held_out), atol=0.02)
    np.testing.assert_allclose(kernel(rows), np.mean(by_fold, 0), atol=0.02)
