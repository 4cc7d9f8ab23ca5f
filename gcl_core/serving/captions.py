"""A column of the user's node tables, such as a title, to show beside ids."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from gcl_core.errors import unknown
from gcl_core.tables.arrow import as_text, is_list, positions
from gcl_core.tables.ids import read_ids
from gcl_core.tables.opening import GraphTables

# Each column of ids, the column of their types, and what the caption's name starts with.
ID_COLUMNS = {"query_id": ("query_type", "query_"), "node_id": ("node_type", "")}


@dataclass(frozen=True)
class Captions:
    """`by_type` has the ids and the column, both as text, of each type of node that has that column."""

    column: str
    by_type: dict[str, tuple[pa.ChunkedArray, pa.ChunkedArray]]

    @classmethod
    def of(cls, tables: GraphTables, column: str) -> Captions:
        by_type = {
            name: (as_text(read_ids(opened.table, opened.entry.id).values), _written(opened.table[column]))
            for name, opened in tables.listed.items()
            if column in opened.table
        }
        if not by_type:
            raise unknown(
                "column", column, dict.fromkeys(name for own in tables.listed.values() for name in own.table.columns)
            )
        return cls(column, by_type)

    def beside(self, table: pa.Table) -> pa.Table:
        """After each column of ids."""
        for id_column, (type_column, prefix) in ID_COLUMNS.items():
            types = table[type_column].to_numpy() if type_column in table.column_names else None
            captions = pa.nulls(len(table), pa.large_string())
            for name, (ids, values) in self.by_type.items():
                rows = positions(as_text(table[id_column]), ids)
                is_own = (rows >= 0) & (True if types is None else types == name)
                captions = pc.coalesce(captions, values.take(pa.array(rows, mask=~is_own)))
            name = prefix + self.column
            name += "_" * (name in table.column_names)
            table = table.add_column(table.column_names.index(id_column) + 1, name, captions)
        return table


def _written(values: pa.ChunkedArray) -> pa.ChunkedArray:
    if is_list(values):
        return as_text(pc.binary_join(values.cast(pa.list_(pa.string())), "|"))
    return as_text(values)
