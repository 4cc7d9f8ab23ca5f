"""The training graph as a model keeps it, and what a graph that is given later is to it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
import torch

from gcl_core.data.edge_features import with_edge_features
from gcl_core.data.merging import Merged, merged
from gcl_core.errors import GclError
from gcl_core.graph.graph import RANDOM, Graph, scatter_labels
from gcl_core.methods.known_nodes import UNKNOWN, KnownNodes

# A graph that has this share of the known edges replaces them all, so that edges can also go.
WHOLE_FROM = 0.5
SAMPLED_EDGES = 5000
FEATURE_TOLERANCE = 1e-5


class Match(NamedTuple):
    """Attributes:
    rows: each given node's row in the known graph, or UNKNOWN.
    is_whole: whether they are a whole graph: the known one as it is now, or another. Otherwise they add to it.
    """

    rows: np.ndarray
    is_whole: bool

    def __str__(self) -> str:
        new = np.count_nonzero(self.rows == UNKNOWN)
        taken = "as a whole graph" if self.is_whole else "as additions to the known graph"
        return f"The rows were taken {taken}. Known nodes: {len(self.rows) - new:,}. New nodes: {new:,}."


@dataclass(frozen=True, eq=False)
class KnownGraph:
    """Its labels are those that the predictor learnt from, and no others."""

    graph: Graph

    @classmethod
    def of(cls, graph: Graph, labelled: np.ndarray | None) -> KnownGraph:
        return cls(replace(graph.with_labels_of(labelled), protocol=RANDOM, texts={}, report={}))

    @cached_property
    def nodes(self) -> KnownNodes:
        nodes = KnownNodes()
        nodes.remember(self.graph, torch.empty(0))
        return nodes

    def rows_of_ids(self, ids: pa.Array, node_type: str) -> np.ndarray:
        return self.nodes.rows_of_ids(ids, node_type if self.graph.spec and self.graph.spec.flags else None)

    def match(self, given: Graph, trusting: bool = False) -> Match:
        """What the given rows are to this graph. With `trusting`, a known id is a known node whatever it looks like."""
        if self.graph.spec is None or given.listed is None:
            return Match(self.nodes.find(given).rows, is_whole=True)
        rows, lacking = self.nodes.rows_of(given), _lacks_columns(given)
        if len(strangers := np.flatnonzero(lacking & (rows == UNKNOWN))):
            examples = ", ".join(map(repr, given.node_ids.take(strangers[:3]).to_pylist()))
            raise GclError(
                f"Some edges end at ids that the model does not know, and that no node table lists: {examples} "
                f"({len(strangers):,} in all). Add their columns, or remove those edges."
            )
        if trusting or lacking.any():
            return Match(rows, is_whole=False)
        if not (has_id := rows != UNKNOWN).any():
            return Match(rows, is_whole=given.num_edges >= WHOLE_FROM * self.graph.num_edges)
        # A day's rows give the known nodes few edges, whatever has become of their columns.
        edges_now, edges_before = np.diff(given.adjacency.indptr)[has_id], self._degrees[rows[has_id]]
        if edges_now.sum() < WHOLE_FROM * edges_before.sum():
            return Match(rows, is_whole=False)
        if self._share_of_edges_in(given, rows) >= WHOLE_FROM:
            return Match(rows, is_whole=True)
        # It may be another graph that numbers its nodes alike.
        rows = self.nodes.find(given).rows
        return Match(rows, is_whole=bool((rows == UNKNOWN).all()))

    @cached_property
    def _degrees(self) -> np.ndarray:
        return np.diff(self.graph.adjacency.indptr)

    def _share_of_edges_in(self, given: Graph, rows: np.ndarray) -> float:
        old = self.graph.adjacency
        if not old.nnz:
            return 1.0
        arcs = np.random.default_rng(0).integers(old.nnz, size=SAMPLED_EDGES)
        places = self.places(rows)
        source, target = places[old.indptr.searchsorted(arcs, "right") - 1], places[old.indices[arcs]]
        return float(((source != UNKNOWN) & (target != UNKNOWN) & (given.adjacency[source, target] > 0)).mean())

    def places(self, rows: np.ndarray) -> np.ndarray:
        """The other way round: each known node's place in the graph whose nodes have those rows, or UNKNOWN."""
        places = np.full(self.graph.num_nodes, UNKNOWN)
        places[rows[rows != UNKNOWN]] = np.flatnonzero(rows != UNKNOWN)
        return places

    def whole(self, given: Graph, match: Match) -> Merged:
        """The graph to work on, with the known labels."""
        if not match.is_whole:
            return merged(self.graph, given, match.rows)
        return Merged(self.with_labels(_complete(given), match.rows), np.arange(given.num_nodes))

    def with_labels(self, given: Graph, rows: np.ndarray) -> Graph:
        """In place of its own. Where they have times, a label whose node is now asked for earlier is not yet known."""
        known = self.graph
        nodes = np.flatnonzero(rows != UNKNOWN)
        if given.as_of is not None and known.as_of is not None:
            is_known_by_then = known.as_of.take(rows[nodes]) <= given.as_of[nodes]
            nodes = nodes[is_known_by_then]
        labels = scatter_labels(known.labels[rows[nodes]], nodes, given.num_nodes)
        return replace(given, labels=labels, classes=known.classes, metric=known.metric, given_splits=None)

    def has_other_columns(self, given: Graph, rows: np.ndarray) -> bool:
        """Whether it lists a known node with other values than that had."""
        assert given.listed is not None and given.spec is not None
        nodes, own = np.flatnonzero(given.listed & (rows != UNKNOWN)), slice(0, given.spec.own_width)
        if not len(nodes) or not own.stop:
            return False
        difference = sp.csr_array(given.x[nodes][:, own]) - sp.csr_array(self.graph.x[rows[nodes]][:, own])
        return bool(abs(difference).max() > FEATURE_TOLERANCE)


def _lacks_columns(given: Graph) -> np.ndarray:
    """A flag for each node whose type has columns, though it has no row."""
    lacking = np.zeros(given.num_nodes, bool)
    if given.listed is not None and given.spec is not None:
        for name, features in given.spec.nodes.items():
            lacking[given.get_type_rows(name)] = bool(features.columns)
        lacking &= ~given.listed
    return lacking


def _complete(given: Graph) -> Graph:
    return given if given.listed is None else with_edge_features(replace(given, listed=None))
