"""How a graph's tables become features: learned in training, stored with the model, and applied to new nodes.

The feature matrix has, in this order: each node type's own columns; a flag per node type, if there are several;
the summaries of each edge type's two sides; and, if no type has columns, signatures for the methods that need them, and
the degree. A node has zeros in the columns of other types.
"""

from typing import Any

from pydantic import Field

from gcl_core.errors import GclError, unknown
from gcl_core.graph.column_spec import Column, Scale, Scaler
from gcl_core.graph.conventions import UNTYPED, Repeats
from gcl_core.settings import Section

MATRIX = "x"


class NodeFeatures(Section):
    """One node type's own columns. `id` and `unused` are the others of its table in training, if it had one."""

    id: str | None = "id"
    columns: list[Column] = Field(default_factory=list)
    scaler: Scaler = Scaler.from_scales([])
    unused: list[str] = Field(default_factory=list)

    @property
    def width(self) -> int:
        return len(self.scaler.centre)

    @property
    def is_matrix(self) -> bool:
        return [column.kind for column in self.columns] == ["matrix"]

    @classmethod
    def from_scaler(cls, scaler: Scaler) -> NodeFeatures:
        return cls(columns=[Column(name=MATRIX, kind="matrix", width=len(scaler.centre))], scaler=scaler)


class EdgeFeatures(Section):
    """One edge type, and how its rows are aggregated per node.

    Attributes:
        source, target, weight, time: the names of those columns, if it has them.
        dated: whether its times are dates, and not plain numbers.
        half_lives: of the recent counts and means.
        unit: the mean weight of a pair of nodes in training, which counts as 1 beside other types of edge.
        scalers: one for each side's summaries.
    """

    source_type: str = UNTYPED
    target_type: str = UNTYPED
    source: str = "source"
    target: str = "target"
    directed: bool = False
    repeats: Repeats = "sum"
    weight: str | None = None
    time: str | None = None
    dated: bool = False
    columns: list[Column] = Field(default_factory=list)
    unused: list[str] = Field(default_factory=list)
    half_lives: list[float] = Field(default_factory=list)
    unit: float | None = None
    scalers: list[Scaler] = Field(default_factory=list)

    @property
    def is_symmetric(self) -> bool:
        """Whether its source and its target are interchangeable."""
        return self.source_type == self.target_type and not self.directed


class TextModel(Section):
    """A pretrained model: its name or folder, the revision of a named one, and a hash of its files."""

    name: str
    revision: str | None
    digest: str


class Signatures(Section):
    """`centres` are empty until they are learned. Models of format 1 have None, and take each graph's own."""

    centres: list[float] | None = Field(default_factory=list)


class FeatureSpec(Section):
    """Attributes:
    nodes: by node type.
    edges: by edge type; empty for one undirected table of edges with at most a weight.
    repeats: how such a table's repeated edges are merged.
    plain_columns: such a table's columns beside its ends; None in models of format 1.
    roles: the options that named the columns and the types in training.
    main_type: the node type that has the labels, or else the first with columns.
    history_end: where labels have times, the time up to which edges were trained on.
    """

    nodes: dict[str, NodeFeatures]
    edges: dict[str, EdgeFeatures] = Field(default_factory=dict)
    repeats: Repeats = "sum"
    plain_columns: list[str] | None = None
    roles: dict[str, Any] = Field(default_factory=dict)
    main_type: str = UNTYPED
    history_end: float | None = None
    text_model: TextModel | None = None
    signatures: Signatures | None = None

    @classmethod
    def from_feature_count(cls, feature_count: int) -> FeatureSpec:
        """Return the spec of a model that was trained on a dataset, whose features are used unchanged."""
        return cls(
            nodes={UNTYPED: NodeFeatures.from_scaler(Scaler.from_scales([Scale()] * feature_count))}, repeats="max"
        )

    @property
    def structural(self) -> bool:
        """Whether no node type has feature columns."""
        return not any(features.columns for features in self.nodes.values())

    @property
    def own_width(self) -> int:
        """The number of columns that do not depend on the edges."""
        return sum(features.width for features in self.nodes.values()) + self.flags

    @property
    def flags(self) -> int:
        return len(self.nodes) if len(self.nodes) > 1 else 0

    @property
    def summary_columns(self) -> slice:
        width = sum(len(scaler.centre) for features in self.edges.values() for scaler in features.scalers)
        return slice(self.own_width, self.own_width + width)

    def get_type_columns(self, node_type: str) -> slice:
        widths = [features.width for features in self.nodes.values()]
        index = list(self.nodes).index(node_type)
        return slice(sum(widths[:index]), sum(widths[: index + 1]))

    def get_flag_column(self, node_type: str) -> int:
        return self.own_width - self.flags + list(self.nodes).index(node_type)

    def resolve_feature_type(self, node_type: str | None) -> str:
        """Return `node_type` or its default, after checking that its nodes can be embedded without edges."""
        with_columns = [name for name, features in self.nodes.items() if features.columns]
        if node_type is None:
            return self.main_type if self.main_type in with_columns else next(iter(with_columns), self.main_type)
        if node_type not in self.nodes:
            raise unknown("node type", node_type, filter(None, self.nodes))
        if node_type not in with_columns:
            raise GclError(f"Nodes of type {node_type} need edges, because they had no columns in training.")
        return node_type
