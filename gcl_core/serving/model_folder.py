"""The files of a model."""

import json
from pathlib import Path
from typing import Any

from gcl_core.buckets import Remote
from gcl_core.errors import GclError
from gcl_core.settings import flattened

FORMAT = 3
MANIFEST, ENCODER, STUDENT = "model.json", "encoder.safetensors", "student.safetensors"
PREDICTOR, PREDICTOR_WEIGHTS = "predictor.json", "predictor.safetensors"
RECOMMENDER, RECOMMENDER_WEIGHTS = "recommender.json", "recommender.safetensors"
GRAPH, BASELINE = "graph", "baseline"
# Beside the model, among a run's results.
PARSED = ".gcl-parsed"
FILES = {MANIFEST, ENCODER, STUDENT, PREDICTOR, PREDICTOR_WEIGHTS, RECOMMENDER, RECOMMENDER_WEIGHTS, GRAPH, BASELINE}
MANIFEST_KEYS = {"format", "method", "features", "student", "settings"}


def model_folder_in(folder: Path) -> Path:
    """The folder itself, unless it holds a run's results. From a bucket, a copy."""
    if remote := Remote.of(folder):
        return (remote if MANIFEST in remote.names() else remote / "model").local_copy()
    return folder / "model" if (folder / "model" / MANIFEST).is_file() and not (folder / MANIFEST).exists() else folder


def read_manifest(folder: Path) -> dict[str, Any]:
    """As today's format has it, but with the settings by `stage.key`."""
    from gcl_core.migrations import upgraded_manifest  # loads Arrow and SciPy, which a cached run is spared

    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] > FORMAT:
            raise GclError(f"{folder} has model format {manifest['format']}. Upgrade gcl to read it.")
        manifest["settings"] = flattened(manifest["settings"])
        return manifest if manifest["format"] == FORMAT else upgraded_manifest(manifest)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise not_whole(folder, error) from None


def not_whole(folder: Path, error: Exception) -> GclError:
    return GclError(f"{folder} is not a whole gcl model ({error}). Use the model folder of a run.")


def holds_model(folder: Path) -> bool:
    """Whether gcl wrote the folder, and nothing else lies in it. Other programs have a model.json too."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except OSError, ValueError:
        return False
    only_ours = {file.name for file in folder.iterdir()} <= FILES
    return only_ours and isinstance(manifest, dict) and manifest.keys() >= MANIFEST_KEYS


def check_replaceable(folder: Path) -> None:
    """Saving replaces the whole folder."""
    free = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
    if not (free or holds_model(folder)):
        raise GclError(f"{folder} holds files that are not a gcl model's. Move them, or choose another folder.")
