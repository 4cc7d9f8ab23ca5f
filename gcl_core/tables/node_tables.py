"""What the node tables say besides their ids: features, labels, splits and the labels' times."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from gcl_core.compute.sparse import select_rows
from gcl_core.data.edge_features import Block, joined
from gcl_core.data.timed_labels import labelled_without_time, with_labels_in_time
from gcl_core.errors import GclError
from gcl_core.graph.feature_spec import FeatureSpec, NodeFeatures
from gcl_core.graph.graph import Features, Graph, NodeType, as_features, scatter_labels
from gcl_core.graph.splits import PUBLISHED
from gcl_core.tables.arrow import as_text, cleaned, is_list
from gcl_core.tables.features import encode, learn_columns, learn_node_features, scale, unknown_columns
from gcl_core.tables.layout import Kind, tidy
from gcl_core.tables.notes import Tally
from gcl_core.tables.opening import Opened
from gcl_core.tables.schema import NodeEntry
from gcl_core.tables.targets import Target, read_split, read_target
from gcl_core.tables.timing import Times


@dataclass(frozen=True)
class NodeTable:
    """`order` is the row of each node of the type, and `lines` is the table's part of the report."""

    opened: Opened[NodeEntry]
    node_type: NodeType
    order: np.ndarray
    lines: dict[str, str] = field(default_factory=dict)

    @cached_property
    def reordering(self) -> np.ndarray | None:
        return self.order if (np.diff(self.order) != 1).any() else None

    @cached_property
    def is_listed(self) -> np.ndarray:
        """Per node, whether the table has it. Only a part of a graph has others, and their columns mean nothing."""
        return self.order < len(self.opened.table)

    @cached_property
    def label(self) -> str | None:
        """Its column of labels, unless that is empty or ignored."""
        name = self.opened.role("label")
        if name is None or self.kind_of(name) == "ignore":
            return None
        return name if cleaned(self.opened.table[name]).null_count < len(self.opened.table) else None

    @cached_property
    def target(self) -> Target:
        assert self.label is not None
        return read_target(self.opened.table, self.label, self.kind_of(self.label))

    def kind_of(self, label: str) -> Kind | None:
        """`label` stands for the label's column, whatever that is called."""
        kinds = {tidy(name): kind for name, kind in self.opened.entry.kinds.items()}
        by_role = kinds.get("label")
        return kinds.get(tidy(label)) or (None if by_role == "ignore" else by_role)

    def learn_features(self, known_by: np.ndarray | None) -> tuple[NodeFeatures, Features | None]:
        """`known_by` is the date, for each node of the graph, after which nothing may reach it."""
        table, entry = self.opened.table, self.opened.entry
        roles = [entry.id, entry.label, entry.split, entry.label_time]
        for role in filter(table.__contains__, roles[1:]):
            self.lines.setdefault(role, "ignored")
        by_row = None if known_by is None else known_by[self.node_type.rows][self.order.argsort()]
        learnt = list(learn_columns(table, roles, entry.kinds, self.lines, known_by=by_row))
        features, x = learn_node_features(table, learnt, self.reordering, self.lines)
        return features.model_copy(update={"id": entry.id}), x

    def apply_features(self, features: NodeFeatures, spec: FeatureSpec) -> Features | None:
        table, entry = self.opened.table, self.opened.entry
        if not features.is_matrix and not table.matrices:
            known = [entry.id, entry.label_time, *features.unused, *(column.name for column in features.columns)]
            self.lines.update(unknown_columns(table, known))
        if not features.columns or not len(table):
            return None
        tally = Tally()
        x = scale(encode(table, features, spec.text_model, tally), features, tally)
        self.lines.update(tally.lines(table.name))
        is_in_order = self.reordering is None and self.is_listed.all()
        return x if is_in_order else select_rows(x, np.where(self.is_listed, self.order, 0))

    def texts(self, features: NodeFeatures) -> pa.Table:
        table = self.opened.table
        names = [column.name for column in features.columns if column.kind == "text"]
        texts = pa.table({name: table[name] if is_list(table[name]) else as_text(table[name]) for name in names})
        return texts if self.reordering is None or not names else texts.take(self.order)

    def label_times(self) -> Times | None:
        """In the nodes' order, with NaN for those that have none."""
        name = self.opened.entry.label_time
        if name not in self.opened.table:
            return None
        times = Times.read(self.opened.table, name)
        if np.isnan(times.values).all() and not self.label:
            return None
        return replace(times, values=np.append(times.values, np.nan)[np.where(self.is_listed, self.order, -1)])

    def add_labels(self, graph: Graph) -> Graph:
        """The graph with this table's labels and split."""
        table, rows, name = self.opened.table, self.node_type.rows, self.label
        nodes, order = rows.start + np.flatnonzero(self.is_listed), self.order[self.is_listed]
        if name:
            labels, classes, self.lines[name] = self.target
            labels = scatter_labels(labels[order], nodes, graph.num_nodes)
            graph = replace(graph, target=name).with_target(labels, classes)
        if split := self.opened.role("split"):
            codes = np.zeros(graph.num_nodes, np.int8)
            given, self.lines[split] = read_split(table, split)
            codes[nodes] = given[order]
            graph = replace(graph, given_splits=codes[None], protocol=PUBLISHED)
        return graph

    def check_label_times(self, graph: Graph) -> None:
        if len(untimed := labelled_without_time(graph)):
            rows = self.order[untimed - self.node_type.start]
            raise self.opened.table.error(
                self.opened.entry.label_time, rows, "is not a time. Every label needs its time."
            )

    def in_time(self, graph: Graph, times: Times) -> Graph:
        self.check_label_times(graph)
        graph, early = with_labels_in_time(graph)
        assert graph.spec is not None and graph.spec.history_end is not None
        line = f"the labels' times; the model learns from the edges up to {times.shown(graph.spec.history_end)}"
        self.lines[times.column] = line + (f", and {early:,} earlier labels are left out" if early else "")
        return graph


def labelled_table(tables: dict[str, NodeTable]) -> NodeTable | None:
    """One run predicts one thing. A column that was named as the label wins over those that are just called so.

    Without any, it is the table with the labels' times, since the labels may still come as `y`.
    """
    candidates = [table for table in tables.values() if table.label]
    if not candidates:
        return next((table for table in tables.values() if table.opened.role("label_time")), None)
    named = [table for table in candidates if "label" in table.opened.entry.model_fields_set] or candidates
    if len(named) > 1:
        first, second = (table.opened.table for table in named[:2])
        remedy = second.option(kinds={named[1].label: "ignore"})
        raise GclError(f"{first.name} and {second.name} both have labels. Leave one out, as with {remedy}.")
    return named[0] if named else None


def own_features(
    blocks: dict[str, Features | None], types: dict[str, NodeType], spec: FeatureSpec, nodes: int
) -> Features:
    """The first columns of the feature matrix. A type that the graph lacks still has its place."""
    placed = []
    rows = {name: types[name].rows if name in types else slice(0, 0) for name in spec.nodes}
    for name, features in spec.nodes.items():
        block = blocks.get(name)
        if features.width:
            count = rows[name].stop - rows[name].start
            placed.append(Block(rows[name], np.zeros((count, features.width), np.float32) if block is None else block))
    if spec.flags:
        placed += [Block(own, np.ones((own.stop - own.start, 1), np.float32)) for own in rows.values()]
    if not placed:
        return np.zeros((nodes, 0), np.float32)
    return joined(placed, nodes) if spec.edges or not nodes else as_features(joined(placed, nodes))
