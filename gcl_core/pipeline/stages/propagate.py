"""The graph-aware embeddings."""

import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import pyarrow.parquet as pq
import torch
from torch import Tensor

from gcl_core.compute.runtime import Runtime
from gcl_core.data.parquet import NodeRows
from gcl_core.evaluation.representation import Representation
from gcl_core.methods.encoders import embed_graph, new_space
from gcl_core.pipeline.findings import Findings
from gcl_core.pipeline.memory import Need, Sizes
from gcl_core.pipeline.stage import Result, stage
from gcl_core.pipeline.stages.dataset import Dataset
from gcl_core.pipeline.stages.train import Trained
from gcl_core.settings import Section
from gcl_core.spaces import SPACE, space_in
from gcl_core.training.collapse import check_embeddings
from gcl_core.training.weights import node_buffers

FILE = "embeddings.parquet"


@dataclass(frozen=True)
class Embeddings(Result):
    """`z` is on the CPU, in the graph's own node order."""

    rows: NodeRows
    z: Tensor
    space: str

    def get_teacher(self, runtime: Runtime) -> Representation:
        return Representation.of("teacher", runtime.get_resident(self.z))

    def write(self, folder: Path) -> None:
        self.rows.write_readable(folder / FILE, "embedding", self.z.numpy(), self.space)

    @classmethod
    def read(cls, folder: Path, runtime: Runtime) -> Self:
        rows, z = NodeRows.read(folder / FILE, "embedding")
        return cls(rows, torch.from_numpy(z), space_in(pq.read_schema(folder / FILE)) or "")


def embedding_memory(sizes: Sizes) -> Need:
    return Need(sizes.method.embedding, arrays=sizes.method.embedding_arrays, stored=sizes.embeddings, on_device=True)


@stage(memory=embedding_memory, shared=True)
def propagate(
    runtime: Runtime, data: Dataset, structure: Result | None, trained: Trained, settings: Section, space: str = ""
) -> Embeddings:
    """`space` is that of an earlier run, which this one continues."""
    z = embed_graph(trained.encoder, data.graph, structure, settings, runtime)
    check_embeddings(z)
    z = runtime.to_host(z)
    space = space or new_space(trained.encoder, settings, data.graph.spec)
    return Embeddings(NodeRows.of(data.graph), z, space, findings=Findings(notes={"width": z.shape[1], SPACE: space}))


@dataclass(frozen=True)
class Calibrated(Embeddings, Trained):
    """The first embeddings of a method that `calibrates`, with its encoder as they left it."""

    def write(self, folder: Path) -> None:
        Embeddings.write(self, folder)
        Trained.write(self, folder)

    @classmethod
    def read(cls, folder: Path, runtime: Runtime) -> Self:
        embeddings = Embeddings.read(folder, runtime)
        return cls(Trained.read(folder, runtime).encoder, embeddings.rows, embeddings.z, embeddings.space)


@stage(name="propagate", memory=embedding_memory, shared=True)
def calibrate(
    runtime: Runtime, data: Dataset, structure: Result | None, trained: Trained, settings: Section
) -> Calibrated:
    # Buffers with a row per node are only read, and may be too large to copy.
    shared = {id(buffer): buffer for buffer in node_buffers(trained.encoder).values()}
    trained = Trained(copy.deepcopy(trained.encoder, shared))
    embeddings = propagate.function(runtime, data, structure, trained, settings)
    return Calibrated(trained.encoder, embeddings.rows, embeddings.z, embeddings.space, findings=embeddings.findings)


# What the student imitates where labels have times, since the other embeddings know later edges.
propagate_history = replace(propagate, name="propagate_history")
calibrate_history = replace(calibrate, name="propagate_history")
