"""What is kept of an execution: its record in the store, and its run in MLflow."""

import platform
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import cache
from importlib.metadata import version

from gcl_core.compute.memory import MEGABYTE
from gcl_core.data.sources import TableSource
from gcl_core.files import hash_of
from gcl_core.pipeline.findings import Findings
from gcl_core.reports import changes
from gcl_core.reports.documents import markdown
from gcl_core.reports.records import Record
from gcl_core.serving.model_folder import PARSED, PREDICTOR
from gcl_core.tasks.code import LIBRARY_FILES
from gcl_core.tasks.execute import Execution
from gcl_core.tasks.plan import DATASET, Plan
from gcl_core.tasks.result import RunResult
from gcl_core.tasks.store import Store
from gcl_core.tasks.tracking.config import TrackingConfig
from gcl_core.tasks.tracking.runs import DatasetEntry, Entry, ModelEntry

# Reports give the time and memory of making and scoring the embeddings, and so leave these stages out.
UNTIMED: tuple[str, ...] = ("dataset", "history", "cluster", "controls", "untrained", "holdout", "links", "plots")
UNTIMED += ("predict", "recommend", "package", "changes", "compare")
VERSIONED = ("gcl", "torch", "numpy", "scipy", "scikit-learn", "pymetis", "prefect", "mlflow")
# These notes are tables, which the run's description shows.
IN_DESCRIPTION = ("counted", "drifts", "movement", "compared")
LOGGED_FILES = (".png", "scores.parquet")


def result_of(execution: Execution) -> RunResult:
    """As far as it got."""
    plan, done = execution.plan, execution.done
    source, method = plan.source, plan.recipe.method
    steps = [step for step in plan.stage_graph(done).steps if step.name in done]
    outer = {step.name: done[step.name] for step in steps if not step.scope}
    findings = Findings.merged(
        artifact.findings for name, artifact in done.items() if name in outer or artifact.skipped
    )
    if isinstance(source, TableSource) and DATASET in done:
        findings.notes["columns"] = findings.notes["columns"] | source.report
    costs = [artifact.cost for name, artifact in outer.items() if name not in UNTIMED]
    published = method.published.get(source.name) if plan.dataset else None
    record = Record(
        graph=source.name,
        place=source.place if isinstance(source, TableSource) else "",
        target=findings.notes.get("target", ""),
        method=plan.recipe.name,
        variant=plan.variant,
        seed=plan.request.seed,
        data=execution.data or "",
        settings=plan.settings(done).flat(),
        code=plan.code_identity,
        uses_labels=method.uses_labels,
        published=asdict(published) if published else None,
        complete=plan.request.until is None,
        experimental=plan.request.variant is not None or plan.earlier is not None,
        seconds=sum(cost.seconds for cost in costs),
        peak_bytes=max((cost.peak_bytes for cost in costs), default=0),
        created=time.time(),
        findings=findings,
    )
    return RunResult(record, dict(done), frozenset(execution.computed))


def run_tags(plan: Plan) -> dict[str, str]:
    request = plan.request
    tags = {"dataset": plan.source.name, "method": plan.recipe.name, "seed": str(request.seed), "variant": plan.variant}
    return tags | ({"mlflow.parentRunId": request.parent_run_id} if request.parent_run_id else {})


@cache
def _versions() -> dict[str, str]:
    return {f"version.{name}": version(name) for name in VERSIONED} | {"version.python": platform.python_version()}


def result_identity(result: RunResult) -> str:
    """Runs that share it would log the same."""
    record = result.record
    digests = [artifact.digest for artifact in result.artifacts.values()]
    return hash_of([digests, record.title, record.settings, TrackingConfig.read().tags])


def run_entry(result: RunResult, plan: Plan) -> Entry:
    record, findings = result.record, result.record.findings
    entry = Entry(
        params={"dataset": record.graph, "method": record.method, "preset": plan.recipe.preset, "seed": record.seed},
        tags=_versions() | {name: str(value) for name, value in findings.notes.items() if name not in IN_DESCRIPTION},
        metrics=dict(findings.metrics),
        series=findings.series,
    )
    entry.params |= record.settings
    for name, artifact in result.artifacts.items():
        cost = artifact.cost
        entry.metrics[f"seconds/{name}"] = cost.seconds
        entry.metrics[f"peak_memory_mb/{name}"] = cost.peak_bytes / MEGABYTE
        if cost.peak_device_bytes:
            entry.metrics[f"peak_device_memory_mb/{name}"] = cost.peak_device_bytes / MEGABYTE
        origin = "computed" if name in result.computed else "cached"
        entry.tags[f"stage.{name}"] = f"{origin} on {cost.device}: {artifact.address}"
        entry.files += [(artifact.path / file, name) for file in artifact.files if file.endswith(LOGGED_FILES)]
    if DATASET in result.artifacts:
        entry.tags["dataset.digest"] = result.artifacts[DATASET].digest
        entry.metrics["peak_memory_mb"] = max(a.cost.peak_bytes for a in result.artifacts.values()) / MEGABYTE
        source = record.place or (plan.dataset.url if plan.dataset else "") or record.graph
        sizes = {name: findings.notes[name] for name in ("nodes", "edges", "features", "classes")}
        entry.dataset = DatasetEntry(record.graph, record.data, source, sizes)
    if distilled := result.artifacts.get("distill"):
        code = {path: file.content for path, file in (LIBRARY_FILES | plan.code.outside_files).items()}
        entry.model = ModelEntry(distilled.path / "model", code, plan.code.outside_requirements())
        if (whole := result.output("model")) and (whole / PREDICTOR).exists():
            entry.predictor = entry.model._replace(folder=whole)
    if record.place and "package" in result.artifacts:
        files = result.files_of("clusters.parquet", PARSED, *([] if entry.predictor else ["model"]))
        entry.results = {name: file for name, (file, _) in files.items()}
    if report := changes.sections(findings, shown_columns=None):
        entry.tags["mlflow.note.content"] = markdown("Since the earlier run", changes.sections(findings), [])
        entry.texts["changes.md"] = markdown("Since the earlier run", report, [])
    return entry


@contextmanager
def files_at_hand(entry: Entry, result: RunResult, store: Store) -> Iterator[None]:
    """Those that the entry names."""
    folders = [model.folder for model in (entry.model, entry.predictor) if model]
    named = [*folders, *entry.results.values(), *(file for file, _ in entry.files)]
    with ExitStack() as stack:
        for artifact in result.artifacts.values():
            own = [name for name in artifact.files if any(map((artifact.path / name).is_relative_to, named))]
            stack.enter_context(store.at_hand(artifact, own))
        yield
