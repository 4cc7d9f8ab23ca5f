"""What a node's edges of one type and direction say about it. docs/types-and-time.md lists the columns."""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from gcl_core.graph.feature_spec import EdgeFeatures
from gcl_core.graph.relation import Relation
from gcl_core.tables.encoding import TERM_KINDS

# As shares of the time that the edges span.
HALF_LIVES = (1 / 256, 1 / 64, 1 / 16, 1 / 4)
# A recent mean falls back on the overall one as if that were a row of this weight.
PRIOR_WEIGHT = 0.25
# Further numbers, such as those of a long vector, get only their mean.
MAX_DETAILED_NUMBERS = 16
# Few enough for the allocator to reuse the working arrays. Fresh memory costs more than the sums do.
RUN_ROWS = 2**21
ALL_ROWS = "all"


class Summary(NamedTuple):
    """Two blocks with a row per node: counts and ages, which are logarithms already, and statistics of the columns."""

    logarithms: np.ndarray
    statistics: np.ndarray


def half_lives_of(times: np.ndarray) -> list[float]:
    span = float(np.ptp(times)) if len(times) else 0.0
    return [share * (span or 1.0) for share in HALF_LIVES]


class _Totals:
    """Sums and extremes per node, by name, gathered over runs of rows."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.sums: dict[Hashable, np.ndarray] = defaultdict(lambda: np.zeros(count))
        self.least: dict[Hashable, np.ndarray] = defaultdict(lambda: np.full(count, np.inf, np.float32))
        self.greatest: dict[Hashable, np.ndarray] = defaultdict(lambda: np.full(count, -np.inf, np.float32))

    def add(self, name: Hashable, nodes: np.ndarray, values: np.ndarray | None = None) -> None:
        self.sums[name] += np.bincount(nodes, values, self.count)

    def bound(self, name: Hashable, nodes: np.ndarray, values: np.ndarray) -> None:
        np.minimum.at(self.least[name], nodes, values)
        np.maximum.at(self.greatest[name], nodes, values)

    def bounds(self, name: Hashable) -> list[np.ndarray]:
        """NaN for a node without rows."""
        return [np.where(np.isinf(bound), np.nan, bound) for bound in (self.least[name], self.greatest[name])]


class _Number:
    """One column of numbers. Its gaps are left out, so a column that has any counts its own rows."""

    def __init__(self, name: int, values: np.ndarray) -> None:
        self.name = name
        self.values = values
        self.has_gaps = bool(np.isnan(values).any())
        self.is_detailed = name < MAX_DETAILED_NUMBERS

    def gather(self, totals: _Totals, run: slice, nodes: np.ndarray, decays: list[np.ndarray]) -> None:
        values = self.values[run]
        if self.has_gaps:
            filled = ~np.isnan(values)
            nodes, values, decays = nodes[filled], values[filled], [decay[filled] for decay in decays]
            _gather_counts(totals, self.name, nodes, decays)
        precise = values.astype(np.float64)
        totals.add(("sum", self.name), nodes, precise)
        if self.is_detailed:
            totals.add(("squares", self.name), nodes, precise * precise)
            totals.bound(self.name, nodes, values)
            for index, decay in enumerate(decays):
                totals.add(("recent sum", self.name, index), nodes, precise * decay)

    def statistics(self, totals: _Totals, half_lives: int) -> list[np.ndarray]:
        """The mean, and if it `is_detailed` the deviation, least, greatest, sum and recent means."""
        counted = self.name if self.has_gaps else ALL_ROWS
        counts = totals.sums["count", counted]
        counts = np.where(counts > 0, counts, np.nan)
        total = totals.sums["sum", self.name]
        mean = total / counts
        if not self.is_detailed:
            return [mean]
        least, greatest = totals.bounds(self.name)
        variance = totals.sums["squares", self.name] / counts - mean**2
        # Equal values must give exactly 0, or their rounding errors would be standardised into a feature.
        deviation = np.where(least == greatest, 0, np.sqrt(variance.clip(min=0)))
        recent_means = [
            (totals.sums["recent sum", self.name, index] + PRIOR_WEIGHT * mean)
            / (totals.sums["recent count", counted, index] + PRIOR_WEIGHT)
            for index in range(half_lives)
        ]
        return [mean, deviation, least, greatest, total, *recent_means]


def _gather_counts(totals: _Totals, name: Hashable, nodes: np.ndarray, decays: list[np.ndarray]) -> None:
    totals.add(("count", name), nodes)
    for index, decay in enumerate(decays):
        totals.add(("recent count", name, index), nodes, decay)


def summarise(relation: Relation, rows: slice, now: float | np.ndarray, half_lives: list[float]) -> Summary:
    """For the nodes `rows`, of the rows whose source they are. `now` may differ by node, and no later row counts."""
    if isinstance(now, np.ndarray):
        relation = relation.filter_until(now[relation.source])
    totals = _Totals(rows.stop - rows.start)
    columns = [] if relation.weight is None else [relation.weight]
    columns += [] if relation.values is None else list(relation.values.T)
    numbers = [_Number(index, values) for index, values in enumerate(columns)]

    for start in range(0, len(relation), RUN_ROWS):
        run = slice(start, start + RUN_ROWS)
        nodes = relation.source[run] - np.intp(rows.start)
        decays = []
        if relation.time is not None:
            ages = (now[relation.source[run]] if isinstance(now, np.ndarray) else now) - relation.time[run]
            totals.bound("age", nodes, ages.astype(np.float32))
            decays = [np.exp2(ages / -half_life) for half_life in half_lives]
        _gather_counts(totals, ALL_ROWS, nodes, decays)
        for number in numbers:
            number.gather(totals, run, nodes, decays)

    counts = totals.sums["count", ALL_ROWS]
    sizes = [counts, counts - _count_repeats(relation, rows)]
    if relation.time is not None:
        sizes += [age / half_lives[0] for age in totals.bounds("age")]
        sizes += [totals.sums["recent count", ALL_ROWS, index] for index in range(len(half_lives))]
    statistics = [column for number in numbers for column in number.statistics(totals, len(half_lives))]
    if relation.terms is not None:
        statistics += list(_term_sums(relation, rows).T / counts.clip(min=1))
    logarithms = np.log1p(np.array(sizes, np.float32))
    return Summary(logarithms.T, np.array(statistics, np.float32).reshape(len(statistics), totals.count).T)


def summarised_columns(features: EdgeFeatures) -> list[str | None]:
    """The user's column behind each of one side's summaries, in the order of `summarise`. None for the counts."""
    half_lives = len(features.half_lives)
    names: list[str | None] = [None, None, *[features.time] * (2 + half_lives if features.time else 0)]
    numbers = [features.weight] if features.weight else []
    numbers += [c.name for c in features.columns if c.kind not in TERM_KINDS for _ in range(c.width)]
    for index, name in enumerate(numbers):
        names += [name] * (5 + half_lives if index < MAX_DETAILED_NUMBERS else 1)
    return names + [c.name for c in features.columns if c.kind in TERM_KINDS for _ in range(c.width)]


def _count_repeats(relation: Relation, rows: slice) -> np.ndarray:
    """Per node, its rows beyond the first with each neighbour."""
    arcs = np.left_shift(relation.source, 32, dtype=np.int64)
    arcs |= relation.target
    arcs.sort()
    is_repeat = arcs[1:] == arcs[:-1]
    repeats = arcs[1:][is_repeat] >> 32
    return np.bincount(repeats - rows.start, minlength=rows.stop - rows.start)


def _term_sums(relation: Relation, rows: slice) -> np.ndarray:
    assert relation.terms is not None
    terms = relation.terms.tocoo()
    places = relation.source[terms.row] - rows.start, terms.col
    return sp.coo_array((terms.data, places), shape=(rows.stop - rows.start, terms.shape[1])).toarray()
