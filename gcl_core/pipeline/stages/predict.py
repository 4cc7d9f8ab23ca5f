"""The predictor, and its answers for the unlabelled nodes and the test nodes."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

import numpy as np

from gcl_core.compute.runtime import Runtime, estimate_hop_elements
from gcl_core.evaluation.metrics import TEST_METRICS, calibration_error, measure
from gcl_core.evaluation.outcomes import OUTCOMES, PREDICTIONS, Outcomes
from gcl_core.graph.splits import BY_TIME, PUBLISHED, Probe
from gcl_core.heads.predict.folds import MAX_TRAINING, MAX_VALIDATION, make_folds, own_split
from gcl_core.heads.predict.on_embeddings import count_landmarks
from gcl_core.pipeline.findings import Findings
from gcl_core.pipeline.memory import Need, Sizes
from gcl_core.pipeline.stage import stage
from gcl_core.pipeline.stages.changes import Changes
from gcl_core.pipeline.stages.dataset import Dataset
from gcl_core.pipeline.stages.propagate import Embeddings
from gcl_core.pipeline.stages.scores import Tables
from gcl_core.serving.model_folder import PREDICTOR
from gcl_core.settings import Section
from gcl_core.tables.targets import positive_class

if TYPE_CHECKING:
    from torch import Tensor

    from gcl_core.graph.graph import Graph
    from gcl_core.heads.predict.predictor import Predictor
    from gcl_core.heads.predict.target import Target

# For the estimate, as measured. A node has so many values that are averaged, besides its own numbers.
AVERAGED_VALUES = 24
# Any node takes these words for each class and each averaged value, and a fitted one more for each class.
WORDS_PER_CLASS, WORDS_PER_AVERAGED, FITTING_WORDS_PER_CLASS = 7, 8, 13
# Of landmarks x landmarks.
KERNEL_MATRICES = 14


class Predict(Section):
    when: Literal["own", "always", "never"] = "own"


@dataclass(frozen=True)
class Predicted(Tables):
    predictor: Predictor | None = None
    outcomes: Outcomes | None = None

    def write(self, folder: Path) -> None:
        super().write(folder)
        if self.predictor:
            self.predictor.save(folder)
        if self.outcomes:
            self.outcomes.save(folder / OUTCOMES)

    @classmethod
    def read(cls, folder: Path, runtime: Runtime) -> Self:
        from gcl_core.heads.predict.predictor import Predictor

        predictor = Predictor.load(folder) if (folder / PREDICTOR).exists() else None
        return cls({}, predictor, Outcomes.load(folder / OUTCOMES))


def _memory(sizes: Sizes) -> Need:
    shape = sizes.shape
    if not shape.classes:
        return Need(0, arrays=sizes.embeddings)
    averaged = AVERAGED_VALUES + shape.numbers
    per_node = WORDS_PER_CLASS * shape.classes + WORDS_PER_AVERAGED * averaged
    fitted = min(shape.nodes, MAX_TRAINING + MAX_VALIDATION)
    landmark_count = min(fitted, count_landmarks(shape.nodes, shape.classes))
    kernel = landmark_count * (KERNEL_MATRICES * landmark_count + 2 * min(fitted, MAX_VALIDATION))
    fitting = kernel + fitted * (2 * sizes.method.width + per_node + FITTING_WORDS_PER_CLASS * shape.classes)
    hops = estimate_hop_elements(shape.nodes, max(shape.classes, averaged), copies=2)
    arrays = sizes.embeddings + sizes.arcs + shape.nodes * per_node
    return Need(max(hops, fitting) + 2 * shape.edge_words, "Add --set predict.when=never", arrays)


@stage(memory=_memory, seeded=True)
def predict(
    runtime: Runtime,
    data: Dataset,
    embeddings: Embeddings,
    supervision: Probe | None,
    read_test: bool,
    changes: Changes | None = None,
) -> Predicted:
    """`supervision` is as for `train`."""
    graph, z = data.graph, runtime.get_resident(embeddings.z)
    if (split := own_split(graph, supervision)) is None:
        return Predicted({})
    from gcl_core.heads.predict.predictor import Predictor  # a run on a dataset need not import LightGBM

    # Validation must come after training, and on labels that the encoder has not seen.
    pooled = supervision is None and (graph.as_of is None or graph.protocol not in (BY_TIME, PUBLISHED))
    folds = make_folds(graph, split, pooled, changes.validated.get(PREDICTIONS) if changes else None)
    predictor, validation = Predictor.fit(z, graph, split, folds, runtime)
    metric = graph.metric
    metrics = {f"val_{metric}": validation.blend, f"linear_val_{metric}": validation.linear}
    notes = {f"important_{kind}": shares for kind, shares in predictor.importance._asdict().items()}

    known = graph.with_labels_of(split.known)
    nodes, is_tested = graph.main_nodes, np.zeros(graph.num_nodes, bool)
    is_tested[split.test] = True
    nodes = nodes[(is_tested | ~graph.labelled)[nodes]]
    tables = {}
    if len(nodes):
        logits = predictor.logits(z, known, nodes, runtime)
        tables["predictions"] = predictor.table(graph.node_ids.take(nodes), logits)
        metrics["nodes"] = len(nodes)
        if read_test and len(split.test):
            metrics |= _test_metrics(predictor.target, logits[is_tested[nodes]], graph, nodes[is_tested[nodes]])
    metrics = {f"predict/{name}": value for name, value in metrics.items() if not np.isnan(value)}
    return Predicted(tables, predictor, validation.outcomes, findings=Findings(metrics, notes=notes))


def _test_metrics(target: Target, logits: Tensor, graph: Graph, nodes: np.ndarray) -> dict[str, float]:
    truth, outputs = graph.labels[nodes], target.outputs(logits)
    positive = positive_class(graph) if graph.metric == "roc_auc" else 1
    metrics = {name: measure(name, truth, outputs, positive) for name in TEST_METRICS[graph.metric]}
    if graph.task == "number":
        return metrics | {"coverage": float((np.abs(outputs - truth) <= target.margin).mean())}
    return metrics | {"calibration_error": calibration_error(truth, target.means(logits).numpy())}
