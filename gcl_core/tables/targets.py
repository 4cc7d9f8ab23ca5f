"""The label column, as classes, a number or tags; and the split column."""

from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcl_core.errors import GclError
from gcl_core.graph.graph import TEST, TRAIN, UNLABELLED, VAL, Graph
from gcl_core.tables.arrow import as_text, cleaned, distinct, is_list, is_text, mask, matches
from gcl_core.tables.cells.amounts import look_like_amounts
from gcl_core.tables.cells.kinds import LEADING_ZERO
from gcl_core.tables.cells.lists import find_separator, read_tags
from gcl_core.tables.cells.numbers import flag_values, plain_numbers, read_numbers
from gcl_core.tables.cells.written import Written, without_gaps
from gcl_core.tables.ids import whole_numbers
from gcl_core.tables.layout import Kind, tidy
from gcl_core.tables.table import CellError, Table

MAX_CLASSES = 1000
# Whole numbers are a number to predict if there are more than so many different ones, each with fewer nodes than this.
FEW_CLASSES = 20
NODES_PER_CLASS = 3
SHOWN_CLASSES = 5
LISTED = r"\||^\[.*\]$"
MEASURED = r"\d[.,]\d|[%\p{Sc}]"
SPLIT_NAMES = {
    "train": TRAIN,
    "training": TRAIN,
    "val": VAL,
    "valid": VAL,
    "validation": VAL,
    "test": TEST,
    "testing": TEST,
}


class Target(NamedTuple):
    """`labels` are as in `Graph`, with a row for each of the table's."""

    labels: np.ndarray
    classes: list[Any]
    reading: str


def read_target(table: Table, column: str, kind: Kind | None) -> Target:
    readers = {"category": _classes, "number": _number, "tags": _tags}
    if kind and kind not in readers:
        raise GclError(f"The label {column!r} cannot be read as {kind}. Its kinds are category, number and tags.")
    try:
        return readers[kind or _guess(table, column)](table, column)
    except CellError as error:
        choices = (table.option(kinds={column: other}) for other in readers if other != (kind or _guess(table, column)))
        raise GclError(f"{error} Mend it, or read the label otherwise, with {' or '.join(choices)}.") from None


def _guess(table: Table, column: str) -> str:
    values = table[column]
    if is_list(values):
        return "tags"
    if table.is_categorical(column) or pa.types.is_boolean(values.type) or pa.types.is_nested(values.type):
        return "category"
    if is_text(values):
        cells = Written.of(table, column)
        if matches(cells.values, LISTED).any():
            return "tags"
        if matches(cells.values, LEADING_ZERO).any() or cells.share(look_like_amounts(cells.values)) < 0.5:
            return "category"
        if (numbers := plain_numbers(cells.values)) is None:
            return "number" if cells.share(matches(cells.values, MEASURED)) >= 0.5 else "category"
        labelled = int(np.count_nonzero(cells.codes >= 0))
    else:
        filled = cleaned(values).drop_null()
        if (numbers := plain_numbers(filled)) is None:
            return "number" if pa.types.is_duration(values.type) else "category"
        labelled = len(filled)
    numbers = np.unique(numbers)
    seldom_repeat = len(numbers) > FEW_CLASSES and labelled < NODES_PER_CLASS * len(numbers)
    return "number" if seldom_repeat or (numbers != numbers.round()).any() else "category"


def _number(table: Table, column: str) -> Target:
    values = read_numbers(table, column).values.astype(np.float64)
    known = values[~np.isnan(values)]
    span = f" from {known.min():.6g} to {known.max():.6g}" if len(known) else ""
    return Target(values, [], f"a number to predict{span}, {len(values) - len(known):,} nodes unlabelled")


def _classes(table: Table, column: str) -> Target:
    if pa.types.is_nested(table[column].type):
        raise table.error(column, np.arange(1), "is not one class.", CellError)
    labels, classes = _named(table, column, table[column], "labels")
    reading = f"labels of {len(classes)} classes ({_shown(classes)}), {(labels < 0).sum():,} nodes unlabelled"
    if len(classes) > FEW_CLASSES and isinstance(classes[0], int) and table.interface:
        reading += f"; to predict a number instead, give {table.option(kinds={column: 'number'})}"
    return Target(labels, classes, reading)


def _tags(table: Table, column: str) -> Target:
    rows, items = read_tags(table, column, find_separator(table[column]))
    if pa.types.is_floating(items.type) and whole_numbers(cleaned(items)) is None:
        raise GclError(f"{table.name}, column {column!r} holds lists of decimals. Predict one number at a time.")
    indices, classes = _named(table, column, items, "tags")
    labels = np.zeros((len(table), len(classes)), bool)
    labels[rows[indices >= 0], indices[indices >= 0]] = True
    unlabelled = np.count_nonzero(~labels.any(axis=1))
    return Target(
        labels, classes, f"{len(classes)} tags to predict ({_shown(classes)}), {unlabelled:,} nodes unlabelled"
    )


def _shown(classes: list[Any]) -> str:
    return ", ".join(map(repr, classes[:SHOWN_CLASSES])) + (", …" if len(classes) > SHOWN_CLASSES else "")


def _named(table: Table, column: str, values: pa.ChunkedArray, what: str) -> tuple[np.ndarray, list[Any]]:
    """Each value's index among the sorted names, or UNLABELLED."""
    values, codes = distinct(cleaned(values))
    if len(values) > MAX_CLASSES:
        raise CellError(
            f"{table.name}, column {column!r} has {len(values):,} different {what}; the limit is {MAX_CLASSES:,}."
        )
    spellings, keys = _spellings(values, table.typed)
    # Of the spellings of one class, the commonest names it.
    counts = np.bincount(codes[codes >= 0], minlength=len(values))
    commonest_last = sorted(range(len(values)), key=lambda index: (counts[index], str(spellings[index])))
    names = {keys[index]: spellings[index] for index in commonest_last if keys[index] is not None}
    classes = sorted(names.values())
    indices = [UNLABELLED if key is None else classes.index(names[key]) for key in keys]
    return np.array([*indices, UNLABELLED])[codes], classes


def _spellings(values: pa.Array, typed: bool) -> tuple[list[Any], list[Any]]:
    """Each value as Python's, and a key that is the same for all of one class. `NA` is a class among words alone."""
    if pa.types.is_integer(values.type) or pa.types.is_boolean(values.type):
        return values.to_pylist(), values.to_pylist()
    text = as_text(values)
    filled = without_gaps(text)
    integers = whole_numbers(pc.replace_substring_regex(filled, r"^(-?\d+)\.0+$", r"\1"))
    if integers is not None:
        return (text if typed and is_text(values) else integers).to_pylist(), integers.to_pylist()
    spellings = [normalize("NFC", spelling) for spelling in text.to_pylist()]
    flags, is_gap = flag_values(filled), mask(filled.is_null())
    if not np.isnan(flags[~is_gap]).any():
        return spellings, [None if np.isnan(flag) else flag for flag in flags]
    # Single letters may well differ by their case alone.
    return spellings, [tidy(spelling) if len(spelling) > 1 else spelling for spelling in spellings]


def positive_class(graph: Graph) -> int:
    """The one of two that average precision is about: `1`, `true` or `yes`, and otherwise the rarer."""
    flags = flag_values(pa.array(list(map(str, graph.classes))))
    counts = np.bincount(graph.labels[graph.labelled], minlength=2)
    return int(counts.argmin() if np.isnan(flags).any() else flags.argmax())


def read_split(table: Table, column: str) -> tuple[np.ndarray, str]:
    """TRAIN, VAL, TEST or 0 for each row, and a line for the report."""
    values = pc.utf8_lower(without_gaps(as_text(cleaned(table[column]))))
    index = pc.index_in(values, pa.array(list(SPLIT_NAMES)))
    if len(bad := np.flatnonzero(mask(values.is_valid()) & mask(index.is_null()))):
        raise table.error(column, bad, "is not train, val, test or empty.")
    codes = np.array([*SPLIT_NAMES.values(), 0], np.int8)[index.fill_null(-1).to_numpy()]
    none, train, val, test = np.bincount(codes, minlength=4)
    return codes, f"split of {train:,} train, {val:,} val and {test:,} test nodes, {none:,} in none"
