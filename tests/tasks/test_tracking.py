"""What reaches MLflow, and what stays whole there."""

from pathlib import Path

import pytest
from helpers import QUICK, computed, eventually, gcl, run_json, served_width
from mlflow import MlflowClient
from servers import mlflow_runs

from gcl_core.flows.servers import flush_prefect_client, free_port
from gcl_core.tasks.store import disk_usage
from gcl_core.tasks.tracking.config import sqlite_address


def test_a_run_has_its_dataset_and_its_model_and_its_page_leads_there(run_flow, servers):
    result = run_flow(preset="auto", seed=21)
    client = MlflowClient(servers.mlflow)
    run = client.get_run(result.record.mlflow_run_id)
    assert [entry.dataset.name for entry in run.inputs.dataset_inputs] == ["digits"]
    (output,) = run.outputs.model_outputs
    assert client.get_logged_model(output.model_id).status == "READY"
    (flow_run,) = servers.named("seed 21")
    assert flow_run["name"] == run.info.run_name
    assert run.info.run_name.startswith("digits · dkgccl (auto, ")
    score = f"{100 * run.data.metrics['probe/accuracy']:.1f}"
    assert flow_run["state"]["message"].startswith(f"Test accuracy {score}")
    page = servers.page(flow_run["id"])
    assert f"| embeddings | {score}" in page
    assert f"/#/experiments/{run.info.experiment_id}/runs/{run.info.run_id}?" in page
    eventually(lambda: flow_run["state"]["message"] in servers.log(flow_run["id"]), 20)
    assert len(servers.log(flow_run["id"])) <= 4


@pytest.mark.slow
def test_a_cached_flow_names_the_first_run_unless_that_was_deleted(run_flow, servers):
    first, again = (run_flow(seed=22).record.mlflow_run_id for _ in range(2))
    assert [run.info.run_id for run in servers.mlflow_runs("tags.seed = '22'")] == [first] == [again]
    MlflowClient(servers.mlflow).delete_run(first)
    logged_anew = run_json("digits", "--seed", 22, *QUICK)["mlflow_run_id"]
    (run,) = servers.mlflow_runs("tags.seed = '22'")
    assert run.info.run_id == logged_anew != first
    assert run.outputs.model_outputs


@pytest.mark.slow
def test_with_mlflow_down_prefect_warns_and_the_next_run_logs_the_result(run_flow, servers, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
    assert run_flow(seed=23).record.mlflow_run_id is None
    flush_prefect_client()
    (flow_run,) = servers.named("seed 23")
    assert flow_run["state_type"] == "COMPLETED"
    assert "Not logged to MLflow" in flow_run["state"]["message"]
    assert "Not logged to MLflow" in eventually(lambda: servers.warnings(flow_run["id"]))[0]
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    assert not run_flow(seed=23).computed
    assert [run.info.status for run in servers.mlflow_runs("tags.seed = '23'")] == ["FINISHED"]


@pytest.mark.slow
@pytest.mark.slow
def test_a_cached_repeat_makes_no_new_run_in_postgresql(postgresql, servers):
    env = {"MLFLOW_TRACKING_URI": postgresql, "PREFECT_API_URL": servers.api}
    first, again = (run_json("digits", "--seed", 24, *QUICK, **env)["mlflow_run_id"] for _ in range(2))
    assert [run.info.run_id for run in mlflow_runs(postgresql)] == [first] == [again]
    assert len(servers.named("seed 24")) == 1


@pytest.mark.slow
def test_an_oddly_named_home_can_be_moved_and_then_pruned_to_nothing(tmp_path, monkeypatch):
    monkeypatch.delenv("PREFECT_HOME")
    old, new = tmp_path / "homes" / "a%25 b?#", tmp_path / "homes" / "moved 100%"
    wide = "digits", "--until", "distill", *QUICK, "--set", "train.dim=16384", "--set", "propagate.hops=0"
    first = run_json(*wide, GCL_HOME=str(old))
    assert list(old.parent.iterdir()) == [old]
    encoder = Path(first["model"], "encoder.safetensors").stat().st_size
    assert disk_usage(old.rglob("*.safetensors")) == encoder
    client = MlflowClient(*[sqlite_address(old / "mlflow.db")] * 2)
    client.create_registered_model("kept")
    (output,) = client.get_run(first["mlflow_run_id"]).outputs.model_outputs
    client.create_model_version("kept", client.get_logged_model(output.model_id).artifact_location)

    old.rename(new)
    monkeypatch.setenv("GCL_HOME", str(new))
    again = run_json(*wide)
    assert (again["mlflow_run_id"], computed(again)) == (first["mlflow_run_id"], set())
    assert served_width(sqlite_address(new / "mlflow.db"), f"runs:/{first['mlflow_run_id']}/model") == 16384
    run_json(*wide, "--seed", 1)
    assert list(new.parent.iterdir()) == [new]

    assert "To delete those too, add --models" in gcl("cache", "prune", "--all").stdout
    assert "Deleted 1 models in MLflow, and kept 1 registered" in gcl("cache", "prune", "--all", "--models").stdout
    assert disk_usage(new.rglob("*.safetensors")) == encoder
    assert served_width(sqlite_address(new / "mlflow.db"), "models:/kept/1") == 16384
