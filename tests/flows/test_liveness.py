"""Kills, cancellations and lost servers, with runs that train until they are told to stop."""

import os
import signal
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from itertools import count

import psutil
import pytest
from helpers import BIN, computed, eventually, gcl, run_json
from servers import FINAL, Cluster, SharedServers, is_alive

WAITING = """
import os, time
from pathlib import Path
import torch
from gcl_core import Method, Training
from gcl_core.methods.base import Train

class WaitingTrain(Train):
    gate: str

class Waiting(Method):
    train_settings = WaitingTrain
    always = {"distill.epochs": 0, "cluster.starts": 1, "probe.first_split_only": True}

    def fit(self, graph, structure, settings, runtime):
        Path(settings.gate, f"{os.getpid()}.pid").touch()
        while not Path(settings.gate, "open").exists():
            time.sleep(0.1)
        return Training([])

    def embed(self, graph, structure, settings, runtime):
        return torch.from_numpy(graph.x)
"""
METHOD = "waiting:Waiting"
names = count()


class Gate:
    """Runs with these `settings` train until it opens."""

    def __init__(self, folder):
        self.name = f"gate{next(names)}x"
        self.folder = folder / self.name
        self.folder.mkdir()
        self.settings = {"train.gate": str(self.folder)}
        self.options = "--set", f"train.gate={self.folder}"
        self.seen = set()

    def next_trainer(self, seconds=120):
        (file,) = eventually(lambda: set(self.folder.glob("*.pid")) - self.seen, seconds)
        self.seen.add(file)
        return psutil.Process(int(file.stem))

    def open(self):
        (self.folder / "open").touch()


@pytest.fixture
def gate(tmp_path):
    yield (gate := Gate(tmp_path))
    gate.open()


def with_method(folder):
    (folder / "waiting.py").write_text(WAITING)
    return folder


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(with_method(tmp_path_factory.mktemp("cluster"))).up("--cpu-workers", "1") as running:
        yield running


@contextmanager
def command(*arguments, cwd, env):
    with subprocess.Popen([BIN / "gcl", *arguments], cwd=cwd, env=os.environ | env, stderr=-1, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def ends(process):
    return eventually(lambda: not is_alive(process), 60)


def embed(cluster, gate):
    return cluster.start("embed/one-graph", method=METHOD, settings=gate.settings)


def benchmark(cluster, gate, seeds=1):
    return cluster.start(
        "benchmark/all-datasets", datasets=["digits"], methods=[METHOD], seeds=seeds, settings=gate.settings
    )


def logged_trainer(cluster, gate):
    """The next, once MLflow shows its run."""
    trainer = gate.next_trainer()
    eventually(lambda: len(cluster.mlflow_runs(f"tags.variant like '%{gate.name}%'")) == len(gate.seen), pause=0.5)
    return trainer


def states(runs):
    return [run["state_type"] for run in runs]


@pytest.mark.slow
def test_a_killed_child_a_killed_worker_and_a_deleted_child_are_all_resubmitted(cluster, gate, tmp_path):
    run_id = benchmark(cluster, gate)
    logged_trainer(cluster, gate).kill()
    trainer = logged_trainer(cluster, gate)
    trainer.parent().kill()
    ends(trainer)
    trainer = gate.next_trainer()
    # Meanwhile, a run from another folder takes nothing here for dead.
    gcl("run", "digits", "--until", "dataset", cwd=tmp_path, PREFECT_API_URL=cluster.api)
    assert states([cluster.flow_run(run_id), *cluster.children(run_id)]) == ["RUNNING", "CRASHED", "CRASHED", "RUNNING"]
    gate.open()
    assert cluster.final_state(run_id)["type"] == "COMPLETED"
    assert [task["run_count"] for task in cluster.tasks(run_id) if task["name"].startswith("digits")] == [3]
    logged = cluster.mlflow_runs(f"tags.variant like '%{gate.name}%'")
    assert [run.info.status for run in logged] == ["FINISHED", "KILLED", "KILLED"]
    assert logged[0].data.tags["stage.dataset"].startswith("cached")

    second = Gate(tmp_path)
    run_id = benchmark(cluster, second)
    trainer = second.next_trainer()
    cluster.ask("DELETE", f"flow_runs/{cluster.children(run_id)[0]['id']}")
    ends(trainer)
    second.open()
    assert cluster.final_state(run_id)["type"] == "COMPLETED"


@pytest.mark.slow
def test_the_run_of_a_lost_machine_is_resubmitted_when_its_heartbeats_stop(cluster, gate, tmp_path):
    """Meanwhile a terminal's run, and a flow that is not gcl's, are left alone."""
    healthy = Gate(tmp_path)
    flow = cluster.ask("POST", "flows/", json={"name": "foreign"})
    foreign = cluster.ask("POST", "flow_runs/", json={"flow_id": flow["id"], "state": {"type": "RUNNING"}})
    with command("run", "digits", "--method", METHOD, *healthy.options, cwd=cluster.home, env=cluster.env) as terminal:
        healthy.next_trainer()
        run_id = embed(cluster, gate)
        trainer = logged_trainer(cluster, gate)
        lost = [trainer.parent(), trainer, *trainer.children()]
        for end in (psutil.Process.suspend, psutil.Process.kill):
            for process in lost:
                end(process)
        gate.next_trainer(seconds=300)
        gate.open()
        healthy.open()
        assert terminal.wait(120) == 0
    assert cluster.final_state(run_id)["type"] == "COMPLETED"
    crashed, _ = cluster.children(run_id)
    assert crashed["state"]["message"] == "Its heartbeats stopped."
    assert "RUNNING" not in states(cluster.tasks(crashed["id"]))
    logged = cluster.mlflow_runs(f"tags.variant like '%{gate.name}%'")
    assert [run.info.status for run in logged] == ["FINISHED", "KILLED"]
    history = cluster.ask("GET", "flow_run_states/", params={"flow_run_id": cluster.named(healthy.name)[0]["id"]})
    assert [state["type"] for state in history] == ["PENDING", "RUNNING", "COMPLETED"]
    assert cluster.flow_run(foreign["id"])["state_type"] == "RUNNING"


@pytest.mark.slow
def test_a_terminals_run_outlives_being_taken_for_dead_but_not_being_cancelled(cluster, gate):
    with command("run", "digits", "--method", METHOD, *gate.options, cwd=cluster.home, env=cluster.env) as terminal:
        gate.next_trainer()
        run_id = cluster.named(gate.name)[0]["id"]
        cluster.set_state(run_id, "CRASHED")
        eventually(lambda: cluster.flow_run(run_id)["state"]["message"] == "It is alive after all.")
        cluster.cancel(run_id)
        assert terminal.wait(60) == 1
        assert terminal.stderr.read().splitlines()[-1].startswith("Error: The run was cancelled in Prefect.")
    assert cluster.flow_run(run_id)["state_type"] == "CANCELLED"
    assert [run.info.status for run in cluster.mlflow_runs(f"tags.variant like '%{gate.name}%'")] == ["KILLED"]


@pytest.mark.parametrize("ending", ["CANCELLED", "CRASHED"])
@pytest.mark.slow
def test_a_benchmark_of_over_200_runs_leaves_no_orphan_when_it_ends(cluster, gate, ending):
    methods = [f"{METHOD}:{preset}" for preset in ("general", "cora", "texas")]
    run_id = cluster.start(
        "benchmark/all-datasets", datasets=["digits"], methods=methods, seeds=70, settings=gate.settings
    )
    trainer = gate.next_trainer()
    if ending == "CANCELLED":
        cluster.cancel(run_id)
    else:
        psutil.Process(int(cluster.flow_run(run_id)["infrastructure_pid"])).kill()
    ends(trainer)
    assert cluster.final_state(run_id)["type"] == ending
    eventually(lambda: states(cluster.children(run_id)) == ["CANCELLED"] * 2, pause=0.5)


@pytest.mark.slow
def test_gcl_worker_takes_the_work_and_ctrl_c_ends_its_run(tmp_path, gate):
    with Cluster(with_method(tmp_path)).up("--cpu-workers", "0") as cluster:
        run_id = embed(cluster, gate)
        assert "No worker is alive" in eventually(lambda: cluster.warnings(run_id), pause=0.5)[0]
        with cluster.service("worker") as worker:
            trainer = gate.next_trainer()
            assert worker.pid in [process.pid for process in trainer.parents()]
        assert not is_alive(trainer)
        assert cluster.children(run_id)[0]["state_type"] == "CRASHED"
        with cluster.service("worker"):
            gate.open()
            assert cluster.final_state(run_id)["type"] == "COMPLETED"


@pytest.mark.slow
def test_ctrl_c_on_gcl_up_ends_its_runs(tmp_path, gate):
    with Cluster(with_method(tmp_path)).up() as cluster:
        run_id = embed(cluster, gate)
        trainer = gate.next_trainer()
        # What a parent leaves if it cancels a child whose process never starts.
        flow_id = cluster.flow_run(run_id)["flow_id"]
        cluster.ask("POST", "flow_runs/", json={"flow_id": flow_id, "tags": ["gcl"], "state": {"type": "CANCELLING"}})
    assert not is_alive(trainer)
    with closing(sqlite3.connect(tmp_path / "prefect" / "prefect.db")) as database:
        assert {state for (state,) in database.execute("select state_type from flow_run")} <= set(FINAL)


@pytest.mark.slow
def test_a_server_that_stops_mid_run_gives_a_short_error_and_loses_nothing(tmp_path, gate, shared_servers):
    (folder := tmp_path / "server").mkdir()
    arguments = "digits", "--method", METHOD, *gate.options
    with SharedServers(folder) as server:
        env = {"PREFECT_API_URL": server.api}
        with command("run", *arguments, cwd=with_method(tmp_path), env=env) as terminal:
            gate.next_trainer()
            server.server.signal(signal.SIGKILL)
            gate.open()
            said = [line for line in terminal.communicate(timeout=120)[1].splitlines() if not line.endswith(" s")]
    assert len(said) <= 2  # on a slow machine, a notice that the work goes on comes first
    assert "stopped answering" in said[-1]
    assert not computed(run_json(*arguments, cwd=tmp_path))


@pytest.mark.slow
def test_without_workers_a_killed_child_is_retried_and_a_cancelled_one_is_a_row(shared_servers, tmp_path, gate):
    arguments = "benchmark", "--datasets", "digits", "--methods", METHOD, "--seeds", "2", *gate.options
    with command(*arguments, cwd=with_method(tmp_path), env={}) as terminal:
        gate.next_trainer().kill()
        gate.next_trainer()
        shared_servers.cancel(shared_servers.named(f"{gate.name}) · seed 0")[-1]["id"])
        eventually(lambda: shared_servers.named(f"{gate.name}) · seed 1"))
        gate.open()
        assert terminal.wait(120) == 1
    assert states(shared_servers.named(gate.name)) == ["CRASHED", "CANCELLED", "COMPLETED"]
    assert "cancelled in Prefect" in max((tmp_path / "home").glob("reports/*/leaderboard.md")).read_text()
