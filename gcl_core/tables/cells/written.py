"""Cells that are written as text, and the habits that they are written in."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcl_core.errors import GclError
from gcl_core.tables.arrow import cleaned, distinct, mask
from gcl_core.tables.table import CellError, Table

MYSQL_GAPS = ["\\n", "0000-00-00", "0000-00-00 00:00:00"]
GAPS = pa.array(["na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>", "?", *MYSQL_GAPS])


def without_gaps(values: Any) -> Any:
    values = cleaned(values)
    return pc.if_else(pc.is_in(pc.utf8_lower(values), GAPS), None, values)


@dataclass(frozen=True)
class Written:
    """A column of text. Patterns are slow, so they run on its distinct `values`; `codes` is −1 for a gap."""

    table: Table
    column: str
    values: pa.Array
    codes: np.ndarray

    @classmethod
    def of(cls, table: Table, column: str) -> Written:
        values, codes = distinct(table[column])
        values = without_gaps(values)
        filled = mask(values.is_valid())
        renumbered = np.r_[np.where(filled, filled.cumsum() - 1, -1), -1]
        return cls(table, column, values.drop_null(), renumbered[codes])

    def share(self, chosen: np.ndarray) -> float:
        """Of the filled cells, that hold one of the chosen values."""
        filled = self.codes[self.codes >= 0]
        return float(chosen[filled].mean()) if len(self.values) else 0.0

    def refuse(self, bad: np.ndarray, problem: str, kind: type[GclError] = CellError) -> None:
        if bad.any():
            raise self.table.error(self.column, np.flatnonzero(np.r_[bad, False][self.codes]), problem, kind)

    def refuse_as_ambiguous(self, unclear: np.ndarray, readings: str, plain: str, option: str, *choices: str) -> None:
        remedy = f"Write it as in {plain}."
        if self.table.interface:
            remedy = f"Say which, with {' or '.join(self.table.option(**{option: choice}) for choice in choices)}."
        self.refuse(unclear, f"is ambiguous: {readings}. {remedy}", GclError)

    def per_cell(self, per_value: np.ndarray) -> np.ndarray:
        """NaN in the gaps."""
        return np.r_[per_value, np.nan][self.codes]
