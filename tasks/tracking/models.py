"""A model folder as an MLflow model: logged from code, with a signature and no pickle."""

import json
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from mlflow import MlflowClient, pyfunc
from mlflow.entities import LoggedModelOutput, ViewType
from mlflow.models import Model, ModelSignature
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.types import ColSpec, Schema, TensorSpec
from mlflow.types.schema import AnyType
from mlflow.utils import environment
from mlflow.utils.file_utils import local_file_uri_to_path

from gcl_core.files import share_content
from gcl_core.serving.model_folder import MANIFEST
from gcl_core.tasks.code import pinned
from gcl_core.tasks.tracking.config import RESULT_TAG
from gcl_core.tasks.tracking.runs import RESULTS, LoggedRun, ModelEntry

# The names under `runs:/<run_id>/`.
STUDENT, PREDICTOR = "model", "predictor"
NAME = "model"
SCRIPT = Path(__file__).with_name("served_model.py")
# gcl itself travels with the model as code, so that serving needs no copy of it from anywhere else.
REQUIREMENTS = (
    *("mlflow", "torch", "numpy", "scipy", "pandas", "pyarrow", "pydantic", "psutil", "pyyaml", "safetensors"),
    *("pymetis", "pooch", "filelock"),
)
PART_REQUIREMENTS = {"predictor": ("lightgbm", "scikit-learn"), "recommender": ("faiss-cpu", "sparse-dot-topn")}
LARGE_FILES = (".safetensors", ".parquet")
USE_GEOMETRIC = ("dgi", "grace", "bgrl")
TEXT_REQUIREMENTS = ("sentence-transformers", "transformers")

# Every pin is read from this very environment. MLflow would spend 0.2 s on comparing the two.
environment.warn_dependency_requirement_mismatches = lambda model_requirements: None


def log_model(client: MlflowClient, run: LoggedRun, name: str, entry: ModelEntry, params: dict[str, object]) -> None:
    """Without a student a model cannot embed one node alone, so then only its files are logged."""
    manifest = json.loads((entry.folder / MANIFEST).read_bytes())
    described = {key: str(params[key]) for key in ("dataset", "method", "preset", "seed")}
    logged = client.create_logged_model(run.experiment_id, name, run.run_id, params=described)
    on_disk = local_folder(logged.artifact_location)
    originals = {file: file.stat().st_mtime_ns for file in entry.folder.rglob("*") if file.suffix in LARGE_FILES}
    if name == STUDENT and not manifest["serving_width"]:
        client.log_model_artifacts(logged.model_id, str(entry.folder))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            # Saving in place spares a copy of the weights.
            folder = on_disk or Path(scratch, NAME)
            description = Model(run_id=run.run_id, model_id=logged.model_id)
            _save_servable(name, entry, manifest, description, folder, Path(scratch, "code"))
            if not on_disk:
                client.log_model_artifacts(logged.model_id, str(folder))
    client.finalize_logged_model(logged.model_id, "READY")
    client.log_outputs(run.run_id, [LoggedModelOutput(logged.model_id, step=0)])
    if on_disk:
        root = next(on_disk.rglob(MANIFEST)).parent
        for file, mtime_ns in originals.items():
            share_content(file, root / file.relative_to(entry.folder), mtime_ns)


def local_folder(location: str) -> Path | None:
    return Path(local_file_uri_to_path(location)) if location.startswith("file:") else None


def _save_servable(
    name: str, entry: ModelEntry, manifest: dict[str, Any], description: Model, folder: Path, code: Path
) -> None:
    for path, content in entry.code.items():
        (code / path).parent.mkdir(parents=True, exist_ok=True)
        (code / path).write_bytes(content)
    packages = [*REQUIREMENTS, *(["torch-geometric"] if manifest["method"] in USE_GEOMETRIC else [])]
    packages += TEXT_REQUIREMENTS if (manifest["preparation"] or {}).get("text_model") else ()
    packages += [package for part in manifest["parts"] for package in PART_REQUIREMENTS.get(part, ())]
    pyfunc.save_model(
        str(folder),
        mlflow_model=description,
        python_model=str(SCRIPT),
        artifacts={NAME: entry.folder.as_uri()},
        code_paths=[str(package) for package in code.iterdir()],
        signature=_signature(manifest) if name == STUDENT else _predictor_signature(manifest),
        pip_requirements=sorted({*map(pinned, packages), *entry.requirements}),
    )


def _signature(manifest: dict[str, Any]) -> ModelSignature:
    """Columns take any type, since MLflow would refuse an integer or a flag for a double. gcl reads the values."""
    float32 = np.dtype(np.float32)
    types = (manifest["preparation"] or {"nodes": {}})["nodes"].values()
    named = [[column["name"] for column in own["columns"] if column["kind"] != "matrix"] for own in types]
    named = [names for names in named if names]
    # With several types, a request has only its own type's columns.
    names = dict.fromkeys(name for names in (*named, ["node_type"] * (len(named) > 1)) for name in names)
    inputs: list[Any] = [ColSpec(AnyType(), name, required=len(named) == 1) for name in names]
    width = next((len(own["scaler"]["centre"]) for own in types if own["columns"]), manifest["features"])
    inputs = inputs or [TensorSpec(float32, (-1, width if len(types) < 2 else -1))]
    return ModelSignature(Schema(inputs), Schema([TensorSpec(float32, (-1, manifest["serving_width"]))]))


def _predictor_signature(manifest: dict[str, Any]) -> ModelSignature:
    """No column is required, since a known node needs only its id. MLflow drops any that is not named here."""
    preparation = manifest["preparation"] or {"nodes": {"": {"id": "id", "columns": [{"name": "x"}]}}, "main_type": ""}
    own = preparation["nodes"][preparation["main_type"]]
    names = dict.fromkeys([own["id"] or "id", "id", *(column["name"] for column in own["columns"]), "edges"])
    return ModelSignature(Schema([ColSpec(AnyType(), name, required=False) for name in names]))


def delete_models(
    client: MlflowClient, experiment: str, dataset: str | None, before: float, dry_run: bool
) -> tuple[int, int]:
    """Of the runs that ended before that time. Returns how many were deleted, and how many kept as registered."""
    versions = list(_every_page(client.search_model_versions))
    in_registry = " ".join(f"{version.run_id} {version.source}" for version in versions)
    deleted = kept = 0
    for run in _every_page(partial(client.search_runs, [experiment], run_view_type=ViewType.ALL)):
        run_id = run.info.run_id
        ended = run.info.end_time is not None and run.info.end_time / 1000 <= before
        if not ended or dataset not in (None, run.data.tags.get("dataset")):
            continue
        logged = client.search_logged_models([experiment], f"source_run_id = '{run_id}'")
        # Format 1 kept a model among its run's own files.
        own_files = get_artifact_repository(run.info.artifact_uri, client.tracking_uri)
        if not (logged or own_files.list_artifacts(NAME)):
            continue
        if any(name in in_registry for name in (run_id, *(model.model_id for model in logged))):
            kept += 1
            continue
        deleted += 1
        if dry_run:
            continue
        if RESULT_TAG in run.data.tags and run.info.lifecycle_stage == "active":
            client.delete_tag(run_id, RESULT_TAG)
        for folder in (NAME, RESULTS):
            own_files.delete_artifacts(folder)
        for model in logged:
            get_artifact_repository(model.artifact_location, client.tracking_uri).delete_artifacts()
            client.delete_logged_model(model.model_id)
    return deleted, kept


def _every_page(search: Callable[..., Any]) -> Iterator[Any]:
    page = search()
    yield from page
    while page.token:
        page = search(page_token=page.token)
        yield from page
