"""`gcl nearest`"""

from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from gcl_core.buckets import Remote, written_to
from gcl_core.errors import GclError
from gcl_core.flows.cli.common import stdout, table
from gcl_core.flows.cli.inputs import check_out_file, shown
from gcl_core.progress import console
from gcl_core.tasks.export import SOURCE, source_of

MAX_PRINTED_ROWS = 200
EMBEDDINGS = "embeddings.parquet"


def nearest(
    embeddings: Annotated[Path, typer.Argument(help="An embeddings.parquet, or the folder that holds it.")],
    ids: Annotated[list[str] | None, typer.Argument(metavar="ID...", help="Or TYPE:ID, where types share ids.")] = None,
    everyone: Annotated[bool, typer.Option("--all", help="For every node.")] = False,
    node_type: Annotated[
        str | None, typer.Option("--type", metavar="TYPE", help="Find only nodes of this type.")
    ] = None,
    among: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Find them in these other embeddings, of the same space.")
    ] = None,
    k: Annotated[int, typer.Option("--k", "-k", min=1, help="How many.")] = 10,
    show: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Show it beside each id. May be repeated.")
    ] = None,
    graph: Annotated[
        str | None, typer.Option(metavar="PATH", help="The graph whose tables have it. Default: the run's.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write them as Parquet.")] = None,
) -> None:
    """List the nodes nearest to some nodes or to all, by cosine similarity."""
    if bool(ids) == everyone:
        raise GclError("Give one or more ids, or else --all.")
    if everyone and not out:
        raise GclError("With --all, give a file for the answer, as in --out nearest.parquet.")
    from gcl_core.data.parquet import write_pieces
    from gcl_core.heads.nearest import nearest_nodes
    from gcl_core.serving.captions import Captions

    file, among = _file_in(embeddings), among and _file_in(among)
    if out:
        check_out_file(out, ".parquet", file, among)
    pieces = nearest_nodes(file, ids or None, k, node_type, among)
    if show:
        source = source_of((among or file).parent, graph)
        if out:
            check_out_file(out, ".parquet", *source.schema.files)
        opened = source.open()
        for column in reversed(show):
            pieces = map(Captions.of(opened, column).beside, pieces)
    if ids and len(ids) == 1:
        # One node's answer need not repeat it.
        pieces = (
            piece.drop_columns([name for name in piece.column_names if name.startswith("query_") or name == "rank"])
            for piece in pieces
        )
    first = next(pieces)
    if out:
        with written_to(out) as draft:
            write_pieces(draft, chain([first], pieces))
    if not everyone:
        rows = [
            [f"{cell:.3f}" if name == "similarity" else "" if cell is None else str(cell) for name, cell in row.items()]
            for row in first[:MAX_PRINTED_ROWS].to_pylist()
        ]
        stdout.print(table(first.column_names, rows, left=first.num_columns - 1))
    if everyone or len(first) > MAX_PRINTED_ROWS:
        console.print(f"All rows are in {shown(out)}" if out else "There are more rows. --out FILE writes them all.")


def _file_in(results: Path) -> Path:
    if remote := Remote.of(results):
        results = remote.local_copy([EMBEDDINGS, SOURCE] if remote.names() else None)
    return results / EMBEDDINGS if results.is_dir() else results
