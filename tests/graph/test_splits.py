from dataclasses import replace

import numpy as np
import pytest
from helpers import blobs

from gcl_core.graph.splits import Probe, make_splits


@pytest.mark.parametrize(("protocol", "sizes"), [("10-10-80", [200, 200, 1600]), ("20-per-class", [60, 500, 1000])])
def test_splits_have_their_sizes_and_are_disjoint(protocol, sizes):
    splits = make_splits(blobs(2000), Probe(split=protocol))
    assert len({tuple(split.train) for split in splits}) == 10
    for split in splits:
        assert [len(part) for part in split] == sizes
        assert len(set(np.concatenate(split))) == sum(sizes)


def test_gtcas_protocol():
    graph = blobs(600)
    splits = make_splits(graph, Probe(split="gtca"))
    assert len(splits) == 20
    assert [np.bincount(graph.labels[part]).tolist() for part in splits[7]] == [[20] * 3, [30] * 3, [150] * 3]


@pytest.mark.parametrize(
    ("nodes", "classes", "count"), [(6000, 3, 10), (8000, 3, 5), (20_000, 3, 1), (4500, 900, 1)], ids=str
)
def test_a_users_graph_gets_fewer_splits_where_more_would_add_only_time(nodes, classes, count):
    graph = blobs(nodes, 2, classes)
    fewer, ten = make_splits(graph, Probe()), make_splits(graph, Probe(split="10-10-80"))
    assert (len(fewer), len(ten)) == (count, 10)
    assert np.array_equal(fewer[0].test, ten[0].test)
    assert len(make_splits(replace(graph, protocol="10-10-80"), Probe())) == 10
