"""Files and pieces give what memory gives."""

import gzip
import resource
import shutil
import signal
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from helpers import TINY, assert_same, blobs, frames, slow, write_frames

import gcl_core
from gcl_core import GclError, Model, as_graph
from gcl_core.compute import sparse, spill
from gcl_core.compute.devices import CPU
from gcl_core.compute.runtime import Runtime
from gcl_core.data.generator import generate
from gcl_core.data.parquet import read_sparse, write_sparse
from gcl_core.data.payments import generate_payments
from gcl_core.data.shape import Shape
from gcl_core.graph.adjacency import build_adjacency
from gcl_core.graph.device_graph import DeviceAdjacency
from gcl_core.ops.propagation import make_walk_propagator
from gcl_core.pipeline.graph import declare, estimate_memory
from gcl_core.pipeline.memory import check_fits
from gcl_core.pipeline.recipe import Recipe


@pytest.mark.parametrize("seed", range(12))
def test_the_adjacency_is_that_of_a_dense_count(seed, in_files):
    rng = np.random.default_rng(seed)
    nodes, repeats = int(rng.integers(1, 40)), ["sum", "max"][seed % 2]
    source, target = (rng.random((2, rng.integers(600))) ** 3 * nodes).astype(int)
    weight = rng.integers(4, size=len(source)).astype(float) if seed % 3 else None
    expected = np.zeros((nodes, nodes))
    (np.add if repeats == "sum" else np.maximum).at(expected, (source, target), 1 if weight is None else weight)
    expected = np.maximum(expected, expected.T) * (1 - np.eye(nodes))
    in_files(piece=32)
    found = build_adjacency(source, target, nodes, weight, repeats)
    assert found.has_canonical_format and found.nnz == np.count_nonzero(expected)
    np.testing.assert_array_equal(found.toarray(), expected)


def test_rows_are_taken_in_two_passes(in_files):
    in_files()
    array, rows = np.arange(6000.0).reshape(-1, 3), np.random.default_rng(0).integers(-2000, 2000, 2500)
    assert not spill.supports_random_access(array.nbytes)
    np.testing.assert_array_equal(spill.take_rows(array, rows), array[rows])
    with pytest.raises(IndexError):
        spill.take_rows(array, np.array([0, 2000]))


def test_offsets_widen_past_the_32_bit_limit(in_files, monkeypatch, tmp_path):
    narrow = blobs().adjacency
    in_files()
    monkeypatch.setattr(sparse, "MAX_32_BIT_ENTRIES", narrow.nnz - 1)
    write_sparse(tmp_path / "file", wide := build_adjacency(*narrow.nonzero(), 120))
    stored = read_sparse(tmp_path / "file", wide.shape, wide.nnz)
    assert wide.indptr.dtype == stored.indptr.dtype == np.int64
    dense = torch.tensor(narrow.toarray()) + 2 * torch.eye(120)
    torch.testing.assert_close(
        make_walk_propagator(DeviceAdjacency(stored, Runtime())).propagate(torch.eye(120)),
        dense / dense.sum(1, keepdim=True),
    )


@pytest.mark.parametrize("ending", ["csv", "csv.gz", "parquet"])
def test_tables_read_alike(ending, in_files, tmp_path):
    nodes, edges = frames()
    folder = write_frames(tmp_path, nodes.sample(frac=1, random_state=0), edges, ending)
    in_memory = as_graph(folder)
    in_files(piece=64)
    graph = as_graph(folder)
    assert spill.get_mapped_bytes() >= graph.adjacency.data.nbytes + graph.x.data.nbytes
    assert_same(graph, in_memory)
    assert graph.report == in_memory.report


def test_an_unknown_id_is_refused_among_more_than_memory_holds(in_files, tmp_path):
    nodes, edges = frames(3000)
    edges.loc[7, "target"] = "stranger"
    in_files()
    with pytest.raises(GclError, match="stranger"):
        as_graph(write_frames(tmp_path, nodes, edges))


def shuffled_frames(folder):
    nodes, edges = frames(300)
    return nodes.sample(frac=1, random_state=0), edges


@pytest.mark.parametrize(
    ("make", "preset"),
    [
        (lambda _: generate(600, 5000, 40, 3), "general"),
        (lambda _: generate(600, 5000, 40, 3), "auto"),
        slow(shuffled_frames, "auto"),
        (lambda folder: generate_payments(150).write(folder), "auto"),
    ],
    ids=["dkgccl", "auto", "tables", "typed and timed"],
)
def test_a_whole_run_gives_the_same(make, preset, in_files, tmp_path, monkeypatch):
    graph = make(tmp_path / "graph")
    settings = TINY | {"predict.when": "always"} if preset == "auto" else {"train.dim": 32, "distill.epochs": 0}
    options = {"preset": preset, "settings": settings, "links": preset != "auto"}
    in_memory = gcl_core.run(graph, **options)
    in_files(piece=2048)
    files, in_file = [], spill.allocate_memmap
    monkeypatch.setattr(spill, "allocate_memmap", lambda *layout: files.append(layout) or in_file(*layout))
    result = gcl_core.run(graph, **options)
    assert len(files) > 20
    expected = np.stack(in_memory.embeddings.embedding)
    np.testing.assert_allclose(np.stack(result.embeddings.embedding), expected, atol=5e-3)
    assert result.metrics == pytest.approx(in_memory.metrics, abs=0.03)
    result.model.save(tmp_path / "model")
    np.testing.assert_allclose(Model.load(tmp_path / "model").embed(graph), expected, atol=5e-3)


def test_files_go_with_their_arrays_and_have_no_names(in_files, monkeypatch, tmp_path):
    monkeypatch.setenv("GCL_SCRATCH", str(tmp_path / "scratch"))
    in_files()
    before = spill.get_mapped_bytes()
    view = Runtime().allocate(1000, 10)[5:]
    assert spill.get_mapped_bytes() == before + 40_000 and not list((tmp_path / "scratch").iterdir())
    del view
    assert spill.get_mapped_bytes() == before


@contextmanager
def files_of_at_most(size):
    handler, limits = signal.signal(signal.SIGXFSZ, signal.SIG_IGN), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_disk_without_room_is_a_short_error(in_files, tmp_path):
    folder = write_frames(tmp_path, *frames())
    in_files()
    for work in (lambda: as_graph(folder), lambda: Runtime().allocate(1000, 10)):
        with pytest.raises(GclError, match=r"no space .* GCL_SCRATCH"), files_of_at_most(1000):
            work()


def test_a_file_that_unpacks_to_more_than_the_disk_is_refused(in_files, monkeypatch, tmp_path):
    (tmp_path / "edges.csv.gz").write_bytes(gzip.compress(b"source,target\n" + b"1,2\n" * 200_000))
    usage = shutil.disk_usage(tmp_path)._replace(free=10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    in_files()
    with pytest.raises(GclError, match=r"edges\.csv\.gz needs more than half"):
        as_graph(tmp_path)


def estimates(nodes, edges, preset="auto"):
    shape = Shape(nodes, edges, 100, 100 * nodes, 40, nodes // 10, counts=False, content=100)
    recipe = Recipe.choose("dkgccl", preset)
    return estimate_memory(declare(blobs(), recipe, shape).steps, recipe, shape, CPU)


@pytest.mark.parametrize("preset", ["auto", "ogbn-products"])
def test_the_plan_moves_to_disk_what_memory_cannot_hold(preset, monkeypatch):
    monkeypatch.setenv("GCL_MEMORY_GB", "2")
    small, large = estimates(10**4, 10**5, preset), estimates(10**6, 25 * 10**6, preset)
    assert not any(estimate.scratch_bytes for estimate in small.values())
    assert large["propagate"].scratch_bytes > 2**30 and max(estimate.bytes for estimate in large.values()) <= 2**31
    with pytest.raises(GclError, match=r"GB of disk .* GCL_SCRATCH"):
        check_fits(estimates(10**6, 10**13, preset))
