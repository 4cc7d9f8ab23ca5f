"""An edge table's rows as a relation, in three steps: its times, its ends, and then its other columns."""

from dataclasses import dataclass, field, replace

import numpy as np
import scipy.sparse as sp

from gcl_core.errors import GclError
from gcl_core.graph.column_spec import Column
from gcl_core.graph.feature_spec import EdgeFeatures
from gcl_core.graph.relation import Relation
from gcl_core.tables.cells.numbers import read_numbers
from gcl_core.tables.encoding import TERM_KINDS, encode_column
from gcl_core.tables.features import learn_columns, require_columns, unknown_columns
from gcl_core.tables.notes import UNUSED, Tally
from gcl_core.tables.opening import Opened
from gcl_core.tables.schema import EdgeEntry
from gcl_core.tables.table import Table
from gcl_core.tables.timing import Times, find_times, named_times, read_cutoff

# Each term that is kept becomes a dense column for every node.
EDGE_TERMS = {"category": 32, "tags": 64, "text": 64}


@dataclass(frozen=True)
class EdgeTable:
    """`trained` is what a model knows of this type of edge, and `lines` is the table's part of the report."""

    table: Table
    entry: EdgeEntry
    weight: str | None
    times: Times | None
    trained: EdgeFeatures | None = None
    lines: dict[str, str] = field(default_factory=dict)

    @classmethod
    def for_training(cls, opened: Opened[EdgeEntry]) -> EdgeTable:
        lines: dict[str, str] = {}
        return cls(opened.table, opened.entry, _weight_column(opened), find_times(opened, lines), lines=lines)

    @classmethod
    def for_model(cls, opened: Opened[EdgeEntry], trained: EdgeFeatures | None, timed: bool) -> EdgeTable:
        """Without `trained`, the model had edges with at most a weight. Their times then matter only if `timed`."""
        table, entry = opened.table, opened.entry
        if trained is None:
            return cls(table, entry, _weight_column(opened), find_times(opened, {}) if timed else None)
        weight = trained.weight and (trained.weight if entry.weight == "weight" else entry.weight)
        times = named_times(table, entry.time or trained.time, trained.dated) if trained.time else None
        if times and len(table) and times.dated != trained.dated:
            had = "dates" if trained.dated else "plain numbers"
            raise GclError(f"{table.name}, column {times.column!r}: the model was trained on {had} as times.")
        return cls(table, entry, weight, times, trained)

    @property
    def roles(self) -> list[str]:
        named = self.entry.source, self.entry.target, self.weight, self.times and self.times.column
        return [name for name in named if name]

    def until(self, cutoff: str) -> tuple[EdgeTable, float]:
        """Without the later rows, of which nothing else has been read."""
        assert self.times is not None
        time = read_cutoff(cutoff, self.times, self.table)
        keep = self.times.values <= time
        if len(keep) and not keep.any():
            first = self.times.shown(self.times.values.min())
            raise GclError(f"All of {self.table.name} is later than the cut-off {cutoff}. It starts at {first}.")
        self.lines["(cut-off)"] = f"{np.count_nonzero(~keep):,} rows after {self.times.shown(time)} left out"
        times = replace(self.times, values=self.times.values[keep])
        return replace(self, table=self.table.filter(keep), times=times), time

    def relation(self, source: np.ndarray, target: np.ndarray) -> Relation:
        """With the weights and times, but not yet the other columns."""
        weights = None
        if self.weight:
            weights = read_numbers(self.table, self.weight).values.astype(np.float32)
            if len(bad := np.flatnonzero(~(weights >= 0))):
                remedy = f"To have it as a feature only, give {self.table.option(kinds={self.weight: 'number'})}."
                raise self.table.error(self.weight, bad, f"is not a weight, which is a number from 0 upwards. {remedy}")
            self.lines[self.weight] = "edge weights"
        if self.times and len(self.table):
            first, last = (self.times.shown(bound(self.times.values)) for bound in (np.min, np.max))
            self.lines[self.times.column] = f"the edges' times, from {first} to {last}"
        return Relation(source, target, weights, self.times.values if self.times else None)

    def learn_columns(self, relation: Relation, last_time: float | None) -> tuple[EdgeFeatures, Relation]:
        """Only from the rows up to `last_time`: the end of the history or the cut-off, if there is either."""
        past, known_by = self.table, None
        if last_time is not None and self.times:
            early = self.times.values <= last_time
            past = past.filter(early)
            known_by = self.times.values[early] if self.times.dated else None
        learnt = list(learn_columns(past, self.roles, self.entry.kinds, self.lines, EDGE_TERMS, known_by))
        useful = [column for column in learnt if column.column.terms != [""] and not column.is_constant]
        for column, _, _ in learnt:
            self.lines[column.name] = f"{UNUSED}, since it does not tell edges apart"
        for column, _, reading in useful:
            self.lines[column.name] = f"{reading}; summarised per node"
        columns = [column.column for column in useful]
        if past is self.table:
            blocks = [column.block for column in useful]
        else:
            blocks = [encode_column(self.table, column, Tally()) for column in columns]
        features = EdgeFeatures(
            source_type=self.entry.source_type,
            target_type=self.entry.target_type,
            source=self.entry.source,
            target=self.entry.target,
            directed=bool(self.entry.directed),
            repeats=self.entry.repeats,
            weight=self.weight,
            time=self.times.column if self.times else None,
            dated=bool(self.times and self.times.dated),
            columns=columns,
            unused=[name for name in past.columns if name not in {column.name for column in columns}],
        )
        return features, _with_blocks(relation, columns, blocks)

    def encode_columns(self, relation: Relation) -> Relation:
        trained = self.trained or EdgeFeatures()
        require_columns(self.table, trained.columns)
        tally = Tally()
        blocks = [encode_column(self.table, column, tally) for column in trained.columns]
        known = [*self.roles, *trained.unused, *(column.name for column in trained.columns)]
        self.lines.update(unknown_columns(self.table, known) | tally.lines(self.table.name))
        return _with_blocks(relation, trained.columns, blocks)


def _weight_column(opened: Opened[EdgeEntry]) -> str | None:
    """One that is given a kind is a feature, or is ignored."""
    name = opened.role("weight")
    return None if name and name.casefold() in map(str.casefold, opened.entry.kinds) else name


def _with_blocks(relation: Relation, columns: list[Column], blocks: list) -> Relation:
    terms = [block for column, block in zip(columns, blocks, strict=True) if column.kind in TERM_KINDS]
    numbers = [block for column, block in zip(columns, blocks, strict=True) if column.kind not in TERM_KINDS]
    # Each number's column is contiguous, as the summaries read it.
    dense = [block.toarray().T if sp.issparse(block) else block.T for block in numbers]
    return replace(
        relation,
        values=np.concatenate(dense, dtype=np.float32).T if dense else None,
        terms=sp.hstack(terms, format="csr") if terms else None,
    )
