"""The edges of the type that is recommended, the other edges around them, and hiding some."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from gcl_core.compute.sparse import to_compact_csr
from gcl_core.errors import GclError, unknown
from gcl_core.graph.adjacency import build_adjacency
from gcl_core.graph.conventions import EDGES, UNTYPED
from gcl_core.graph.graph import Graph
from gcl_core.graph.relation import Relation, encode_directed_edges, encode_undirected_edges

HIDDEN_SHARE = 0.1
# Of each source's edges.
LATEST_SHARE = 0.2


@dataclass(frozen=True)
class Edges:
    """Weights and repeats do not count. A pair has the time of its first row.

    Attributes:
        own: a row for each pair of the recommended type.
        others: the rows of the other types.
        sources, targets: the nodes that get recommendations, and the candidates.
        is_symmetric: whether an edge of the recommended type goes both ways.
    """

    nodes: int
    own: Relation
    others: list[Relation]
    sources: slice
    targets: slice
    is_symmetric: bool

    @classmethod
    def of(cls, graph: Graph, edge_type: str) -> Edges:
        if not graph.relations:
            upper, everyone = sp.triu(graph.adjacency, format="coo"), slice(0, graph.num_nodes)
            return cls(graph.num_nodes, Relation(upper.row, upper.col), [], everyone, everyone, True)
        assert graph.spec is not None
        features = graph.spec.edges[edge_type]
        others = [Relation(r.source, r.target, time=r.time) for name, r in graph.relations.items() if name != edge_type]
        ends = graph.get_type_rows(features.source_type), graph.get_type_rows(features.target_type)
        return cls(graph.num_nodes, _first_rows(graph.relations[edge_type]), others, *ends, features.is_symmetric)

    @cached_property
    def arcs(self) -> Relation:
        """From each source to its targets."""
        return self.own.symmetrize() if self.is_symmetric else self.own

    @cached_property
    def known(self) -> sp.csr_array:
        """The arcs, as nodes x nodes."""
        if self.is_symmetric:
            return build_adjacency(self.own.source, self.own.target, self.nodes)
        ones = np.ones(len(self.own), np.float32)
        return to_compact_csr(sp.coo_array((ones, (self.own.source, self.own.target)), shape=(self.nodes, self.nodes)))

    @cached_property
    def adjacency(self) -> sp.csr_array:
        """All types together."""
        if self.is_symmetric and not self.others:
            return self.known
        ends = (
            np.concatenate([getattr(rows, end) for rows in (self.own, *self.others)]) for end in ("source", "target")
        )
        return build_adjacency(next(ends), next(ends), self.nodes)

    @cached_property
    def popularity(self) -> np.ndarray:
        """How many sources each node has."""
        return np.bincount(self.known.indices, minlength=self.nodes)

    @cached_property
    def by_popularity(self) -> np.ndarray:
        """The candidates, the most popular first."""
        return self.targets.start + np.argsort(-self.popularity[self.targets], kind="stable")

    def hiding(self, seed: int) -> tuple[Edges, Edges]:
        """The rest, and the hidden ones: each source's latest, the latest of all if it is undirected, or any."""
        own, rng = self.own, np.random.default_rng(seed)
        # After this time, a node's edges of other types would tell of its hidden ones.
        cut = np.full(self.nodes, np.inf)
        if own.time is None or not len(own):
            hidden = rng.random(len(own)) < HIDDEN_SHARE
        else:
            # Later seeds hide a smaller share, so that a ranker can learn from several points in time.
            hidden = self._latest(rng, 1 / (1 + seed // 2))
            for end in (own.source, own.target) if self.is_symmetric else (own.source,):
                np.minimum.at(cut, end[hidden], own.time[hidden])
        pairs = encode_undirected_edges(own.source[hidden], own.target[hidden])
        others = [rows.filter_rows(~np.isin(rows.encode_pairs(), pairs)) for rows in self.others]
        firsts = [np.minimum(cut[rows.source], cut[rows.target]) for rows in others]
        others = [rows.filter_until(np.nextafter(first, -np.inf)) for rows, first in zip(others, firsts, strict=True)]
        return replace(self, own=own.filter_rows(~hidden), others=others), replace(
            self, own=own.filter_rows(hidden), others=[]
        )

    def _latest(self, rng: np.random.Generator, factor: float) -> np.ndarray:
        """A flag per row. Equal times are in a random order, and a source's first edge stays."""
        own = self.own
        assert own.time is not None
        groups = np.zeros(len(own), np.int32) if self.is_symmetric else own.source
        order = np.lexsort((rng.random(len(own)), own.time, groups))
        sizes = np.bincount(groups)[groups[order]]
        later = groups[order].searchsorted(groups[order], "right") - 1 - np.arange(len(own))
        share = factor * (HIDDEN_SHARE if self.is_symmetric else LATEST_SHARE)
        hidden = np.empty(len(own), bool)
        hidden[order] = later < np.minimum(share * sizes, sizes - 1)
        return hidden


def chosen_edge_type(graph: Graph, name: str) -> str:
    """The one that is named, or else the graph's only one."""
    names = list(graph.relations) or [EDGES]
    if name and name not in names and (graph.types or len(names) > 1):
        raise unknown("type of edge", name, names)
    if not name and len(names) > 1:
        raise GclError(f"Which type of edge should be recommended? Add --edge-type with one of {', '.join(names)}.")
    return name if name in names else names[0]


def source_type(graph: Graph, edge_type: str) -> str:
    if graph.spec is None:
        return UNTYPED
    return graph.spec.edges[edge_type].source_type if graph.relations else graph.spec.main_type


def _first_rows(rows: Relation) -> Relation:
    order = np.arange(len(rows)) if rows.time is None else rows.time.argsort(kind="stable")
    arcs = encode_directed_edges(rows.source, rows.target)
    first = order[np.unique(arcs[order], return_index=True)[1]]
    return Relation(rows.source[first], rows.target[first], time=None if rows.time is None else rows.time[first])
