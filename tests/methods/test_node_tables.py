"""ProNE and node2vec beside their definitions."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from helpers import blobs, fit
from scipy.linalg import expm
from sklearn.linear_model import LogisticRegression

from gcl_core import as_graph
from gcl_core.graph.adjacency import build_adjacency
from gcl_core.methods.node2vec import Walker
from gcl_core.methods.prone import ProNETrain, band_pass
from gcl_core.ops.propagation import normalize_rows


def test_prones_series_is_the_filter():
    graph, settings = blobs(40), ProNETrain()
    mean = normalize_rows(graph.adjacency + sp.eye_array(40))
    shifted = (1 - settings.mu) * np.eye(40) - mean.toarray()
    exact = expm(-settings.theta * (shifted @ shifted / 2 - np.eye(40))) @ graph.x
    np.testing.assert_allclose(band_pass(mean, graph.x, settings), exact, atol=1e-4)


@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.25, 2), (4, 0.5)])
def test_a_walk_steps_by_weight_and_bias(p, q):
    # From 0 through 1, a walk may go back, on to 0's neighbour 2, or away to 3.
    adjacency = sp.csr_array(build_adjacency(np.array([0, 0, 1, 1]), np.array([1, 2, 2, 3]), 4))
    adjacency[1, 3] = adjacency[3, 1] = 3
    walks = Walker(adjacency, p, q, np.random.default_rng(0)).walk(np.zeros(40_000, int), 3)
    ends = Counter(walks[walks[:, 1] == 1, 2].tolist())
    expected = np.array([1 / p, 1, 3 / q])
    np.testing.assert_allclose([ends[end] / ends.total() for end in (0, 2, 3)], expected / expected.sum(), atol=0.015)


@pytest.mark.parametrize("method", ["prone", "node2vec"])
def test_they_find_communities_and_place_new_nodes(method):
    graph, known = blobs(600), 570
    edges = pd.DataFrame(dict(zip(("source", "target"), sp.triu(graph.adjacency).nonzero(), strict=True)))
    nodes = pd.DataFrame({"id": range(600)})
    model = fit(method, as_graph(edges[edges.target < known], nodes[:known]))["distill"].model
    z = model.embed(edges, nodes)
    assert LogisticRegression().fit(z[:known], graph.labels[:known]).score(z[known:], graph.labels[known:]) > 0.9
