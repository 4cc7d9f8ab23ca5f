"""The run that another continues from."""

import json
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gcl_core.buckets import Remote, absolute
from gcl_core.errors import GclError
from gcl_core.files import content_hash, hash_of
from gcl_core.serving.model_folder import MANIFEST, PARSED, RECOMMENDER, model_folder_in, read_manifest
from gcl_core.settings import Values
from gcl_core.tables.layout import Columns

if TYPE_CHECKING:
    import pyarrow as pa

    from gcl_core.graph.feature_spec import FeatureSpec
    from gcl_core.model import Model
    from gcl_core.refresh.parsed import Parsed

# Among a run's results.
CLUSTERS = "clusters.parquet"
NOT_FOR_DATASETS = "Only a run on your own tables can be continued, and this model was trained on a dataset."


class Earlier:
    """A model, and what else its run left that helps the next: its clusters, and its parsed files."""

    def __init__(self, model: Model, clusters: pa.Table | None = None) -> None:
        self._model, self._clusters = model, clusters

    @property
    def model(self) -> Model:
        return self._model

    @property
    def method(self) -> str:
        return self.model.method

    @property
    def settings(self) -> Values:
        """Those of its training, and of its recommender."""
        recommender = self.model.recommender
        return _with_recommender(self.model.settings, vars(recommender) if recommender else None)

    @property
    def spec(self) -> FeatureSpec:
        if self.model.spec is None:
            raise GclError(NOT_FOR_DATASETS)
        return self.model.spec

    def columns(self, named: Columns) -> Columns:
        """The options that its tables were read with, and over them those `named` now."""
        from gcl_core.tables.matching import columns_for

        return columns_for(self.spec, named.model_dump(exclude_defaults=True))

    def options(self) -> dict[str, Any]:
        """How to read one table of edges as its first run did, beside what `columns` says."""
        edges = next(iter(self.spec.edges.values()), None)
        return {"repeats": self.spec.repeats} | (
            {"directed": edges.directed or None, "time": edges.time} if edges else {}
        )

    def clusters(self) -> pa.Table | None:
        return self._clusters

    def parsed(self) -> Parsed | None:
        return None


class EarlierFolder(Earlier):
    """A run's results, or a model's folder alone. As a stage's argument, it counts by its files.

    Until the model is needed only its manifest is read, so that a cached run does not wait for PyTorch.
    """

    def __init__(self, folder: Path) -> None:
        if remote := Remote.of(folder):
            folder = remote.local_copy(None if MANIFEST in remote.names() else ["model", CLUSTERS, PARSED])
        self.folder = folder
        self.model_folder = model_folder_in(folder)
        if not (self.model_folder / MANIFEST).is_file():
            raise GclError(
                f"{absolute(folder)} holds no model to continue from. Give the folder that `gcl run --out` wrote."
            )
        self._content = self._hash_of_files()
        self.manifest = read_manifest(self.model_folder)

    def content(self) -> str:
        return self._content

    def _hash_of_files(self) -> str:
        roots = [self.model_folder, self.folder / CLUSTERS, self.folder / PARSED]
        files = [(root, file) for root in roots for file in sorted([root, *root.rglob("*")]) if file.is_file()]
        return hash_of([[str(file.relative_to(root)), content_hash(file)] for root, file in files])

    def _check_unchanged(self) -> None:
        if self._hash_of_files() != self._content:
            raise GclError(f"{self.folder} changed while it was read. Run the command again.")

    @cached_property
    def model(self) -> Model:
        from gcl_core.model import Model

        model = Model.load(self.model_folder, "cpu")
        self._check_unchanged()
        return model

    @property
    def method(self) -> str:
        return self.manifest["method"]

    @property
    def settings(self) -> Values:
        file = self.model_folder / RECOMMENDER
        return _with_recommender(self.manifest["settings"], json.loads(file.read_bytes()) if file.is_file() else None)

    @property
    def spec(self) -> FeatureSpec:
        from gcl_core.graph.feature_spec import FeatureSpec

        if self.manifest["preparation"] is None:
            raise GclError(NOT_FOR_DATASETS)
        return FeatureSpec.model_validate(self.manifest["preparation"])

    def clusters(self) -> pa.Table | None:
        from gcl_core.data.parquet import read_table

        table = read_table(self.folder / CLUSTERS) if (self.folder / CLUSTERS).is_file() else None
        self._check_unchanged()
        return table

    def parsed(self) -> Parsed | None:
        from gcl_core.refresh.parsed import Parsed

        known = self.model.known
        parsed = Parsed.read(self.folder / PARSED, known.graph) if known and (self.folder / PARSED).is_dir() else None
        self._check_unchanged()
        return parsed


def _with_recommender(settings: Values, recommender: dict[str, Any] | None) -> Values:
    asked = {f"recommend.{name}": value for name, value in (recommender or {}).items() if name in ("k", "edge_type")}
    return {**settings, **asked}
