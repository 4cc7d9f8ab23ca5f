"""What every method must do."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from helpers import blobs, metrics, read_embeddings
from helpers import fit as fit_stages

from gcl_core import GclError, Model
from gcl_core.compute.devices import CPU
from gcl_core.compute.runtime import Runtime
from gcl_core.data.generator import generate
from gcl_core.data.shape import Shape
from gcl_core.graph.adjacency import build_adjacency
from gcl_core.methods import contrast
from gcl_core.methods.encoders import embed_graph, initialised_encoder
from gcl_core.methods.registry import AUTOMATIC, BUILT_IN, find_method, split_preset
from gcl_core.pipeline.graph import declare, estimate_memory
from gcl_core.pipeline.memory import check_fits
from gcl_core.pipeline.recipe import Recipe
from gcl_core.training import distillation

pytestmark = pytest.mark.parametrize("method", [*BUILT_IN, *AUTOMATIC])
EDGES_ALONE = ("prone", "node2vec")


def fit(method, graph, runtime=None, settings=None):
    """The embeddings, the model and the losses."""
    name, preset = split_preset(method)
    results = fit_stages(name, graph, settings, runtime, preset or "general")
    return results["propagate"].z, results["distill"].model, results["train"].findings.series["train/loss"]


def test_training_lowers_the_loss_and_moves_the_embeddings(method):
    # Wide and smooth features, so that `auto` trains all its parts.
    graph = generate(200, 1500, 40, 3, homophily=0.95, signal=8)
    z, model, losses = fit(method, graph, settings={"train.epochs": 40, "train.lr": 0.01})
    if method != "prone":
        assert np.mean(losses[-5:]) < np.mean(losses[:5]) - 0.05
    untrained = initialised_encoder(type(model.encoder), graph, model.encoder.architecture, Runtime())
    for (name, after), before in zip(model.encoder.named_parameters(), untrained.parameters(), strict=True):
        assert not after.equal(before), name
    assert not torch.allclose(z, embed_graph(untrained, graph, None, model.propagate_settings, Runtime()), atol=0.05)


@pytest.mark.parametrize("sparse", [False, True])
def test_it_is_seeded_and_survives_saving(method, sparse, tmp_path):
    graph = blobs(sparse=sparse)
    (z, model, _), (again, *_), (other, *_) = (fit(method, graph, Runtime(seed)) for seed in (0, 0, 1))
    assert z.equal(again)
    assert not z.equal(other)
    model.save(tmp_path / "model")
    loaded = Model.load(tmp_path / "model", "cpu")
    assert loaded.method == method
    np.testing.assert_allclose(loaded.embed(graph), z, atol=1e-5)
    assert np.array_equal(loaded.embed(graph), loaded.embed(graph))
    assert {file.suffix for file in (tmp_path / "model").iterdir()} == {".json", ".safetensors"}
    if loaded.embeds_features:
        np.testing.assert_allclose(loaded.embed_features(graph.x), model.embed_features(graph.x), atol=1e-5)


def test_the_memory_limit_changes_the_embeddings_and_the_student_only_by_rounding(method, monkeypatch):
    monkeypatch.setattr(contrast, "EXACT_UP_TO", 100)
    monkeypatch.setattr(contrast, "SAMPLED_NODES", 100)
    monkeypatch.setattr(distillation, "MAX_ROWS", 1400)
    graph = blobs(1500)
    (z, model, _), (blocked_z, blocked_model, _) = (fit(method, graph, Runtime(block_bytes=b)) for b in (2**28, 8000))
    torch.testing.assert_close(blocked_z, z, atol=5e-3, rtol=0)
    if model.embeds_features:
        np.testing.assert_allclose(blocked_model.embed_features(graph.x), model.embed_features(graph.x), atol=5e-3)


def with_edges(source, target, graph):
    return replace(graph, adjacency=build_adjacency(np.array(source, int), np.array(target, int), graph.num_nodes))


def with_blank_features(graph):
    graph.x[:40], graph.x[:, 0] = 0, 0
    return graph


@pytest.mark.parametrize(
    "change",
    [
        partial(with_edges, [], []),
        partial(with_edges, range(0, 60, 2), range(1, 60, 2)),
        partial(with_edges, [0] * 120, range(120)),
        with_blank_features,
    ],
    ids=["no edges", "pairs and isolated nodes", "hub", "zero rows"],
)
def test_awkward_graphs_give_finite_embeddings_that_reflect_the_features(method, change):
    graph = change(blobs())
    if method in EDGES_ALONE and not graph.num_edges:
        with pytest.raises(GclError, match="reads only edges"):
            fit(method, graph)
        return
    z, *_ = fit(method, graph)
    assert z.isfinite().all()
    assert method in EDGES_ALONE or len(z[60:].unique(dim=0)) == 60


def test_only_declared_methods_see_labels(method):
    graph = blobs()
    relabelled = replace(graph, labels=np.random.default_rng(0).permutation(graph.labels))
    assert fit(method, graph)[0].equal(fit(method, relabelled)[0]) != find_method(method).uses_labels


@pytest.mark.slow
def test_it_runs_through_the_flow(method, run_flow):
    settings = {"train.hidden": 16, "neighbours.k": 20} if method == "gtca" else {}
    result = run_flow(method=method, settings=settings, until="probe")
    assert metrics(result)["probe/accuracy"] > 0.8
    width = 32 if method in BUILT_IN else result.record.findings.notes["width"]
    assert read_embeddings(result.output("embeddings.parquet"))[1].shape == (1797, width)
    assert not run_flow(method=method, settings=settings, until="probe").computed


def test_a_graph_that_cannot_fit_is_refused(method, monkeypatch):
    monkeypatch.setenv("GCL_MEMORY_GB", "2")
    recipe = Recipe.choose(*split_preset(method))

    def check(shape):
        check_fits(estimate_memory(declare(blobs(), recipe, shape).steps, recipe, shape, CPU))

    check(Shape.of(blobs()))
    with pytest.raises(GclError, match=r"needs about .* GB .* (Lower|fewer)"):
        check(Shape(10**8, 10, 10, 10**8, 2, 10, False))
