"""A GPU gives what the CPU gives. Without one, these run on a simulated GPU. They need neither Prefect nor MLflow."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import SMALL, blobs

import gcl_core
from gcl_core import DKGCCL, Model
from gcl_core.compute.runtime import Runtime
from gcl_core.data.payments import generate_payments
from gcl_core.methods import contrast
from gcl_core.methods.registry import AUTOMATIC, BUILT_IN, split_preset

pytestmark = [] if torch.cuda.is_available() else pytest.mark.usefixtures("simulated_gpu")
# Simulating a device makes every operator call slow.
EVERY_METHOD = pytest.mark.parametrize(
    "method",
    [pytest.param(name, marks=() if name == "dkgccl:auto" else pytest.mark.slow) for name in (*BUILT_IN, *AUTOMATIC)],
)


def run(graph, method, device, settings=None, **options):
    name, preset = split_preset(method)
    settings = (
        SMALL | {"probe.first_split_only": True} | ({"train.hidden": 16} if name == "gtca" else {}) | (settings or {})
    )
    return gcl_core.run(graph, method=name, preset=preset or "general", settings=settings, device=device, **options)


def get_embeddings(result):
    return np.stack(result.embeddings.embedding)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("kernel", ["linear", "product", "printed_linear"])
def test_dkgccl_trains_to_the_same_embeddings(kernel, sparse):
    graph, settings = blobs(400, 40, sparse=sparse), {"train.kernel": kernel, "train.epochs": 5}
    on_cpu, on_gpu = (DKGCCL("general", settings, device=device).fit_transform(graph) for device in ("cpu", "cuda"))
    np.testing.assert_allclose(on_gpu, on_cpu, atol=0.02)


@EVERY_METHOD
@pytest.mark.parametrize("sparse", [False, True])
def test_every_stage_runs_and_the_model_opens_on_either_device(method, sparse, tmp_path):
    graph = blobs(400, 40, sparse=sparse)
    on_cpu, on_gpu = (run(graph, method, device, holdout=0.2, links=True) for device in ("cpu", "cuda"))
    assert on_gpu.model.encoder.device.type == "cuda"
    assert on_gpu.metrics.keys() == on_cpu.metrics.keys()
    if on_gpu.model.encoder.same_on_every_device:
        np.testing.assert_allclose(get_embeddings(on_gpu), get_embeddings(on_cpu), atol=0.02)
        assert on_gpu.metrics["probe/accuracy"] == pytest.approx(on_cpu.metrics["probe/accuracy"], abs=0.02)
    on_gpu.model.save(tmp_path / "model")
    for device in ("cpu", "cuda"):
        model = Model.load(tmp_path / "model", device)
        np.testing.assert_allclose(model.embed(graph), get_embeddings(on_gpu), atol=2e-3)
        if model.embeds_features:
            np.testing.assert_allclose(model.embed_features(graph.x), on_gpu.model.embed_features(graph.x), atol=2e-3)


@EVERY_METHOD
def test_a_seed_gives_the_same_embeddings_up_to_rounding(method):
    first, second = (get_embeddings(run(blobs(400), method, "cuda", seed=3)) for _ in range(2))
    np.testing.assert_allclose(first, second, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["gtca", "grace"])
def test_the_sampled_loss_falls(method, monkeypatch):
    monkeypatch.setattr(contrast, "SAMPLED_NODES", 100)
    settings = {"train.loss": "sampled", "train.epochs": 40, "train.lr": 0.01}
    losses = run(blobs(600), method, "cuda", settings).findings.series["train/loss"]
    assert np.mean(losses[-5:]) < np.mean(losses[:5]) - 0.05


@pytest.mark.slow
@pytest.mark.parametrize("task", ["number", "tags"])
def test_other_targets_score_the_same(task):
    graph = blobs(600)
    labels = graph.x[:, 0].astype(float) if task == "number" else graph.x[:, :3] > 0
    graph = graph.with_target(labels, [] if task == "number" else graph.classes)
    on_cpu, on_gpu = (run(graph, "dkgccl:auto", device).scores for device in ("cpu", "cuda"))
    np.testing.assert_allclose(on_gpu, on_cpu, atol=0.02)


@pytest.mark.slow
def test_recommendations_are_the_same():
    on_cpu, on_gpu = (run(blobs(400), "dkgccl", device, recommend=5).recommendations for device in ("cpu", "cuda"))
    shared_pairs = on_cpu.merge(on_gpu, on=["node_id", "candidate_id"])
    assert len(shared_pairs) > 0.9 * len(on_cpu)


@pytest.mark.slow
def test_a_typed_and_timed_graph_gives_the_same_embeddings(tmp_path):
    folder = generate_payments(1000).write(tmp_path / "payments")
    on_cpu, on_gpu = (get_embeddings(run(folder, "dkgccl:auto", device)) for device in ("cpu", "cuda"))
    np.testing.assert_allclose(on_gpu, on_cpu, atol=0.02)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs the allocator of a real GPU")
def test_work_that_overflows_the_device_is_done_again_in_smaller_blocks():
    memory = torch.cuda.get_device_properties(0).total_memory
    runtime = replace(Runtime.from_device("cuda"), block_bytes=2 * memory)
    block = runtime.run(lambda runtime: torch.empty(runtime.block_bytes // 64 * 33, dtype=torch.uint8, device="cuda"))
    assert len(block) < memory / 2
