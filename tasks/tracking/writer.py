"""The calls to MLflow. They run in a process of their own; see `runs`."""

import atexit
import json
import os
import signal
import time
from contextlib import nullcontext, suppress
from functools import cache
from pathlib import Path

os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "30")

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from gcl_core.files import link_or_copy
from gcl_core.tasks.processes import fast_imports
from gcl_core.tasks.tracking import models
from gcl_core.tasks.tracking.config import RESULT_TAG, TrackingConfig
from gcl_core.tasks.tracking.relocation import follow_moved_home
from gcl_core.tasks.tracking.runs import FLOW_RUN_TAG, RESULTS, DatasetEntry, Entry, LoggedRun

MAX_NAME_LENGTH = 250
MAX_VALUE_LENGTH = 4000
# Makes the UI open the experiment on its runs, instead of on its views for language models.
EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}
_open_runs: dict[str, TrackingConfig] = {}


@cache
def _client(config_json: str) -> MlflowClient:
    config = TrackingConfig.model_validate_json(config_json)
    if file := config.sqlite_file:
        file.parent.mkdir(parents=True, exist_ok=True)
    # Processes that create a SQLite store at once can corrupt it.
    with FileLock(f"{file}.lock") if file else nullcontext():
        client = MlflowClient(config.tracking_uri, config.tracking_uri)
        client.search_experiments(max_results=1)
        follow_moved_home(client, config)
    return client


def connect(config: TrackingConfig) -> tuple[MlflowClient, str]:
    """A client, and the experiment's id."""
    client = _client(config.model_dump_json())
    experiment = client.get_experiment_by_name(config.experiment)
    if experiment is None:
        with suppress(MlflowException):  # another process may have just made it
            client.create_experiment(config.experiment, config.artifact_root or None, EXPERIMENT_TAGS)
        experiment = client.get_experiment_by_name(config.experiment)
    if experiment is None or experiment.lifecycle_stage != "active":
        raise RuntimeError(
            f"the experiment {config.experiment!r} is deleted; restore it or name another in mlflow.yaml"
        )
    return client, experiment.experiment_id


def prepare(config: TrackingConfig) -> None:
    """From here on, the parent's death ends this process by closing its connection, so that runs get closed."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with fast_imports():
        connect(config)


def experiment_id(config: TrackingConfig) -> str:
    return connect(config)[1]


def start(config: TrackingConfig, name: str, tags: dict[str, str]) -> LoggedRun:
    client, experiment = connect(config)
    tags = {tag: value[:MAX_VALUE_LENGTH] for tag, value in (config.tags | tags).items()}
    run_id = client.create_run(experiment, tags=tags, run_name=name[:MAX_NAME_LENGTH]).info.run_id
    _open_runs[run_id] = config
    return LoggedRun(experiment, run_id)


def finish(
    config: TrackingConfig, run: LoggedRun | None, name: str, tags: dict[str, str], entry: Entry, status: str
) -> LoggedRun:
    """`run` is None unless it was started."""
    client, experiment = connect(config)
    if entry.is_repeat and (earlier := client.search_runs([experiment], f"tags.`{RESULT_TAG}` = '{entry.result}'")):
        if run:
            _close(client, run, status)
            client.delete_run(run.run_id)
        return LoggedRun(experiment, earlier[0].info.run_id)
    run = run or start(config, name, tags)
    try:
        _log(client, run, entry)
    except Exception:
        status = "FAILED"
        raise
    finally:
        _close(client, run, status)
    return run


def _log(client: MlflowClient, run: LoggedRun, entry: Entry) -> None:
    now = int(time.time() * 1000)
    metrics = [Metric(name, value, now, 0) for name, value in entry.metrics.items()]
    for name, values in entry.series.items():
        metrics += [Metric(name, value, now, step) for step, value in enumerate(values)]
    params = [Param(name, str(value)[:MAX_VALUE_LENGTH]) for name, value in entry.params.items()]
    tags = [RunTag(name, value[:MAX_VALUE_LENGTH]) for name, value in entry.tags.items()]
    client.log_batch(run.run_id, metrics, params, tags)
    if entry.dataset:
        client.log_inputs(run.run_id, [_dataset_input(entry.dataset)])
    for file, folder in entry.files:
        client.log_artifact(run.run_id, str(file), folder)
    for name, text in entry.texts.items():
        client.log_text(run.run_id, text, name)
    if entry.results:
        _log_results(client, run, entry.results)
    if entry.model:
        models.log_model(client, run, models.STUDENT, entry.model, entry.params)
    if entry.predictor:
        models.log_model(client, run, models.PREDICTOR, entry.predictor, entry.params)
    # Last, so that a run which lacks anything is never taken for the result.
    if entry.result:
        client.set_tag(run.run_id, RESULT_TAG, entry.result)


def _log_results(client: MlflowClient, run: LoggedRun, files: dict[str, Path]) -> None:
    on_disk = models.local_folder(client.get_run(run.run_id).info.artifact_uri)
    for name, file in files.items():
        place = Path(RESULTS, name)
        if on_disk:
            (on_disk / place).parent.mkdir(parents=True, exist_ok=True)
            link_or_copy(file, on_disk / place)
        else:
            client.log_artifact(run.run_id, str(file), place.parent.as_posix())


def _dataset_input(entry: DatasetEntry) -> DatasetInput:
    kind, field = ("http", "url") if entry.source.startswith("http") else ("local", "uri")
    source = json.dumps({field: entry.source})
    dataset = Dataset(entry.name, entry.digest, kind, source, profile=json.dumps(entry.sizes))
    return DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])


def _close(client: MlflowClient, run: LoggedRun, status: str) -> None:
    client.set_terminated(run.run_id, status)
    _open_runs.pop(run.run_id, None)


def mark_killed(config: TrackingConfig, flow_run_ids: list[str]) -> None:
    client, experiment = connect(config)
    for run in client.search_runs([experiment], "status = 'RUNNING'"):
        if run.data.tags.get(FLOW_RUN_TAG) in flow_run_ids:
            client.set_terminated(run.info.run_id, "KILLED")


def delete_models(config: TrackingConfig, dataset: str | None, before: float, dry_run: bool) -> tuple[int, int]:
    return models.delete_models(*connect(config), dataset, before, dry_run)


@atexit.register
def _close_open_runs() -> None:
    for run_id, config in _open_runs.items():
        connect(config)[0].set_terminated(run_id, "KILLED")
