"""The metrics against scikit-learn's, on inputs with many ties."""

import numpy as np
import pytest
import torch
from sklearn import metrics

from gcl_core.evaluation.metrics import compare_clusterings, measure

pytestmark = pytest.mark.parametrize("seed", range(6))


def test_ranking_metrics(seed):
    rng = np.random.default_rng(seed)
    y_true = rng.integers(2, size=200)
    scores = (y_true + rng.normal(size=200)).round(seed % 3).astype(np.float32)
    assert measure("roc_auc", y_true, scores) == pytest.approx(metrics.roc_auc_score(y_true, scores))
    assert measure("average_precision", y_true, scores) == pytest.approx(
        metrics.average_precision_score(y_true, scores)
    )
    expected = metrics.average_precision_score(1 - y_true, -scores)
    assert measure("average_precision", y_true, scores, positive=0) == pytest.approx(expected)


@pytest.mark.parametrize("average", ["micro", "macro"])
def test_f1_of_classes_and_tags(seed, average):
    rng = np.random.default_rng(seed)
    # Some classes are absent, and some are only predicted.
    classes = rng.choice([0, 1, 4], 60), rng.choice([0, 1, 4, 6], 60)
    for y_true, predicted in (classes, rng.random((2, 60, 5)) < 0.3):
        expected = metrics.f1_score(y_true, predicted, average=average)
        assert measure(f"{average}_f1", y_true, predicted) == pytest.approx(expected)


def test_regression_metrics(seed):
    y_true, errors = np.random.default_rng(seed).normal(size=(2, 100))
    y_true += 1e6
    assert measure("r2", y_true, y_true + errors) == pytest.approx(metrics.r2_score(y_true, y_true + errors))
    assert measure("mean_absolute_error", y_true, y_true + errors) == pytest.approx(np.abs(errors).mean())


def test_clustering_metrics(seed):
    rng = np.random.default_rng(seed)
    first = rng.integers(seed + 1, size=80)
    second = np.where(rng.random(80) < 0.6, first, rng.integers(4, size=80))
    expected = {
        "nmi": metrics.normalized_mutual_info_score(first, second),
        "ari": metrics.adjusted_rand_score(first, second),
    }
    assert compare_clusterings(torch.from_numpy(first), torch.from_numpy(second)) == pytest.approx(expected, abs=1e-9)
