"""The new model beside the earlier one: how far the vectors moved, and the scores on the same validation nodes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gcl_core.compute.runtime import Runtime
from gcl_core.evaluation.metrics import measure
from gcl_core.evaluation.outcomes import RECALL, Outcomes
from gcl_core.refresh.baseline import Baseline

NEAREST = 10
# Each anchor is compared with every node, so a large graph uses fewer of them.
ANCHORS_BY_NODES = 3 * 10**8
MIN_ANCHORS = 200
JACKKNIFE_GROUPS = 20
MIN_COMMON_NODES = 20
# A fall counts if it passes both: so many standard errors, and this much. With many nodes, any fall passes the first.
STANDARD_ERRORS = 3
LEAST_FALL = 0.005


class Movement(NamedTuple):
    """Of a sample of the earlier nodes: the cosine of old and new vector, and how many the old one still finds."""

    nodes: int
    median_cosine: float
    low_cosine: float
    found: float


class Scores(NamedTuple):
    """Of one head. `noise` is how far the two may differ by chance."""

    head: str
    metric: str
    nodes: int
    before: float
    now: float
    noise: float

    @property
    def is_worse(self) -> bool:
        return self.before - self.now > self.noise


def measure_movement(baseline: Baseline, places: np.ndarray, z: Tensor, runtime: Runtime) -> Movement | None:
    """An old vector finds its node if that is among its ten nearest of today's."""
    kept = np.random.default_rng(0).permutation(np.flatnonzero(places[baseline.anchors] >= 0))
    if not len(kept := kept[: max(MIN_ANCHORS, ANCHORS_BY_NODES // len(z))]):
        return None
    old = F.normalize(torch.from_numpy(baseline.vectors[kept]))
    new = F.normalize(z[places[baseline.anchors[kept]]])
    # A node without a vector, then and now, has not moved.
    cosines = torch.where(old.any(1) | new.any(1), (old * new).sum(1), 1)
    nearer = torch.zeros(len(old))
    for rows in runtime.split_into_tiles(len(z), len(old), megabytes=2):
        nearer += (F.normalize(z[rows]) @ old.T).gt_(cosines + 1e-5).sum(0)
    low, median = cosines.quantile(torch.tensor([0.05, 0.5])).tolist()
    return Movement(len(old), median, low, float((nearer < NEAREST).float().mean()))


def compare(head: str, before: Outcomes, now: Outcomes, places: np.ndarray) -> Scores | None:
    """Each as it did in its own run, against the labels or the hidden edges of that day. None if too few are common.

    Against today's alone, labels that an export has scrambled would make both look equally bad.
    """
    _, old, new = np.intersect1d(places[before.nodes], now.nodes, return_indices=True)
    if len(old) < MIN_COMMON_NODES:
        return None
    before, now = before.at(old), now.at(new)
    # A third class changes the metric.
    metric = now.metric if before.metric == now.metric else "accuracy"
    error = _standard_error(lambda kept: _score(metric, before.at(kept)) - _score(metric, now.at(kept)), len(old))
    scores = Scores(head, metric, len(old), _score(metric, before), _score(metric, now), noise_of(error))
    return None if np.isnan([scores.before, scores.now]).any() else scores


def score_with_error(outcomes: Outcomes) -> tuple[str, float, float]:
    """The metric, the score on all of them, and its standard error."""
    metric = outcomes.metric
    error = _standard_error(lambda kept: _score(metric, outcomes.at(kept)), len(outcomes.nodes))
    return metric, _score(metric, outcomes), error


def noise_of(standard_error: float) -> float:
    return max(LEAST_FALL, STANDARD_ERRORS * standard_error)


def _score(metric: str, outcomes: Outcomes) -> float:
    return float(outcomes.outputs.mean()) if metric == RECALL else measure(metric, outcomes.truth, outcomes.outputs)


def _standard_error(statistic: Callable[[np.ndarray], float], count: int) -> float:
    """By the jackknife that leaves out a group at a time, which suits every metric."""
    groups = np.random.default_rng(0).permutation(count) % JACKKNIFE_GROUPS
    values = np.array([statistic(groups != group) for group in np.unique(groups)])
    values = values[~np.isnan(values)]
    return float(values.std() * (len(values) - 1) ** 0.5) if len(values) else 0.0
