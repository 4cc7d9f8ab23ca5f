"""Recall and NDCG against all candidates, and the two lists that need no learning."""

import numpy as np
import scipy.sparse as sp

from gcl_core.compute.sparse import to_compact_csr
from gcl_core.heads.recommend.candidates import NONE, entries, first_columns
from gcl_core.heads.recommend.edges import Edges
from gcl_core.heads.recommend.walks import LastStep, without_hubs


def list_metrics(lists: np.ndarray, hidden: sp.csr_array) -> dict[str, np.ndarray]:
    """Per source, from its ranked candidates and its hidden edges, of which it has at least one."""
    hits, counts = entries(hidden, lists), np.diff(hidden.indptr)
    discounts = 1 / np.log2(2 + np.arange(lists.shape[1]))
    ideal = discounts.cumsum()[np.minimum(counts, len(discounts)) - 1]
    return {"recall": hits.sum(1) / counts, "ndcg": hits @ discounts / ideal}


def plain_lists(edges: Edges, sources: np.ndarray, k: int) -> dict[str, np.ndarray]:
    """The most popular candidates, and those with the most common neighbours, with the popular ones after them.

    Two types of node may have no neighbour in common, so for them a path of three edges counts as one.
    """
    enough = k + 1 + np.diff(edges.known.indptr)[sources].max()
    popular = edges.by_popularity[:enough]
    # As a walk, which leaves out what a source has: every source steps to node 0, and from there to these.
    ranks = np.arange(len(popular), 0, -1.0)
    by_rank = sp.csr_array((ranks, (np.zeros(len(popular), int), popular)), shape=(edges.nodes, edges.nodes))
    to_popular = sp.csr_array(
        (np.ones(len(sources)), (np.arange(len(sources)), np.zeros(len(sources), int))),
        shape=(len(sources), edges.nodes),
    )
    step = without_hubs(edges.adjacency)
    reached = edges.adjacency[sources] if edges.sources == edges.targets else edges.adjacency[sources] @ step
    popular_lists = first_columns(LastStep(to_compact_csr(by_rank), edges)(to_popular, sources, k), k)
    common = first_columns(LastStep(step, edges)(reached, sources, k), k)
    for row in np.flatnonzero(common[:, -1] == NONE):
        own = common[row][common[row] != NONE]
        common[row] = np.r_[own, popular_lists[row][~np.isin(popular_lists[row], own)], [NONE] * k][:k]
    return {"popularity": popular_lists, "common_neighbours": common}
