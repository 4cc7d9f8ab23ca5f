"""Link prediction on edges that are removed before partitioning, training and propagation."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F

from gcl_core.compute.linalg import SAMPLE_ROWS, sample_indices
from gcl_core.compute.runtime import Runtime
from gcl_core.compute.sparse import iterate_upper_edges
from gcl_core.data.subgraphs import with_relations, without_pairs
from gcl_core.evaluation.metrics import measure
from gcl_core.evaluation.representation import Representation
from gcl_core.graph.graph import Graph
from gcl_core.graph.relation import encode_undirected_edges

HITS_AT = (20, 50, 100)
MIN_PAIRS = 4
MAX_PAIRS = 100_000
DRAWS_PER_NON_EDGE = 20


class Pairs(NamedTuple):
    """As many removed edges as non-edges. Half of each are for validation: with times, the earlier half."""

    source: np.ndarray
    target: np.ndarray
    is_edge: np.ndarray
    is_test: np.ndarray


def split_links(graph: Graph, share: float) -> tuple[Graph, Pairs] | None:
    """The graph to train on, and the pairs to score. None if there are too few edges or non-edges."""
    rng = np.random.default_rng(0)
    count = min(round(share * graph.num_edges), MAX_PAIRS)
    graph = replace(graph, as_of=None)
    if has_times(graph):
        rest, edges, candidates = _hide_latest(graph, count)
    else:
        chosen = rng.choice(graph.num_edges, count, replace=False)
        rest, edges, candidates = None, _edges_at(graph.adjacency, chosen), np.arange(graph.num_nodes)
    edges, non_edges = _with_non_edges(graph, edges, candidates, rng)
    if (count := edges.shape[1]) < MIN_PAIRS:
        return None
    place = np.arange(2 * count)
    source, target = np.hstack([edges, non_edges])
    pairs = Pairs(source, target, is_edge=place < count, is_test=place % count >= count // 2)
    return rest or without_pairs(graph, *edges), pairs


def _edges_at(adjacency: sp.csr_array, places: np.ndarray) -> np.ndarray:
    """The two ends of those among all edges, counted in order."""
    edges, start = np.empty((2, len(places)), np.int32), 0
    for source, target, _ in iterate_upper_edges(adjacency):
        here = (places >= start) & (places < start + len(source))
        edges[:, here] = source[places[here] - start], target[places[here] - start]
        start += len(source)
    return edges


def has_times(graph: Graph) -> bool:
    return any(relation.time is not None and len(relation) for relation in graph.relations.values())


def _hide_latest(graph: Graph, count: int) -> tuple[Graph, np.ndarray, np.ndarray]:
    """The graph before its latest `count` new pairs; those of them whose nodes it knows, in order; and those nodes."""
    relations = graph.relations.values()
    times = np.concatenate([np.full(len(rows), -np.inf) if rows.time is None else rows.time for rows in relations])
    keys = np.concatenate([rows.encode_pairs() for rows in relations])
    order = keys.argsort()
    keys, starts = np.unique(keys[order], return_index=True)
    first_seen = np.minimum.reduceat(times[order], starts)
    last = max(np.sort(first_seen)[-1 - min(count, len(keys) - 1)], times[np.isfinite(times)].min())

    earlier = {name: rows.filter_until(last) for name, rows in graph.relations.items()}
    rest = with_relations(replace(graph, cutoff=float(last)), earlier, learn=True)
    # Nothing can be said of a node that has no edge yet, and it would give its pair away.
    known = np.diff(rest.adjacency.indptr) > 0
    later = np.flatnonzero(first_seen > last)
    by_time = first_seen[later].argsort(kind="stable")
    hidden = keys[later][by_time]
    ends = np.stack(np.divmod(hidden, 2**32))
    return rest, ends[:, known[ends].all(0)], np.flatnonzero(known)


def _with_non_edges(
    graph: Graph, edges: np.ndarray, candidates: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """For each edge, a pair of candidates of the same two types that is no edge. An edge that gets none is dropped."""
    node_types = graph.type_index
    starts = node_types[candidates].searchsorted(np.arange(node_types[-1] + 2))
    non_edges = np.zeros_like(edges)
    wanting = np.arange(edges.shape[1])
    for _ in range(DRAWS_PER_NON_EDGE):
        if not len(wanting):
            break
        types = node_types[edges[:, wanting]]
        non_edges[:, wanting] = np.sort(candidates[rng.integers(starts[types], starts[types + 1])], axis=0)
        low, high = non_edges
        possible = np.flatnonzero((low != high) & (graph.adjacency[low, high] == 0))
        _, distinct = np.unique(encode_undirected_edges(low[possible], high[possible]), return_index=True)
        wanting = np.setdiff1d(np.arange(edges.shape[1]), possible[distinct])
    return np.delete(edges, wanting, axis=1), np.delete(non_edges, wanting, axis=1)


def link_scores(z: Representation, graph: Graph, pairs: Pairs, runtime: Runtime) -> np.ndarray:
    """The cosine of each pair's unit rows, centred on the mean of their type."""
    samples = (rows.start + sample_indices(rows.stop - rows.start, SAMPLE_ROWS) for rows in graph.type_rows)
    means = torch.stack([z.unit_rows(sample, runtime).mean(0) for sample in samples])
    node_types = graph.type_index
    scores = []
    for tile in runtime.split_into_tiles(len(pairs.source), z.width):
        ends = pairs.source[tile], pairs.target[tile]
        source, target = (z.unit_rows(nodes, runtime) - means[node_types[nodes]] for nodes in ends)
        scores.append(F.cosine_similarity(source, target))
    return torch.cat(scores).cpu().numpy()


def link_metrics(scores: np.ndarray, pairs: Pairs) -> dict[str, float]:
    """Hits@K is the share of edges that score above the K-th best non-edge, or above the worst if there are fewer."""
    test = pairs.is_test
    edges = scores[test & pairs.is_edge]
    best_non_edges = np.sort(scores[test & ~pairs.is_edge])[::-1]
    return {
        "roc_auc": measure("roc_auc", pairs.is_edge[test], scores[test]),
        "val_roc_auc": measure("roc_auc", pairs.is_edge[~test], scores[~test]),
        **{f"hits_at_{k}": float((edges > best_non_edges[:k][-1]).mean()) for k in HITS_AT},
    }
