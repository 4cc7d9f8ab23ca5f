"""What several commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from gcl_core.data.datasets.catalog import catalog
from gcl_core.errors import GclError
from gcl_core.methods.registry import BUILT_IN, split_preset
from gcl_core.reports.documents import Section

stdout = Console(highlight=False, markup=False, emoji=False)

GraphArgument = Annotated[str, typer.Argument(help="A dataset's name, a folder of tables, or a file of edges.")]
MethodOption = Annotated[
    str | None,
    typer.Option(help=f"{', '.join(BUILT_IN)}, or package.module:Class. Default: the preset file's, or dkgccl."),
]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="STAGE.KEY=VALUE", help="Change a setting. May be repeated.")
]
RecommendOption = Annotated[
    int | None, typer.Option(metavar="K", min=1, help="Also recommend K new edges for each source.")
]
EdgeTypeOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The type of edge to recommend, where there are several.")
]
TextModelOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="A sentence-transformers model that also reads the columns of text.")
]
DeviceOption = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]


def parse_settings(pairs: list[str] | None) -> dict[str, str]:
    for pair in pairs or []:
        if "=" not in pair:
            raise GclError(f"--set {pair} has no value. Write it as in --set train.epochs=2.")
    return {key.strip(): value for key, _, value in (pair.partition("=") for pair in pairs or [])}


def parse_list(names: str | None) -> list[str]:
    return [name.strip() for name in (names or "").split(",") if name.strip()]


def absolute_graph(name: str) -> str:
    """A path as workers need it, since they start in another folder. A dataset's name stays a name."""
    return str(Path(name).resolve()) if name and name not in catalog() and Path(name).exists() else name


def absolute_preset(name: str | None) -> str | None:
    is_file = name and name not in (*catalog(), "auto", "general") and Path(name).is_file()
    return str(Path(name or "").resolve()) if is_file else name


def with_absolute_preset(method: str) -> str:
    """`dkgccl:mine.yaml` names a file too."""
    name, preset = split_preset(method)
    return f"{name}:{absolute_preset(preset)}" if preset else name


def print_section(section: Section, console: Console = stdout) -> None:
    if section.title:
        console.print(section.title, style="bold")
    for remark in section.remarks:
        console.print(remark)
    if section.rows:
        console.print(table(section.headings, section.rows, section.text_columns))


def table(headings: Iterable[str], rows: Iterable[Iterable[object]], left: int = 1) -> Table:
    """The first `left` columns are text, and the rest figures."""
    result = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for index, heading in enumerate(headings):
        result.add_column(heading, justify="left" if index < left else "right", overflow="fold")
    for row in rows:
        result.add_row(*map(str, row))
    return result
