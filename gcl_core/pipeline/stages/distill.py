"""The student, saved with its encoder as a model."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from torch import Tensor

from gcl_core.compute.runtime import Runtime
from gcl_core.evaluation.representation import Representation
from gcl_core.graph.device_graph import DeviceFeatures
from gcl_core.graph.graph import Graph
from gcl_core.model import Model
from gcl_core.ops.node_tensors import map_row_chunks
from gcl_core.pipeline.findings import Findings
from gcl_core.pipeline.memory import WORD_BYTES, Need, Sizes
from gcl_core.pipeline.stage import Result, stage
from gcl_core.pipeline.stages.dataset import Dataset
from gcl_core.pipeline.stages.propagate import Embeddings
from gcl_core.pipeline.stages.train import Trained
from gcl_core.settings import Values
from gcl_core.training.distillation import Distill, distill_student, training_rows

FOLDER = "model"


@dataclass(frozen=True)
class Distilled(Result):
    model: Model

    def write(self, folder: Path) -> None:
        self.model.save(folder / FOLDER)

    @classmethod
    def read(cls, folder: Path, runtime: Runtime) -> Self:
        return cls(Model.load(folder / FOLDER, str(runtime.device)))

    def student(self, graph: Graph, runtime: Runtime) -> Representation | None:
        """None unless a student was distilled. A large graph's rows are computed as they are needed."""
        model = self.model
        if model.student is None or (graph.spec and not graph.spec.nodes[graph.spec.main_type].columns):
            return None
        features = DeviceFeatures.from_features(graph.x, runtime)

        def embed_nodes(nodes: np.ndarray) -> Tensor:
            width = model.encoder.local_width
            return map_row_chunks(
                lambda chunk: model.student_rows(features[chunk]), nodes, runtime=runtime, width=width
            )

        if WORD_BYTES * graph.num_nodes * model.width > 2 * runtime.block_bytes:
            return Representation("student", model.width, embed_nodes)
        # The probe and the clustering both score it.
        rows = runtime.cache.get_or_create(model.student, "embeddings", lambda: embed_nodes(np.arange(graph.num_nodes)))
        return Representation.of("student", rows)


def _memory(sizes: Sizes) -> Need:
    """The sample's input, target and hidden layer, with their copies."""
    width, settings = sizes.method.width, sizes.settings
    rows = training_rows(sizes.shape.nodes, width) if settings.distill.epochs else 0
    weights = sizes.shape.features * settings.train.dim
    return Need(2 * weights + rows * (3 * width + settings.distill.hidden), arrays=sizes.embeddings, on_device=True)


@stage(memory=_memory, seeded=True)
def distill(
    runtime: Runtime, data: Dataset, trained: Trained, embeddings: Embeddings, settings: Distill, made_with: Values
) -> Distilled:
    """`made_with` are the settings that the model records."""
    graph = data.graph
    model = Model(trained.encoder, made_with, spec=graph.spec, space=embeddings.space)
    # Features that are made from the structure need the edges themselves, so a student could serve nothing.
    featureless = graph.spec is not None and graph.spec.structural
    if model.embeds_features or featureless or not settings.epochs:
        return Distilled(model)
    nodes = np.arange(graph.num_nodes)
    if graph.spec and graph.spec.flags:
        has_columns = np.array([bool(graph.spec.nodes[node_type.name].columns) for node_type in graph.types])
        nodes = nodes[has_columns[graph.type_index]]
    student, losses = distill_student(
        trained.encoder, graph, nodes, runtime.get_resident(embeddings.z), settings, runtime
    )
    return Distilled(replace(model, student=student), findings=Findings(series={"distill/loss": losses}))
