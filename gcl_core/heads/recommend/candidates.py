"""For each source, the candidates that are worth ranking, and what is known of each pair."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor

from gcl_core.compute.csr import CsrMatrix
from gcl_core.compute.devices import CPU
from gcl_core.compute.matmul import matmul
from gcl_core.compute.runtime import RandomStream, Runtime
from gcl_core.graph.device_graph import DeviceAdjacency
from gcl_core.graph.graph import UNLABELLED, Graph
from gcl_core.heads.recommend.edges import Edges
from gcl_core.heads.recommend.retrieval import Retriever
from gcl_core.heads.recommend.sequences import Sequences
from gcl_core.heads.recommend.walks import Walks, inverse_sizes, scaled
from gcl_core.methods.auto.position import contrast, spectral_start
from gcl_core.ops.aggregation import NeighborAggregator

NONE = -1
POSITION_STEPS = 16
POSITION_TAU = 0.3
FEATURE_WEIGHT = 0.5
# Its place among the degrees, and its weight in the base score.
POPULARITY, POPULARITY_WEIGHT = 1, 0.1
# Per node, the vectors, tastes and keys take this many copies.
VECTOR_COPIES = 4
# A walk's score is on a log scale above this.
LEAST_SCORE = 1e-5


class Effort(NamedTuple):
    """Up to so many nodes: see `Walks` for `kept` and `similar`. Each way of finding candidates offers `offered`."""

    nodes: float
    position_dim: int
    kept: int
    similar: int
    offered: int


EFFORTS = Effort(200_000, 128, 300, 150, 50), Effort(float("inf"), 64, 80, 20, 20)


class Pairs(NamedTuple):
    """`candidates` is sources x places, with NONE in the empty ones. `evidence` has a third axis."""

    candidates: Tensor
    evidence: Tensor
    # A plain score, which the ranker corrects.
    base: Tensor


class Candidates:
    """Each of the sources gets at least `k`, if there are so many. `features` is a unit row per node, or None.

    The sparse walks run on the host. Everything that reads vectors runs on the device, if they fit there.
    """

    def __init__(self, edges: Edges, features: Tensor | None, sources: np.ndarray, k: int, runtime: Runtime) -> None:
        effort = next(effort for effort in EFFORTS if edges.nodes <= effort.nodes)
        self.edges, self.k = edges, k
        self.offered = max(effort.offered, k)
        position = _positions(edges, effort.position_dim, runtime)
        parts = [position] if features is None else [position, features]
        fits_on_gpu = runtime.fits_on_gpu(VECTOR_COPIES * sum(part.nbytes for part in parts))
        self.runtime = runtime if fits_on_gpu else replace(runtime, device=CPU)
        self.vectors = [part.to(self.runtime.device) for part in parts]
        to_targets = CsrMatrix.from_scipy(scaled(edges.known, inverse_sizes(edges.known)), self.runtime)
        self.tastes = [
            torch.cat([F.normalize(matmul(block, vectors)) for _, block in to_targets.iterate_blocks()])
            for vectors in self.vectors
        ]
        self.walks = Walks(edges, max(effort.kept, k), effort.similar)
        self.sequences = None if edges.own.time is None else Sequences(edges, max(effort.kept, k))

        degrees = np.diff(edges.known.indptr), edges.popularity, np.diff(edges.adjacency.indptr)
        self.log_degrees = self.runtime.to_device(np.log1p(degrees, dtype=np.float32).T.copy())
        keys = torch.cat([vectors[edges.targets] for vectors in self.vectors], 1)
        self.retriever = Retriever(keys, self._queries(sources), 2 * self.offered, runtime)

    def __call__(self, sources: np.ndarray) -> Pairs:
        to_device = self.runtime.to_device
        # A GPU searches while the host follows the walks.
        retrieved = self.retriever.search(self._queries(sources))
        walks = self.walks(sources) | (self.sequences(sources) if self.sequences else {})
        offers = [first_columns(scores, self.offered) for scores in walks.values()]
        offers.append(self.edges.targets.start + retrieved.cpu().numpy())
        offers.append(np.tile(self.edges.by_popularity[: self.offered // 2], (len(sources), 1)))
        candidates = self._distinct_and_new(sources, np.hstack(offers))

        # A saved ranker knows these columns by their order.
        columns, base = [], torch.zeros(candidates.shape, device=self.runtime.device)
        for scores in walks.values():
            found = to_device(entries(scores, candidates))
            relative = found / found.amax(1, keepdim=True).clamp(min=1e-30)
            columns += [(found + LEAST_SCORE).log(), relative]
            base += relative
        own, others = to_device(sources).long(), to_device(candidates).long()
        for vectors, tastes in zip(self.vectors, self.tastes, strict=True):
            askers = torch.stack([vectors[own], tastes[own]], 2)
            columns += (F.embedding(others.clamp(min=0), vectors) @ askers).unbind(2)
            if self.edges.sources == self.edges.targets:
                columns += (F.embedding(others.clamp(min=0), tastes) @ askers).unbind(2)
        columns += [
            *self.log_degrees[others].unbind(2),
            *self.log_degrees[own, None].expand(-1, others.shape[1], -1).unbind(2),
        ]
        if self.sequences:
            columns += map(to_device, self.sequences.time_gaps(sources, candidates))
        return Pairs(others, torch.stack(columns, 2), base + POPULARITY_WEIGHT * self.log_degrees[others, POPULARITY])

    def _queries(self, sources: np.ndarray) -> Tensor:
        """A source without edges is like a candidate only by its own features."""
        own = self.runtime.to_device(sources).long()
        position, *features = (tastes[own] for tastes in self.tastes)
        if features and self.edges.sources == self.edges.targets:
            features[0] = F.normalize(features[0] + self.vectors[1][own])
        return torch.cat([position, *(FEATURE_WEIGHT * part for part in features)], 1)

    def _distinct_and_new(self, sources: np.ndarray, offers: np.ndarray) -> np.ndarray:
        """Without repeats, the source itself, its own targets and nodes of other types."""
        targets, known = self.edges.targets, self.edges.known[sources]
        offers.sort(axis=1)
        is_new = np.diff(offers, prepend=NONE) > 0
        is_new &= (offers >= targets.start) & (offers < targets.stop) & (offers != sources[:, None])
        is_new &= entries(known, offers) == 0
        counts = is_new.sum(1)
        wanted = min(self.k, len(self.edges.by_popularity))
        candidates = np.full((len(sources), max(wanted, counts.max())), NONE)
        candidates[np.arange(candidates.shape[1]) < counts[:, None]] = offers[is_new]
        for row in np.flatnonzero(counts < wanted):
            taken = np.r_[sources[row], candidates[row], known.indices[known.indptr[row] : known.indptr[row + 1]]]
            popular = self.edges.by_popularity[: wanted + len(taken)]
            more = popular[~np.isin(popular, taken)][: wanted - counts[row]]
            candidates[row, counts[row] : counts[row] + len(more)] = more
        return candidates


def entries(matrix: sp.csr_array, columns: np.ndarray) -> np.ndarray:
    """Of each row, in its own `columns`; 0 for NONE."""
    rows = np.repeat(np.arange(len(columns), dtype=np.int32), columns.shape[1])
    found = matrix.sorted_indices()[rows, columns.ravel().astype(np.int32)]
    return np.where(columns == NONE, 0, found.reshape(columns.shape))


def first_columns(matrix: sp.csr_array, count: int) -> np.ndarray:
    """Of each row's first entries, with NONE where it has fewer."""
    places = matrix.indptr[:-1, None] + np.arange(count)
    return np.append(matrix.indices, np.int32(NONE))[np.where(places < matrix.indptr[1:, None], places, -1)]


def _positions(edges: Edges, width: int, runtime: Runtime) -> Tensor:
    """`auto`'s, learnt from these edges alone."""
    graph = Graph(np.zeros((edges.nodes, 0), np.float32), edges.adjacency, np.full(edges.nodes, UNLABELLED))
    with runtime.use_seed(RandomStream.INITIALIZATION):
        vectors, _ = spectral_start(DeviceAdjacency(edges.adjacency, runtime), width)
    contrast(vectors, NeighborAggregator(graph, runtime), POSITION_STEPS, POSITION_TAU, runtime)
    return vectors
