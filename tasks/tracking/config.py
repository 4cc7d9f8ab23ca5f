"""mlflow.yaml, which is gcl's own file: MLflow does not read it."""

import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from gcl_core.buckets import Remote
from gcl_core.errors import GclError
from gcl_core.files import home, read_yaml

SQLITE = "sqlite:///"
# The tag by which a finished result's MLflow run is found again.
RESULT_TAG = "gcl.result"
# In a bucket, its artifacts lie beside the store's stages.
MLFLOW = "mlflow"
ASK_SECONDS = 3


def config_file() -> Path:
    if named := os.environ.get("GCL_MLFLOW_CONFIG"):
        return Path(named).resolve()
    places = Path.cwd(), home(), Path(__file__).parent.parent
    return next(file for folder in places if (file := folder / "mlflow.yaml").is_file())


def sqlite_address(file: Path, driver: str = "sqlite") -> str:
    """SQLAlchemy decodes the path, so a `%` or a `?` in it has to be encoded."""
    return f"{driver}:///{quote(str(file))}"


def own_artifact_root() -> Path:
    return home() / "mlartifacts"


class TrackingConfig(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    tracking_uri: str = ""
    artifact_root: str = ""
    experiment: str = "gcl"
    tags: dict[str, str] = Field(default_factory=dict)

    @classmethod
    def read(cls) -> TrackingConfig:
        """With defaults filled in, and paths made absolute from the file's folder."""
        file = config_file()
        try:
            config = cls.model_validate({key: value for key, value in read_yaml(file).items() if value is not None})
        except ValidationError as error:
            problem = error.errors()[0]
            raise GclError(f"In {file}, {'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from None
        from_environment = os.environ.get("MLFLOW_TRACKING_URI")
        uri = from_environment or config.tracking_uri or sqlite_address(home() / "mlflow.db")
        if uri.startswith(SQLITE):
            path, mark, options = uri.removeprefix(SQLITE).partition("?")
            base = Path.cwd() if from_environment else file.parent
            uri = sqlite_address(base / unquote(path)) + mark + options
        root = config.artifact_root
        if bucket := Remote.of(os.environ.get("GCL_STORE")):
            root = root or str(bucket / MLFLOW)
        root = root or ("" if uri.startswith("http") else own_artifact_root().as_uri())
        if root and ":" not in root:
            root = (file.parent / root).as_uri()
        return config.model_copy(update={"tracking_uri": uri, "artifact_root": root})

    @property
    def is_server(self) -> bool:
        return self.tracking_uri.startswith("http")

    @property
    def sqlite_file(self) -> Path | None:
        if not self.tracking_uri.startswith(SQLITE):
            return None
        return Path(unquote(self.tracking_uri.removeprefix(SQLITE).partition("?")[0]))

    def has_result(self, run_id: str) -> bool:
        """Whether the run still holds its result; False if in doubt.

        It is asked without MLflow's client, whose import and connection take 1.5 s: four times a cached run.
        """
        with suppress(Exception):  # each driver fails in its own way, and the caller then asks MLflow itself
            return self._ask_server(run_id) if self.is_server else self._ask_database(run_id)
        return False

    def _ask_database(self, run_id: str) -> bool:
        import sqlalchemy

        if self.sqlite_file and not self.sqlite_file.exists():
            return False
        query = sqlalchemy.text(
            "select 1 from runs join tags using (run_uuid) "
            "where run_uuid = :run and lifecycle_stage = 'active' and tags.key = :tag"
        )
        with sqlalchemy.create_engine(self.tracking_uri, poolclass=sqlalchemy.NullPool).connect() as database:
            return database.execute(query, {"run": run_id, "tag": RESULT_TAG}).first() is not None

    def _ask_server(self, run_id: str) -> bool:
        import requests

        user = os.environ.get("MLFLOW_TRACKING_USERNAME")
        login = (user, os.environ.get("MLFLOW_TRACKING_PASSWORD", "")) if user else None
        url = f"{self.tracking_uri.rstrip('/')}/api/2.0/mlflow/runs/get"
        token = os.environ.get("MLFLOW_TRACKING_TOKEN")
        headers = {"Authorization": f"Bearer {token}"} if token else None
        run = requests.get(url, {"run_id": run_id}, auth=login, headers=headers, timeout=ASK_SECONDS).json()["run"]
        return run["info"]["lifecycle_stage"] == "active" and any(t["key"] == RESULT_TAG for t in run["data"]["tags"])
