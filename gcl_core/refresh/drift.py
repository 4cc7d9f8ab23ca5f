"""How far each column's values have moved from the earlier graph's: from 0, not at all, to 1, no overlap."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from gcl_core.graph.column_spec import Column
from gcl_core.graph.graph import Graph
from gcl_core.tables.encoding import TERM_KINDS

SAMPLED_ROWS = 20_000
# Of a long vector.
COMPARED_NUMBERS = 16
MIN_ROWS = 20


class Drift(NamedTuple):
    """Of all rows, and of the new ones alone; None if those are too few to tell."""

    column: str
    all_rows: float | None
    new_rows: float | None


def measure_drift(before: Graph, now: Graph, places: np.ndarray, new_rows: dict[str, np.ndarray]) -> list[Drift]:
    """`places` is as for `count_nodes`, and `new_rows` as `count_edges` gives them. Dates move on by themselves."""
    spec = before.spec
    drifts: list[Drift] = []
    assert spec is not None
    is_new = np.ones(now.num_nodes, bool)
    is_new[places[places >= 0]] = False
    for node_type, features in spec.nodes.items():
        rows = now.get_type_rows(node_type)
        samples = _samples(before.x, before.get_type_rows(node_type), now.x, rows, is_new[rows])
        prefix = f"{node_type}." if spec.flags else ""
        drifts += _drifts(prefix, features.columns, spec.get_type_columns(node_type).start, samples)
    for name, relation in now.relations.items():
        edge_type, old = spec.edges[name], before.relations[name]
        groups = {
            "weight": [Column(name=edge_type.weight, kind="number")] if edge_type.weight else [],
            "values": [column for column in edge_type.columns if column.kind not in TERM_KINDS],
            "terms": [column for column in edge_type.columns if column.kind in TERM_KINDS],
        }
        is_new = new_rows[name]
        if relation.time is not None and old.time is not None:
            is_new = is_new | (relation.time > old.time.max(initial=-np.inf))
        for part, columns in groups.items():
            if columns:
                samples = _samples(
                    getattr(old, part), slice(0, len(old)), getattr(relation, part), slice(0, len(relation)), is_new
                )
                drifts += _drifts(f"{name}.", columns, 0, samples)
    return drifts


def _samples(before: Any, old_rows: slice, now: Any, rows: slice, is_new: np.ndarray) -> list[Any]:
    """Of the earlier rows, of today's, and of today's new ones. Each is in a random order."""
    rng = np.random.default_rng(0)

    def sample(matrix: Any, start: int, among: int | np.ndarray) -> Any:
        count = among if isinstance(among, int) else len(among)
        chosen = matrix[start + rng.choice(among, min(count, SAMPLED_ROWS), replace=False)]
        return chosen if chosen.ndim == 2 else chosen[:, None]

    return [
        sample(before, old_rows.start, old_rows.stop - old_rows.start),
        sample(now, rows.start, rows.stop - rows.start),
        sample(now, rows.start, np.flatnonzero(is_new)),
    ]


def _drifts(prefix: str, columns: list[Column], start: int, samples: list[Any]) -> Iterator[Drift]:
    for column in columns:
        own = slice(start, start := start + column.width)
        if column.kind not in ("date", "sentences"):
            before, *later = (sample[:, own] for sample in samples)
            distance = _total_variation if column.kind in TERM_KINDS else _kolmogorov_smirnov
            yield Drift(prefix + column.name, *(_beyond_chance(distance, before, rows) for rows in later))


def _beyond_chance(distance: Any, before: Any, later: Any) -> float | None:
    """A few rows always differ from many. As many of the earlier rows, drawn again, show by how much."""
    count = later.shape[0]
    if min(count, before.shape[0]) < MIN_ROWS:
        return None
    by_chance = distance(before, before[np.random.default_rng(0).integers(before.shape[0], size=count)])
    return max(0.0, distance(before, later) - by_chance) / max(1 - by_chance, 1e-9)


def _total_variation(first: Any, second: Any) -> float:
    """Between the terms' shares. Rows that have no known term count as a term of their own."""

    def shares(block: Any) -> np.ndarray:
        has = sp.csr_array(block > 0, dtype=np.float32)
        terms = has.sum(axis=1)
        return np.r_[(1 / terms.clip(min=1)) @ has, np.count_nonzero(terms == 0)] / len(terms)

    return float(np.abs(shares(first) - shares(second)).sum() / 2)


def _kolmogorov_smirnov(first: Any, second: Any) -> float:
    """The largest gap between the cumulative distributions of any of the numbers. A gap in the data is a value."""
    blocks = (block[:, :COMPARED_NUMBERS] for block in (first, second))
    first, second = (np.sort(np.nan_to_num(b.toarray() if sp.issparse(b) else b, nan=-np.inf).T) for b in blocks)
    largest = 0.0
    for one, other in zip(first, second, strict=True):
        values = np.r_[one, other]
        gaps = one.searchsorted(values, "right") / len(one) - other.searchsorted(values, "right") / len(other)
        largest = max(largest, float(np.abs(gaps).max()))
    return largest
