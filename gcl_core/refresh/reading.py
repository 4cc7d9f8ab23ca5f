"""Today's graph, prepared as the earlier run's was."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any

from gcl_core.data.convert import read_graph_from
from gcl_core.data.datasets.catalog import catalog
from gcl_core.data.sources import TableSource
from gcl_core.errors import GclError
from gcl_core.graph.feature_spec import FeatureSpec
from gcl_core.graph.graph import Graph
from gcl_core.model import Model
from gcl_core.refresh.parsed import Parsed, reading_of
from gcl_core.refresh.stitching import Unusual, stitched
from gcl_core.tables.assemble import graph_of_rows, labelled_rows
from gcl_core.tables.layout import Columns
from gcl_core.tables.matching import matched_to_model
from gcl_core.tables.notes import ENOUGH_CELLS, UNSEEN, UNUSED
from gcl_core.tables.opening import GraphTables, check_options_are_used
from gcl_core.tables.same_columns import check_same_columns

NAMED_FILES = 5


def read_again(source: TableSource, model: Model, parsed: Parsed | None) -> tuple[Graph, Parsed | None]:
    """Of the files that the earlier run has `parsed`, none is opened. Also returns what the next run can use."""
    graph, parsed = _read(source, model, parsed)
    if parsed:
        _check_no_file_twice(source, parsed)
    return graph, parsed


def _check_no_file_twice(source: TableSource, parsed: Parsed) -> None:
    """A node that is listed twice is refused anyway, but an edge would just weigh more."""
    for parts in parsed.edges.values():
        times = Counter(digest for digest, rows in zip(parts.hashes, parts.counts, strict=True) if rows >= ENOUGH_CELLS)
        for digest in (digest for digest, count in times.items() if count > 1):
            first, second, *_ = (file.name for file, own in source.part_hashes().items() if own == digest)
            raise GclError(f"{first} and {second} are the same file, so its edges would count twice. Remove one.")


def _read(source: TableSource, model: Model, parsed: Parsed | None) -> tuple[Graph, Parsed | None]:
    spec = model.preparation
    if parsed and parsed.reading == reading_of(source, spec):
        # Parsing all files will name the cause of an error, or find that there is none.
        with suppress(Unusual, GclError):
            return _read_new_files(source, model, parsed)
    tables = _matched(source.open(), model)
    rows = labelled_rows(tables, spec, partial=False)
    return graph_of_rows(_with_remarks(rows), spec), Parsed.of(source, tables, rows)


def as_graph_again(data: Any, x: Any, columns: Columns | None, spec: FeatureSpec, model: Model) -> Graph:
    """As `as_graph`."""

    def assemble(tables: GraphTables, spec: FeatureSpec) -> Graph:
        return graph_of_rows(_with_remarks(labelled_rows(_matched(tables, model), spec, partial=False)), spec)

    if isinstance(data, Graph) or (isinstance(data, str) and data in catalog()):
        raise GclError("To continue a run, give the tables or the objects that the graph is read from.")
    return read_graph_from(data, x, columns, spec, assemble)


def _read_new_files(source: TableSource, model: Model, parsed: Parsed) -> tuple[Graph, Parsed]:
    spec, hashes = model.preparation, source.part_hashes()
    headers = parsed.headers(hashes)
    if not headers:
        raise Unusual
    fresh = {file: digest for file, digest in hashes.items() if file not in headers}
    tables = _matched(source.open(headers), model)
    rows = labelled_rows(tables, spec, partial=True)
    new = Parsed.of(source, tables, rows)
    if new is None or (new.nodes.keys(), new.edges.keys()) != (parsed.nodes.keys(), parsed.edges.keys()):
        raise Unusual
    whole = stitched(parsed, new, spec, set(fresh.values()))
    names = [f"{file.parent.name}/{file.name}" for file in fresh]
    named = ", ".join(names[:NAMED_FILES]) + (", …" if len(names) > NAMED_FILES else "")
    line = f"{len(fresh):,} of {len(hashes):,}" + (f": {named}" if named else "")
    graph = _with_remarks(replace(whole.rows, report=rows.report))
    return graph_of_rows(replace(graph, report={"Files": {"parsed": line}} | graph.report), spec), whole


def _matched(tables: GraphTables, model: Model) -> GraphTables:
    """Checked, and with the labels to be read as what they were."""
    spec = model.preparation
    check_options_are_used(tables, serving=True)
    tables = matched_to_model(tables, spec)
    check_same_columns(tables, spec)
    main = tables.nodes.get(spec.main_type)
    if main is None or model.predictor is None:
        return tables
    kinds = {"label": model.predictor.target.column_kind} | main.entry.kinds
    main = replace(main, entry=main.entry.model_copy(update={"kinds": kinds}))
    return replace(tables, nodes=tables.nodes | {spec.main_type: main})


def _with_remarks(rows: Graph) -> Graph:
    """How the columns are read was settled by the first run, and is not told again."""
    remarks = {
        table: {
            column: line for column, line in lines.items() if line.startswith((UNUSED, UNSEEN)) or column == "(skipped)"
        }
        for table, lines in rows.report.items()
    }
    return replace(rows, report={table: lines for table, lines in remarks.items() if lines})
