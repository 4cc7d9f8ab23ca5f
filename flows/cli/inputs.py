"""What the commands that use a saved model read and write."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gcl_core.buckets import Remote, absolute, local
from gcl_core.data.datasets.catalog import catalog
from gcl_core.data.sources import find_tables, local_graph
from gcl_core.errors import GclError, unknown
from gcl_core.graph.conventions import Report
from gcl_core.progress import console
from gcl_core.tables.notes import remarks_in
from gcl_core.tables.schema import find_description, usual_tables

if TYPE_CHECKING:
    from gcl_core.graph.graph import Graph
    from gcl_core.model import Model

ModelArgument = Annotated[Path, typer.Argument(help="A run's results, or their model folder.")]
OutOption = Annotated[Path, typer.Option(metavar="FILE", help="The Parquet file to write.")]


def check_out_file(out: Path, ending: str, *inputs: Path | None) -> None:
    if out.is_dir() or out.suffix.lower() != ending:
        raise GclError(f"--out must name a {ending} file, not {out}.")
    if absolute(out) in [absolute(file) for file in inputs if file]:
        raise GclError(f"{absolute(out)} is an input. Choose another --out.")


def print_remarks(report: Report) -> None:
    for remark in remarks_in(report):
        console.print(remark, style="yellow")


@dataclass(frozen=True)
class Input:
    """A dataset's name, a folder or file that holds a graph, or its tables."""

    dataset: str
    path: Path | None
    nodes: Path | None
    edges: Path | None
    has_edges: bool

    @classmethod
    def find(cls, graph: str, nodes: Path | None, edges: Path | None) -> Input:
        nodes, edges = nodes and local(nodes), edges and local(edges)
        if graph in catalog():
            return cls(graph, None, nodes, edges, True)
        path = local_graph(graph) if graph else None
        if path and not path.exists():
            raise unknown("file, folder or dataset", graph, catalog())
        if path and _is_node_table(path):
            path, nodes = None, path
        if path and find_description(path):
            return cls("", path, nodes, edges, True)
        nodes, edges = usual_tables(path, nodes, edges)
        if graph and not (nodes or edges):
            raise GclError(f"{graph} has no table. Give a folder with nodes.csv, .parquet or the like, or --nodes.")
        return cls("", path, nodes, edges, edges is not None)

    def graph(self, model: Model, columns: dict[str, Any], out: Path) -> Graph:
        """As `Model.read`, if it `has_edges`."""
        from gcl_core.tables.assemble import assemble, assemble_part
        from gcl_core.tables.matching import columns_for

        if self.dataset:
            return model.read(self.dataset)
        spec = model.preparation
        source = find_tables(str(self.path or ""), self.nodes, self.edges, columns_for(spec, columns), "command")
        check_out_file(out, ".parquet", *source.schema.files)
        if model.known is None:
            return assemble(source.open(), spec)
        part = assemble_part(source.open(), spec)
        console.print(str(model.known.match(part)))
        return part

    def check_cutoff(self, columns: dict[str, Any]) -> None:
        if columns.get("cutoff") and not self.has_edges:
            raise GclError("--cutoff leaves out later edges. Give the graph whose edges those are.")


def _is_node_table(path: Path) -> bool:
    """One file lists nodes, unless it is called `edges` or holds a whole graph. So does a folder of part files."""
    if path.is_dir():
        return not (find_description(path) or any(usual_tables(path, None, None))) and any(path.glob("part-*"))
    return not (find_description(path) or path.name.lower().startswith("edges.") or usual_tables(path, None, None)[0])


def shown(out: Path) -> str:
    return str(Remote.of(out) or out)
