"""Cells that hold several values: vectors and tags. Either may be a list, or text such as `[0.5, 1]` or `a|b`."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcl_core.compute import spill
from gcl_core.tables.arrow import as_text, cleaned, is_list, is_text, matches
from gcl_core.tables.cells.numbers import check_finite, plain_numbers
from gcl_core.tables.cells.written import without_gaps
from gcl_core.tables.table import CellError, Table

BRACKETED = r"(?s)^[\[{(].*[\]})]$"
NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)$"
NUMBERS = r"(?i)^[\[{(][-+\d.e,;\snaif\[\]]*[\]})]$"
# Between the items of a printed list: quoted ones, with or without a comma, and then bare ones.
BETWEEN_QUOTES = r"""['"]\s*,?\s*['"]"""
BETWEEN_NUMBERS = r"[\[\],;\s]+"
SEPARATORS = "|;,"
# ASCII's unit separator, which no cell holds.
MARK = "\x1f"


def find_separator(values: Any) -> str | None:
    """Of tags that are written without brackets."""
    if not is_text(values):
        return None
    bare = values.filter(~matches(cleaned(values), BRACKETED))
    return next((mark for mark in SEPARATORS if pc.any(pc.match_substring(bare, mark)).as_py()), None)


def as_lists(values: Any, separator: str | None = None) -> Any:
    """A cell that is no list is a list of one."""
    if is_list(values):
        return values
    values = without_gaps(as_text(values))
    inner = pc.utf8_trim(values, "[]{}() \n")
    quoted = pc.utf8_trim(pc.replace_substring_regex(inner, BETWEEN_QUOTES, MARK), "'\"")
    listed = pc.if_else(matches(inner, "^['\"]"), quoted, pc.replace_substring(inner, ",", MARK))
    listed = pc.if_else(matches(values, NUMBERS), pc.replace_substring_regex(inner, BETWEEN_NUMBERS, MARK), listed)
    bare = pc.replace_substring(values, separator or SEPARATORS[0], MARK)
    # A tag of its own may be in round brackets, as in `(no genres listed)`.
    is_bracketed = matches(values, BRACKETED) & (~matches(values, r"^\([^'\"]") | matches(values, NUMBERS))
    return pc.split_pattern(cleaned(pc.if_else(is_bracketed, listed, bare)), MARK)


def items_of(lists: Any) -> tuple[Any, np.ndarray]:
    """Every item of every cell, through lists of lists, and the number of them in each cell."""
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    items = pc.list_flatten(lists)
    if not is_list(items):
        return items, lengths
    items, inner_lengths = items_of(items)
    return items, np.diff(np.r_[0, inner_lengths.cumsum()][np.r_[0, lengths.cumsum()]])


def usual_length(lengths: np.ndarray) -> int:
    return max(1, int(np.bincount(lengths[lengths > 0], minlength=1).argmax()))


def read_vectors(table: Table, column: str, width: int | None = None) -> np.ndarray:
    """A missing vector is a row of NaN."""
    values = table[column]
    if is_text(values):
        inner = cleaned(pc.utf8_trim(without_gaps(values), "[]{}()"))
        values = pc.split_pattern_regex(inner, BETWEEN_NUMBERS)
    if not is_list(values):
        raise table.error(column, np.arange(1), "is not a vector.", CellError)
    items, lengths = items_of(values)
    width = width or usual_length(lengths)
    if (ragged := (lengths != width) & (lengths > 0)).any():
        raise table.error(column, np.flatnonzero(ragged), f"does not have {width} numbers.", CellError)
    if (parsed := plain_numbers(items)) is None:
        bad = np.flatnonzero(~matches(items, NUMBER)) // width if is_text(items) else np.arange(1)
        raise table.error(column, np.flatnonzero(lengths)[bad], "holds something that is not a number.", CellError)
    vectors = parsed.reshape(-1, width)
    if len(vectors) < len(table):
        vectors = spill.allocate_array((len(table), width), parsed.dtype)
        vectors.fill(np.nan)
        vectors[lengths > 0] = parsed.reshape(-1, width)
    check_finite(table, column, vectors)
    return vectors


def read_tags(table: Table, column: str, separator: str | None) -> tuple[np.ndarray, pa.ChunkedArray]:
    """Each tag's row, and the tags."""
    items, lengths = items_of(as_lists(table[column], separator))
    return np.repeat(np.arange(len(table)), lengths), items
