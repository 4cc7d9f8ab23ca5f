"""`gcl refresh`"""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from gcl_core.buckets import absolute
from gcl_core.errors import GclError
from gcl_core.flows.cli import tables
from gcl_core.flows.cli.common import (
    EdgeTypeOption,
    MethodOption,
    RecommendOption,
    SetOption,
    TextModelOption,
    absolute_graph,
    absolute_preset,
    parse_settings,
    stdout,
)
from gcl_core.flows.cli.orchestration import orchestration
from gcl_core.flows.cli.summary import print_summary
from gcl_core.flows.servers import Addresses
from gcl_core.settings import asked_settings
from gcl_core.tasks.request import RunRequest

# The exit status when the champion stays because the new model is worse.
WORSE = 3


@tables.table_options()
def refresh(
    graph: Annotated[str, typer.Argument(help="A folder of tables: the whole graph, as it is today.")],
    model_name: Annotated[str, typer.Option(metavar="NAME", help="The registered model. Default: the folder's.")] = "",
    fresh: Annotated[bool, typer.Option("--fresh", help="Train afresh, in a new space.")] = False,
    cron: Annotated[str | None, typer.Option(metavar="WHEN", help='Only schedule it, as in "0 3 * * *" (UTC).')] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Copy a new champion's results here.")] = None,
    method: MethodOption = None,
    preset: Annotated[str | None, typer.Option(help="For the first training.")] = None,
    settings: SetOption = None,
    seed: int = 0,
    recommend: RecommendOption = None,
    edge_type: EdgeTypeOption = None,
    text_model: TextModelOption = None,
    *,
    columns: dict[str, Any],
) -> None:
    """Continue from a registered model's champion, and make the result the champion unless it is worse."""
    out = out and Path(absolute(out))
    request: dict[str, Any] = {
        "graph": absolute_graph(graph),
        "method": method or "",
        "preset": absolute_preset(preset),
        "settings": asked_settings(None, False, text_model, recommend, edge_type) | parse_settings(settings),
        "columns": columns,
        "seed": seed,
    }
    name = model_name or RunRequest.checked(**request).source().name.removeprefix("./")
    parameters = request | {"model_name": name, "fresh": fresh, "out": out and absolute(out)}
    if cron and not (os.environ.get("PREFECT_API_URL") or Addresses.running()):
        raise GclError("A schedule needs a server that stays up. Start `gcl up` first.")
    with orchestration() as prefect:
        from gcl_core.flows import refresh as flows

        if cron:
            prefect.call(flows.schedule, cron, name, parameters)
            stdout.print(f"{flows.DEPLOYMENT} will refresh {name} at {cron!r}, in UTC.")
            return
        refreshed = prefect.call(flows.refresh, **parameters)
    if refreshed.result:
        print_summary(refreshed.result, out if refreshed.is_champion else None, stdout, with_cached=False)
    stdout.print(refreshed.message, soft_wrap=True)
    if refreshed.result and not refreshed.is_champion:
        raise typer.Exit(WORSE)
