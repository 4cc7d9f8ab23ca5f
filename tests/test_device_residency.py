"""What a run transfers to a simulated GPU, how often it waits for it, and what happens when it is full."""

import numpy as np
import pytest
import torch
from helpers import TINY, blobs

from gcl_core.compute.runtime import Runtime
from gcl_core.evaluation import families, linear
from gcl_core.evaluation.linear import PenaltyPath
from gcl_core.pipeline.recipe import Recipe
from gcl_core.pipeline.runner import run_in_memory

SETTINGS = {"train.dim": 32, "train.epochs": 2, "distill.epochs": 1, "cluster.starts": 1}
SETTINGS |= {"probe.first_split_only": True, "predict.when": "always"}
PRESET_SETTINGS = {"general": SETTINGS | {"partition.rate": 0.01}, "auto": TINY | SETTINGS}
EVERY_PRESET = pytest.mark.parametrize("preset", PRESET_SETTINGS)


def run_stages(graph, preset, runtime, *until, settings=None, done=None):
    recipe = Recipe.choose("dkgccl", preset, PRESET_SETTINGS[preset] | (settings or {}))
    return run_in_memory(graph, recipe, runtime, *until, done=done)


def count_uploaded_bytes(gpu, array):
    start = array.ctypes.data
    return sum(upload.nbytes for upload in gpu.uploads if start <= upload.data_ptr() < start + array.nbytes)


@EVERY_PRESET
@pytest.mark.parametrize("sparse", [False, True])
def test_all_stages_together_upload_the_graph_once(simulated_gpu, preset, sparse):
    graph = blobs(300, 40, sparse=sparse)
    results = run_stages(graph, preset, Runtime.from_device("cuda"))
    assert {"train", "distill", "cluster", "predict", "probe", "controls", "untrained"} <= results.keys()
    feature_values = graph.x.data if sparse else graph.x
    for array in (graph.adjacency.indices, graph.adjacency.data, feature_values):
        assert count_uploaded_bytes(simulated_gpu, array) == array.nbytes
    assert count_uploaded_bytes(simulated_gpu, results["propagate"].z.numpy()) == 0


@pytest.mark.parametrize(
    ("preset", "stage", "setting"),
    [
        ("general", "train", "train.epochs"),
        ("auto", "train", "train.epochs"),
        ("general", "propagate", "propagate.hops"),
        ("general", "distill", "distill.epochs"),
    ],
)
def test_more_iterations_add_launches_but_no_synchronization(simulated_gpu, preset, stage, setting):
    graph = blobs(300, 40)

    def count_operations(iteration_count):
        simulated_gpu.counts.clear()
        run_stages(graph, preset, Runtime.from_device("cuda"), stage, settings={setting: iteration_count})
        return simulated_gpu.counts.copy()

    few, many = count_operations(2), count_operations(6)
    assert many["launches"] > few["launches"]
    assert many["synchronizations"] == few["synchronizations"]


def test_the_probe_synchronizes_once_in_several_steps(simulated_gpu, monkeypatch):
    step_count = 24
    monkeypatch.setattr(linear, "MAX_STEPS", step_count)
    monkeypatch.setattr(linear, "TOLERANCE", -1)
    graph = blobs(600, 40)
    x = torch.from_numpy(graph.x - graph.x.mean(0))[None].to("cuda")
    path = PenaltyPath(x, families.Classes(torch.from_numpy(graph.labels)[None].to("cuda"), graph.outputs))
    is_requested = torch.ones(1, dtype=torch.bool, device="cuda")
    simulated_gpu.counts.clear()
    path.solve(1e-3, is_requested, Runtime.from_device("cuda"))
    assert 0 < simulated_gpu.counts["synchronizations"] <= step_count // 4


@EVERY_PRESET
def test_a_full_gpu_streams_and_gives_the_same_embeddings(simulated_gpu, preset):
    graph = blobs(12_000, 100)
    runtime = Runtime.from_device("cuda")
    expected = run_stages(graph, preset, runtime, "propagate")["propagate"].z
    resident_upload_bytes = simulated_gpu.counts["uploaded_bytes"]

    # Another process has taken memory that the device still reports.
    simulated_gpu.capacity = simulated_gpu.peak_bytes * 2 // 3
    simulated_gpu.counts.clear()
    actual = run_stages(graph, preset, runtime, "propagate")["propagate"].z
    assert simulated_gpu.counts["uploaded_bytes"] > resident_upload_bytes
    np.testing.assert_allclose(actual, expected, atol=0.02)
