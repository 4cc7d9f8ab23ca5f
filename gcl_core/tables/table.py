"""A user's table, which can say where any of its cells came from. Every input becomes such tables."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcl_core.errors import GclError
from gcl_core.graph.conventions import DateOrder, Decimal
from gcl_core.spaces import SPACE
from gcl_core.tables.advice import Interface, spelled
from gcl_core.tables.arrow import cleaned, flattened, from_values, is_text, mask, simplified
from gcl_core.tables.layout import tidy

MAX_LISTED_COLUMNS = 12
MAX_SHOWN_CHARACTERS = 60
# The names of the columns of some files.
type Headers = dict[Path, list[str]]


class CellError(GclError):
    """A cell does not fit its column's kind. Where the kind can be chosen, the caller adds how."""


class Part(NamedTuple):
    file: Path
    first_record: int = 0


@dataclass(frozen=True)
class Table:
    """Attributes:
    name: the file, as errors name it.
    typed: False for CSV, whose cells are all text.
    place: a record's number in the file, put into words.
    records: the record that each row came from, if rows were dropped.
    remarks: what was skipped, with counts.
    matrices: further columns of vectors, which stay NumPy or SciPy matrices.
    semicolons: whether those separate the cells, as they do where numbers have a decimal comma.
    decimal, dates: how the user says that numbers and dates are written.
    interface: where the user gives options; None where there are none.
    space: of its vectors, if gcl made them.
    parts: the files that it was read from.
    """

    name: str
    data: pa.Table
    typed: bool = True
    place: Callable[[int], str] = lambda record: f"row {record + 1}"
    records: np.ndarray | None = None
    remarks: list[str] = field(default_factory=list)
    matrices: dict[str, Any] = field(default_factory=dict)
    semicolons: bool = False
    decimal: Decimal | None = None
    dates: DateOrder | None = None
    interface: Interface | None = None
    space: str | None = None
    parts: list[Part] = field(default_factory=list)

    @classmethod
    def from_frame(cls, name: str, frame: Any) -> Table:
        """From pandas, where a named index counts as a column, or from any table that Arrow can take."""
        if not hasattr(frame, "iloc"):
            return cls(name, flattened(pa.table(frame)))
        levels = [level for level in frame.index.names if level and level not in frame.columns]
        frame = frame.reset_index(levels) if levels else frame
        arrays = []
        for column, values in frame.items():
            try:
                arrays.append(from_values(values))
            except pa.ArrowException, OverflowError, TypeError:
                raise GclError(f"Column {column!r} of {name} has a type that cannot be read: {values.dtype}.") from None
        return cls(name, flattened(pa.table(arrays, names=list(map(str, frame.columns)))), space=frame.attrs.get(SPACE))

    @cached_property
    def headers(self) -> dict[str, int]:
        """Each named column's position, by its tidy name."""
        positions: dict[str, int] = {}
        for position, name in enumerate(map(tidy, self.data.column_names)):
            # What spreadsheets and pandas leave behind: an empty column, or row numbers.
            if not name or name.startswith(("unnamed: ", "__index_level_")):
                self.remarks.append(f"ignored column {position + 1}, which has no name")
            elif positions.setdefault(name, position) != position:
                raise GclError(f"{self.name} has two columns called {name!r}. Rename one.")
        return positions

    @property
    def columns(self) -> list[str]:
        """As the user wrote them."""
        names = self.data.column_names
        return [*self.matrices, *(names[position].strip() for position in self.headers.values())]

    def __len__(self) -> int:
        return len(self.data)

    def __contains__(self, column: str | None) -> bool:
        return column is not None and (tidy(column) in self.headers or column in self.matrices)

    def __getitem__(self, column: str) -> pa.ChunkedArray:
        try:
            return simplified(self._stored(column))
        except pa.ArrowInvalid:
            raise CellError(f"{self.name}, column {column!r} holds bytes that are not UTF-8 text.") from None

    def require(self, column: str) -> None:
        if column not in self:
            listed = ", ".join(self.columns[:MAX_LISTED_COLUMNS])
            raise GclError(f"{self.name} has no column {column!r}. It has: {listed}.")

    def _stored(self, column: str) -> pa.ChunkedArray:
        self.require(column)
        return self.data.column(self.headers[tidy(column)])

    def is_categorical(self, column: str) -> bool:
        """Whether its type says so, as pandas' `category` does."""
        return pa.types.is_dictionary(self._stored(column).type)

    def read_as(self, decimal: Decimal | None, dates: DateOrder | None, interface: Interface) -> Table:
        return replace(self, decimal=decimal, dates=dates, interface=interface)

    def only(self, *columns: str) -> Table:
        return replace(self, data=self.data.select([self.headers[tidy(name)] for name in columns]), matrices={})

    def without(self, column: str) -> Table:
        return replace(self, data=self.data.remove_column(self.headers[tidy(column)]))

    def filter(self, keep: np.ndarray) -> Table:
        if keep.all():
            return self
        rows = np.flatnonzero(keep)
        records = rows if self.records is None else self.records[rows]
        matrices = {name: matrix[rows] for name, matrix in self.matrices.items()}
        return replace(self, data=self.data.filter(keep), records=records, matrices=matrices)

    def slice(self, rows: slice) -> Table:
        records = np.arange(rows.start, min(rows.stop, len(self))) if self.records is None else self.records[rows]
        matrices = {name: matrix[rows] for name, matrix in self.matrices.items()}
        return replace(self, data=self.data[rows], records=records, matrices=matrices)

    def without_blank_rows(self, key: str) -> Table:
        """Only rows whose `key` is empty need a look."""
        values = self[key]
        empty = pc.is_null(values, nan_is_null=True)
        if is_text(values):
            empty = pc.or_kleene(empty, pc.or_(pc.equal(values, ""), pc.ascii_is_space(values)))
        if not (suspect := mask(empty)).any():
            return self
        filled = np.any([mask(cleaned(column).is_valid()) for column in self.data.filter(suspect).columns], axis=0)
        if filled.any():
            raise self.error(key, np.flatnonzero(suspect)[filled], "is empty. Every row needs one.")
        self.remarks.append(f"skipped {suspect.sum()} blank rows")
        return self.filter(~suspect)

    def rows_per_part(self) -> list[int]:
        starts = np.array([part.first_record for part in self.parts])
        starts = starts if self.records is None else self.records.searchsorted(starts)
        return np.diff(starts, append=len(self)).tolist()

    def where(self, row: int) -> str:
        return self.place(int(row if self.records is None else self.records[row]))

    def error(self, column: str, rows: np.ndarray, problem: str, kind: type[GclError] = GclError) -> GclError:
        """Names the first of the bad cells, and counts the rest."""
        row = int(rows.min())
        value = None if column in self.matrices else self[column][row].as_py()
        cell = "the cell" if value in (None, "") else repr(value)[:MAX_SHOWN_CHARACTERS]
        more = f" ({len(rows):,} such cells)" if len(rows) > 1 else ""
        return kind(f"{self.name}, {self.where(row)}, column {column!r}{more}: {cell} {problem}")

    def option(self, **options: Any) -> str:
        return spelled(self.interface or "python", **options)
