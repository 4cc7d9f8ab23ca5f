"""The rows of one edge type, and merging all types into one undirected graph."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from gcl_core.compute.sparse import to_compact_csr
from gcl_core.graph.feature_spec import EdgeFeatures

# An odd constant whose multiples spread over all 64 bits.
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class Relation:
    """The edge table of one type. Each field has an element per row.

    Attributes:
        source, target: node indices.
        time: in milliseconds since 1970, or in the user's own unit.
        values: rows x numeric columns, with NaN for missing values.
        terms: rows x categories, tags and words.
    """

    source: np.ndarray
    target: np.ndarray
    weight: np.ndarray | None = None
    time: np.ndarray | None = None
    values: np.ndarray | None = None
    terms: sp.csr_array | None = None

    def __len__(self) -> int:
        return len(self.source)

    def get_arrays(self) -> dict[str, Any]:
        """Return the fields that are not None, by name."""
        return {field.name: array for field in fields(self) if (array := getattr(self, field.name)) is not None}

    def filter_rows(self, mask: np.ndarray) -> Relation:
        return self if mask.all() else Relation(**{name: array[mask] for name, array in self.get_arrays().items()})

    def filter_until(self, time: float | np.ndarray) -> Relation:
        """Return the rows up to and including `time`. A relation without times is returned unchanged."""
        return self if self.time is None else self.filter_rows(self.time <= time)

    def slice_rows(self, rows: slice) -> Relation:
        return Relation(**{name: array[rows] for name, array in self.get_arrays().items()})

    def reverse(self) -> Relation:
        return replace(self, source=self.target, target=self.source)

    def symmetrize(self) -> Relation:
        """Return every row in both directions."""
        return self.concat(self.reverse())

    def concat(self, *others: Relation) -> Relation:
        columns = {}
        for name in self.get_arrays():
            arrays = [getattr(relation, name) for relation in (self, *others)]
            columns[name] = sp.vstack(arrays) if name == "terms" else np.concatenate(arrays)
        return Relation(**columns)

    def renumber_nodes(self, new_indices: np.ndarray) -> Relation:
        return replace(self, source=new_indices[self.source], target=new_indices[self.target])

    def encode_pairs(self) -> np.ndarray:
        """Return an integer per row that is equal for all rows between the same two nodes."""
        return encode_undirected_edges(self.source, self.target)

    def as_undirected(self) -> Relation:
        """Point each row from its lower node, and drop rows that repeat another in the reverse direction."""
        is_backward = self.source > self.target
        keys = self.hash_rows(self.encode_pairs()) & ~np.uint64(1) | is_backward
        sorted_keys = np.sort(keys)
        reversed_keys = sorted_keys[1:][sorted_keys[1:] ^ sorted_keys[:-1] == 1]
        rows = self.filter_rows(~np.isin(keys, reversed_keys)) if len(reversed_keys) else self
        return replace(rows, source=np.minimum(rows.source, rows.target), target=np.maximum(rows.source, rows.target))

    def hash_rows(self, edge_keys: np.ndarray) -> np.ndarray:
        """Return a hash per row of its 64-bit `edge_keys` and all its columns. It overwrites `edge_keys`."""
        hashes = edge_keys.view(np.uint64)
        columns = [self.weight, self.time, *(() if self.values is None else self.values.T)]
        if self.terms is not None:
            columns.append(self.terms @ np.random.default_rng(0).random(self.terms.shape[1]))
        for column in (column for column in columns if column is not None):
            hashes *= HASH_MULTIPLIER
            hashes ^= hashes >> np.uint64(32)
            hashes ^= column.astype(np.float64).view(np.uint64)
        hashes *= HASH_MULTIPLIER
        return hashes


def encode_directed_edges(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    return source.astype(np.int64) << 32 | target


def encode_undirected_edges(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    return encode_directed_edges(np.minimum(source, target), np.maximum(source, target))


def merge_relations(
    relations: dict[str, Relation], edge_types: dict[str, EdgeFeatures], node_count: int
) -> tuple[sp.csr_array, dict[str, EdgeFeatures]]:
    """Return the adjacency of all types together, and the types with their `unit`, which divides their weights."""
    from gcl_core.graph.adjacency import build_adjacency  # loads PyTorch, which reading a stored graph does not need

    adjacencies = {
        name: build_adjacency(relation.source, relation.target, node_count, relation.weight, edge_types[name].repeats)
        for name, relation in relations.items()
    }
    if len(adjacencies) == 1:
        return next(iter(adjacencies.values())), edge_types
    total = sp.csr_array((node_count, node_count), dtype=np.float32)
    edge_types = dict(edge_types)
    for name, adjacency in adjacencies.items():
        unit = edge_types[name].unit or (float(adjacency.data.mean(dtype=np.float64)) if adjacency.nnz else 1.0)
        edge_types[name] = edge_types[name].model_copy(update={"unit": unit})
        total = total + adjacency / unit
    return to_compact_csr(total), edge_types
