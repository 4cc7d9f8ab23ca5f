"""What a run produced, and finding it again.

A repeated request is answered from here without importing PyTorch, Prefect or MLflow: in 0.4 s instead of 4.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gcl_core.buckets import absolute
from gcl_core.data.sources import Source, TableSource
from gcl_core.files import hash_of
from gcl_core.pipeline.findings import Findings
from gcl_core.refresh.earlier import EarlierFolder
from gcl_core.reports.records import Record
from gcl_core.serving.model_folder import PARSED
from gcl_core.spaces import SPACE
from gcl_core.tables.pretrained_files import digest_of
from gcl_core.tasks.request import RunRequest
from gcl_core.tasks.store import Artifact, Cost, Store, open_store
from gcl_core.tasks.tracking.config import TrackingConfig

RECORDS = "run"
RECORD_FILE = "record.json"
# What `--out` holds. Each comes from the first of its steps that ran.
OUTPUTS = {
    "embeddings.parquet": ["propagate"],
    "model": ["package", "distill"],
    "clusters.parquet": ["cluster"],
    "predictions.parquet": ["predict"],
    "recommendations.parquet": ["recommend"],
    "holdout.parquet": ["holdout"],
    "links.parquet": ["links"],
    PARSED: ["dataset"],
}
OUTPUT_STEPS = {step for steps in OUTPUTS.values() for step in steps}


@dataclass(frozen=True)
class RunResult:
    """`artifacts` are by their steps' names, and `computed` names those that were not cached."""

    record: Record
    artifacts: dict[str, Artifact]
    computed: frozenset[str] = frozenset()

    def artifact_of(self, output: str) -> Artifact | None:
        return next((self.artifacts[step] for step in OUTPUTS[output] if step in self.artifacts), None)

    def output(self, name: str, out: Path | None = None) -> Path | None:
        """One of OUTPUTS, if the run made it: in the store, or its copy in `out`."""
        artifact = self.artifact_of(name)
        if artifact is None or not any(file.split("/")[0] == name for file in artifact.files):
            return None
        return (out or artifact.path) / name

    def address(self, name: str, out: Path | None = None) -> str | None:
        """`output`, as users can find it, which may be in a bucket."""
        if (path := self.output(name, out)) is None:
            return None
        return absolute(path) if out else open_store().address_of(path)

    def files_of(self, *outputs: str) -> dict[str, tuple[Path, str]]:
        """Each one's place in the store and its SHA-256, by its path under `--out`."""
        return {
            name: (artifact.path / name, entry["sha256"])
            for output in outputs
            if (artifact := self.artifact_of(output))
            for name, entry in artifact.files.items()
            if name.partition("/")[0] == output
        }

    def to_json(self, out: Path | None = None) -> dict[str, Any]:
        address_of = open_store().address_of
        return {
            "dataset": self.record.graph,
            "method": self.record.method,
            "mlflow_run_id": self.record.mlflow_run_id,
            "embeddings": self.address("embeddings.parquet", out),
            "model": self.address("model", out),
            "space": self.record.findings.notes.get(SPACE),
            "stages": [
                {
                    "name": name,
                    "cached": name not in self.computed,
                    "seconds": a.cost.seconds,
                    "path": address_of(a.path),
                }
                for name, a in self.artifacts.items()
            ],
            "metrics": self.record.findings.metrics,
        }

    def save(self, key: str) -> None:
        store = open_store()
        steps = {name: [a.stage, a.key, a.digest] for name, a in self.artifacts.items()}
        with store.lock(key), store.draft(key) as folder:
            (folder / RECORD_FILE).write_text(json.dumps({"record": self.record.to_json(), "steps": steps}))
            store.commit(RECORDS, key, folder, self.record.graph, Findings(), Cost())

    @classmethod
    def load(cls, key: str) -> RunResult | None:
        """None unless the store still has the very artifacts that the run ended with."""
        store = open_store()
        if (saved := store.get(RECORDS, key)) is None:
            return None
        entries = _entries(store, saved)
        artifacts = {}
        for name, (stage, step_key, digest) in entries["steps"].items():
            artifact = store.get(stage, step_key)
            if artifact is None or artifact.digest != digest:
                return None
            artifacts[name] = artifact
        return cls(Record.from_json(entries["record"]), artifacts)


def _entries(store: Store, saved: Artifact) -> dict[str, Any]:
    with store.at_hand(saved):
        return json.loads((saved.path / RECORD_FILE).read_bytes())


def request_key(
    request: RunRequest, source: Source, data: str | None, preset_file: bytes | None, earlier: EarlierFolder | None
) -> str:
    """Covers all that the steps' keys do, and more, since it cannot know which step reads what."""
    tracking = TrackingConfig.read()
    return hash_of(
        {
            "request": request.model_dump(
                mode="json", exclude={"graph", "nodes", "edges", "rerun", "start_from", "parent_run_id", "asked_by"}
            ),
            "graph": [
                source.name,
                [source.place, source.unread] if isinstance(source, TableSource) else None,
                data,
            ],
            "preset": preset_file and preset_file.hex(),
            "earlier": earlier and earlier.content(),
            "code": request.code().exact_digest(),
            "tracking": [tracking.experiment, tracking.tags, open_store().address],
        }
    )


def repeated(request: RunRequest) -> RunResult | None:
    """The result of the same request, if the store has all of it and MLflow still has its run."""
    if request.rerun or (source := request.source()).is_live:
        return None
    result = RunResult.load(request_key(request, source, source.content(), request.preset_file(), request.earlier()))
    run_id = result and _has_same_text_model(result.record) and result.record.mlflow_run_id
    return result if run_id and TrackingConfig.read().has_result(run_id) else None


def _has_same_text_model(record: Record) -> bool:
    """The request names it, but a folder's files may have changed since."""
    name = record.settings["text.model"]
    return not (name and Path(name).is_dir()) or digest_of(Path(name)) == record.findings.notes.get("text_model_digest")


def stored_records() -> list[Record]:
    """Of every run in the store, oldest first. A record outlives its run's other artifacts."""
    records = []
    store = open_store()
    for saved in store.artifacts(RECORDS):
        if RECORD_FILE not in saved.files:
            records.append(Record.from_format_1(saved.findings, saved.created))
        elif store.is_whole(saved):
            records.append(Record.from_json(_entries(store, saved)["record"]))
    return records
