"""Scores of a model's outputs, computed on the device that holds them.

The outputs are the predicted classes, or for two classes the margin of the second; a flag per tag; or a number.
"""

import math

import numpy as np
import torch
from torch import Tensor

from gcl_core.compute.runtime import to_tensor
from gcl_core.graph.graph import Task

# What is reported, by the metric that validation uses.
TEST_METRICS = {
    "accuracy": ("accuracy", "macro_f1"),
    "roc_auc": ("roc_auc", "average_precision", "accuracy", "macro_f1"),
    "micro_f1": ("micro_f1", "macro_f1"),
    "r2": ("r2", "mean_absolute_error"),
}
UNDEFINED = float("nan")
CALIBRATION_BINS = 10

type Array = np.ndarray | Tensor


def outputs_of(logits: Tensor, task: Task) -> Tensor:
    """Classes and tags are on the last axis. Many classes keep only the winner, to save memory."""
    if task == "number":
        return logits[..., 0]
    if task == "tags":
        # Every labelled node has a tag.
        return (logits > 0).scatter_(-1, logits.argmax(-1, keepdim=True), True)
    return logits[..., 1] - logits[..., 0] if logits.shape[-1] == 2 else logits.argmax(-1)


def predicted_classes(outputs: Tensor) -> Tensor:
    return (outputs > 0).long() if outputs.is_floating_point() else outputs


def measure(metric: str, y_true: Array, outputs: Array, positive: int = 1) -> float:
    """Return the score, or NaN if `y_true` leaves it undefined. `positive` is the class for average precision."""
    outputs = to_tensor(outputs)
    y_true = to_tensor(y_true).to(outputs.device)
    if not len(y_true) or (metric in ("roc_auc", "average_precision", "r2") and y_true.min() == y_true.max()):
        return UNDEFINED
    if metric == "roc_auc":
        return float(_compute_roc_auc(y_true == 1, outputs))
    if metric == "average_precision":
        return float(_compute_average_precision(y_true == positive, outputs if positive else -outputs))
    if metric == "r2":
        return float(1 - (y_true.double() - outputs).square().mean() / y_true.double().var(correction=0))
    if metric == "mean_absolute_error":
        return float((y_true.double() - outputs).abs().mean())
    if metric == "accuracy":
        return float((predicted_classes(outputs) == y_true).double().mean())
    return float(_compute_f1(y_true, outputs, is_macro=metric == "macro_f1"))


def _compute_roc_auc(is_positive: Tensor, scores: Tensor) -> Tensor:
    """Return the fraction of pairs in which a positive scores above a negative. A tie counts half."""
    negatives, positives = scores[~is_positive].sort().values, scores[is_positive].contiguous()
    doubled_wins = sum(torch.searchsorted(negatives, positives, side=side).sum() for side in ("left", "right"))
    return torch.as_tensor(doubled_wins).double() / (2 * len(positives) * len(negatives))


def _compute_average_precision(is_positive: Tensor, scores: Tensor) -> Tensor:
    """Return the mean, over the positives, of the precision among all rows that score at least as high."""
    sorted_scores, positives = scores.sort().values, scores[is_positive].sort().values
    retrieved = len(scores) - torch.searchsorted(sorted_scores, positives)
    hits = len(positives) - torch.searchsorted(positives, positives)
    return (hits.double() / retrieved).mean()


def _compute_f1(y_true: Tensor, outputs: Tensor, is_macro: bool) -> Tensor:
    """The macro average is over the classes or tags that occur or are predicted."""
    if y_true.ndim == 2:
        hits, totals = (y_true.bool() & outputs.bool()).sum(0), y_true.sum(0) + outputs.sum(0)
    else:
        predicted = predicted_classes(outputs)
        totals = torch.cat([y_true.long(), predicted.long()]).bincount()
        hits = y_true[y_true == predicted].bincount(minlength=len(totals))
    if is_macro:
        return (2 * hits.double() / totals).nanmean()
    return 2 * hits.sum().double() / totals.sum()


def count_pairs(rows: Tensor, columns: Tensor, shape: tuple[int, int]) -> Tensor:
    """Return how often each pair of a row and a column occurs, as in a confusion matrix."""
    return (rows.long() * shape[1] + columns).bincount(minlength=math.prod(shape)).view(shape)


def compare_clusterings(first: Tensor, second: Tensor) -> dict[str, float]:
    """Return the normalized mutual information (`nmi`) and the adjusted Rand index (`ari`) of two assignments."""
    joint = count_pairs(first, second, (int(first.max()) + 1, int(second.max()) + 1)).double()
    tables = joint.sum(1), joint.sum(0), joint
    first_entropy, second_entropy, joint_entropy = (float(torch.special.entr(t / len(first)).sum()) for t in tables)
    first_pairs, second_pairs, joint_pairs = (float((t * (t - 1)).sum()) / 2 for t in tables)
    mean_entropy = (first_entropy + second_entropy) / 2
    expected_pairs = first_pairs * second_pairs / max(1, math.comb(len(first), 2))
    max_excess_pairs = (first_pairs + second_pairs) / 2 - expected_pairs
    # A denominator is 0 only if both assignments are trivial and equal.
    return {
        "nmi": max(0.0, 2 - joint_entropy / mean_entropy) if mean_entropy > 1e-12 else 1.0,
        "ari": (joint_pairs - expected_pairs) / max_excess_pairs if max_excess_pairs > 0 else 1.0,
    }


def calibration_error(truth: np.ndarray, probabilities: np.ndarray) -> float:
    """The expected one (Naeini et al., 2015): of each node's likeliest class, or of every tag."""
    if truth.ndim == 1:
        truth, probabilities = probabilities.argmax(1) == truth, probabilities.max(1)
    bins = (probabilities * CALIBRATION_BINS).astype(int).clip(max=CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins.ravel(), (probabilities - truth).ravel())).sum() / truth.size)


def best_threshold(truth: np.ndarray, logits: np.ndarray) -> tuple[float, float]:
    """The logit above which tags give the highest micro-F1, and that score. Each node keeps its likeliest tag."""
    rows, likeliest = np.arange(len(truth)), logits.argmax(1)
    others = logits.copy()
    others[rows, likeliest] = -np.inf
    # Beyond so many, even a perfect recall could not make up for the precision.
    count = min(3 * int(truth.sum()), others.size - len(truth))
    candidates = np.argpartition(-others, count, axis=None)[:count]
    candidates = candidates[np.argsort(-others.flat[candidates])]
    levels = np.r_[np.abs(logits).max() + 2, others.flat[candidates]]
    hits = truth[rows, likeliest].sum() + np.r_[0, truth.flat[candidates].cumsum()]
    scores = 2 * hits / (len(truth) + np.arange(count + 1) + truth.sum())
    # A threshold cannot part equal logits.
    below = np.r_[levels[1:], np.nextafter(levels[-1], -np.inf) - 1e-4]
    best = np.where(below < levels, scores, 0).argmax()
    return float(min(levels[best], below[best] + 2) + below[best]) / 2, float(scores[best])


def standard_error(metric: str, score: float, truth: np.ndarray) -> float:
    """Roughly, as of a share. A ranking of two classes is only as sure as the rarer one is large."""
    count = len(truth)
    if metric == "roc_auc":
        count = max(1, int(np.bincount(truth, minlength=2).min())) * 2
    share = min(max(score, 0.1), 1) if metric == "r2" else score
    return float(np.sqrt(share * (1 - share) / count))
