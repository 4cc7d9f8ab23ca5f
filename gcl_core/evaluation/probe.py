"""The linear probe. Fitting reads training and validation labels; only `Score` reads test labels."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gcl_core.compute.linalg import sample_indices
from gcl_core.compute.matmul import matmul_transposed
from gcl_core.compute.runtime import Runtime
from gcl_core.evaluation import families
from gcl_core.evaluation.linear import PenaltyPath, Spectrum, working_words
from gcl_core.evaluation.metrics import TEST_METRICS, best_threshold, measure, outputs_of, standard_error
from gcl_core.evaluation.representation import Representation
from gcl_core.graph.graph import Graph, Task
from gcl_core.graph.splits import Split

PENALTIES = (10.0, 1.0, 0.1, 0.01, 1e-3, 1e-4)
# Overfitting pushes R² below zero, while it leaves a ranking or a winner as it is.
STRONGER_PENALTIES = (1000.0, 100.0)
# Weaker penalties are the slow ones. They are left out once validation has fallen by a standard error,
# and by this many nodes: a small validation set often dips by a few and recovers.
GIVE_UP_NODES = 6
# They are also left out once the score has stopped rising while the validation loss exceeds its minimum by this factor.
OVERFITTING_LOSS_FACTOR = 1.02
# With so many training and validation nodes the curve is smooth, and they are left out as soon as it stops rising.
SMOOTH_FROM = 20_000
# Splits are fitted together while what each step reads, about half of this, fits the processor's cache.
BATCH_MEGABYTES = 48
FOLDS = 10
# A linear model gains little from more training nodes, and so many test nodes give a score to within 0.3 points.
MAX_BASELINE_TRAIN_NODES = 250_000
MAX_BASELINE_VAL_NODES = 50_000
MAX_BASELINE_TEST_NODES = 100_000


@dataclass(frozen=True)
class Classifier:
    """One split's linear map from rows to logits, or to a number, and what validation made of it.

    Attributes:
        threshold: the logit above which a tag is given.
        unit: for a number, the mean and the deviation that the logit is in. Float32 could not hold them.
    """

    task: Task
    weight: Tensor
    bias: Tensor
    penalty: float
    validation: float
    threshold: float = 0.0
    unit: tuple[float, float] = (0.0, 1.0)

    def outputs(self, logits: Tensor) -> Tensor:
        """As `measure` takes them."""
        outputs = outputs_of(logits - self.threshold if self.threshold else logits, self.task)
        return self.unit[0] + self.unit[1] * outputs.double() if self.task == "number" else outputs


@dataclass(frozen=True)
class Score:
    """One split's classifier, with the true labels of the split's test nodes and its outputs for them."""

    representation: str
    classifier: Classifier
    truth: Tensor
    outputs: Tensor

    def test(self, chosen_by: str, positive: int = 1) -> dict[str, float]:
        """Each metric that is defined; none without test nodes."""
        values = {metric: measure(metric, self.truth, self.outputs, positive) for metric in TEST_METRICS[chosen_by]}
        return {metric: value for metric, value in values.items() if not np.isnan(value)}

    def by_fold(self, metric: str) -> list[float]:
        """On disjoint parts of the test nodes, which let two methods be compared on a single split.

        They are the nodes of `sample_split`, so that a baseline has the same ones.
        """
        rows = torch.from_numpy(sample_indices(len(self.truth), MAX_BASELINE_TEST_NODES)).to(self.truth.device)
        if self.truth.ndim == 1:
            rows = rows[self.truth[rows].argsort(stable=True)]
        folds = (rows[start::FOLDS] for start in range(FOLDS))
        return [measure(metric, self.truth[fold], self.outputs[fold]) for fold in folds]


def sample_split(split: Split) -> Split:
    """Return the nodes on which a baseline is fitted and scored: all of them, unless the graph is large."""
    limits = MAX_BASELINE_TRAIN_NODES, MAX_BASELINE_VAL_NODES, MAX_BASELINE_TEST_NODES
    return Split(*(nodes[sample_indices(len(nodes), limit)] for nodes, limit in zip(split, limits, strict=True)))


def probe_rows(z: Representation, nodes: np.ndarray, task: Task, runtime: Runtime) -> Tensor:
    """For classes and tags only a row's direction counts. A number often follows its length too."""
    return z.on_device(nodes, runtime, unit=task != "number")


def fit_classifiers(
    z: Representation,
    graph: Graph,
    splits: list[Split],
    runtime: Runtime,
    penalty: float | None = None,
    tolerance_factor: float = 1,
) -> list[Classifier]:
    """Unless a `penalty` is given, each split chooses its own. `tolerance_factor` multiplies the solver's tolerance."""
    path = (*STRONGER_PENALTIES, *PENALTIES) if graph.task == "number" else PENALTIES
    penalties = path if penalty is None else (penalty,)
    classifiers: list[Classifier] = []
    for (rows, _), alike in groupby(splits, lambda split: (len(split.train), len(split.val))):
        group = list(alike)
        words = working_words(rows, z.width, graph.outputs)
        spectrum = None
        for batch in runtime.split_into_tiles(len(group), words, megabytes=BATCH_MEGABYTES):
            fitted, spectrum = _fit_together(z, graph, group[batch], penalties, spectrum, tolerance_factor, runtime)
            classifiers += fitted
            runtime.progress(len(classifiers), len(splits))
    return classifiers


def _family(
    graph: Graph, labels: np.ndarray, device: torch.device
) -> tuple[families.Family, list[tuple[float, float]]]:
    """Of each split's training labels, with the unit of each split's logits."""
    if graph.task == "number":
        means, deviations = labels.mean(1, keepdims=True), labels.std(1, keepdims=True).clip(min=1e-30)
        units = list(zip(means.ravel().tolist(), deviations.ravel().tolist(), strict=True))
        return families.Number(torch.from_numpy((labels - means) / deviations).to(device)), units
    known = torch.from_numpy(labels).to(device)
    family = families.Tags(known) if graph.task == "tags" else families.Classes(known, graph.outputs)
    return family, [(0.0, 1.0)] * len(labels)


def _validated(classifier: Classifier, logits: Tensor, truth: np.ndarray, metric: str) -> Classifier:
    if classifier.task == "tags":
        threshold, validation = best_threshold(truth, logits.cpu().numpy())
        return replace(classifier, threshold=threshold, validation=validation)
    return replace(classifier, validation=measure(metric, truth, classifier.outputs(logits)))


def _fit_together(
    z: Representation,
    graph: Graph,
    splits: list[Split],
    penalties: tuple[float, ...],
    spectrum: Spectrum | None,
    tolerance_factor: float,
    runtime: Runtime,
) -> tuple[list[Classifier], Spectrum | None]:
    train = np.stack([split.train for split in splits])
    val = np.stack([split.val for split in splits])
    x = probe_rows(z, train.ravel(), graph.task, runtime).view(*train.shape, z.width)
    x_val = probe_rows(z, val.ravel(), graph.task, runtime).view(*val.shape, z.width)
    mean = x.mean(1, keepdim=True)
    x -= mean
    scale = x.norm(dim=2).square().mean(1).clamp(min=1e-12).rsqrt().view(-1, 1, 1)
    x *= scale
    family, units = _family(graph, graph.labels[train], x.device)
    path = PenaltyPath(x, family, spectrum)

    is_smooth = min(train.shape[1], val.shape[1]) >= SMOOTH_FROM
    best: dict[int, Classifier] = {}
    is_requested = np.ones(len(splits), dtype=bool)
    val_family, _ = _family(graph, graph.labels[val], x.device)
    min_losses = np.full(len(splits), np.inf)
    for penalty in penalties:
        weight, bias = path.solve(penalty, torch.tensor(is_requested, device=x.device), runtime, tolerance_factor)
        # From the centred and scaled rows back to those given.
        weight = weight * scale
        bias = bias - (weight * mean).sum(2)
        logits = matmul_transposed(weight, x_val).add_(bias[..., None]).contiguous()
        losses = val_family.loss(logits, val_family.means(logits, torch.empty_like(logits))).flatten().cpu().numpy()
        min_losses = np.minimum(min_losses, losses)
        is_overfitting = losses > OVERFITTING_LOSS_FACTOR * min_losses
        for index in np.flatnonzero(is_requested).tolist():
            truth = graph.labels[val[index]]
            fitted = Classifier(graph.task, weight[index].clone(), bias[index], penalty, np.nan, unit=units[index])
            fitted = _validated(fitted, logits[index].T.contiguous(), truth, graph.metric)
            is_rising = index not in best or fitted.validation > best[index].validation
            # A tie goes to the weaker penalty, which did better on held-out validation nodes.
            if index not in best or fitted.validation >= best[index].validation:
                best[index] = fitted
            top = best[index].validation
            slack = max(standard_error(graph.metric, top, truth), GIVE_UP_NODES / len(truth))
            may_recover = not (is_smooth or is_overfitting[index]) and top - fitted.validation <= slack
            is_requested[index] = is_rising or may_recover
        if not is_requested.any():
            break
    return [best[index] for index in range(len(splits))], path.spectrum


def logits_of(
    z: Representation, classifiers: list[Classifier], nodes: np.ndarray, runtime: Runtime
) -> Iterator[Tensor]:
    """Tiles of nodes x classifiers x classes, in one pass over the representation. There is at least one."""
    weight = torch.cat([classifier.weight for classifier in classifiers])
    bias = torch.cat([classifier.bias for classifier in classifiers])
    for tile in runtime.split_into_tiles(len(nodes), max(z.width, len(bias))) or [slice(0)]:
        rows = probe_rows(z, nodes[tile], classifiers[0].task, runtime)
        yield F.linear(rows, weight, bias).unflatten(1, (len(classifiers), -1))


def score(
    z: Representation, classifiers: list[Classifier], graph: Graph, splits: list[Split], runtime: Runtime
) -> list[Score]:
    if not splits:
        return []
    tested = np.zeros(graph.num_nodes, dtype=bool)
    for split in splits:
        tested[split.test] = True
    tiles = [
        [classifier.outputs(logits[:, index]) for index, classifier in enumerate(classifiers)]
        for logits in logits_of(z, classifiers, np.flatnonzero(tested), runtime)
    ]
    position = tested.cumsum() - 1
    return [
        Score(z.name, classifier, runtime.to_device(graph.labels[split.test]), torch.cat(outputs)[position[split.test]])
        for split, classifier, outputs in zip(splits, classifiers, zip(*tiles, strict=True), strict=True)
    ]


def evaluate(
    candidates: Iterable[Representation], graph: Graph, splits: list[Split], runtime: Runtime, margin: float = 0
) -> list[Score]:
    """Each split's score under the candidate that is best on that split's validation nodes.

    The first candidate stays unless another beats it by more than `margin` standard errors.
    """
    best: dict[int, Score] = {}
    to_beat: dict[int, float] = {}
    for z in candidates:
        classifiers = fit_classifiers(z, graph, splits, runtime)
        won = []
        for index, classifier in enumerate(classifiers):
            validation = classifier.validation
            if index not in to_beat:
                to_beat[index] = validation + margin * standard_error(
                    graph.metric, validation, graph.labels[splits[index].val]
                )
                won.append(index)
            elif validation > to_beat[index]:
                to_beat[index] = validation
                won.append(index)
        scores = score(z, [classifiers[index] for index in won], graph, [splits[index] for index in won], runtime)
        best.update(zip(won, scores, strict=True))
    return [best[index] for index in range(len(splits))]
