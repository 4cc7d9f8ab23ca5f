"""A run that continues another keeps its preparation, so its tables must have the same columns, of the same types."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from gcl_core.errors import GclError
from gcl_core.graph.column_spec import Column
from gcl_core.graph.feature_spec import FeatureSpec
from gcl_core.tables.arrow import cleaned, is_list, is_text
from gcl_core.tables.cells.numbers import plain_numbers
from gcl_core.tables.cells.written import without_gaps
from gcl_core.tables.encoding import TERM_KINDS
from gcl_core.tables.layout import tidy
from gcl_core.tables.notes import ENOUGH_CELLS
from gcl_core.tables.opening import GraphTables, Opened
from gcl_core.tables.schema import EdgeEntry, NodeEntry
from gcl_core.tables.table import Table

REMEDY = "Mend the table, or train afresh."
FIRST_LOOK_CELLS = 1000


def other_columns(edges: Opened[EdgeEntry]) -> list[str]:
    """Beside its two ends."""
    ends = tidy(edges.entry.source), tidy(edges.entry.target)
    return sorted(name for name in map(tidy, edges.table.columns) if name not in ends)


def check_same_columns(tables: GraphTables, spec: FeatureSpec) -> None:
    """The tables are matched to the model. Labels and a split may come later, and so may a column that is ignored."""
    # Models of format 1 did not note the columns that they left unused.
    knows_all = spec.plain_columns is not None
    for name, nodes in tables.listed.items():
        features, entry = spec.nodes[name], nodes.entry
        if features.is_matrix or nodes.table.matrices:
            continue
        if knows_all:
            before = [*features.unused, *(column.name for column in features.columns)]
            _check_names(nodes, before, keys=[entry.id, features.id or ""], may_come=[entry.label, entry.split])
        _check_types(nodes, features.columns)
    for name, edges in tables.edges.items():
        trained, ends = spec.edges.get(name), [edges.entry.source, edges.entry.target]
        if trained:
            before = [*trained.unused, *(column.name for column in trained.columns)]
            _check_names(edges, before, keys=[*ends, trained.source, trained.target])
            _check_types(edges, trained.columns)
        elif knows_all:
            _check_names(edges, spec.plain_columns or [], keys=ends)


def _check_names(opened: Opened[Any], before: list[str], keys: list[str], may_come: Iterable[str] = ()) -> None:
    ignored = [name for name, kind in opened.entry.kinds.items() if kind == "ignore"]
    had, has = ({tidy(name): name for name in names} for names in (before, opened.table.columns))
    gone = [name for key, name in had.items() if key not in (*has, *map(tidy, (*keys, *ignored)))]
    new = [name for key, name in has.items() if key not in (*had, *map(tidy, (*keys, *ignored, *may_come)))]
    if gone:
        raise GclError(f"{opened.name} has lost the column {gone[0]!r} since the earlier run. {REMEDY}")
    if new:
        option = opened.table.option(kinds={new[0]: "ignore"})
        raise GclError(
            f"{opened.name} has the new column {new[0]!r}. To use it, train afresh. To leave it out, give {option}."
        )


def _check_types(opened: Opened[NodeEntry] | Opened[EdgeEntry], columns: list[Column]) -> None:
    """Text in a column of numbers or dates is refused where it is read."""
    table, given = opened.table, {tidy(name): kind for name, kind in opened.entry.kinds.items()}
    rows_per_part = table.rows_per_part() if table.parts else [len(table)]
    for column in columns:
        if column.name not in table or column.kind == "sentences":
            continue
        kind = given.get(tidy(column.name), column.kind)
        if kind != column.kind and (kind, column.kind) != ("number", "date"):
            raise GclError(f"The earlier run read {column.name!r} as {column.kind}. To change that, train afresh.")
        # A part that was parsed before gives no rows here, and a few new ones may well have nothing in a column.
        if all(rows_per_part) and len(table) >= ENOUGH_CELLS and cleaned(table[column.name]).null_count == len(table):
            raise GclError(f"{table.name}, column {column.name!r} is empty now. {REMEDY}")
        if column.kind in TERM_KINDS and not any(term[:1].isdigit() for term in column.terms[:FIRST_LOOK_CELLS]):
            _check_still_words(table, column.name, rows_per_part)


def _check_still_words(table: Table, column: str, rows_per_part: list[int]) -> None:
    """Part by part, since one day's file may differ from all the others."""
    for start, stop in pairwise(np.cumsum([0, *rows_per_part]).tolist()):
        cells = cleaned(table[column][start:stop][:FIRST_LOOK_CELLS])
        if is_list(cells) or pa.types.is_boolean(cells.type):
            continue
        cells = without_gaps(cells) if is_text(cells) else cells
        filled = np.flatnonzero(cells.is_valid())
        if len(filled) > 1 and plain_numbers(cells.drop_null()) is not None:
            problem = f"is a number, but in the earlier run the column held words. {REMEDY}"
            raise table.error(column, start + filled, problem)
