import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import blobs

from gcl_core.compute.runtime import Runtime
from gcl_core.methods import contrast
from gcl_core.methods.contrast import Contrast
from gcl_core.methods.gtca import nodeformer
from gcl_core.ops.hop_search import find_hop_neighbors


def dense_loss(views, hops, topology, tau):
    (g, t), count = F.normalize(views, dim=2), views.shape[1]
    eye, trusted = torch.eye(count, dtype=bool), torch.zeros(count, count, dtype=bool)
    if hops is not None:
        trusted = (hops[:, :, None] == torch.arange(count)).any(1) if topology else ~eye
        for view in (g, t):
            nearest = (view @ view.T).masked_fill(eye, -2).topk(hops.shape[1]).indices
            trusted = trusted & torch.zeros_like(eye).scatter(1, nearest, True)
    losses = []
    for own, other in ((g, t), (t, g)):
        within, across = (own @ own.T / tau).exp() * ~eye, (own @ other.T / tau).exp()
        losses.append(((within + across).sum(1) / (across.diag() + ((within + across) * trusted).sum(1))).log())
    return torch.cat(losses).mean()


def two_views(graph):
    noise = torch.randn(2, *graph.x.shape, generator=torch.Generator().manual_seed(0))
    return (torch.from_numpy(graph.x) + noise / 2).requires_grad_()


@pytest.mark.parametrize(("k", "topology"), [(None, True), (1, True), (20, True), (500, True), (20, False)])
@pytest.mark.parametrize("block_bytes", [2**28, 9000])
def test_exact_loss_and_gradient_match_the_dense_version(k, topology, block_bytes):
    graph = blobs(70)
    hops = k and torch.from_numpy(find_hop_neighbors(graph.adjacency, k, Runtime()))
    views, runtime = two_views(graph), Runtime(block_bytes=block_bytes)
    loss, expected = (
        Contrast(0.5, "exact", runtime, hops, topology).backward(views),
        dense_loss(views, hops, topology, 0.5),
    )
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5, abs=1e-6)
    torch.testing.assert_close(views.grad, torch.autograd.grad(expected, views)[0], atol=1e-6, rtol=1e-3)


@pytest.mark.parametrize("topology", [True, False])
def test_sampled_loss_and_gradient_estimate_the_exact_ones(monkeypatch, topology):
    monkeypatch.setattr(contrast, "SAMPLED_NODES", 300)
    graph, runtime = blobs(600), Runtime()
    hops, exact, sampled = (
        torch.from_numpy(find_hop_neighbors(graph.adjacency, 150, runtime)),
        two_views(graph),
        two_views(graph),
    )
    expected = Contrast(0.5, "exact", runtime, hops, topology).backward(exact)
    with runtime.use_seed():
        losses = [Contrast(0.5, "sampled", runtime, hops, topology).backward(sampled) for _ in range(30)]
    assert np.mean(losses) == pytest.approx(expected.item(), rel=0.03)
    assert F.cosine_similarity(exact.grad.flatten(), sampled.grad.flatten(), dim=0) > 0.95


@pytest.mark.parametrize("training", [False, True])
def test_nodeformer_is_attention_over_all_pairs(monkeypatch, training):
    monkeypatch.setattr(nodeformer, "BLOCK_ROWS", 7)
    with Runtime().use_seed():
        network, x = nodeformer.NodeFormer(5, 8, 6).train(training), torch.randn(30, 5)
    with Runtime().use_seed():
        found = network(x, None)
    with Runtime().use_seed():
        noise = 1 / torch.empty(30, nodeformer.GUMBEL_SAMPLES).exponential_() if training else torch.ones(30, 1)
    z = F.elu(network.input_norm(network.input(x)))
    q, k, v = (layer(z).view(30, 4, 8).transpose(0, 1) for layer in (network.query, network.key, network.value))
    phi_q, phi_k = (
        (u @ network.omega.T - u.square().sum(2, keepdim=True) / 2).exp() for u in (q / 8**0.25, k / 8**0.25)
    )
    attention = (phi_q @ phi_k.mT)[None] * noise.T[:, None, None]
    heads = (attention / attention.sum(3, keepdim=True) @ v).mean(0).transpose(0, 1).flatten(1)
    expected = network.output(network.norm(z + network.merge(heads)))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)
    ours, theirs = (torch.autograd.grad(out.sin().sum(), network.key.weight)[0] for out in (found, expected))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-2)
