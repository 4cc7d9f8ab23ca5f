"""Seeded graphs for benchmarks and tests. Their scores say nothing about real data."""

from typing import Literal

import numpy as np

from gcl_core.compute.spill import make_slices
from gcl_core.graph.adjacency import build_adjacency
from gcl_core.graph.graph import Graph

COMMUNITY_SIZE = 500
INSIDE_COMMUNITY = 0.8
DEGREE_TAIL = 2.5
EDGES_AT_ONCE = 2**22


def generate(
    nodes: int,
    edges: int,
    features: int = 64,
    classes: int = 5,
    homophily: float = 0.8,
    signal: float = 1.5,
    labels: Literal["community", "degree", "neighbours"] = "community",
    seed: int = 0,
) -> Graph:
    """A graph with power-law degrees and communities, in shuffled node order.

    Args:
        edges: how many are drawn. Repeats merge, so fewer remain: about a fifth fewer at degree 50.
        homophily: the share of edges inside a class. Most of those stay inside a community.
        signal: the length of a class's mean feature vector, beside noise of variance 1 per feature.
        labels: the planted classes; or quantiles of the degree, or of the neighbours' mean squared first feature.
    """
    rng = np.random.default_rng(seed)
    group = np.arange(nodes) * classes // nodes
    source, target = _draw_edges(rng, group, edges, homophily)
    name = rng.permutation(nodes).astype(np.int32)
    adjacency, y = build_adjacency(name[source], name[target], nodes), np.empty(nodes, np.int64)
    y[name] = group
    means = rng.standard_normal((classes, features), np.float32)
    means *= signal / np.linalg.norm(means, axis=1, keepdims=True)
    x = rng.standard_normal((nodes, features), np.float32)
    for rows in make_slices(nodes, 2**16):
        x[rows] += means[y[rows]]
    if labels != "community":
        degree = np.diff(adjacency.indptr)
        value = degree + rng.random(nodes) if labels == "degree" else adjacency @ x[:, 0] ** 2 / degree.clip(min=1)
        y = value.argsort().argsort() * classes // nodes
    return Graph(x, adjacency, y, list(range(classes)), name="generated")


def _draw_edges(rng: np.random.Generator, group: np.ndarray, edges: int, homophily: float) -> np.ndarray:
    """Each class and each community is a run of nodes. Both ends are drawn in proportion to a node's weight."""
    nodes, classes = len(group), group[-1] + 1
    weight = (rng.pareto(DEGREE_TAIL - 1, nodes) + 1).clip(max=np.sqrt(nodes))
    # A node holds tickets in proportion to its weight, so a draw from a run of nodes is one look-up.
    counts = np.round(4 * weight).astype(int)
    tickets, first_ticket = np.repeat(np.arange(nodes, dtype=np.int32), counts), np.r_[0, counts.cumsum()]
    class_start, ends = group.searchsorted(np.arange(classes + 1)), np.empty((2, edges), np.int32)
    for part in make_slices(edges, EDGES_AT_ONCE):
        size = part.stop - part.start
        source, chance = tickets[np.sort(rng.integers(len(tickets), size=size))], rng.random(size)
        other = np.where(
            chance < homophily, group[source], (group[source] + rng.integers(1, max(2, classes), size)) % classes
        )
        low, high, near = class_start[other], class_start[other + 1], chance < homophily * INSIDE_COMMUNITY
        community = low + (source - low) // COMMUNITY_SIZE * COMMUNITY_SIZE
        low, high = np.where(near, community, low), np.where(near, np.minimum(community + COMMUNITY_SIZE, high), high)
        ends[:, part] = source, tickets[rng.integers(first_ticket[low], first_ticket[high])]
    return ends
