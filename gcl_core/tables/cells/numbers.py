"""A column as one number per row, however it is stored or written."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcl_core.graph.column_spec import Form, Notation
from gcl_core.tables.arrow import by_chunks, is_text, positions
from gcl_core.tables.cells import times
from gcl_core.tables.cells.amounts import amounts, could_have_thousands_points
from gcl_core.tables.cells.written import Written, without_gaps
from gcl_core.tables.table import CellError, Table

FALSE = ["0", "0.0", "false", "f", "no", "n", "off", "falsch", "nein", "faux", "non", "falso"]
TRUE = ["1", "1.0", "true", "t", "yes", "y", "on", "wahr", "ja", "vrai", "oui", "verdadero"]
FLOAT32_MAX = float(np.finfo(np.float32).max)


class Numbers(NamedTuple):
    """Gaps are NaN. Dates and durations are in milliseconds."""

    values: np.ndarray
    form: Form = "number"
    notation: Notation = Notation()


def flag_values(words: pa.Array) -> np.ndarray:
    """0 or 1 for each word that is a flag, and NaN for any other."""
    found = positions(pc.utf8_lower(words), pa.array(FALSE + TRUE))
    return np.where(found < 0, np.nan, found >= len(FALSE))


def plain_numbers(values: pa.ChunkedArray) -> np.ndarray | None:
    """The quick way, which most columns take."""
    try:
        values[: times.FIRST_LOOK_CELLS].cast(pa.float64(), safe=False)
        kind = pa.float32() if values.type == pa.float32() else pa.float64()
        return by_chunks(lambda chunk: chunk.cast(kind, safe=False).to_numpy(zero_copy_only=False), values)
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        return None


def read_numbers(table: Table, column: str, learnt: Notation = Notation()) -> Numbers:  # noqa: B008  (it is frozen)
    """`learnt` settles what these cells leave open."""
    values = table[column]
    if pa.types.is_temporal(values.type) and not pa.types.is_interval(values.type):
        return Numbers(times.typed_milliseconds(values), "date" if times.is_date(values) else "duration")
    if is_text(values):
        numbers = _from_text(table, column, learnt)
    elif (plain := plain_numbers(values)) is not None:
        numbers = Numbers(plain, "flag" if pa.types.is_boolean(values.type) else "number")
    else:
        raise CellError(f"{table.name}, column {column!r} holds {values.type}, which is not a number.")
    check_finite(table, column, numbers.values)
    return numbers


def _from_text(table: Table, column: str, learnt: Notation) -> Numbers:
    values = table[column]
    if (numbers := _quickly(table, values, learnt) or _quickly(table, without_gaps(values), learnt)) is not None:
        return numbers
    cells = Written.of(table, column)
    if not np.isnan(flags := flag_values(cells.values)).any():
        return Numbers(cells.per_cell(flags), "flag")
    if cells.share(times.look_like_dates(cells.values)) >= 0.5:
        moments, notation = times.dates(cells, learnt)
        return Numbers(cells.per_cell(moments), "date", notation)
    if cells.share(times.look_like_durations(cells.values)) >= 0.5:
        return Numbers(cells.per_cell(times.durations(cells)), "duration")
    numbers_by_value, notation = amounts(cells, learnt)
    return Numbers(cells.per_cell(numbers_by_value), "number", notation)


def _quickly(table: Table, values: pa.ChunkedArray, learnt: Notation) -> Numbers | None:
    """What Arrow parses by itself, unless a point might not be the decimal mark."""
    if (plain := plain_numbers(values)) is None:
        moments = times.iso_milliseconds(values)
        return None if moments is None else Numbers(moments, "date")
    commas_expected = "comma" in (table.decimal, learnt.decimal) or (table.semicolons and not table.decimal)
    if not commas_expected or not len(unclear := could_have_thousands_points(values)):
        return Numbers(plain)
    if unclear.all() or (unclear.any() and learnt.decimal == "comma"):
        return None
    return Numbers(plain, notation=Notation(decimal="point"))


def check_finite(table: Table, column: str, values: np.ndarray) -> None:
    if max(np.fmax.reduce(values, None, initial=0), -np.fmin.reduce(values, None, initial=0)) > FLOAT32_MAX:
        huge = (np.abs(values) > FLOAT32_MAX).reshape(len(values), -1).any(1)
        raise table.error(column, np.flatnonzero(huge), "is infinite or too large.")


def read_moments(table: Table, column: str, learnt: Notation = Notation()) -> Numbers:  # noqa: B008
    """As `read_numbers`, but 20240131 and counts since 1970 are dates too."""
    numbers = read_numbers(table, column, learnt)
    moments = times.dates_in_numbers(numbers.values) if numbers.form == "number" else None
    return numbers if moments is None else Numbers(moments, "date")
