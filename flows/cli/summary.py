"""A run's result in the terminal."""

from collections import defaultdict
from pathlib import Path

from rich.console import Console

from gcl_core.flows.cli.common import print_section
from gcl_core.flows.servers import Addresses, mlflow_address
from gcl_core.reports import changes, summary
from gcl_core.reports.labels import mlflow_run_url
from gcl_core.reports.records import Record
from gcl_core.spaces import SPACE
from gcl_core.tasks.result import RunResult
from gcl_core.tasks.store import open_store
from gcl_core.tasks.tracking.config import TrackingConfig

MAX_NAMED_COLUMNS = 8


def print_summary(result: RunResult, out: Path | None, console: Console, with_cached: bool = True) -> None:
    record = result.record
    console.print(f"\n{record.title}", style="bold")
    console.print(summary.sizes(record.findings))
    _print_columns(record.findings.notes["columns"], console)
    print_section(summary.score_table(record.findings, record.paper), console)
    for line in summary.further_findings(record.findings):
        console.print(line, soft_wrap=True)
    for section in changes.sections(record.findings):
        print_section(section, console)
    cached = [name for name in result.artifacts if name not in result.computed]
    embeddings = result.address("embeddings.parquet", out)
    lines = {
        "Cached": with_cached and (", ".join(cached) if result.computed else "every stage"),
        "Embeddings": embeddings,
        "Space": record.findings.notes.get(SPACE),
        "Model": result.address("model", out),
        "Predictions": result.address("predictions.parquet", out),
        "Recommended": result.address("recommendations.parquet", out),
        "Clusters": record.place and result.address("clusters.parquet", out),
        "Artifact": None if embeddings else open_store().address_of(list(result.artifacts.values())[-1].path),
        "MLflow run": _mlflow_link(record),
    }
    for label, value in lines.items():
        if value:
            console.print(f"{label:<11} {value}", soft_wrap=True)


def _print_columns(report: dict[str, dict[str, str]], console: Console) -> None:
    """Columns that were read alike share a line."""
    for file, lines in report.items():
        console.print(file, style="bold")
        alike = defaultdict(list)
        for column, how in lines.items():
            alike[how].append(column)
        for how, names in alike.items():
            more = f" and {len(names) - MAX_NAMED_COLUMNS:,} more" if len(names) > MAX_NAMED_COLUMNS else ""
            console.print(f"  {', '.join(names[:MAX_NAMED_COLUMNS])}{more}: {how}", soft_wrap=True)


def _mlflow_link(record: Record) -> str | None:
    if not (record.mlflow_experiment_id and record.mlflow_run_id):
        return None
    url = mlflow_run_url(mlflow_address(), record.mlflow_experiment_id, record.mlflow_run_id)
    return url if TrackingConfig.read().is_server or Addresses.running() else f"{url} (once `gcl up` runs)"
