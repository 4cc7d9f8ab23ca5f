"""The store, through the real flow."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    BIN,
    QUICK,
    QUICK_SETTINGS,
    computed,
    eventually,
    frames,
    gcl,
    read_embeddings,
    run_json,
    write_frames,
)

from gcl_core import DKGCCL, GclError, load_dataset
from gcl_core.data import parquet
from gcl_core.data.sources import TableSource
from gcl_core.errors import TrainingError, explain
from gcl_core.flows.servers import flush_prefect_client
from gcl_core.tasks.store import Store

AFTER_TRAINING = {"propagate", "distill", "probe", "cluster", "plots"}


@pytest.fixture(scope="module")
def finished_home(tmp_path_factory, servers):
    with pytest.MonkeyPatch.context() as patch:
        for variable, value in (servers.env | {"GCL_HOME": str(folder := tmp_path_factory.mktemp("done"))}).items():
            patch.setenv(variable, value)
        servers.run_flow()
    return folder


@pytest.fixture
def first(finished_home, home, run_flow):
    shutil.copytree(finished_home, home)
    result = run_flow()
    assert not result.computed
    return result


def digests(result):
    return {name: artifact.digest for name, artifact in result.artifacts.items()}


def test_prefect_knows_what_each_task_depends_on(first, run_flow, servers):
    run_flow(seed=11, settings={"holdout.share": 0.2})
    flush_prefect_client()
    (flow_run,) = servers.named("seed 11")
    eventually(lambda: [task["state_type"] for task in servers.tasks(flow_run["id"])] == ["COMPLETED"] * 16)
    tasks = {task["id"]: task for task in servers.tasks(flow_run["id"])}
    needs = {t["name"]: {tasks[i["id"]]["name"] for i in t["task_inputs"]["inputs"]} for t in tasks.values()}
    assert needs["dataset"] == set()
    assert needs["controls"] == {"dataset"}
    assert needs["probe"] == {"dataset", "propagate", "distill"}
    assert needs["holdout.train"] == {"holdout.dataset", "holdout.partition"}
    assert {task["name"] for task in tasks.values() if task["state_name"] == "Cached"} == {"dataset", "controls"}


def test_rerun_and_until_work_on_single_stages(first, run_flow):
    assert run_flow(rerun="probe").computed == {"probe", "plots"}
    assert run_flow(rerun="cluster", until="cluster").computed == {"cluster"}
    assert run_flow(seed=1, until="train").computed == {"partition", "train"}


@pytest.mark.slow
def test_a_second_training_is_cached_stage_by_stage(first, run_flow):
    links = {"links.when": "always"}
    inner = {"links.dataset", "links.partition", "links.train", "links.propagate", "links"}
    assert run_flow(settings=links).computed == inner
    assert run_flow(settings=links | {"propagate.hops": 1}, until="links").computed == {"links.propagate", "links"}
    assert run_flow(settings=links, rerun="links").computed == inner
    assert run_flow(settings=links, rerun="train").computed >= {"train", "links.train", "links"}


def test_a_skipped_stage_is_cached_with_its_reason(run_flow, tmp_path):
    nodes, edges = frames()
    folder = write_frames(tmp_path / "graph", nodes.drop(columns="label"), edges[:2])
    first, again = run_flow(folder), run_flow(folder)
    assert "too few edges" in again.record.findings.notes["links_skipped"]
    assert "links.train" not in first.artifacts
    assert not again.computed


@pytest.mark.slow
def test_a_rerun_with_another_result_leaves_no_later_stage_stale(first, run_flow, monkeypatch):
    monkeypatch.setattr("gcl_core.methods.dkgccl.layout.MASK_OFFSETS", 999)
    run_flow(rerun="train", until="train")
    assert computed(run_json("digits", *QUICK)) == AFTER_TRAINING


def flip_a_byte(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: os.truncate(file, 20), flip_a_byte])
def test_a_damaged_artifact_is_computed_again(first, run_flow, damage):
    damage(first.output("embeddings.parquet"))
    damage(first.output("model") / "student.safetensors")
    os.truncate(first.artifacts["partition"].path / "manifest.json", 9)
    again = run_flow()
    assert again.computed == {"partition", "propagate", "distill"}
    assert digests(again) == digests(first)


def test_files_that_change_while_they_are_read_are_never_cached(run_flow, tmp_path, monkeypatch):
    nodes, edges = frames()
    open_tables = TableSource.open

    def read_after_an_edit(*arguments):
        write_frames(tmp_path / "graph", nodes, edges[1:])
        return open_tables(*arguments)

    monkeypatch.setattr(TableSource, "open", read_after_an_edit)
    with pytest.raises(GclError, match="changed while they were read"):
        run_flow(write_frames(tmp_path / "graph", nodes, edges))
    assert not Store().artifacts()


KILLED_BEFORE_A_MANIFEST = """
import os, signal, sys
from gcl_core.flows.cli import main
from gcl_core.tasks import store

def die(file):
    if f"/{victim}/" in str(file):
        os.kill(os.getpid(), signal.SIGKILL)
    return replacing(file)

victim, replacing, store.replacing = sys.argv.pop(1), store.replacing, die
main()
"""


@pytest.mark.slow
def test_kill_9_in_a_stage_loses_nothing(first, run_flow, home):
    shutil.rmtree(home)
    for stage in ("dataset", "train", "distill", "plots"):
        assert (
            subprocess.run([sys.executable, "-c", KILLED_BEFORE_A_MANIFEST, stage, "run", "digits", *QUICK]).returncode
            == -9
        )
    resumed = run_flow()
    assert resumed.computed == {"plots"}
    assert digests(resumed) == digests(first)


@pytest.mark.slow
def test_two_runs_at_once_compute_each_stage_once(first, run_flow, home):
    shutil.rmtree(home)
    command = [BIN / "gcl", "run", "digits", *QUICK, "--json"]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    stages = [stage for run in runs for stage in computed(json.loads(run.communicate()[0]))]
    assert sorted(stages) == sorted(first.artifacts)
    assert digests(run_flow()) == digests(first)


def test_a_diverged_run_is_never_cached(first, run_flow):
    with pytest.raises(TrainingError):
        run_flow(settings={"train.lr": 1e37, "train.layer_norm": False, "train.epochs": 5})
    assert len(Store().artifacts("train")) == 1


def test_a_full_disk_is_explained_and_caches_nothing(first, run_flow, monkeypatch):
    write = parquet.write_pieces
    monkeypatch.setattr(parquet, "write_pieces", lambda file, pieces: write(Path("/dev/full"), pieces))
    with pytest.raises(OSError) as caught:
        run_flow(seed=5)
    assert caught.value.errno == errno.ENOSPC
    assert "disk is full" in explain(caught.value)
    assert len(Store().artifacts("partition")) == 1


def test_the_library_and_the_flow_give_the_same_embeddings(first):
    ids, stored = read_embeddings(first.output("embeddings.parquet"))
    assert ids == list(range(1797))
    assert np.array_equal(DKGCCL(settings=QUICK_SETTINGS).fit_transform(load_dataset("digits")), stored)


def test_pruning_touches_only_what_the_store_wrote(first, home):
    mine = [first.artifacts["train"].path / "notes.txt", home / "store" / "train" / "notes.txt", home / "notes.txt"]
    for file in mine:
        file.write_text("mine")
    (first.artifacts["probe"].path / "scores.parquet").unlink()
    assert "Deleted 1 artifacts" in gcl("cache", "prune").stdout
    assert "Would delete 1 artifacts" in gcl("cache", "prune", "--stage", "train", "--dry-run").stdout
    assert "Deleted 0 artifacts" in gcl("cache", "prune", "--older-than", 1).stdout
    assert "Deleted 0 artifacts" in gcl("cache", "prune", "--dataset", "cora").stdout
    assert f"{len(first.artifacts) - 1 + len(Store().artifacts('run'))} artifacts" in gcl("cache").stdout
    gcl("cache", "prune", "--all")
    left = {file for file in home.rglob("*") if file.is_file() and not {".locks", "logs", "prefect"} & set(file.parts)}
    assert left == set(mine)
