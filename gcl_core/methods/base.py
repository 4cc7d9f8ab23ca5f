"""The one protocol that every method follows. docs/own-method.md has an example."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gcl_core.compute.csr import to_dense
from gcl_core.compute.runtime import Runtime
from gcl_core.graph.device_graph import DeviceFeatures
from gcl_core.graph.graph import Features, Graph
from gcl_core.ops.node_tensors import map_row_chunks
from gcl_core.ops.tensors import Scaling, scale_features, to_operand
from gcl_core.settings import Section, Values, Width
from gcl_core.training.loop import Schedule

if TYPE_CHECKING:
    from gcl_core.data.shape import Shape
    from gcl_core.pipeline.stage import Stage

GENERAL = "general"
# The peers' papers scale each row of the citation graphs' features to sum 1.
ROW_SUM_ON_CITATIONS = {name: {"train.scaling": "row_sum"} for name in ("cora", "citeseer", "pubmed")}


class Architecture(Section):
    """The `train` settings that shape an encoder before its first step."""

    dim: Width = 512
    scaling: Scaling = "none"


class Train(Architecture, Schedule):
    """The `train` settings that every method has."""


class Range(NamedTuple):
    """The values that `gcl tune` may try for a setting: whole numbers if both ends are."""

    low: float
    high: float
    step: float | None = None
    log: bool = False


@dataclass(frozen=True)
class Published:
    """A paper's own figures on one dataset, in percent."""

    protocol: str
    score: float
    std: float | None = None
    nmi: float | None = None
    ari: float | None = None


class Footprint(NamedTuple):
    """The embeddings' width, and the four-byte words of memory that training and embedding need beside the graph.

    A method that works in blocks also says what each keeps in arrays that may lie in files, and the words by which
    its encoder grows with the graph.
    """

    width: int
    training: int
    embedding: int
    training_arrays: int = 0
    embedding_arrays: int = 0
    encoder: int = 0


@dataclass(frozen=True)
class Training:
    """What `Method.fit` reports.

    Attributes:
        losses: the loss of each epoch, which MLflow draws.
        notes: tags for the run.
        positives: a 2 x m sample of the node pairs that the loss pulled together. The run reports how many of
            them share a label.
    """

    losses: list[float]
    notes: dict[str, str] = field(default_factory=dict)
    positives: np.ndarray | None = None


class Method(nn.Module):
    """A way to embed nodes. An instance is an encoder: what training learns lies in its parameters and buffers.

    A subclass makes its layers in `__init__`, and writes `fit` and `embed`. All the rest has a default.

    Args:
        features: the number of feature columns.
        architecture: the `train` settings; only those of `architecture_settings`, if the class has that.

    Attributes:
        train_settings: the class of the `train.*` settings.
        architecture_settings: those of them that `__init__` reads. The untrained control is then shared by all
            runs that differ only in the others.
        propagate_settings: the class of the `propagate.*` settings, which `embed` reads.
        prepare: a stage whose result is given to `fit` as `structure`, such as a partition.
        presets: values by `stage.key` for each name. A dataset uses the preset of its name, if there is one.
        always: values that all presets start from.
        published: the paper's figures, by dataset.
        search_space: a Range or a list of choices for each setting that `gcl tune` varies, beside the epochs.
        ablations: the variants that `gcl ablation` runs, by group and name.
        uses_labels: whether `fit` sees one split's training labels. Otherwise it sees none.
        same_on_every_device: whether all its random numbers are drawn on the CPU. Otherwise a GPU's results and
            a CPU's are cached apart.
        needs_features: whether a graph without features must be given some, from its structure.
        calibrates: whether its first call of `embed` fills buffers, which the model then keeps.
        reads_x_as_of: whether `embed` uses `graph.x_as_of`. Otherwise the summaries in it are appended.
        embeds_parts: whether `embed` reads the edges only through `NeighborAggregator`. A new node's prediction then
            needs no pass over the whole graph.
        works_in_team: whether `initialise`, `fit` and `embed` share their work among `runtime.process_group`.
        activations: how many arrays of nodes x width training holds at once, for the memory estimate.
    """

    train_settings: ClassVar[type[Train]] = Train
    architecture_settings: ClassVar[type[Architecture] | None] = None
    propagate_settings: ClassVar[type[Section]] = Section
    prepare: ClassVar[Stage[..., Any] | None] = None
    presets: ClassVar[Mapping[str, Values]] = {}
    always: ClassVar[Values] = {}
    published: ClassVar[Mapping[str, Published]] = {}
    search_space: ClassVar[Mapping[str, Range | Sequence[Any]]] = {
        "train.lr": Range(1e-4, 3e-2, log=True),
        "train.weight_decay": [0, 1e-5, 1e-3],
    }
    ablations: ClassVar[Mapping[str, Mapping[str, Values]]] = {}
    uses_labels: ClassVar[bool] = False
    same_on_every_device: ClassVar[bool] = False
    needs_features: ClassVar[bool] = True
    calibrates: ClassVar[bool] = False
    reads_x_as_of: ClassVar[bool] = False
    embeds_parts: ClassVar[bool] = False
    works_in_team: ClassVar[bool] = False
    activations: ClassVar[int] = 12

    def __init__(self, features: int, architecture: Any) -> None:
        super().__init__()
        self.features = features
        self.architecture = architecture
        self._local_width = features
        self.input_scaling: Scaling = architecture.scaling
        # Moves with the module, which may have no parameters.
        self.device_marker = nn.Buffer(torch.empty(0), persistent=False)

    def initialise(self, graph: Graph, runtime: Runtime) -> None:
        """Takes from the graph what needs no training. It comes before `fit`, and the untrained control has it too.

        A buffer that `__init__` made empty may be replaced here by one of any shape.
        """

    def fit(self, graph: Graph, structure: Any, settings: Any, runtime: Runtime) -> Training:
        """Trains this encoder in place, usually through `gcl_core.optimize`.

        Args:
            graph: the graph to learn from. Leave it unchanged.
            structure: the result of the `prepare` stage, or None.
            settings: the `train` settings.
            runtime: the seed, the device and the memory budget.
        """
        raise NotImplementedError

    def update(self, graph: Graph, settings: Values, runtime: Runtime) -> None:
        """Takes in a later state of the training graph, for `gcl run --from`. Vectors must stay in their space.

        An encoder that keeps nothing of single nodes has nothing to do. `settings` are its training's, by `stage.key`.
        """

    def embed(self, graph: Graph, structure: Any, settings: Any, runtime: Runtime) -> Tensor:
        """A float32 row per node, of the training graph or of any other with the same features.

        Args:
            graph: the graph to embed, without its labels.
            structure: as for `fit`, but only ever a help: it is None for any other graph.
            settings: the `propagate` settings.
            runtime: as for `fit`.
        """
        raise NotImplementedError

    @property
    def local_width(self) -> int:
        """Of what `local` gives. Set it in `__init__`, or override this where it depends on the graph."""
        return self._local_width

    @local_width.setter
    def local_width(self, width: int) -> None:
        self._local_width = width

    @property
    def device(self) -> torch.device:
        return self.device_marker.device

    def remarks(self, graph: Graph) -> list[str]:
        """What a user should know of the embeddings of this graph, which may not be the training graph."""
        return []

    def inputs(self, x: Features | Tensor) -> Tensor:
        """Return the features on this encoder's device, scaled by `train.scaling`. Sparse ones are a CSR tensor."""
        return scale_features(to_operand(x, self.device), self.input_scaling)

    def local(self, inputs: Tensor) -> Tensor:
        """What the encoder knows of a node without its edges, in `local_width` numbers. The student starts there."""
        return to_dense(inputs)

    @torch.no_grad()
    def encode_features(self, features: DeviceFeatures) -> Tensor:
        """Return `local` of every row of `features`."""
        return map_row_chunks(
            lambda x: self.local(self.inputs(x)), features, runtime=features.runtime, width=self.local_width
        )

    def needs_edges(self, settings: Any) -> bool:
        """Under these `propagate` settings. If not, `embed_alone` takes the student's place."""
        return True

    def embed_alone(self, inputs: Tensor) -> Tensor:
        """The embeddings of a method that does not `needs_edges`."""
        raise NotImplementedError

    @classmethod
    def architecture_of(cls, train: Train) -> Architecture:
        if cls.architecture_settings is None:
            return train
        return cls.architecture_settings(**train.model_dump(include=set(cls.architecture_settings.model_fields)))

    @classmethod
    def needs_structure(cls, shape: Shape) -> bool:
        """Whether to run the `prepare` stage for such a graph."""
        return True

    @classmethod
    def derived_settings(cls, shape: Shape) -> Values:
        """Values that follow from the graph's size. A preset and `--set` overrule them."""
        return {}

    @classmethod
    def footprint(cls, shape: Shape, train: Any, propagate: Any) -> Footprint:
        """For a network that holds every node's activations."""
        layer = max(train.dim, getattr(train, "hidden", 0))
        activations = cls.activations * shape.nodes * layer
        arcs = 2 * shape.edges
        weights = shape.features * train.dim
        return Footprint(
            width=train.dim,
            training=activations + 12 * weights + 2 * shape.feature_words + 12 * arcs,
            embedding=activations // 2 + shape.feature_words + 3 * arcs,
        )


def sweep(setting: str, *values: float, also: Values | None = None) -> dict[str, Values]:
    """A group of ablations that varies one setting."""
    return {str(value): {setting: value, **(also or {})} for value in values}
