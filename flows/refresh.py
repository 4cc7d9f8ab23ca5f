"""The flow that keeps a registered model up with its graph."""

from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from prefect import flow, get_client, get_run_logger
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.schedules import CronSchedule
from prefect.states import Completed

from gcl_core.data.sources import TableSource
from gcl_core.errors import GclError
from gcl_core.files import hash_of
from gcl_core.flows import pages
from gcl_core.flows.children import Children, task_runner
from gcl_core.flows.liveness import watched
from gcl_core.flows.places import choose_place
from gcl_core.methods.registry import split_preset
from gcl_core.refresh.earlier import EarlierFolder
from gcl_core.reports.summary import headline
from gcl_core.spaces import SPACE
from gcl_core.tasks.earlier import RUN, folder_of
from gcl_core.tasks.export import check_out_folder, export
from gcl_core.tasks.plan import Plan
from gcl_core.tasks.request import RunRequest
from gcl_core.tasks.result import RunResult
from gcl_core.tasks.store import open_store
from gcl_core.tasks.tracking.runs import Version, ask_registry

DEPLOYMENT = "refresh/one-graph"


class Refreshed(NamedTuple):
    """`result` is None if nothing was done."""

    message: str
    result: RunResult | None = None
    is_champion: bool = False


@flow(name="refresh", persist_result=False, task_runner=task_runner())
@watched
def refresh(
    graph: str = "",
    model_name: str = "",
    method: str = "",
    preset: str | None = None,
    settings: dict[str, Any] | None = None,
    columns: dict[str, Any] | None = None,
    seed: int = 0,
    fresh: bool = False,
    out: str | None = None,
) -> Any:
    """Continues from a registered model's champion, and registers the result: as the champion, unless it is worse.

    Args:
        graph: The absolute path of a folder with a graph.yaml or with an edges table.
        model_name: The registered model. By default the folder's name. If it has no champion, one is trained.
        method: For that first training. By default dkgccl.
        preset: For that first training. By default auto.
        settings: Values by stage.key, such as {"recommend.k": 20}.
        columns: How to read the tables, such as {"label": "topic"}.
        seed: The training seed.
        fresh: Train afresh, in a new space, and make that the champion.
        out: The absolute path of a folder for the champion's results.
    """
    request = RunRequest.checked(
        graph=graph, method=method, preset=preset, settings=settings, columns=columns, seed=seed
    )
    source = request.source()
    if not isinstance(source, TableSource):
        raise GclError(f"{source.name} is a dataset, which never changes. Give a folder of tables.")
    name = model_name or source.name.removeprefix("./")
    pages.begin(f"refresh · {name}")
    if out:
        check_out_folder(Path(out))
    # A second refresh waits here, and then finds the first one's champion.
    with open_store().lock(hash_of(["refresh", name])):
        champion, latest = ask_registry("champion_and_latest", name)
        if champion and fresh:
            request = _as_first_asked(request, source, champion, method)
        elif champion:
            asked = request.model_dump() | {"method": method, "start_from": RUN + champion.run_id}
            request = RunRequest.checked(**asked)
            if message := _nothing_to_do(request, source, champion, latest):
                get_run_logger().info(message)
                return Completed(name="Unchanged", message=message, data=Refreshed(message))
        with closing(Children(choose_place())) as children:
            result = children.run_one(Plan(request))
        refreshed = _register(name, result, champion, request, Path(out) if out else None)
    return pages.show_result(result.record, refreshed, refreshed.message)


def _as_first_asked(request: RunRequest, source: TableSource, champion: Version, method: str) -> RunRequest:
    """A fresh training reads the tables as the champion did, with its method and heads, unless told otherwise."""
    earlier = EarlierFolder(folder_of(RUN + champion.run_id))
    options = {} if source.interface == "yaml" else earlier.options()
    columns = options | earlier.columns(request.columns).model_dump(exclude_defaults=True)
    kept = {name: value for name, value in earlier.settings.items() if name.startswith(("recommend.", "text."))}
    changed = {
        "columns": columns,
        "settings": kept | request.settings,
        "method": method or split_preset(earlier.method)[0],
    }
    return RunRequest.checked(**request.model_dump() | changed)


def _nothing_to_do(request: RunRequest, source: TableSource, champion: Version, latest: Version) -> str | None:
    earlier = request.earlier()
    assert earlier is not None
    # A first run has only the options that it was given, and a later one also those that the model remembers.
    data = source.content(), source.content(earlier.columns(source.columns))
    if champion.data in data:
        return f"The input is unchanged. Version {champion.number} stays the champion."
    if latest.data in data and latest.verdict:
        return f"The input is unchanged since version {latest.number}. Version {champion.number} stays the champion."
    return None


def _register(
    name: str, result: RunResult, champion: Version | None, request: RunRequest, out: Path | None
) -> Refreshed:
    """The verdict is noted last, so that a refresh which is killed before it is finished by the next."""
    findings, run_id = result.record.findings, result.record.mlflow_run_id
    if run_id is None:
        raise GclError("The run is stored, but MLflow did not take it, so it cannot be registered. Refresh again.")
    number = ask_registry("register", name, run_id, {SPACE: findings.notes[SPACE]}, headline(findings))
    if champion and findings.notes.get("worse"):
        ask_registry("note_verdict", name, number, "worse")
        message = f"Version {number} of {name} is worse on validation. Version {champion.number} stays the champion."
        get_run_logger().warning(message)
        return Refreshed(message, result)
    if out:
        ask_registry("check_champion", name, champion)
        export(result, request, out)
    ask_registry("crown", name, number, champion)
    ask_registry("note_verdict", name, number, "promoted")
    return Refreshed(f"Version {number} of {name} is the champion, in the space {findings.notes[SPACE]}.", result, True)


def schedule(cron: str, name: str, parameters: dict[str, Any]) -> None:
    """In place of any that the model of that name has."""
    try:
        entry = DeploymentScheduleCreate(schedule=CronSchedule(cron=cron), parameters=parameters, slug=hash_of(name))
    except ValueError:
        raise GclError(f'{cron!r} is not a cron expression. Every night at three, in UTC, is "0 3 * * *".') from None
    with get_client(sync_client=True) as client:
        deployment = client.read_deployment_by_name(DEPLOYMENT)
        for old in deployment.schedules:
            if old.slug == entry.slug:
                client.delete_deployment_schedule(deployment.id, old.id)
        client.create_deployment_schedules(deployment.id, [entry])
