"""The `gcl` command. Each command imports what it needs when it runs, so that cached answers are quick."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import typer

from gcl_core.compute.threads import THREADS_VARIABLE, configure_threads
from gcl_core.errors import GclError, explain
from gcl_core.flows.cli import benchmark, cache, datasets, nearest, refresh, run, services, serving, studies
from gcl_core.flows.cli.orchestration import ServerLost
from gcl_core.progress import console
from gcl_core.tasks.launch import by_torchrun

app = typer.Typer(
    help="Node embeddings by graph contrastive learning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    run.run,
    refresh.refresh,
    serving.embed,
    serving.predict,
    serving.recommend,
    nearest.nearest,
    serving.export,
    benchmark.benchmark,
    benchmark.report,
    studies.ablation,
    studies.tune,
    services.up,
    services.worker,
    datasets.datasets,
):
    app.command()(command)
app.add_typer(cache.app, name="cache")


@contextmanager
def _in_team() -> Iterator[None]:
    """Only the first process reads the command. The others do as it says."""
    rank = int(os.environ["RANK"])
    if sys.argv[1:2] != ["run"]:
        if rank:
            sys.exit()
        raise GclError("Only `gcl run` shares a graph among processes. Leave out torchrun.")
    # torchrun sets this for all, but the leader has the cores to itself while it works alone.
    if os.environ.get(THREADS_VARIABLE) == "1":
        del os.environ[THREADS_VARIABLE]
        configure_threads()
    from gcl_core.compute.memory import LOCAL_PROCESSES_VARIABLE
    from gcl_core.tasks.follower import follow
    from gcl_core.tasks.leader import leading_launched_team

    os.environ[LOCAL_PROCESSES_VARIABLE] = os.environ["LOCAL_WORLD_SIZE"]
    if rank:
        follow(os.environ["RANK"], os.environ["WORLD_SIZE"])
    with leading_launched_team():
        yield


def main() -> None:
    try:
        with _in_team() if by_torchrun() else nullcontext():
            app()
    except Exception as error:
        if (message := explain(error)) is None or os.environ.get("GCL_DEBUG"):
            raise
        console.print(f"Error: {message}", style="red")
        if isinstance(error, ServerLost):
            os._exit(1)  # an ordinary exit would try to deliver each waiting event, for 7 s apiece
        sys.exit(1)
