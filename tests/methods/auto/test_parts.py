"""`auto`'s parts, each beside a naive version or a known value."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from helpers import blobs

from gcl_core import Columns, as_graph
from gcl_core.compute.linalg import solve_ridge
from gcl_core.compute.runtime import Runtime
from gcl_core.data.generator import generate
from gcl_core.graph.device_graph import DeviceAdjacency
from gcl_core.methods.auto.mixing import SHARPNESS, Landmarks, Projection, Weighting
from gcl_core.methods.auto.position import contrast, loss_and_descent, spectral_start
from gcl_core.methods.auto.ramps import Ramps
from gcl_core.ops.aggregation import SELF_LOOPS, NeighborAggregator
from gcl_core.ops.degree_profile import compute_degree_profile
from gcl_core.training import checkpoint


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_the_positions_loss_and_gradient_are_autograds():
    own, ends, negatives = (F.normalize(torch.randn(rows, 6, dtype=torch.float64)) for rows in (9, 9, 20))
    free, tau = own.clone().requires_grad_(), 0.3
    unit = F.normalize(free)
    expected = (unit @ negatives.T / tau).exp().mean(1).log() - (unit * ends).sum(1) / tau
    expected.sum().backward()
    loss, descent = loss_and_descent(own, ends, negatives, tau)
    torch.testing.assert_close(loss[:, 0], expected.detach())
    torch.testing.assert_close(descent, -tau * free.grad)


def test_contrast_draws_a_class_together():
    graph = generate(1500, 6000, classes=5, homophily=0.9)
    vectors, same = F.normalize(torch.randn(1500, 16)), torch.from_numpy(graph.labels[:, None] == graph.labels)
    losses = contrast(vectors, NeighborAggregator(graph, Runtime()), 30, 0.3, Runtime())
    cosines = vectors @ vectors.T
    assert cosines[same].mean() > cosines[~same].mean() + 0.2
    assert losses[-1] < losses[0] - 0.5


def test_held_out_edges_tell_communities_from_noise():
    communities, noise = generate(3000, 30_000, classes=20, homophily=0.95), nx.gnm_random_graph(3000, 30_000, seed=0)
    assert spectral_start(DeviceAdjacency(communities.adjacency, Runtime()), 32)[1] > 0.9
    assert spectral_start(DeviceAdjacency(as_graph(noise).adjacency, Runtime()), 32)[1] == pytest.approx(0.5, abs=0.03)


def test_roles_are_those_of_the_degrees():
    network = nx.gnm_random_graph(40, 100, seed=1)
    found = compute_degree_profile(NeighborAggregator(as_graph(network), Runtime()))
    for node in network:
        degrees = np.array([network.degree[other] for other in network[node]])
        logs = np.log1p(degrees)
        further = np.mean([np.log1p([network.degree[far] for far in network[near]]).mean() for near in network[node]])
        expected = [np.log1p(len(logs)), logs.mean(), logs.std(), logs.max(), logs.min(), further]
        np.testing.assert_allclose(found[node], [*expected, *np.log1p([degrees.sum(), (1 / degrees).sum()])], atol=1e-4)


def test_each_direction_has_its_own_mean():
    edges = pd.DataFrame({"source": [0, 0, 1, 3], "target": [1, 2, 2, 0], "weight": [1, 3, 1, 1]})
    aggregator = NeighborAggregator(as_graph(edges, columns=Columns(directed=True)), Runtime())
    outgoing, incoming = aggregator.aggregate_by_relation(torch.tensor([[1.0], [2], [4], [8]]))
    assert outgoing[:, 0].tolist() == [3.5, 4, 0, 1]
    assert incoming[:, 0].tolist() == [8, 1, 1.25, 0]


def test_the_far_mean_is_a_lazy_walks():
    graph = blobs(60)
    looped = torch.from_numpy(graph.adjacency.toarray()) + SELF_LOOPS * torch.eye(60)
    step, x = looped / looped.sum(1, keepdim=True), torch.from_numpy(graph.x)
    torch.testing.assert_close(
        NeighborAggregator(graph, Runtime()).aggregate_multi_hop(x, 3), step @ step @ x + step @ step @ step @ x
    )


def unexplained(rows, target):
    rows, target = rows - rows.mean(0), target - target.mean(0)
    return float((target - rows @ solve_ridge(rows, target, 1e-4)).var() / target.var())


def test_ramps_let_a_line_bend_and_keep_a_rare_flag():
    x = torch.stack([torch.randn(2000), torch.zeros(2000), (torch.arange(2000) < 5).float()], 1)
    ramps = Ramps()
    ramps.fit(x, 64, plain_weight=1)
    assert unexplained(ramps(x), x[:, :1].abs()) < 0.03
    assert unexplained(ramps(x), x[:, 2:]) < 1e-3
    assert float(ramps(x).square().sum(1).mean()) == pytest.approx(1, abs=1e-3)


def test_a_block_is_as_long_as_its_weight_and_a_constant_one_is_zero():
    blocks, weighting = [100 * torch.randn(500, 3) + 7, torch.randn(500, 20), torch.ones(500, 2)], Weighting()
    weighting.fit(blocks, [0.5, 2, 1])
    lengths = [float(block.square().sum(1).mean().sqrt()) for block in weighting(blocks).split([3, 20, 2], 1)]
    assert lengths == pytest.approx([0.5, 2, 0], abs=1e-4)


def test_landmarks_give_the_gaussian_kernel_and_let_a_line_combine_blocks():
    blocks, landmarks = [torch.randn(600, 1), torch.randn(600, 1)], Landmarks()
    landmarks.fit(blocks, [1, 1], 200)
    rows, weighted = landmarks(blocks), landmarks.weighting(blocks)
    kernel = (-SHARPNESS * torch.cdist(weighted, weighted).square()).exp()
    assert (rows @ rows.T - kernel).abs().mean() < 1e-3
    assert unexplained(rows, blocks[0] * blocks[1]) < 0.02


def test_the_projection_keeps_every_distance_if_it_is_wide_enough():
    rows, projection = torch.randn(50, 4) @ torch.randn(4, 10), Projection()
    projection.fit(rows - rows.mean(0), 6)
    torch.testing.assert_close(torch.pdist(projection(rows)), torch.pdist(rows), atol=1e-4, rtol=0)
    assert not projection(rows)[:, 4:].any()


def test_positions_that_one_stage_learns_twice_share_no_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "CHECKPOINT_SECONDS", 0)

    def learnt(seed, runtime):
        vectors = torch.eye(120)[:, :8].clone()
        contrast(vectors, NeighborAggregator(blobs(seed=seed), runtime), 3, 0.3, runtime)
        return vectors

    learnt(0, stage := Runtime(checkpoint=tmp_path / "checkpoint.safetensors"))
    assert torch.equal(learnt(1, stage), learnt(1, Runtime()))
