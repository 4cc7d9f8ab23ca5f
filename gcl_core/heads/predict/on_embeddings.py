"""The two members that read a node's embedding: the linear probe, and kernel ridge regression.

Each `fit` keeps the mean of its folds' models, and returns each validation node's logits from the fold that did not
see it.
"""

import math
import statistics

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gcl_core.compute.linalg import compute_gaussian_kernel
from gcl_core.compute.matmul import compute_gram
from gcl_core.compute.runtime import Runtime
from gcl_core.evaluation.probe import Classifier, fit_classifiers
from gcl_core.evaluation.representation import Representation
from gcl_core.graph.graph import Graph
from gcl_core.graph.splits import Split
from gcl_core.heads.predict.folds import Folds
from gcl_core.heads.predict.target import Target
from gcl_core.ops.tensors import make_empty_buffer

KERNEL_PENALTY = 0.3
JITTER = 1e-3
# A single number gains from more landmarks than classes or tags do.
MAX_LANDMARKS = 2048
MAX_LANDMARKS_FOR_CLASSES = 1024
# A prediction costs a product with every landmark, so a large graph gets fewer.
MIN_LANDMARKS = 256
MAX_KERNEL_ENTRIES = 2**28
# The probe's penalty is chosen on the first folds that together have this many validation nodes times outputs.
PENALTY_VALIDATION_LOGITS = 10_000
# The folds are averaged and the blend rescales their logits, so they need less precision than a reported probe.
TOLERANCE_FACTOR = 10


def count_landmarks(node_count: int, output_count: int) -> int:
    limit = MAX_LANDMARKS if output_count == 1 else MAX_LANDMARKS_FOR_CLASSES
    return min(max(MAX_KERNEL_ENTRIES // node_count, MIN_LANDMARKS), limit)


class Linear(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = make_empty_buffer()
        self.bias = make_empty_buffer()

    def fit(self, rows: Tensor, graph: Graph, folds: Folds, target: Target, runtime: Runtime) -> Tensor:
        z = Representation.of("z", rows)
        labelled = graph.with_target(graph.labels[folds.nodes], graph.classes)
        splits = [Split(train, val, val) for train, val in folds.splits]
        fitted = _fit_with_common_penalty(z, labelled, splits, runtime)
        means, deviations = np.array([classifier.unit for classifier in fitted]).T
        scales = runtime.to_device(deviations / target.deviation).float()[:, None]
        shifts = runtime.to_device((means - target.mean) / target.deviation).float()[:, None]
        weights = torch.stack([classifier.weight for classifier in fitted]) * scales[..., None]
        biases = torch.stack([classifier.bias for classifier in fitted]) * scales + shifts
        self.weight, self.bias = weights.mean(0), biases.mean(0)
        return torch.cat([F.linear(rows[val], weights[k], biases[k]) for k, (_, val) in enumerate(folds.splits)])

    def forward(self, rows: Tensor) -> Tensor:
        return F.linear(rows, self.weight, self.bias)


def _fit_with_common_penalty(
    z: Representation, graph: Graph, splits: list[Split], runtime: Runtime
) -> list[Classifier]:
    """With a penalty of its own choice, each fold would inflate its validation score."""
    tuning_splits = splits[: math.ceil(PENALTY_VALIDATION_LOGITS / (len(splits[0].val) * graph.outputs))]
    tuned = fit_classifiers(z, graph, tuning_splits, runtime, tolerance_factor=TOLERANCE_FACTOR)
    penalty = statistics.median_high(classifier.penalty for classifier in tuned)
    by_fold = {fold: classifier for fold, classifier in enumerate(tuned) if classifier.penalty == penalty}
    remaining_folds = [fold for fold in range(len(splits)) if fold not in by_fold]
    refitted = fit_classifiers(z, graph, [splits[fold] for fold in remaining_folds], runtime, penalty, TOLERANCE_FACTOR)
    by_fold.update(zip(remaining_folds, refitted, strict=True))
    return [by_fold[fold] for fold in range(len(splits))]


class Kernel(nn.Module):
    """In Nyström's approximation, which is exact while every labelled node is a landmark.

    The kernel is exp(−sharpness · distance²), where `sharpness` is the inverse of the rows' mean squared length.
    """

    def __init__(self) -> None:
        super().__init__()
        self.landmarks = make_empty_buffer()
        self.weights = make_empty_buffer()
        self.sharpness = nn.Buffer(torch.ones(()))

    def fit(self, rows: Tensor, truth: Tensor, folds: Folds, landmark_count: int, runtime: Runtime) -> Tensor:
        """`truth` is centered."""
        self.landmarks = rows[:landmark_count].clone()
        self.sharpness.copy_(1 / rows.square().sum(1).mean().clamp(min=1e-12))
        size = len(self.landmarks)
        identity = torch.eye(size, device=rows.device)
        cholesky_factor = torch.linalg.cholesky(self._kernel(self.landmarks).double() + JITTER * identity).float()

        def compute_features(indices: np.ndarray) -> Tensor:
            return torch.linalg.solve_triangular(cholesky_factor.T, self._kernel(rows[indices]), upper=True, left=False)

        def compute_normal_equations(features: Tensor, indices: np.ndarray) -> Tensor:
            """Return the Gram matrix and the moments, side by side."""
            return torch.cat([compute_gram(features), features.T @ truth[indices]], 1)

        # A fold trains on all rows but its validation rows, and no two folds share any of those.
        val_indices = [val for _, val in folds.splits]
        val_features = list(map(compute_features, val_indices))
        val_equations = list(map(compute_normal_equations, val_features, val_indices, strict=True))
        total = torch.stack(val_equations).sum(0)
        train_only = np.delete(np.arange(len(rows)), folds.validated)
        for block in runtime.split_into_tiles(len(train_only), size):
            total += compute_normal_equations(compute_features(train_only[block]), train_only[block])

        solutions = []
        for own_equations in val_equations:
            gram, moments = (total - own_equations).tensor_split([size], dim=1)
            solutions.append(torch.linalg.solve(gram + KERNEL_PENALTY * identity, moments))
        mean_solution = torch.stack(solutions).mean(0)
        self.weights = torch.linalg.solve_triangular(cholesky_factor.T, mean_solution, upper=True).contiguous()
        return torch.cat(list(map(torch.matmul, val_features, solutions, strict=True)))

    def forward(self, rows: Tensor) -> Tensor:
        return self._kernel(rows) @ self.weights

    def _kernel(self, rows: Tensor) -> Tensor:
        return compute_gaussian_kernel(rows, self.landmarks, self.sharpness)
