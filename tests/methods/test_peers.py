"""The peers' first losses, beside their papers' formulas written out with dense matrices."""

import copy
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import blobs

from gcl_core.compute.runtime import Runtime
from gcl_core.methods import bgrl, dgi, grace, supervised
from gcl_core.methods.convolutions import AugmentedTrain, Augmenter
from gcl_core.methods.encoders import new_encoder
from gcl_core.methods.layers import get_gcn_inputs
from gcl_core.pipeline.recipe import Recipe

GRAPH = blobs(60)
X = torch.from_numpy(GRAPH.x)
NO_DROPS = {f"train.{kind}_drop_{view}": 0 for kind in ("edge", "feature") for view in (1, 2)}


def normalised(adjacency):
    looped = adjacency + torch.eye(len(adjacency))
    scale = looped.sum(1).rsqrt()
    return scale[:, None] * looped * scale


OPERATOR = normalised(torch.from_numpy(GRAPH.adjacency.toarray()))


def gcn(encoder, x):
    for layer, after in zip(encoder.layers, encoder.after, strict=True):
        x = after(OPERATOR @ x @ layer.lin.weight.T + layer.bias)
    return x


def first_loss(module, name, monkeypatch, **settings):
    """The loss that `fit` hands to the training loop, and the modules that it hands with it, before any step."""
    seen = {}

    def first_epoch(trained, loss, *_, **__):
        seen["modules"] = copy.deepcopy(trained.train())
        torch.manual_seed(0)
        seen["loss"] = loss(0).item()
        return []

    monkeypatch.setattr(module, "optimize", first_epoch)
    recipe = Recipe.choose(name, "general", {"train.dim": 8} | settings)
    train = recipe.settings(None).train
    with torch.random.fork_rng():
        new_encoder(recipe.method, GRAPH.num_features, train, Runtime()).fit(GRAPH, None, train, Runtime())
    return seen["loss"], seen["modules"]


def test_dgi_is_a_bilinear_discriminator_against_shuffled_features(monkeypatch):
    loss, (encoder, discriminator) = first_loss(dgi, "dgi", monkeypatch)
    real = gcn(encoder, X)
    corrupted = gcn(encoder, X[torch.randperm(60, generator=torch.Generator().manual_seed(0))])
    direction = discriminator.weight @ real.mean(0).sigmoid()
    expected = -F.logsigmoid(real @ direction).mean() - F.logsigmoid(-corrupted @ direction).mean()
    assert loss == pytest.approx(expected.item(), rel=1e-5)


def test_grace_is_infonce_with_negatives_in_both_views(monkeypatch):
    loss, (encoder, head) = first_loss(grace, "grace", monkeypatch, **NO_DROPS)
    z = F.normalize(head(gcn(encoder, X)))
    similarities = (z @ z.T / 0.4).exp()
    positive = math.exp(1 / 0.4)
    expected = -(positive / (2 * similarities.sum(1) - positive)).log().mean()
    assert loss == pytest.approx(expected.item(), rel=1e-5)


def test_bgrl_is_the_cosine_between_a_prediction_and_a_moving_average(monkeypatch):
    loss, (online, target, predictor) = first_loss(bgrl, "bgrl", monkeypatch, **NO_DROPS, **{"train.momentum": 0.75})
    assert not target.layers[0].lin.weight.equal(online.layers[0].lin.weight)
    for slow, fast in zip(target.parameters(), online.parameters(), strict=True):
        slow.copy_(0.75 * slow + 0.25 * fast.detach())
    expected = 2 - 2 * (F.normalize(predictor(gcn(online, X))) * F.normalize(gcn(target, X))).sum(1).mean()
    assert loss == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize(("name", "operator"), [("gcn", OPERATOR), ("mlp", torch.eye(60))])
def test_the_supervised_references_are_two_layers_under_cross_entropy(monkeypatch, name, operator):
    loss, (encoder, head) = first_loss(supervised, name, monkeypatch, **{"train.dropout": 0})
    logits = head(operator @ (operator @ (X @ encoder.layer.weight + encoder.layer.bias)).relu())
    assert loss == pytest.approx(-logits.log_softmax(1)[np.arange(60), GRAPH.labels].mean().item(), rel=1e-5)


def test_a_view_drops_whole_columns_and_edges_and_is_normalised_again():
    graph = blobs(400, 200)
    encoder = new_encoder(dgi.DGI, 200, AugmentedTrain(dim=4), Runtime())
    with Runtime().use_seed():
        views = Augmenter(*get_gcn_inputs(encoder, graph, Runtime())).two_views(
            AugmentedTrain(edge_drop_2=0.8, feature_drop_2=0.6)
        )
    for (x, operator), edge_rate, feature_rate in zip(views, (0.3, 0.8), (0.3, 0.6), strict=True):
        dropped = (x == 0).all(0)
        assert dropped.float().mean() == pytest.approx(feature_rate, abs=0.1)
        assert x[:, ~dropped].equal(torch.from_numpy(graph.x)[:, ~dropped])
        kept = (operator.to_dense() > 0).float().fill_diagonal_(0)
        assert kept.equal(kept.T)
        assert kept.sum() / graph.adjacency.nnz == pytest.approx(1 - edge_rate, abs=0.05)
        torch.testing.assert_close(operator.to_dense(), normalised(kept))
