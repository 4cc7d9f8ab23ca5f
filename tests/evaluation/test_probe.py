from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import blobs
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from gcl_core.compute.runtime import Runtime
from gcl_core.data.generator import generate
from gcl_core.evaluation import probe
from gcl_core.evaluation.controls import propagated_features, raw_features
from gcl_core.evaluation.families import Classes
from gcl_core.evaluation.linear import PenaltyPath
from gcl_core.evaluation.probe import PENALTIES, evaluate, fit_classifiers
from gcl_core.evaluation.representation import Representation
from gcl_core.graph.splits import Probe, make_splits
from gcl_core.ops.propagation import normalize_adjacency


@pytest.mark.parametrize(("rows", "width"), [(40, 300), (300, 20), (280, 270)], ids=["wide", "tall", "sketched"])
def test_solver_reaches_scikit_learns_optimum(rows, width):
    rng = np.random.default_rng(0)
    labels = np.arange(rows) % 4
    x = (rng.normal(size=(rows, width)) + 0.4 * rng.normal(size=(4, width))[labels]) / np.arange(1, width + 1) ** 0.7
    x = (x - x.mean(0)) / np.sqrt(x.var(0).sum())
    path = PenaltyPath(torch.tensor(x[None]).float(), Classes(torch.tensor(labels[None]), 4))

    def objective(weight, bias):
        logits = torch.tensor(x @ weight.T + bias)
        return (
            torch.nn.functional.cross_entropy(logits, torch.tensor(labels), reduction="sum").item()
            + penalty / 2 * (weight**2).sum()
        )

    for penalty in PENALTIES:
        weight, bias = (part[0].numpy() for part in path.solve(penalty, torch.tensor([True]), Runtime()))
        reference = LogisticRegression(C=1 / penalty, tol=1e-9, max_iter=5000).fit(x, labels)
        assert objective(weight, bias) == pytest.approx(objective(reference.coef_, reference.intercept_), rel=5e-3)


@pytest.mark.parametrize("classes", [2, 3])
def test_changing_test_labels_changes_nothing_that_is_chosen(classes):
    graph = replace(blobs(300, classes=classes), metric="roc_auc" if classes == 2 else "accuracy")
    for split in make_splits(graph, Probe())[:3]:
        labels = graph.labels.copy()
        labels[split.test] = (labels[split.test] + 1) % classes
        true, false = (
            evaluate(propagated_features(g, Runtime()), g, [split], Runtime())[0]
            for g in (graph, replace(graph, labels=labels))
        )
        assert (true.representation, true.classifier.penalty) == (false.representation, false.classifier.penalty)
        assert torch.equal(true.classifier.weight, false.classifier.weight)
        assert true.test("accuracy")["accuracy"] > 0.8 > 0.2 > false.test("accuracy")["accuracy"]


@pytest.mark.parametrize("classes", [2, 5])
def test_scores_are_scikit_learns(classes):
    graph = blobs(300, 3, classes)
    z, splits = raw_features(graph, Runtime()), make_splits(graph, Probe())
    for split, score in zip(splits, evaluate([z], graph, splits, Runtime(block_bytes=999)), strict=True):
        logits = (z.unit_rows(split.test, Runtime()) @ score.classifier.weight.T + score.classifier.bias).numpy()
        truth = graph.labels[split.test]
        expected = {
            "accuracy": metrics.accuracy_score(truth, logits.argmax(1)),
            "macro_f1": metrics.f1_score(truth, logits.argmax(1), average="macro"),
        }
        if classes == 2:
            expected["roc_auc"] = metrics.roc_auc_score(truth, logits[:, 1] - logits[:, 0])
            expected["average_precision"] = metrics.average_precision_score(truth, logits[:, 1] - logits[:, 0])
        assert score.test("roc_auc" if classes == 2 else "accuracy") == pytest.approx(expected, abs=1e-4)


def test_a_class_without_training_nodes_is_never_predicted():
    graph = blobs()
    split = make_splits(graph, Probe())[0]
    split = split._replace(train=split.train[graph.labels[split.train] != 2])
    (score,) = evaluate([raw_features(graph, Runtime())], graph, [split], Runtime())
    assert 2 in score.truth
    assert 2 not in score.outputs


def test_constant_embeddings_give_a_finite_classifier():
    graph = blobs()
    (fit,) = fit_classifiers(
        Representation.of("z", torch.ones(120, 4)), graph, make_splits(graph, Probe())[:1], Runtime()
    )
    assert fit.weight.isfinite().all()


def test_the_propagation_control_is_powers_of_the_operator():
    graph, nodes = blobs(), np.arange(120)
    x, walk = graph.x.copy(), normalize_adjacency(graph.adjacency).toarray()
    found = {z.name: z.rows(nodes).numpy() for z in propagated_features(graph, Runtime())}
    np.testing.assert_allclose(found["S^10 x"], np.linalg.matrix_power(walk, 10) @ x, atol=1e-5)
    np.testing.assert_allclose(found["[x, Sx]"], np.hstack([x, walk @ x]), atol=1e-5)
    assert (graph.x == x).all()


def test_on_many_nodes_stopping_at_the_peak_costs_no_accuracy(monkeypatch):
    graph = generate(30_000, 1000, 16, 5)
    z, splits = Representation.of("x", torch.from_numpy(graph.x)), make_splits(graph, Probe(first_split_only=True))
    (patient,) = evaluate([z], graph, splits, Runtime())
    monkeypatch.setattr(probe, "SMOOTH_FROM", 1000)
    (quick,) = evaluate([z], graph, splits, Runtime())
    assert quick.classifier.penalty >= patient.classifier.penalty
    assert quick.test("accuracy")["accuracy"] == pytest.approx(patient.test("accuracy")["accuracy"], abs=0.003)
