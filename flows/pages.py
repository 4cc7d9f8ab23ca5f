"""What a flow shows on its run's page in Prefect."""

import logging
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from prefect import get_client, get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.runtime import flow_run
from prefect.states import Completed

from gcl_core.files import home
from gcl_core.flows.servers import mlflow_address
from gcl_core.progress import console
from gcl_core.reports import changes, summary
from gcl_core.reports.documents import Link, Section, markdown
from gcl_core.reports.labels import mlflow_run_url
from gcl_core.reports.records import Record
from gcl_core.tasks.tracking.runs import LoggedRun, TrackedRun

NOT_LOGGED = "Not logged to MLflow"


def begin(name: str) -> None:
    """Names the run, and keeps its log for what matters."""
    # A line for each finished task would push the result off the page. The Task Runs tab has the same.
    own = str(flow_run.id)
    logging.getLogger("prefect.task_runs").addFilter(
        lambda line: line.levelno > logging.INFO or getattr(line, "flow_run_id", None) != own
    )
    with get_client(sync_client=True) as client:
        client.set_flow_run_name(flow_run.id, name)


def warn_if_not_logged(run: TrackedRun) -> None:
    if run.problem:
        get_run_logger().warning(run.problem)
        console.print(run.problem, style="yellow")


def mlflow_url(run: LoggedRun | None) -> str | None:
    return mlflow_run_url(mlflow_address(), *run) if run else None


def logged_run(record: Record) -> LoggedRun | None:
    experiment_id, run_id = record.mlflow_experiment_id, record.mlflow_run_id
    return LoggedRun(experiment_id, run_id) if experiment_id and run_id else None


def show(title: str, sections: list[Section], logged: LoggedRun | None, key: str | None = None) -> None:
    """As an artifact, and as a line in the log, which is what the page opens on. `key` lists it under Artifacts."""
    url = mlflow_url(logged)
    link = Section("", remarks=[Link.to(url, "Open this run in MLflow") if url else f"{NOT_LOGGED}."])
    create_markdown_artifact(
        markdown(title, [link, *sections], []), key, description=markdown(title, [], [])[2:].strip()
    )
    if url:
        get_run_logger().info("MLflow: %s", url)


def completed(headline: str, logged: LoggedRun | None, value: object) -> Any:
    """A flow's final state. Its message is in the log too."""
    get_run_logger().info(headline)
    return Completed(message=headline if logged else f"{headline} {NOT_LOGGED}.", data=value)


def show_result(record: Record, value: object, headline: str = "") -> Any:
    """Returns the flow's final state."""
    scores = replace(summary.score_table(record.findings, record.paper), remarks=[summary.sizes(record.findings)])
    further = Section("", remarks=summary.further_findings(record.findings))
    show(record.title, [scores, further, *changes.sections(record.findings)], logged_run(record))
    return completed(headline or f"{summary.headline(record.findings)}.", logged_run(record), value)


def report_folder(kind: str) -> Path:
    return home() / "reports" / f"{kind}-{time.strftime('%Y%m%d-%H%M%S')}-{str(flow_run.id)[-4:]}"


def attach(folder: Path, name: str, sections: list[Section], parent: TrackedRun) -> None:
    """Every file of a report goes to the MLflow run, and its brief form to the page."""
    parent.entry.files += [(file, None) for file in sorted(folder.iterdir())]
    # Children that were cached stay nested under the run that first logged them, so this leads to all of them.
    parent.entry.tags["mlflow.note.content"] = markdown(name.capitalize(), sections, [])
    files = Section("", remarks=[f"The whole {name} is in {folder}, and among the MLflow run's artifacts."])
    show(name.capitalize(), [*sections, files], parent.started, key=name)
