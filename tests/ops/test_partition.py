import numpy as np
import pytest
import torch
from sklearn.metrics import adjusted_rand_score, homogeneity_score

from gcl_core.compute.runtime import Runtime
from gcl_core.data.generator import generate
from gcl_core.graph.adjacency import build_adjacency
from gcl_core.graph.device_graph import DeviceAdjacency
from gcl_core.ops.partition import metis
from gcl_core.ops.partition.coarsening import contract_clusters, find_clusters, keep_heaviest_edges
from gcl_core.ops.partition.communities import MAX_PARTS, Partition, find_communities


def to_device(adjacency):
    return DeviceAdjacency(adjacency, Runtime())


@pytest.mark.parametrize("algorithm", ["metis", "louvain", "entropy"])
def test_partitioners_find_a_ring_of_cliques(algorithm):
    clique = np.arange(96) // 8
    source, target = np.nonzero(clique[:, None] == clique)
    ring = np.arange(0, 96, 8)
    adjacency = build_adjacency(np.r_[source, ring], np.r_[target, (ring + 9) % 96], 96)
    assert (
        adjusted_rand_score(clique, find_communities(to_device(adjacency), Partition(algorithm=algorithm, rate=1 / 8)))
        > 0.8
    )


@pytest.mark.parametrize("algorithm", ["metis", "power", "louvain", "entropy"])
@pytest.mark.parametrize(("nodes", "rate"), [(100, 5), (100, 0.2), (100, 0.5), (5000, 1)])
def test_no_part_is_empty_and_their_number_is_capped(algorithm, nodes, rate):
    adjacency = build_adjacency(*np.random.default_rng(0).integers(nodes, size=(2, nodes // 3)), nodes)
    sizes = np.bincount(find_communities(to_device(adjacency), Partition(algorithm=algorithm, rate=rate)))
    assert sizes.min() > 0
    assert len(sizes) <= MAX_PARTS


def test_power_iteration_keeps_classes_apart():
    graph = generate(6000, 60_000, classes=12, homophily=0.8)
    community = find_communities(to_device(graph.adjacency), Partition(algorithm="power", rate=0.01))
    assert homogeneity_score(graph.labels, community) > 0.95


def share_inside(adjacency, part):
    source, target = adjacency.nonzero()
    return (part[source] == part[target]).mean()


def test_the_heaviest_edges_of_both_ends_are_kept():
    rng = np.random.default_rng(0)
    adjacency = build_adjacency(*rng.integers(60, size=(2, 900)), 60, rng.random(900))
    dense = adjacency.toarray()
    is_heaviest = dense >= np.sort(dense)[:, [-4]]
    expected = dense * (is_heaviest | is_heaviest.T)
    np.testing.assert_array_equal(keep_heaviest_edges(adjacency, 4, Runtime()).toarray(), expected)


def test_contraction_sums_the_weights_between_clusters():
    rng = np.random.default_rng(0)
    adjacency, clusters = build_adjacency(*rng.integers(60, size=(2, 400)), 60, rng.random(400)), np.arange(60) % 7
    members = np.eye(7)[clusters]
    expected = members.T @ adjacency @ members * (1 - np.eye(7))
    coarse = contract_clusters(to_device(adjacency).matrix, torch.from_numpy(clusters), Runtime())
    np.testing.assert_allclose(coarse.toarray(), expected, rtol=1e-5)


def test_coarsening_does_not_depend_on_the_block_size(in_files, monkeypatch):
    adjacency = generate(2000, 20_000).adjacency
    monkeypatch.setattr(metis, "MAX_METIS_EDGES", 2000)
    expected = metis.partition_with_metis(to_device(adjacency), 6)
    in_files(piece=4096)
    np.testing.assert_array_equal(metis.partition_with_metis(to_device(adjacency), 6), expected)


def test_a_coarsened_graph_partitions_as_well_and_as_evenly(monkeypatch):
    adjacency = generate(12_000, 150_000, classes=6, homophily=0.9).adjacency
    whole = metis.partition_with_metis(to_device(adjacency), 6)
    monkeypatch.setattr(metis, "MAX_METIS_EDGES", 20_000)
    coarse = metis.partition_with_metis(to_device(adjacency), 6)
    assert share_inside(adjacency, coarse) > share_inside(adjacency, whole) - 0.03
    assert np.bincount(coarse).max() < 1.1 * 2000


def test_stars_and_nodes_without_edges_are_coarsened_too():
    adjacency = build_adjacency(np.arange(3000) % 3, np.arange(3000), 5000)
    sizes = np.bincount(find_clusters(to_device(adjacency).matrix, torch.ones(5000, dtype=int), 50, Runtime()))
    assert sizes.max() <= 50 and len(sizes) < 120
