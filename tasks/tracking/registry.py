"""MLflow's model registry, and a run's results as MLflow keeps them. Like `writer`, this runs in its own process."""

import shutil
from pathlib import Path

import mlflow
from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from gcl_core.errors import GclError
from gcl_core.files import link_or_copy
from gcl_core.serving.model_folder import MANIFEST
from gcl_core.tasks.tracking import models
from gcl_core.tasks.tracking.config import TrackingConfig
from gcl_core.tasks.tracking.runs import CHAMPION, RESULTS, VERDICT_TAG, Version
from gcl_core.tasks.tracking.writer import connect

ABSENT = "RESOURCE_DOES_NOT_EXIST"


def run_of(config: TrackingConfig, address: str) -> str:
    """Of `models:/name@alias`, `models:/name/version` or `models:/<model id>`."""
    client, path = connect(config)[0], address.removeprefix("models:/")
    if "@" in path:
        run_id = client.get_model_version_by_alias(*path.rsplit("@", 1)).run_id
    elif "/" in path:
        run_id = client.get_model_version(*path.rsplit("/", 1)).run_id
    elif path.startswith("m-"):
        run_id = client.get_logged_model(path).source_run_id
    else:
        raise GclError(f"{address} names no version. Write it as models:/{path}@{CHAMPION} or models:/{path}/3.")
    if not run_id:
        raise GclError(f"{address} does not come from a gcl run.")
    return run_id


def fetch_results(config: TrackingConfig, run_id: str, folder: Path) -> None:
    """As `--out` would hold them, as far as a later run needs them."""
    client = connect(config)[0]
    run = client.get_run(run_id).info
    logged = {name: model.artifact_location for name, model in _logged_models(client, run_id).items()}
    folder.mkdir()
    _download(client, f"{run.artifact_uri}/{RESULTS}", folder)
    # The fullest first. Format 1 kept a model among its run's own files.
    roots = [logged.get(models.PREDICTOR), logged.get(models.STUDENT), f"{run.artifact_uri}/{models.NAME}"]
    for place in (place for root in filter(None, roots) for place in (f"{root}/artifacts/{models.NAME}", root)):
        if not (folder / "model").exists() and MANIFEST in _names_in(client, place):
            _download(client, place, folder / "model")
    if not (folder / "model").exists():
        raise GclError(f"The MLflow run {run_id} has no model to continue from.")


def _names_in(client: MlflowClient, place: str) -> list[str]:
    return [Path(file.path).name for file in get_artifact_repository(place, client.tracking_uri).list_artifacts()]


def _download(client: MlflowClient, place: str, folder: Path) -> None:
    if not _names_in(client, place):
        return
    if on_disk := models.local_folder(place):
        shutil.copytree(on_disk, folder, copy_function=link_or_copy, dirs_exist_ok=True)
    else:
        folder.mkdir(exist_ok=True)
        get_artifact_repository(place, client.tracking_uri).download_artifacts("", str(folder))


def _logged_models(client: MlflowClient, run_id: str) -> dict:
    found = client.search_logged_models([client.get_run(run_id).info.experiment_id], f"source_run_id = '{run_id}'")
    return {model.name: model for model in found if model.status == "READY"}


def champion_and_latest(config: TrackingConfig, name: str) -> tuple[Version | None, Version | None]:
    client = connect(config)[0]
    try:
        registered = client.get_registered_model(name)
    except MlflowException as error:
        if error.error_code != ABSENT:
            raise
        return None, None
    latest = max((int(version.version) for version in registered.latest_versions), default=None)
    champion, last = (
        _described(client, client.get_model_version(name, str(number))) if number else None
        for number in (registered.aliases.get(CHAMPION), latest)
    )
    return champion, last


def _described(client: MlflowClient, version: ModelVersion) -> Version:
    if not version.run_id:
        raise GclError(f"Version {version.version} of {version.name} does not come from a gcl run.")
    inputs = client.get_run(version.run_id).inputs
    datasets = inputs.dataset_inputs if inputs else []
    # A run logs its one graph.
    data = datasets[0].dataset.digest if datasets else ""
    return Version(int(version.version), version.run_id, data, version.tags.get(VERDICT_TAG))


def register(config: TrackingConfig, name: str, run_id: str, tags: dict[str, str], description: str) -> int:
    """The run's predictor, or else its model. A run that is the latest version already stays that."""
    client = connect(config)[0]
    _, latest = champion_and_latest(config, name)
    if latest and latest.run_id == run_id:
        return latest.number
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    # The registry looks the model up through a client of its own.
    mlflow.set_tracking_uri(config.tracking_uri)
    logged = _logged_models(client, run_id)
    model = logged.get(models.PREDICTOR) or logged[models.STUDENT]
    version = client.create_model_version(
        name, f"models:/{model.model_id}", run_id, tags, description=description, model_id=model.model_id
    )
    return int(version.version)


def check_champion(config: TrackingConfig, name: str, expected: Version | None) -> None:
    champion, _ = champion_and_latest(config, name)
    numbers = {version.number if version else None for version in (champion, expected)}
    if len(numbers) > 1:
        raise GclError(f"The champion of {name} was changed meanwhile, and stays. Refresh again to continue from it.")


def crown(config: TrackingConfig, name: str, number: int, expected: Version | None) -> None:
    """One write moves the alias, so there is a whole champion at every moment."""
    check_champion(config, name, expected)
    connect(config)[0].set_registered_model_alias(name, CHAMPION, str(number))


def note_verdict(config: TrackingConfig, name: str, number: int, verdict: str) -> None:
    connect(config)[0].set_model_version_tag(name, str(number), VERDICT_TAG, verdict)
