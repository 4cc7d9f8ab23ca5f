"""What the reader tells the user: how each column was read, and what was not used or not known."""

import warnings
from collections import defaultdict
from dataclasses import dataclass, field

from gcl_core.errors import GclError, GclWarning
from gcl_core.graph.conventions import Report

# A line that starts with one of these is also a warning in Python, where no report is printed.
UNUSED = "not used"
UNSEEN = "new to the model"
NEARLY_ALL = 0.9
ENOUGH_CELLS = 20


def remarks_in(report: Report) -> list[str]:
    """What was not used or not known. Columns of which the same is said share a line."""
    found = defaultdict(list)
    for table, lines in report.items():
        for column, line in lines.items():
            if line.startswith((UNUSED, UNSEEN)):
                found[table, line].append(column)
    return [f"{table}, {', '.join(columns)}: {line}" for (table, line), columns in found.items()]


def warn_of(report: Report) -> None:
    for remark in remarks_in(report):
        warnings.warn(remark, GclWarning, stacklevel=3)


@dataclass
class _Count:
    strict: bool
    filled: int = 0
    unseen: int = 0
    example: str = ""


@dataclass
class Tally:
    """Counts, over the batches of one table, the cells that a model has nothing for: by column and cause."""

    counts: dict[tuple[str, str], _Count] = field(default_factory=dict)

    def add(self, column: str, filled: int, unseen: int, example: str, strict: bool, cause: str = "values") -> None:
        """`strict` if the model should know most of the column's values."""
        count = self.counts.setdefault((column, cause), _Count(strict))
        count.filled += filled
        if unseen and not count.unseen:
            count.example = example
        count.unseen += unseen

    def lines(self, table: str) -> dict[str, str]:
        """For the report. A column that is nearly all unseen is more likely another column, or in another unit."""
        found = defaultdict(list)
        for (column, _), count in self.counts.items():
            said = f"{count.unseen:,} of {count.filled:,} values, {count.example}"
            if count.strict and count.filled >= ENOUGH_CELLS and count.unseen >= NEARLY_ALL * count.filled:
                raise GclError(
                    f"{table}, column {column!r} is nearly all {UNSEEN}: {said}. "
                    "Check that it holds what it did in training, or train again."
                )
            if count.unseen:
                found[column].append(said)
        return {column: f"{UNSEEN}: {'; '.join(counts)}" for column, counts in found.items()}
