"""`gcl run`"""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gcl_core.buckets import absolute
from gcl_core.flows.cli import tables
from gcl_core.flows.cli.common import (
    DeviceOption,
    EdgeTypeOption,
    GraphArgument,
    MethodOption,
    RecommendOption,
    SetOption,
    TextModelOption,
    absolute_preset,
    parse_settings,
    stdout,
)
from gcl_core.flows.cli.orchestration import orchestration
from gcl_core.flows.cli.summary import print_summary
from gcl_core.flows.servers import find_prefect_api
from gcl_core.methods.registry import is_outside
from gcl_core.progress import console
from gcl_core.settings import asked_settings
from gcl_core.tasks.export import check_out_folder, export_and_report
from gcl_core.tasks.processes import fast_imports
from gcl_core.tasks.request import RunRequest
from gcl_core.tasks.result import RunResult, repeated
from gcl_core.tasks.tracking.runs import writer

if TYPE_CHECKING:
    from gcl_core.tasks.plan import Plan


@tables.table_options()
def run(
    graph: GraphArgument = "",
    method: MethodOption = None,
    preset: Annotated[str | None, typer.Option(help="A dataset's name, auto, general or a YAML file.")] = None,
    settings: SetOption = None,
    seed: Annotated[int, typer.Option(help="The training seed. Splits do not move with it.")] = 0,
    device: DeviceOption = "auto",
    rerun: Annotated[str | None, typer.Option(metavar="STAGE", help="Recompute a stage and its dependents.")] = None,
    until: Annotated[str | None, typer.Option(metavar="STAGE", help="Run only a stage and what it needs.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Copy the results to this folder.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")] = False,
    only_plan: Annotated[
        bool, typer.Option("--plan", help="Show what is cached, and the memory and disk needed.")
    ] = False,
    holdout: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Also score nodes kept out of training.")
    ] = None,
    links: Annotated[bool, typer.Option("--links", help="Also score link prediction.")] = False,
    recommend: RecommendOption = None,
    edge_type: EdgeTypeOption = None,
    start_from: Annotated[
        str | None,
        typer.Option("--from", metavar="RESULTS", help="Continue an earlier run: its folder, or models:/NAME@ALIAS."),
    ] = None,
    text_model: TextModelOption = None,
    nodes: tables.NodesOption = None,
    edges: tables.EdgesOption = None,
    *,
    columns: dict[str, Any],
) -> None:
    """Embed a graph, score the embeddings beside the controls, and log the run."""
    request = RunRequest.checked(
        graph=graph,
        method=method,
        preset=absolute_preset(preset),
        seed=seed,
        device=device,
        settings=asked_settings(holdout, links, text_model, recommend, edge_type) | parse_settings(settings),
        rerun=rerun,
        until=until,
        start_from=start_from,
        nodes=nodes and str(nodes),
        edges=edges and str(edges),
        columns=columns,
    )
    if only_plan:
        from gcl_core.flows.cli.planning import print_plan
        from gcl_core.tasks.plan import Plan

        print_plan(Plan(request), as_json)
        return
    if out:
        check_out_folder(out := Path(absolute(out)))
    if (result := repeated(request)) is None:
        result = _run_flow(request, out) if find_prefect_api() else _run_without_prefect(request, out)
    elif out:
        export_and_report(result, request, out)
    print_summary(result, out, console if as_json else stdout)
    if as_json:
        print(json.dumps(result.to_json(out)))


def _run_flow(request: RunRequest, out: Path | None) -> RunResult:
    with orchestration() as prefect:
        from gcl_core.flows.run import run_graph

        _make_checked_plan(request)
        return prefect.call(run_graph, **request.model_dump(), out=out and absolute(out))


def _run_without_prefect(request: RunRequest, out: Path | None) -> RunResult:
    """Nobody could watch or cancel a run on a temporary server, which would take longer to start than a small run."""
    # MLflow is then imported in its own process meanwhile.
    writer()
    with fast_imports():
        from gcl_core.tasks.run import execute_plan

        plan = _make_checked_plan(request)
        if not plan.dataset and not is_outside(request.method):
            _import_lightgbm_without_sklearn()
    result, _, tracking = execute_plan(plan, out)
    if tracking.problem:
        console.print(tracking.problem, style="yellow")
    return result


def _import_lightgbm_without_sklearn() -> None:
    """LightGBM imports scikit-learn if it can, for estimators that gcl does not use. That takes most of a second."""
    if "sklearn" not in sys.modules:
        sys.modules["sklearn"] = None  # type: ignore[assignment]  # importing it then raises ImportError
        try:
            import lightgbm  # noqa: F401
        finally:
            del sys.modules["sklearn"]


def _make_checked_plan(request: RunRequest) -> Plan:
    """Refuse wrong settings, or a graph that is known not to fit, before a run is recorded anywhere."""
    from gcl_core.pipeline.memory import check_fits
    from gcl_core.tasks.plan import Plan

    plan = Plan(request)
    if not plan.source.is_live:
        check_fits(plan.memory_estimates(plan.cached()))
    return plan
