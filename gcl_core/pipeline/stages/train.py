"""The trained encoder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from gcl_core.compute.runtime import RandomStream, Runtime
from gcl_core.errors import GclError
from gcl_core.graph.graph import UNLABELLED, Graph
from gcl_core.graph.splits import Probe, explain_unscorable, make_splits
from gcl_core.methods.base import Method, Train, Training
from gcl_core.methods.encoders import initialised_encoder, load_encoder
from gcl_core.methods.registry import find_method, name_of
from gcl_core.pipeline.findings import Findings
from gcl_core.pipeline.memory import NARROWER, Need, Sizes
from gcl_core.pipeline.stage import Result, stage
from gcl_core.pipeline.stages.dataset import Dataset
from gcl_core.training.weights import save_weights

DESCRIPTION, WEIGHTS = "encoder.json", "encoder.safetensors"
ONE_GRAPH = (
    "The method sees all edges as one undirected graph. "
    "Their types, directions, times and columns reach it as features of each node."
)


@dataclass(frozen=True)
class Trained(Result):
    encoder: Method

    def write(self, folder: Path) -> None:
        description = {
            "method": name_of(type(self.encoder)),
            "features": self.encoder.features,
            "architecture": self.encoder.architecture.model_dump(mode="json"),
        }
        (folder / DESCRIPTION).write_text(json.dumps(description))
        save_weights(self.encoder, folder / WEIGHTS)

    @classmethod
    def read(cls, folder: Path, runtime: Runtime) -> Self:
        description = json.loads((folder / DESCRIPTION).read_bytes())
        method = find_method(description["method"])
        architecture = (method.architecture_settings or method.train_settings)(**description["architecture"])
        return cls(load_encoder(method, description["features"], architecture, folder / WEIGHTS, runtime))


def training_memory(sizes: Sizes) -> Need:
    method = sizes.method
    remedy = NARROWER if method.training_arrays else f"{NARROWER}, or use a method that works in blocks, as dkgccl does"
    return Need(method.training, remedy, method.training_arrays, method.encoder, on_device=True)


@stage(memory=training_memory, seeded=True, shared=True)
def train(
    runtime: Runtime,
    data: Dataset,
    structure: Result | None,
    method: type[Method],
    settings: Train,
    supervision: Probe | None,
) -> Trained:
    """With `supervision`, the method sees the training labels of that protocol's first split."""
    graph = data.graph
    if supervision and (why := explain_unscorable(graph, supervision)):
        raise GclError(f"This method trains on labels, but {why}. Use a method such as dkgccl.")
    shown = make_splits(graph, supervision)[0].train if supervision else None
    encoder, training = train_encoder(method, graph.with_labels_of(shown), structure, settings, runtime)
    metrics = {} if training.positives is None or graph.task != "classes" else _audit(training.positives, graph)
    notes = training.notes | ({"view": ONE_GRAPH} if graph.relations else {})
    return Trained(encoder, findings=Findings(metrics, {"train/loss": training.losses}, notes))


def train_encoder(
    method: type[Method], graph: Graph, structure: Result | None, settings: Train, runtime: Runtime
) -> tuple[Method, Training]:
    encoder = initialised_encoder(method, graph, method.architecture_of(settings), runtime)
    before = _unsaved_state(encoder)
    with runtime.use_seed(RandomStream.TRAINING):
        training = encoder.fit(graph, structure, settings, runtime)
    if not isinstance(training, Training):
        raise GclError(f"{method.__name__}.fit must return a gcl_core.Training, as in `return Training(losses)`.")
    if changed := [name for name, state in _unsaved_state(encoder.eval()).items() if before.get(name) != state]:
        raise GclError(
            f"{method.__name__}.fit made or replaced `{changed[0]}`, which a saved model would lose. "
            "Make it an nn.Parameter or nn.Buffer in __init__, and fill it in place."
        )
    return encoder, training


def _unsaved_state(encoder: Method) -> dict[str, object]:
    """What loading the weights into a new encoder does not restore: plain attributes, and the weights' shapes."""
    attributes = {name: id(value) for name, value in vars(encoder).items()}
    return attributes | {name: tensor.shape for name, tensor in encoder.state_dict().items()}


def _audit(positives: np.ndarray, graph: Graph) -> dict[str, float]:
    """How many positives share their anchor's label. It is measured after training, and steers nothing."""
    anchors, others = graph.labels[positives]
    known = (anchors != UNLABELLED) & (others != UNLABELLED)
    return {"train/positives_with_right_label": float((anchors == others)[known].mean())} if known.any() else {}
