"""`gcl run --from`, and the champion of a registered model."""

import json
import os
import shutil
import subprocess

import pandas as pd
import pytest
from helpers import BIN, TINY, eventually, frames, gcl, run_json, write_frames
from mlflow import MlflowClient
from prefect.settings import PREFECT_API_URL, temporary_settings
from servers import Cluster

from gcl_core import Columns, GclError, run
from gcl_core.flows import refresh as flows
from gcl_core.heads.nearest import nearest_nodes
from gcl_core.tasks.request import RunRequest
from gcl_core.tasks.tracking.runs import Version

NODES, EDGES = frames(330)
OPTIONS = [option for name, value in TINY.items() for option in ("--set", f"{name}={value}")]


def arrive(folder, day):
    """Ten nodes a day after the first 300, each with its edges to earlier ones."""
    born = pd.Series((NODES.index - 290) // 10, NODES.id).clip(lower=0)
    days = {"nodes": (NODES, born.to_numpy()), "edges": (EDGES, born[EDGES.target].to_numpy())}
    for name, (frame, days_of_rows) in days.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        frame[days_of_rows == day].to_csv(folder / name / f"day-{day}.csv", index=False)
    return folder


@pytest.mark.slow
def test_a_run_continues_in_its_own_folder(tmp_path, shared_servers):
    graph, out = arrive(tmp_path / "graph", 0), tmp_path / "results"
    first = run_json(graph, *OPTIONS, "--out", out)
    shutil.copy(out / "embeddings.parquet", old := tmp_path / "old.parquet")
    done = gcl("run", arrive(graph, 1), "--from", out, "--out", out, "--json")
    step = json.loads(done.stdout)
    assert "parsed: 2 of 4: nodes/day-1.csv, edges/day-1.csv" in done.stderr and "This is step 1" in done.stderr
    assert step["space"] == first["space"] and step["metrics"]["changes/new_nodes"] == 10
    (logged,) = shared_servers.mlflow_runs(f"attributes.run_id = '{step['mlflow_run_id']}'")
    assert "| nodes | 300 | 10 | 0 | 310 |" in logged.data.tags["mlflow.note.content"]
    assert logged.data.tags["gcl.space"] == first["space"]

    (found,) = nearest_nodes(out / "embeddings.parquet", ["user-305"], 5, among=old)
    assert [int(name.as_py().removeprefix("user-")) % 3 for name in found["node_id"]] == [305 % 3] * 5
    assert "cannot be compared" in gcl("run", graph, *OPTIONS, "--until", "distill", "--out", out).stderr
    with pytest.raises(GclError, match="different spaces"):
        next(nearest_nodes(out / "embeddings.parquet", ["user-305"], 5, among=old))


class Here:
    """Runs a child in this process, which has imported everything already."""

    queued = 0

    def slots(self):
        return 1

    def run(self, request, title, closed):
        from gcl_core.flows.run import run_graph

        return run_graph(**request.model_dump())

    def close(self):
        pass


@pytest.mark.slow
def test_the_champion_moves_only_to_a_sound_model(tmp_path, shared_servers, monkeypatch):
    monkeypatch.setattr(flows, "choose_place", Here)
    graph, registry = arrive(tmp_path / "graph", 0), MlflowClient(shared_servers.mlflow, shared_servers.mlflow)

    def refresh(**options):
        with temporary_settings({PREFECT_API_URL: shared_servers.api}):
            return flows.refresh(str(graph), "colours", settings=TINY, **options).message

    def champion():
        return int(registry.get_model_version_by_alias("colours", "champion").version)

    assert "Version 1 of colours is the champion" in refresh()
    assert "unchanged" in refresh()
    arrive(graph, 1)
    # It ends between registering and moving the alias, as if killed there.
    ask = flows.ask_registry
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(flows, "ask_registry", lambda name, *rest: 1 / 0 if name == "crown" else ask(name, *rest))
        refresh()
    assert champion() == 1
    assert "Version 2 of colours is the champion" in refresh()

    shutil.rmtree(graph)
    write_frames(graph, NODES.assign(label=NODES.label.sample(frac=1, random_state=0).to_numpy()), EDGES)
    assert "Version 3 of colours is worse" in refresh()
    assert "unchanged since version 3" in refresh()
    write_frames(graph, NODES, EDGES[:100])
    with pytest.raises(GclError, match="cut short"):
        refresh()
    assert champion() == 2
    assert len({registry.get_model_version("colours", number).tags["gcl.space"] for number in "123"}) == 1


def test_a_fresh_start_reads_the_tables_as_the_champion_did(tmp_path, monkeypatch):
    folder = write_frames(tmp_path / "graph", NODES.rename(columns={"id": "user"}), EDGES)
    run(folder, columns=Columns(id="user", directed=True), settings=TINY, recommend=3).model.save(tmp_path / "model")
    monkeypatch.setattr(flows, "folder_of", lambda address: tmp_path)
    asked = RunRequest.checked(graph=str(folder))
    request = flows._as_first_asked(asked, asked.source(), Version(1, "a", "", None), "")
    assert request.columns == Columns(id="user", directed=True) and request.settings["recommend.k"] == 3


@pytest.mark.slow
def test_refreshes_that_meet_or_are_killed_leave_one_champion(tmp_path):
    graph, cluster = arrive(tmp_path / "graph", 0), Cluster(tmp_path)
    with cluster.up():
        registry = MlflowClient(cluster.mlflow, cluster.mlflow)
        gcl("refresh", graph, *OPTIONS, "--cron", "0 3 1 1 *", **cluster.env)
        assert (
            cluster.final_state(cluster.start("refresh/one-graph", graph=str(graph), settings=TINY))["type"]
            == "COMPLETED"
        )
        command = [BIN / "gcl", "refresh", arrive(graph, 1)]
        with subprocess.Popen(command, env=os.environ | cluster.env) as doomed:
            eventually(lambda: cluster.named("graph · dkgccl (continued)"), pause=0.5)
            doomed.kill()
        assert registry.get_model_version_by_alias("graph", "champion").version == "1"
        both = [cluster.start("refresh/one-graph", graph=str(graph)) for _ in range(2)]
        assert sorted(cluster.final_state(own)["name"] for own in both) == ["Completed", "Unchanged"]
        assert registry.get_model_version_by_alias("graph", "champion").version == "2"
        step = run_json(arrive(graph, 2), "--from", "models:/graph@champion", **cluster.env)
        assert step["metrics"]["changes/steps"] == 2
    with cluster.up():
        (schedule,) = cluster.ask("GET", "deployments/name/refresh/one-graph")["schedules"]
        assert schedule["parameters"]["graph"] == str(graph)
