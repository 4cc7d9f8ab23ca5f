"""Two classes, a number and tags: from the label column to the scores and the predictions."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import SMALL
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import f1_score

from gcl_core import Columns, GclError, as_graph, run
from gcl_core.compute.runtime import Runtime
from gcl_core.evaluation import families
from gcl_core.evaluation.linear import PenaltyPath
from gcl_core.evaluation.metrics import best_threshold, outputs_of

COUNT = 1500
RNG = np.random.default_rng(0)
X = RNG.normal(size=(COUNT, 4))
NODES = pd.DataFrame(X).add_prefix("f").assign(id=range(COUNT))
EDGES = pd.DataFrame(RNG.integers(COUNT, size=(3000, 2)), columns=["source", "target"])
NUMBER = 1e9 + 1000 * (X[:, 0] - X[:, 1] + 0.3 * RNG.normal(size=COUNT))
TAGS = [[name for name, value in zip("abcd", row, strict=True) if value > min(0.5, row.max() - 1e-9)] for row in X]


def labelled(labels, **kinds):
    nodes = pd.DataFrame({"id": range(len(labels)), "label": labels})
    return as_graph((nodes, EDGES[:0]), columns=Columns(kinds=kinds))


@pytest.mark.parametrize(
    ("labels", "metric", "classes"),
    [
        ([0.5, 1.25, None], "r2", []),
        (["$5.00", "$1,200.50", "n/a"], "r2", []),
        (list(range(100, 130)), "r2", []),
        ([1.0, 2.0, None, 3.0], "accuracy", [1, 2, 3]),
        (["NA", "EU", "eu", "EU", "US"], "accuracy", ["EU", "NA", "US"]),
        (["yes", "True", "yes", "no", "NA"], "roc_auc", ["no", "yes"]),
        (["01", "02", "01.5"], "accuracy", ["01", "01.5", "02"]),
        ([[3, 1], [1], None], "micro_f1", [1, 3]),
        (["b|a", "a", ""], "micro_f1", ["a", "b"]),
        (["['b', 'a']", "['a']"], "micro_f1", ["a", "b"]),
    ],
    ids=str,
)
def test_the_label_column_sets_the_task(labels, metric, classes):
    graph = labelled(labels)
    assert (graph.metric, graph.classes) == (metric, classes)


def test_the_labels_kind_can_be_given():
    assert labelled([1, 2, 3], label="number").labels.tolist() == [1, 2, 3]
    assert labelled([0.5, 1.5, 0.5], label="category").classes == ["0.5", "1.5"]
    assert labelled(["a, b", "b"], label="tags").labels.tolist() == [[True, True], [False, True]]
    with pytest.raises(GclError, match=r"'high' is not a number.*'label': 'category'"):
        labelled(["1.5", "2.5", "high"])


def test_ridge_and_sigmoids_reach_scikit_learns_optimum():
    x = (X[:300] - X[:300].mean(0)) / 2
    values, flags = X[:300, 0] + X[:300, 1] ** 2, X[:300, :3] + X[300:600, :3] > 0.5
    ridge, sigmoids = (
        PenaltyPath(torch.tensor(x[None]).float(), family).solve(10.0, torch.tensor([True]), Runtime())[0][0]
        for family in (families.Number(torch.tensor(values[None])), families.Tags(torch.tensor(flags[None])))
    )
    np.testing.assert_allclose(ridge[0], Ridge(10).fit(x, values).coef_, atol=0.02)
    np.testing.assert_allclose(sigmoids, [LogisticRegression(C=0.1).fit(x, f).coef_[0] for f in flags.T], atol=0.05)


@pytest.mark.parametrize("seed", range(5))
def test_the_threshold_is_the_best_of_all(seed):
    rng = np.random.default_rng(seed)
    truth = (rng.random((30, 5)) < 0.3) | np.eye(5, dtype=bool)[rng.integers(5, size=30)]
    logits = (2 * truth + rng.normal(size=truth.shape)).round(seed).astype(np.float32)

    def score(threshold):
        return f1_score(truth, outputs_of(torch.tensor(logits - threshold), "tags"), average="micro")

    threshold, best = best_threshold(truth, logits)
    assert best == pytest.approx(score(threshold)) == max(map(score, np.r_[np.unique(logits), -99]))


def test_a_coin_flip_fraud_model_scores_like_one():
    result = run((NODES.assign(label=np.where(RNG.random(COUNT) < 0.02, "fraud", "ok")), EDGES), settings=SMALL)
    metrics = result.metrics
    assert metrics["probe/accuracy"] > 0.95
    assert metrics["probe/roc_auc"] == pytest.approx(0.5, abs=0.1)
    assert metrics["control/trivial/roc_auc"] == 0.5
    assert metrics["control/trivial/average_precision"] == pytest.approx((result.graph.labels == 0).mean(), abs=0.003)
    assert "test ROC-AUC" in repr(result) and "class fraud" in repr(result) and "accuracy" not in repr(result)


@pytest.mark.parametrize("method", ["dkgccl", "mlp"])
def test_a_number_is_predicted_with_an_interval(method):
    nodes = NODES.assign(label=np.where(np.arange(COUNT) < 1000, NUMBER, np.nan))
    result = run((nodes, EDGES), method=method, settings={"train.dim": 16, "train.epochs": 30}, holdout=0.2)
    assert result.metrics["probe/r2"] > 0.9 < result.metrics["holdout/r2"]
    assert result.metrics["control/raw/r2"] == pytest.approx(2 / 2.09, abs=0.015)
    assert -0.05 < result.metrics["control/trivial/r2"] <= 0
    low, high = result.predictions[["low", "high"]].to_numpy().T
    assert ((low <= NUMBER[1000:]) & (NUMBER[1000:] <= high)).mean() == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("method", ["dkgccl", "mlp"])
def test_tags_are_predicted_as_lists(method):
    nodes = NODES.assign(label=[*TAGS[:1000], *[None] * 500])
    result = run((nodes, EDGES), method=method, settings={"train.dim": 16, "train.epochs": 30})
    assert result.metrics["probe/micro_f1"] > 0.8 > 0.6 > result.metrics["control/trivial/micro_f1"] > 0.2
    assert list(result.predictions) == ["node_id", "label", *(f"probability_{tag}" for tag in "abcd")]
    assert (
        np.mean([list(found) == true for found, true in zip(result.predictions.label, TAGS[1000:], strict=True)]) > 0.55
    )
