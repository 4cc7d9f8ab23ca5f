import numpy as np
import pytest
from scipy.sparse.csgraph import shortest_path

from gcl_core.compute.runtime import Runtime
from gcl_core.graph.adjacency import build_adjacency
from gcl_core.ops.hop_search import find_hop_neighbors


@pytest.mark.parametrize("seed", range(12))
def test_hop_neighbours_are_the_nearest_reachable_nodes(seed):
    rng = np.random.default_rng(seed)
    nodes, k = 60, [1, 7, 25, 500][seed % 4]
    source, target = rng.integers(nodes, size=(2, [30, 70, 300][seed % 3]))
    adjacency = build_adjacency(source * (rng.random(len(source)) > 0.3), target, nodes)
    distances, found = shortest_path(adjacency, unweighted=True), find_hop_neighbors(adjacency, k, Runtime(seed))
    assert (found == find_hop_neighbors(adjacency, k, Runtime(seed))).all()
    for node, row in enumerate(found):
        reachable = np.sort(distances[node][np.isfinite(distances[node])])[1:]
        assert distances[node, row[row >= 0]].tolist() == reachable[:k].tolist()
        assert len(set(row[row >= 0])) == (row >= 0).sum()
