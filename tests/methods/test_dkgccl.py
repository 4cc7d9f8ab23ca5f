import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import blobs

from gcl_core.compute.devices import CPU
from gcl_core.compute.runtime import Runtime
from gcl_core.graph.device_graph import DeviceAdjacency, DeviceFeatures
from gcl_core.methods.dkgccl import method
from gcl_core.methods.dkgccl.layout import ChunkLayout, DropoutMasks
from gcl_core.methods.encoders import new_encoder
from gcl_core.ops.partition.communities import find_communities
from gcl_core.ops.tensors import to_dense_tensor
from gcl_core.pipeline.recipe import Recipe
from gcl_core.pipeline.stages.partition import Communities


def settings_for(**values):
    small = {"train.dim": 16, "train.epochs": 6, "partition.rate": 0.15}
    changes = {name.replace("__", "."): value for name, value in values.items()}
    return Recipe.choose("dkgccl", "general", small | changes).settings(None)


def dense_walk(graph):
    lazy = graph.adjacency.toarray().astype(float) + 2 * np.eye(graph.num_nodes)
    return lazy / lazy.sum(1, keepdims=True)


def get_node_masks(masks, layout):
    return masks[0 : len(layout.nodes)][layout.is_node][layout.nodes[layout.is_node].argsort()]


def all_pairs_loss(encoder, graph, community, mask, train):
    """The definition, as a sum over every pair of nodes i and t."""
    projected = to_dense_tensor(graph.x, CPU).double() @ encoder.weight + encoder.bias
    if train.projections == "separate":
        node, h = encoder.norm(projected[:, : train.dim]), encoder.norm(projected[:, train.dim :] * mask)
    else:
        node = h = encoder.norm(projected * mask)
    members = F.one_hot(torch.from_numpy(community).long()).double()
    average = members / members.sum(0)
    coarse = members @ (average.T @ torch.from_numpy(dense_walk(graph)) @ average) @ members.T
    phi = {"sigmoid": node.sigmoid(), "relu": node.relu(), "elu": F.elu(node) + 1}[train.feature_map]
    centres = members @ F.normalize(average.T @ h)
    node_kernel, kappa, share = phi @ phi.T, (centres @ centres.T / train.tau).exp(), average.sum(1)
    alpha = train.alpha
    if train.kernel == "product":
        positive, total = coarse * share * kappa * node_kernel, share * kappa * node_kernel
    elif train.kernel == "linear":
        positive = share * (alpha * (members @ members.T) * node_kernel + (1 - alpha) * coarse * kappa)
        total = alpha * node_kernel + (1 - alpha) * share * kappa
    else:
        total = share * (alpha * node_kernel + (1 - alpha) * kappa)
        positive = coarse * total
    return (total.sum(1).log() - positive.sum(1).log()).mean()


@pytest.mark.parametrize("block_bytes", [2**28, 64 * 13], ids=["whole", "blocks"])
@pytest.mark.parametrize(
    "values",
    [
        {"train__kernel": "linear"},
        {"train__kernel": "product", "train__layer_norm": False},
        {"train__kernel": "printed_linear", "train__projections": "separate"},
        {"train__alpha": 0},
        {"train__alpha": 1, "train__feature_map": "elu"},
        {"train__kernel": "product", "train__tau": 0.03, "train__feature_map": "relu"},
    ],
    ids=str,
)
@pytest.mark.parametrize("sparse", [False, True])
def test_loss_and_gradient_match_the_sum_over_all_pairs(values, sparse, block_bytes):
    graph, settings = blobs(50, 40, sparse=sparse), settings_for(**{"train__tau": 0.3} | values)
    runtime = Runtime(block_bytes=block_bytes)
    community = find_communities(DeviceAdjacency(graph.adjacency, Runtime()), settings.partition)
    encoder = new_encoder(method.DKGCCL, 40, settings.train, runtime)
    with runtime.use_seed():
        objective = encoder.build_objective(graph, np.arange(50), community, encoder.inputs, settings.train, runtime)
        loss = objective.backward()
    gradients = [parameter.grad.clone() for parameter in encoder.parameters()]

    layout = ChunkLayout.from_communities(np.arange(50), community)
    mask = get_node_masks(objective.masks, layout).double()
    expected = all_pairs_loss(encoder.double(), graph, community, mask, settings.train)
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    for found, wanted in zip(gradients, torch.autograd.grad(expected, list(encoder.parameters())), strict=True):
        assert (found - wanted).norm() <= 1e-3 * wanted.norm() + 1e-7


def test_dropout_masks_keep_the_mean_and_differ_between_nodes():
    with Runtime().use_seed():
        layout = ChunkLayout.from_communities(np.arange(500), np.arange(500) % 7)
        masks = get_node_masks(DropoutMasks(0.3, layout, 256, Runtime()), layout)
    assert (masks == 0).float().mean() == pytest.approx(0.3, abs=0.01)
    assert masks.mean() == pytest.approx(1, abs=0.02)
    assert len(masks.unique(dim=0)) > 490


@pytest.mark.parametrize("last_hop_only", [False, True])
@pytest.mark.parametrize("hops", [0, 1, 4])
def test_teacher_matches_dense_powers(hops, last_hop_only):
    graph = blobs()
    settings = settings_for(propagate__hops=hops, propagate__last_hop_only=last_hop_only, propagate__self_weight=0.05)
    encoder = new_encoder(method.DKGCCL, 12, settings.train, Runtime())
    v = encoder.encode_features(DeviceFeatures.from_features(graph.x, Runtime())).numpy()
    powers = [np.linalg.matrix_power(dense_walk(graph), k) @ v for k in range(hops + 1)]
    expected = powers[-1] if last_hop_only or not hops else 0.05 * v + np.mean(powers[1:], axis=0)
    community = find_communities(DeviceAdjacency(graph.adjacency, Runtime()), settings.partition)
    with torch.no_grad():
        found = encoder.embed(graph, Communities(None, community), settings.propagate, Runtime(block_bytes=2000))
    np.testing.assert_allclose(found, expected.clip(min=0), atol=1e-5)
