import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from helpers import BIN, QUICK, ROOT, computed, eventually, gcl, needs_real_data, read_embeddings, run_json
from mlflow import MlflowClient

import gcl_core
from gcl_core.flows.servers import free_port


def query(database, sql):
    with closing(sqlite3.connect(database)) as connection:
        return connection.execute(sql).fetchall()


@pytest.fixture(scope="module")
def digits_run(tmp_path_factory):
    """A first run, whose GCL_HOME the tests below share because making the databases is slow."""
    folder = tmp_path_factory.mktemp("digits")
    return folder, run_json("digits", GCL_HOME=str(folder), PREFECT_HOME=str(folder / "prefect"))


@pytest.fixture
def home(digits_run, monkeypatch):
    monkeypatch.setenv("GCL_HOME", str(digits_run[0]))
    monkeypatch.setenv("PREFECT_HOME", str(digits_run[0] / "prefect"))
    return digits_run[0]


def test_digits_runs_end_to_end_and_is_logged(digits_run, home):
    result = digits_run[1]
    assert result["metrics"]["probe/accuracy"] > 0.9
    assert read_embeddings(result["embeddings"])[1].shape == (1797, 256)
    client = MlflowClient(f"sqlite:///{home}/mlflow.db")
    run = client.get_run(result["mlflow_run_id"])
    assert (run.info.status, run.data.params["train.dim"]) == ("FINISHED", "256")
    assert result["metrics"].items() <= run.data.metrics.items()
    assert {"seconds/train", "peak_memory_mb", "control/untrained/accuracy"} <= run.data.metrics.keys()
    assert {"dataset.digest", "version.torch"} <= run.data.tags.keys()
    assert len(client.get_metric_history(run.info.run_id, "train/loss")) == 20
    assert len(client.get_metric_history(run.info.run_id, "probe/accuracy_by_split")) == 10
    assert len(client.list_artifacts(run.info.run_id, "plots")) == 3
    assert not (home / "prefect" / "prefect.db").exists()


def test_a_cached_repeat_imports_nothing_heavy(digits_run, tmp_path):
    again = run_json("digits", "--out", tmp_path / "out")
    assert not computed(again)
    assert again["mlflow_run_id"] == digits_run[1]["mlflow_run_id"]
    assert (tmp_path / "out" / "model" / "model.json").exists()
    imported = {line.split()[-1] for line in gcl("run", "digits", PYTHONPROFILEIMPORTTIME="1").stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "prefect", "mlflow", "numpy"}


@pytest.mark.slow
def test_results_survive_mlflow_being_down_and_prefect_shows_them_cached(home, servers, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", servers.api)
    arguments = "digits", "--until", "train", "--seed", "4", *QUICK
    done = gcl("run", *arguments, MLFLOW_TRACKING_URI=f"http://127.0.0.1:{free_port()}")
    assert "Not logged to MLflow" in done.stderr
    again = run_json(*arguments)
    assert not computed(again)
    assert query(home / "mlflow.db", f"select status from runs where run_uuid = '{again['mlflow_run_id']}'") == [
        ("FINISHED",)
    ]

    def get_task_states():
        return [{task["name"]: task["state_name"] for task in servers.tasks(run["id"])} for run in flow_runs]

    flow_runs = servers.named("seed 4")[-2:]
    first_states = {"dataset": "Cached", "partition": "Completed", "train": "Completed"}
    eventually(lambda: get_task_states() == [first_states, dict.fromkeys(first_states, "Cached")], seconds=30)


@pytest.mark.slow
def test_a_failed_run_is_marked_failed(home):
    done = gcl("run", "digits", "--seed", "5", "--set", "train.lr=1e37", "--set", "train.layer_norm=false", check=False)
    assert done.returncode == 1
    assert "diverged" in done.stderr
    assert "Traceback" not in done.stderr
    assert query(home / "mlflow.db", "select status from runs where name like '%seed 5'") == [("FAILED",)]


@pytest.mark.slow
def test_a_killed_run_is_closed_in_mlflow(home):
    def status():
        return query(home / "mlflow.db", "select status from runs where name like '%seed 6'")

    with subprocess.Popen([BIN / "gcl", "run", "digits", "--seed", "6", "--set", "train.epochs=99999"]) as process:
        try:
            eventually(lambda: status() == [("RUNNING",)])
        finally:
            process.kill()
    eventually(lambda: status() == [("KILLED",)])


@needs_real_data
def test_cora_reaches_its_floor():
    metrics = gcl_core.run("cora").metrics
    assert metrics["probe/accuracy"] >= 0.817
    assert metrics["probe/student_accuracy"] >= metrics["probe/accuracy"] - 0.007
    assert metrics["control/raw/accuracy"] == pytest.approx(0.573, abs=0.003)


@pytest.mark.slow
def test_the_wheel_runs_outside_the_checkout(digits_run, tmp_path):
    ignored = shutil.ignore_patterns(".*", "data", "build", "*.egg-info")
    source, site = shutil.copytree(ROOT, tmp_path / "source", symlinks=True, ignore=ignored), tmp_path / "site"
    install = "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation", "--target", site, source
    subprocess.run([sys.executable, *install], check=True, capture_output=True)
    shutil.rmtree(source)
    assert {folder.name.partition("-")[0] for folder in site.iterdir()} == {"bin", "gcl", "gcl_core"}
    assert all((site / "gcl_core" / file).is_file() for file in ("tasks/mlflow.yaml", "reports/page.html"))
    code = "import gcl_core.flows.cli as cli; print(cli.__file__); cli.main()"
    command = [sys.executable, "-c", code, "run", "digits", "--rerun", "cluster"]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}, capture_output=True, text=True
    )
    assert done.stdout.startswith(str(site))
    assert "raw features" in done.stdout, done.stderr
