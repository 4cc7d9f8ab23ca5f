"""`gcl embed`, `gcl predict`, `gcl recommend` and `gcl export`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from gcl_core.buckets import written_to
from gcl_core.errors import GclError
from gcl_core.flows.cli import tables
from gcl_core.flows.cli.common import DeviceOption, EdgeTypeOption, parse_list
from gcl_core.flows.cli.inputs import Input, ModelArgument, OutOption, check_out_file, print_remarks, shown
from gcl_core.progress import console
from gcl_core.tables.layout import checked_columns

IdsOption = Annotated[str | None, typer.Option(metavar="A,B", help="Only for the nodes with these ids.")]


@tables.table_options(serving=True)
def embed(
    model: ModelArgument,
    out: OutOption,
    graph: Annotated[str, typer.Argument(help="The whole graph, new nodes and edges, or one node table.")] = "",
    device: DeviceOption = "auto",
    nodes: tables.NodesOption = None,
    edges: tables.EdgesOption = None,
    *,
    columns: dict[str, Any],
) -> None:
    """Embed known or new nodes: through the graph if there are edges, and from features alone if not."""
    given = Input.find(graph, nodes, edges)
    if not (given.has_edges or given.nodes):
        raise GclError("There is no table to embed. Give a folder with nodes.csv, .parquet or the like, or --nodes.")
    check_out_file(out, ".parquet", given.nodes, given.edges)
    from gcl_core.model import Model
    from gcl_core.serving import files

    loaded = Model.load(model, device)
    with written_to(out) as draft:
        if given.has_edges:
            count, report = files.embed_graph(loaded, given.graph(loaded, columns, out), draft)
        else:
            assert given.nodes is not None
            count, report = files.embed_stream(loaded, given.nodes, checked_columns(columns), draft)
    print_remarks(report)
    console.print(
        f"Embedded {count:,} nodes {'through the graph' if given.has_edges else 'from features alone'}: {shown(out)}"
    )


@tables.table_options(serving=True)
def predict(
    model: ModelArgument,
    out: OutOption,
    graph: Annotated[
        str, typer.Argument(help="The whole graph, new nodes and edges, or one node table. Default: the known graph.")
    ] = "",
    device: DeviceOption = "auto",
    nodes: tables.NodesOption = None,
    edges: tables.EdgesOption = None,
    *,
    columns: dict[str, Any],
) -> None:
    """Predict the labels of known or new nodes."""
    given = Input.find(graph, nodes, edges)
    given.check_cutoff(columns)
    check_out_file(out, ".parquet", given.nodes, given.edges)
    import pyarrow.parquet as pq

    from gcl_core.model import Model
    from gcl_core.serving.files import predict_table

    loaded = Model.load(model, device)
    answers = loaded.answers
    if given.nodes and not given.has_edges:
        table, report = predict_table(loaded, given.nodes, checked_columns(columns))
    else:
        part = given.graph(loaded, columns, out) if given.has_edges else answers.known.graph
        table, report = answers.table_for(part)
        report = part.report | report
    with written_to(out) as draft:
        pq.write_table(table, draft)
    print_remarks(report)
    console.print(f"Predicted for {len(table):,} nodes: {shown(out)}")


@tables.table_options(serving=True)
def recommend(
    model: ModelArgument,
    out: OutOption,
    graph: Annotated[
        str, typer.Argument(help="The whole graph, or new nodes and edges. Default: the known graph.")
    ] = "",
    ids: IdsOption = None,
    k: Annotated[int, typer.Option("--k", "-k", min=1, help="How many for each.")] = 10,
    edge_type: EdgeTypeOption = None,
    device: DeviceOption = "auto",
    nodes: tables.NodesOption = None,
    edges: tables.EdgesOption = None,
    *,
    columns: dict[str, Any],
) -> None:
    """Recommend new edges for known or new nodes."""
    given = Input.find(graph, nodes, edges)
    given.check_cutoff(columns)
    check_out_file(out, ".parquet", given.nodes, given.edges)
    import pyarrow.parquet as pq

    from gcl_core.data.parquet import write_pieces
    from gcl_core.model import Model
    from gcl_core.serving.files import without_edges
    from gcl_core.serving.recommendations import recommendations

    loaded = Model.load(model, device)
    part = given.graph(loaded, columns, out) if given.has_edges else None
    if given.nodes and not given.has_edges:
        part = without_edges(loaded, given.nodes, checked_columns(columns))
    with written_to(out) as draft:
        write_pieces(draft, recommendations(loaded, part, parse_list(ids) or None, k, edge_type or ""))
        count = pq.read_metadata(draft).num_rows
    print_remarks(part.report if part else {})
    console.print(f"Wrote {count:,} recommendations: {shown(out)}")


def export(
    model: ModelArgument,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The ONNX file to write.")],
    node_type: Annotated[str | None, typer.Option(metavar="TYPE", help="Default: the one with the labels.")] = None,
) -> None:
    """Export a model's student to ONNX."""
    check_out_file(out, ".onnx")
    from gcl_core.model import Model
    from gcl_core.serving.onnx_export import export_onnx

    export_onnx(Model.load(model, "cpu"), out, node_type)
    console.print(f"Wrote {shown(out)}")
