"""The store, users' tables and results in a bucket."""

import io
import json
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from filelock import Timeout
from helpers import BIN, QUICK, TINY, assert_same, computed, eventually, frames, gcl, write_frames
from s3 import S3, SECRET

from gcl_core import GclError, Model, as_graph
from gcl_core.buckets import Remote
from gcl_core.data.payments import generate_payments
from gcl_core.files import home
from gcl_core.pipeline.findings import Findings
from gcl_core.tasks import bucket_export, bucket_store, leases
from gcl_core.tasks.store import Cost, open_store

KEY = "a" * 32


@pytest.fixture
def store(bucket, monkeypatch):
    monkeypatch.setenv("GCL_STORE", f"{bucket}/store")
    return open_store()


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    """Moves this process to a machine that shares only the bucket."""

    def move(name="other"):
        monkeypatch.setenv("GCL_HOME", str(tmp_path / name))
        return open_store()

    return move


def commit(store, key=KEY, **files):
    with store.draft(key) as folder:
        for name, content in files.items():
            (folder / name).write_bytes(content)
        return store.commit("train", key, folder, "graph", Findings(), Cost())


def upload(folder, address):
    for file in filter(lambda file: file.is_file(), folder.rglob("*")):
        (Remote.of(address) / file.relative_to(folder)).upload(file)
    return address


def test_a_cut_upload_is_not_cached_and_is_pruned(store, monkeypatch):
    send = Remote.upload
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Remote, "upload", lambda self, file: 1 / 0 if file.name == "b" else send(self, file))
        commit(store, a=b"1", b=b"2")
    assert store.get("train", KEY) is None and store.bucket.objects()
    store.delete_abandoned_work()
    assert not store.bucket.objects()


@pytest.mark.parametrize("content", [b"ab", b"abd"])
def test_a_damaged_object_is_never_read(store, elsewhere, content):
    artifact = commit(store, a=b"abc")
    (store.bucket / artifact.address / "a").write(content)
    other = elsewhere()
    if found := other.get("train", KEY):
        with pytest.raises(GclError, match="damaged"), other.reading(found):
            pass
    assert other.get("train", KEY) is None


def test_the_local_copy_is_bounded(store, monkeypatch):
    monkeypatch.setenv("GCL_LOCAL_GB", str(25_000 / 2**30))
    first = commit(store, a=bytes(10_000))
    with store.reading(first):
        later = [commit(store, letter * 32, a=bytes(10_000)) for letter in "bcd"]
        assert [(own.path / "a").exists() for own in (first, *later)] == [True, False, False, True]
    with store.reading(later[0]):
        assert (later[0].path / "a").read_bytes() == bytes(10_000)


def test_a_lease_has_one_holder_until_that_falls_silent(store, monkeypatch):
    holders, most = [], []

    def work():
        with store.lock(KEY):
            holders.append(1)
            time.sleep(0.1)
            most.append(len(holders))
            holders.pop()

    threads = [threading.Thread(target=work) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert most == [1] * 4
    # As a killed process leaves it.
    (store.bucket / ".locks" / KEY / "0").write(b"x")
    with pytest.raises(Timeout), store.lock(KEY, wait=False):
        pass
    monkeypatch.setattr(leases, "LOST_AFTER_SECONDS", 1)
    with store.lock(KEY):
        assert "1" in (store.bucket / ".locks" / KEY).objects()


def test_only_one_of_many_makes_an_object(store):
    def attempt(_):
        with suppress(FileExistsError):
            (store.bucket / "once").write(b"x", exclusive=True)
            return 1
        return 0

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(attempt, range(16))) == 1


def test_another_machine_finds_the_checkpoint(store, elsewhere, monkeypatch):
    monkeypatch.setattr(bucket_store, "CHECKPOINT_POLL_SECONDS", 0.05)
    with store.checkpoint(KEY) as file:
        file.parent.mkdir(parents=True)
        file.write_bytes(b"epoch 7")
        time.sleep(0.5)
    with elsewhere().checkpoint(KEY) as file:
        assert file.read_bytes() == b"epoch 7"


def test_tables_are_read_from_a_bucket_as_they_are_now(bucket, tmp_path):
    typed = generate_payments(100).write(tmp_path / "typed")
    assert_same(as_graph(upload(typed, f"{bucket}/typed")), as_graph(typed))
    nodes, edges = frames()
    for count in (150, 100):
        folder = write_frames(tmp_path / "plain", nodes, edges[:count])
        assert_same(as_graph(upload(folder, f"{bucket}/plain")), as_graph(folder))
    with pytest.raises(GclError, match="nothing at s3://"):
        as_graph(f"{bucket}/absent")


def test_results_are_replaced_whole_even_after_a_kill(store, bucket, tmp_path, monkeypatch):
    out, outputs = Remote.of(f"{bucket}/out"), ["model", "embeddings.parquet"]

    def results(text, *names):
        (tmp_path / text).write_text(text)
        return dict.fromkeys(["model/model.json", *names], tmp_path / text)

    bucket_export.upload_results(results("old", "model/student", "embeddings.parquet"), out, outputs)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Remote, "copy_to", lambda *_: 1 / 0)
        bucket_export.upload_results(results("new", "embeddings.parquet"), out, outputs)
    bucket_export.finish_swap(out)
    found = {name: (out / name).read() for name in out.objects() if name != bucket_export.LISTING}
    assert found == {"model/model.json": b"new", "embeddings.parquet": b"new"}
    (out / "embeddings.parquet").write(b"the user's own")
    with pytest.raises(GclError, match="would be lost"):
        bucket_export.upload_results(results("newer"), out, outputs)


@pytest.mark.slow
def test_two_machines_share_only_the_bucket(store, bucket, tmp_path, run_flow, elsewhere):
    nodes, edges = frames()
    graph, out = upload(write_frames(tmp_path / "graph", nodes, edges), f"{bucket}/graph"), f"{bucket}/results"
    first = run_flow(graph, TINY, quick=False, until="propagate")
    elsewhere()
    options = [option for name, value in TINY.items() for option in ("--set", f"{name}={value}")]
    second = json.loads(gcl("run", graph, *options, "--out", out, "--json").stdout)
    assert {stage["name"] for stage in second["stages"] if stage["cached"]} == first.computed
    assert second["embeddings"] == f"{out}/embeddings.parquet"

    elsewhere("third")
    stored = pd.read_parquet(io.BytesIO(Remote.of(second["embeddings"]).read()))
    np.testing.assert_allclose(Model.load(out).embed(graph), np.stack(stored.embedding), atol=1e-4)
    step = run_flow(graph, quick=False, start_from=out, until="propagate")
    assert step.record.findings.notes["gcl.space"] == second["space"]
    assert "user-" in gcl("nearest", out, "user-3", "--show", "city", "--out", f"{bucket}/near.parquet").stdout
    assert Remote.of(f"{bucket}/near.parquet").read().startswith(b"PAR1")
    assert not [name for name in store.bucket.objects() if SECRET.encode() in (store.bucket / name).read()]


@pytest.mark.parametrize(
    "fault",
    [
        {"AWS_SECRET_ACCESS_KEY": "wrong-secret-1b2c"},
        {"AWS_ENDPOINT_URL": "http://127.0.0.1:9"},
        {"GCL_STORE": "s3://me:wrong-secret-1b2c@b/c"},
    ],
)
def test_a_store_that_cannot_be_reached_is_a_short_error(store, fault):
    done = gcl("run", "digits", check=False, **fault)
    assert done.returncode == 1 and "credentials" in done.stderr and len(done.stderr) < 400
    assert "wrong-secret" not in done.stderr


@pytest.mark.slow
def test_a_run_goes_on_after_its_store_or_its_machine_was_killed(tmp_path, monkeypatch, shared_servers, elsewhere):
    (tmp_path / "s3").mkdir()
    arguments = ["run", "digits", *QUICK, "--set=train.epochs=3000", "--until", "probe", "--json"]

    def training():
        process = subprocess.Popen([BIN / "gcl", *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        eventually(lambda: list(home().glob("store-copies/*/partition/*/manifest.json")))
        return process

    alone = json.loads(gcl(*arguments).stdout)
    with S3(tmp_path / "s3") as server:
        for variable, value in (server.env | {"GCL_STORE": f"{server.new_bucket()}/store"}).items():
            monkeypatch.setenv(variable, value)
        process = training()
    errors = process.communicate(timeout=120)[1]
    assert process.returncode == 1 and "run the command again" in errors and "Traceback" not in errors
    with server:
        elsewhere("killed")
        process = subprocess.Popen([BIN / "gcl", *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        eventually(lambda: list(home().glob("store-copies/*/.work/*/draft")))
        process.kill()
        process.wait()
        elsewhere("last")
        result = json.loads(gcl(*arguments).stdout)
    assert "dataset" not in computed(result) and "train" in computed(result)
    assert result["metrics"]["probe/accuracy"] == alone["metrics"]["probe/accuracy"]
