"""Real servers, real workers and the real `prefect` command."""

import socket

import httpx
import pandas as pd
import pytest
from helpers import QUICK, computed, documented_method, frames, gcl, run_json, write_frames
from helpers import QUICK_SETTINGS as SETTINGS
from mlflow import MlflowClient
from servers import Cluster


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")).up("--cpu-workers", "2") as running:
        yield running


def test_the_benchmark_runs_on_two_workers_and_ends_in_mlflow(cluster):
    run_id = cluster.start("benchmark/all-datasets", datasets=["digits"], seeds=2, settings=SETTINGS)
    assert cluster.final_state(run_id)["type"] == "COMPLETED"
    (parent,) = cluster.mlflow_runs(f"tags.`prefect.flow_run_id` = '{run_id}'")
    children = cluster.mlflow_runs(f"tags.mlflow.parentRunId = '{parent.info.run_id}' and tags.dataset = 'digits'")
    assert sorted(child.data.tags["seed"] for child in children) == ["0", "1"]
    for shared in ("dataset", "controls"):
        assert sorted(child.data.tags[f"stage.{shared}"].split()[0] for child in children) == ["cached", "computed"]
    (row,) = cluster.leaderboard().itertuples()
    assert row.score == pytest.approx(50 * sum(child.data.metrics["probe/accuracy"] for child in children))
    assert "leaderboard.html" in [file.path for file in MlflowClient(cluster.mlflow).list_artifacts(parent.info.run_id)]
    assert "digits" in cluster.ask("GET", "artifacts/leaderboard/latest")["data"]
    assert not computed(run_json("digits", "--seed", "1", *QUICK, **cluster.env))


@pytest.mark.slow
def test_a_cached_repeat_makes_no_new_run_and_its_page_leads_to_the_first(cluster):
    first = run_json("digits", "--seed", 2, *QUICK, **cluster.env)["mlflow_run_id"]
    for deployment in ("embed/one-graph", "run/cpu"):
        run_id = cluster.start(deployment, graph="digits", seed=2, settings=SETTINGS)
        assert cluster.final_state(run_id)["message"].startswith("Test accuracy")
        assert f"{cluster.mlflow}/#/experiments/1/runs/{first}" in cluster.page(run_id)
    assert [run.info.run_id for run in cluster.mlflow_runs("tags.seed = '2'")] == [first]


@pytest.mark.slow
def test_a_command_tells_the_workers_where_its_method_is(cluster, tmp_path):
    (tmp_path / "mine.py").write_text(documented_method())
    gcl("benchmark", "--datasets", "digits", "--methods", "mine:EdgeContrast", *QUICK, cwd=tmp_path, **cluster.env)
    (child,) = cluster.named("digits · mine:EdgeContrast (")
    assert (child["work_pool_name"], child["state_type"]) == ("gcl-cpu", "COMPLETED")


@pytest.mark.slow
def test_a_named_dataset_that_cannot_be_fetched_fails_the_flow_but_not_the_others(cluster):
    run_id = cluster.start("benchmark/all-datasets", datasets=["wiki-cs", "digits"], settings=SETTINGS)
    assert cluster.final_state(run_id)["type"] == "FAILED"
    board = cluster.leaderboard().set_index("dataset")
    assert board.status.to_dict() == {"digits": "ok", "wiki-cs": "failed"}
    assert "Could not download" in board.reason["wiki-cs"]


def test_one_stage_is_rerun_from_cached_artifacts(cluster):
    run_json("digits", *QUICK, **cluster.env)
    run_id = cluster.start("rerun/one-stage", graph="digits", stage="cluster", settings=SETTINGS)
    assert cluster.final_state(run_id)["type"] == "COMPLETED"
    tags = cluster.mlflow_runs()[0].data.tags
    assert [name for name, value in tags.items() if value.startswith("computed")] == ["stage.cluster"]


@pytest.mark.slow
def test_up_is_safe_to_run_twice(cluster):
    assert f"{cluster.mlflow}/#/experiments/1/runs" in cluster.printed
    assert cluster.api in gcl("up", **cluster.env).stdout


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = gcl("up", "--prefect-port", port := taken.getsockname()[1], check=False)
    assert done.returncode == 1
    assert f"port {port}" in done.stderr


@pytest.mark.slow
def test_credentials_guard_both_servers(tmp_path):
    guarded, login = Cluster(tmp_path / "50%25"), ("gcl", "a-long-password-1")
    guarded.home.mkdir()
    guarded.env |= {"MLFLOW_TRACKING_USERNAME": login[0], "MLFLOW_TRACKING_PASSWORD": login[1]}
    guarded.env["PREFECT_SERVER_API_AUTH_STRING"] = ":".join(login)
    guarded.env |= {"MLFLOW_TRACKING_TOKEN": "a-token", "MLFLOW_SERVER_ALLOWED_HOSTS": "mlflow.test"}
    with guarded.up("--cpu-workers", "0"):
        for url in (f"{guarded.api}/flows/filter", f"{guarded.mlflow}/api/2.0/mlflow/experiments/search"):
            body = {"max_results": 1} if "mlflow" in url else {}
            assert [httpx.post(url, json=body, auth=auth).status_code for auth in (None, login)] == [401, 200]

        def status(token, host, page):
            headers = {"Authorization": f"Bearer {token}", "Host": host, "Origin": f"http://{page}"}
            return httpx.post(url, json=body, headers=headers).status_code

        # As a browser on another machine asks.
        own = f"mlflow.test:{guarded.ports[1]}"
        assert [status("a-token", own, own), status("wrong", own, own), status("a-token", own, "other.test")] == [
            200,
            401,
            403,
        ]
        runs = guarded.home / "client"
        remote = {"GCL_HOME": str(runs), "MLFLOW_TRACKING_URI": guarded.mlflow, "MLFLOW_TRACKING_TOKEN": "a-token"}
        first, again = (run_json("digits", *QUICK, "--until", "distill", **remote) for _ in range(2))
        assert first["mlflow_run_id"] and again["mlflow_run_id"] == first["mlflow_run_id"]


@pytest.mark.slow
def test_benchmark_needs_no_set_up_and_skips_what_it_cannot_fetch(home):
    gcl("benchmark", "--datasets", "digits", *QUICK)
    gcl("report", "--out", home / "report")
    assert pd.read_parquet(home / "report" / "leaderboard.parquet").status.tolist() == ["ok"]
    gcl("benchmark", GCL_DATASETS="")
    assert pd.read_parquet(max(home.glob("reports/bench*")) / "leaderboard.parquet").status.tolist() == ["skipped"] * 17


@pytest.mark.slow
def test_a_typed_graph_runs_as_a_deployment_whose_errors_name_its_parameters(cluster, tmp_path):
    edges = frames()[1].assign(price=lambda rows: "45," + (100 + rows.index % 9).astype(str))
    parameters = {"graph": str(write_frames(tmp_path / "shop", None, edges)), "settings": SETTINGS}
    columns = {"source_type": "buyer", "target_type": "seller"}
    failed = cluster.final_state(cluster.start("embed/one-graph", **parameters, columns=columns))
    assert 'the parameter columns={"decimal": "point"}' in failed["message"]
    run_id = cluster.start("run/cpu", **parameters, columns=columns | {"decimal": "point"})
    assert cluster.final_state(run_id)["message"].startswith("ROC-AUC")
