"""`gcl cache`"""

import time
from collections import defaultdict
from typing import Annotated

import typer
from rich.filesize import decimal

from gcl_core.errors import GclError, unknown
from gcl_core.flows.cli.common import stdout, table
from gcl_core.tasks.processes import SidecarError
from gcl_core.tasks.store import Artifact, Store, disk_usage, distinct_bytes, open_store
from gcl_core.tasks.tracking.config import own_artifact_root
from gcl_core.tasks.tracking.runs import call_writer

SECONDS_PER_DAY = 86_400
app = typer.Typer(help="List or prune cached artifacts.")
DatasetFilter = Annotated[str | None, typer.Option(help="Only this graph's artifacts.")]
StageFilter = Annotated[str | None, typer.Option(help="Only this stage's artifacts.")]


def _matching(store: Store, dataset: str | None, stage: str | None) -> list[Artifact]:
    artifacts = store.artifacts()
    stages = sorted({artifact.stage for artifact in artifacts})
    if stages and stage is not None and stage not in stages:
        raise unknown("stage in this store:", stage, stages)
    graphs = sorted({artifact.label for artifact in artifacts})
    if graphs and dataset not in (None, *graphs):
        stdout.print(f"The store has nothing of {dataset!r}. Its graphs are: {', '.join(graphs)}.", soft_wrap=True)
    return [a for a in artifacts if dataset in (None, a.label) and stage in (None, a.stage)]


@app.callback(invoke_without_command=True)
def default(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        list_artifacts()


@app.command("list")
def list_artifacts(dataset: DatasetFilter = None, stage: StageFilter = None) -> None:
    """Show what is cached, by graph and stage."""
    store = open_store()
    artifacts = _matching(store, dataset, stage)
    groups = defaultdict(list)
    for artifact in sorted(artifacts, key=lambda artifact: artifact.label):
        groups[artifact.label, artifact.stage].append(artifact)
    rows = [
        [*names, len(group), decimal(distinct_bytes(group)), time.strftime("%F %R", time.localtime(group[-1].created))]
        for names, group in groups.items()
    ]
    if rows:
        stdout.print(table(["graph", "stage", "artifacts", "size", "newest"], rows, left=2))
    stdout.print(
        f"{len(artifacts)} artifacts, {decimal(distinct_bytes(artifacts))}, in {store.address}",
        soft_wrap=True,
    )


@app.command()
def prune(
    dataset: DatasetFilter = None,
    stage: StageFilter = None,
    older_than: Annotated[float | None, typer.Option(metavar="DAYS", min=0, help="Only those made earlier.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every artifact.")] = False,
    models: Annotated[
        bool, typer.Option("--models", help="Also those runs' models in MLflow, unless they are registered.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count.")] = False,
) -> None:
    """Delete artifacts. With no option, only damaged ones and what crashed runs left behind."""
    store = open_store()
    chosen = everything or (dataset, stage, older_than) != (None, None, None)
    if models and (stage or not chosen):
        raise GclError("--models goes with --all, --dataset or --older-than, and not with --stage.")
    before = time.time() - SECONDS_PER_DAY * (older_than or 0)
    doomed = [a for a in _matching(store, dataset, stage) if (a.created <= before if chosen else not store.is_whole(a))]
    size = distinct_bytes(doomed)
    if not dry_run:
        doomed = [artifact for artifact in doomed if store.delete(artifact)]
        store.delete_abandoned_work()
    verb = "Would delete" if dry_run else "Deleted"
    stdout.print(f"{verb} {len(doomed)} artifacts, {decimal(size)}.")
    if models:
        try:
            deleted, kept = call_writer("delete_models", dataset, before, dry_run).result()
        except SidecarError as error:
            raise GclError(f"MLflow's models were not deleted: {error}") from None
        stdout.print(f"{verb} {deleted} models in MLflow" + (f", and kept {kept} registered ones." if kept else "."))
    elif not chosen:
        stdout.print("To delete sound artifacts too, add --all, --dataset, --stage or --older-than.")
    elif logged := disk_usage(own_artifact_root().rglob("*.safetensors")):
        stdout.print(f"MLflow keeps {decimal(logged)} of models. To delete those too, add --models.")
