"""Communities that lower the two-level structural entropy (Li and Pan, 2016), by greedy merging.

Up to a constant, the entropy is the sum over communities of inner · log(volume / total), where volume is
the sum of a community's degrees, inner the part of it that stays inside, and total the graph's volume.
"""

import numpy as np
import scipy.sparse as sp

MAX_ROUNDS = 200


def partition_by_entropy(adjacency: sp.csr_array, seed: int) -> np.ndarray:
    """Each round merges every two communities that are each other's best partner."""
    rng = np.random.default_rng(seed)
    graph = adjacency.astype(float)
    community = np.arange(adjacency.shape[0])
    for _ in range(MAX_ROUNDS):
        volume_fraction = (graph.sum(axis=1) / graph.sum()).clip(min=1e-300)
        inner = graph.diagonal()
        entropy_terms = inner * np.log(volume_fraction)
        links = sp.triu(graph, 1).tocoo()
        a, b = links.row, links.col
        gain = (
            entropy_terms[a]
            + entropy_terms[b]
            - (inner[a] + inner[b] + 2 * links.data) * np.log(volume_fraction[a] + volume_fraction[b])
        )
        gain *= 1 + 1e-9 * rng.random(len(gain))  # breaks ties
        best = np.zeros(len(volume_fraction))
        for end in (a, b):
            np.maximum.at(best, end, gain)
        if not (chosen := (gain > 0) & (gain == best[a]) & (gain == best[b])).any():
            break
        merged_index = np.arange(len(volume_fraction))
        merged_index[b[chosen]] = a[chosen]
        merged_index = np.unique(merged_index, return_inverse=True)[1]
        merge = sp.csr_array((np.ones(len(merged_index)), merged_index, np.arange(len(merged_index) + 1)))
        graph, community = (merge.T @ graph @ merge).tocsr(), merged_index[community]
    return community
