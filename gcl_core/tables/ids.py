"""Node ids: kept exactly as given, put in one order, and found again in the edge tables."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcl_core.compute import spill
from gcl_core.compute.threads import make_executor
from gcl_core.errors import GclError
from gcl_core.tables.arrow import as_text, cleaned, is_text, mask, matches, positions
from gcl_core.tables.spool import converted
from gcl_core.tables.table import Table

EXAMPLES = 3
NEVER = np.iinfo(np.int64).max
FIRST_LOOK_CELLS = 1000
LARGEST_EXACT_FLOAT = 2**53
# Integers are looked up in an array, which beats hashing, if that is at most so many times as long as they are many.
MAX_SPREAD = 16
ENDS_PER_KNOWN_ID = 8
DECIMAL = r"^-?\d+\.\d+$"
# What is left of a long number once a spreadsheet or pandas has taken it for a float.
ROUNDED = r"^-?\d\.\d+[eE]\+\d+$|^-?\d{17,}\.0$"


@dataclass(frozen=True)
class Ids:
    """A column of integers or text."""

    table: Table
    column: str
    values: pa.ChunkedArray

    def refuse(self, bad: np.ndarray, problem: str) -> None:
        if bad.any():
            raise self.table.error(self.column, np.flatnonzero(bad), problem)


class Numbering(NamedTuple):
    """The nodes of one type, numbered in the natural order of their ids.

    Attributes:
        order: for each node, its place in the input: its row, or else its rank by first appearance in the edges.
        ends: for each column of edge ends, each row's node.
    """

    ids: pa.Array
    order: np.ndarray
    ends: list[np.ndarray]


def whole_numbers(values: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """The values as integers, if nothing is lost by that: `7` is, but `007` and `7.5` are not."""
    try:
        values[:FIRST_LOOK_CELLS].cast(pa.int64())
        integers = converted(lambda cells: cells.cast(pa.int64()), values)
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        return None
    # Only a sign or a leading zero sorts before "1".
    if is_text(values) and len(odd := values.filter(pc.less(values, "1"))):
        plain = pc.match_substring_regex(odd, r"^(0$|-[1-9])")
        return integers if pc.all(plain).as_py() else None
    return integers


def read_ids(table: Table, column: str) -> Ids:
    """A CSV column is of integers if they would be written back the same."""
    ids = Ids(table, column, table[column])
    if not is_text(ids.values):
        ids = replace(ids, values=_from_typed(ids))
    elif is_text((ids := _with_text(ids, ids.values)).values) and not table.typed:
        ids = _with_text(ids, converted(cleaned, ids.values))
    if ids.values.null_count:
        ids.refuse(mask(ids.values.is_null()), "is empty. Every row needs one.")
    if is_text(ids.values) and matches(ids.values[:FIRST_LOOK_CELLS], ROUNDED).any():
        ids.refuse(matches(ids.values, ROUNDED), "has lost digits as a decimal number. Export the ids as text.")
    return ids


def _with_text(ids: Ids, text: pa.ChunkedArray) -> Ids:
    integers = None if ids.table.typed else whole_numbers(text)
    return replace(ids, values=text if integers is None else integers)


def _from_typed(ids: Ids) -> pa.ChunkedArray:
    values = ids.values
    if pa.types.is_integer(values.type):
        return values
    if pa.types.is_floating(values.type):
        numbers = values.to_numpy()
        exact_below = LARGEST_EXACT_FLOAT if values.type == pa.float64() else 2**24
        inexact = (numbers != numbers.round()) & ~np.isnan(numbers) | (abs(numbers) > exact_below)
        ids.refuse(inexact, "is a float that is not exactly a whole number. Ids must be text or integers.")
        return cleaned(values).cast(pa.int64())
    if pa.types.is_decimal(values.type) and (integers := whole_numbers(values)) is not None:
        return integers
    if pa.types.is_nested(values.type):
        raise GclError(f"{ids.table.name}, column {ids.column!r}: ids must be text or integers, not {values.type}.")
    return as_text(values)


def _in_one_form(columns: list[Ids]) -> list[Ids]:
    """pandas writes 45 as `45.0` in any column that had a gap. That is undone, unless some id has real decimals."""
    texts = [ids.values for ids in columns if is_text(ids.values)]
    if any(pc.any(pc.ends_with(text, ".0")).as_py() for text in texts):
        has_decimals = any((matches(text, DECIMAL) & ~matches(text, r"\.0+$")).any() for text in texts)
        columns = [
            ids if has_decimals or not is_text(ids.values) else _with_text(ids, _without_zero_decimals(ids.values))
            for ids in columns
        ]
    return [replace(ids, values=v) for ids, v in zip(columns, one_type([i.values for i in columns]), strict=True)]


def _without_zero_decimals(text: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring_regex(text, r"^(-?\d+)\.0$", r"\1")


def one_type(columns: list[pa.ChunkedArray]) -> list[pa.ChunkedArray]:
    """An empty column has no say."""
    filled = [column.type for column in columns if len(column)] or [columns[0].type]
    if len(set(filled)) == 1:
        return [column.cast(filled[0]) for column in columns]
    fit_int64 = all(pa.types.is_integer(kind) and kind != pa.uint64() for kind in filled)
    kind = pa.int64() if fit_int64 else pa.large_string()
    return [converted(lambda cells: cells.cast(kind), column) for column in columns]


def natural_order(ids: pa.Array) -> np.ndarray:
    """Shorter ids first, so that n2 precedes n10. Results then do not depend on the order of the rows."""
    if not is_text(ids):
        return ids.to_numpy().argsort()
    keys = pa.table({"length": pc.binary_length(ids), "id": ids})
    return pc.sort_indices(keys, [("length", "ascending"), ("id", "ascending")]).to_numpy().astype(np.int64)


def number_nodes(listed: Ids | None, ends: list[Ids]) -> Numbering:
    """The nodes are those `listed` in a node table, or else all that are at the `ends` of edges."""
    if listed:
        listed, *ends = _in_one_form([listed, *ends])
        ids = listed.values.combine_chunks()
    else:
        ends = _in_one_form(ends)
        ids = _every_id(ends)
    # Arrow and NumPy release the GIL. Text is slow to sort, so its ends are looked up meanwhile, and renumbered after.
    with make_executor(sum(len(end.values) for end in ends), len(ends) + 1) as pool:
        lookups = [pool.submit(_looked_up, end.values, ids) for end in ends if is_text(ids)]
        order = natural_order(ids)
        ids = ids.take(order)
        if listed:
            _check_unique(listed.table, ids, order)
        if lookups:
            # The last entry keeps −1 as it is.
            node_of_row = np.full(len(order) + 1, -1, np.int32)
            node_of_row[order] = np.arange(len(order))
            nodes = list(pool.map(lambda lookup: spill.take_rows(node_of_row, lookup.result()), lookups))
        else:
            nodes = list(pool.map(lambda end: _positions(end.values, ids), ends))
    if listed:
        _check_known(ends, nodes, listed.table.name)
    return Numbering(ids, order if listed else _by_first_appearance(ends, nodes, len(ids)), nodes)


def number_with_ends(listed: Ids, ends: list[Ids]) -> Numbering:
    """All nodes, also those that only the `ends` name. Those come after the `listed` ones in `order`."""
    ids, order, (own, *others) = number_nodes(None, [listed, *ends])
    rows = own.argsort(kind="stable")
    _check_unique(listed.table, ids.take(own[rows]), rows)
    return Numbering(ids, order, others)


def _bounds(integers: pa.Array | pa.ChunkedArray) -> list[int]:
    return [bound.as_py() for bound in pc.min_max(integers).values()]


def _every_id(ends: list[Ids]) -> pa.Array:
    values = pa.chunked_array([chunk for end in ends for chunk in end.values.chunks], ends[0].values.type)
    if pa.types.is_signed_integer(values.type) and len(values):
        low, high = _bounds(values)
        if high - low < len(values):
            occurs = np.zeros(high - low + 1, bool)
            for chunk in values.chunks:
                occurs[chunk.to_numpy().astype(np.int64) - low] = True
            return pa.array(np.flatnonzero(occurs) + low, values.type)
    return pc.unique(values)


def _by_first_appearance(ends: list[Ids], nodes: list[np.ndarray], count: int) -> np.ndarray:
    return first_appearances([id(end.table) for end in ends], nodes, count).argsort().argsort()


def first_appearances(tables: Sequence[Hashable], ends: list[np.ndarray], count: int) -> np.ndarray:
    """A number per node, or NEVER, that rises table by table, row by row, and from the source to the target.

    `ends` are columns of nodes, and `tables` names the table of each.
    """
    ranks = list(dict.fromkeys(tables))
    first = np.full(count, NEVER)
    for index, (table, nodes) in enumerate(zip(tables, ends, strict=True)):
        start = (ranks.index(table) << 48) + index
        for rows in spill.split_into_chunks(len(nodes)):
            np.minimum.at(first, nodes[rows], start + len(ends) * np.arange(rows.start, rows.stop))
    return first


def _check_unique(table: Table, sorted_ids: pa.Array, rows: np.ndarray) -> None:
    if len(again := np.flatnonzero(mask(pc.equal(sorted_ids[1:], sorted_ids[:-1])))):
        examples = (
            f"{sorted_ids[i].as_py()!r} ({' and '.join(map(table.where, sorted(rows[i : i + 2])))})"
            for i in again[:EXAMPLES]
        )
        raise GclError(f"{table.name} repeats an id {len(again)} times: {', '.join(examples)}. List each node once.")


def _check_known(ends: list[Ids], nodes: list[np.ndarray], nodes_name: str) -> None:
    strangers = [(end, np.flatnonzero(found < 0)) for end, found in zip(ends, nodes, strict=True)]
    table = next((end.table for end, rows in strangers if len(rows)), None)
    if table is None:
        return
    strangers = [(end, rows) for end, rows in strangers if end.table is table]
    first = sorted((int(row), end.column) for end, rows in strangers for row in rows[:EXAMPLES])[:EXAMPLES]
    examples = (f"{table[column][row].as_py()!r} ({table.where(row)})" for row, column in first)
    count = len(np.unique(np.concatenate([rows for _, rows in strangers])))
    raise GclError(
        f"{table.name} has {count} edges to ids that are not in {nodes_name}: {', '.join(examples)}. "
        "Add those nodes, or remove those edges."
    )


def _positions(wanted: pa.ChunkedArray, known: pa.Array) -> np.ndarray:
    """−1 where unknown."""
    if pa.types.is_signed_integer(known.type) and len(wanted) and len(known):
        low, high = _bounds(known)
        least, greatest = _bounds(wanted)
        if high - low < MAX_SPREAD * len(known) and low <= least and greatest <= high:
            index = np.full(high - low + 1, -1, np.int32)
            index[known.to_numpy().astype(np.int64) - low] = np.arange(len(known))
            return spill.concat_chunks(
                (index.take(chunk.to_numpy() - np.int64(low)) for chunk in wanted.chunks), len(wanted)
            )
    return _looked_up(wanted, known)


def _looked_up(wanted: pa.ChunkedArray, known: pa.Array) -> np.ndarray:
    """Each piece makes the hash table anew, so it is several times as long as that."""
    pieces = spill.make_slices(len(wanted), max(spill.CHUNK_ELEMENTS, ENDS_PER_KNOWN_ID * len(known))) or [slice(0)]
    return spill.concat_chunks((positions(wanted[rows], known) for rows in pieces), len(wanted))
