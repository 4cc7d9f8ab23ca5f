"""Bringing columns of numbers to one scale, whatever their unit, their tails and their outliers."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from gcl_core.compute import spill
from gcl_core.compute.sparse import iterate_row_blocks, stack_row_blocks
from gcl_core.graph.column_spec import Scale, Scaler

# A column with more zeros than this is taken for counts, and keeps its zeros.
MOSTLY_ZERO = 0.8
STATISTICS_ROWS = 50_000
# The tail is heavy if the 95th percentile lies this many times as far from the median as the 10th does.
# A half-normal column has 2.4, an exponential one 3.9.
HEAVY_TAIL = 3.5
# Values this many interquartile ranges outside the quartiles have no say in the centre and the spread.
FENCE = 8
# In standard deviations.
LIMIT = 6.0
TILE_VALUES = 2**16


def apply_scaler(scaler: Scaler, x: Any) -> tuple[Any, np.ndarray]:
    """The scaled float32 matrix, and how many of each column's values were cut to the limit.

    A gap takes its column's centre: the mean, or 0 in a column of flags or counts.
    """
    if not sp.issparse(x):
        return _scaled(x, scaler.arrays)
    x, clipped = sp.csr_array(x), np.zeros(x.shape[1], int)
    # A zero becomes an entry in a column that is centred.
    most_entries = x.nnz + x.shape[0] * np.count_nonzero(scaler.arrays.centre)
    return stack_row_blocks(
        (_scale_sparse(scaler, block, clipped) for _, block in iterate_row_blocks(x)), most_entries
    ), clipped


def _scale_sparse(scaler: Scaler, x: sp.csr_array, clipped: np.ndarray) -> sp.csr_array:
    """Columns of terms stay as they are, so only the few others are made dense. Adds to `clipped`."""
    scale: Any = scaler.arrays
    x = sp.csr_array(x, dtype=np.result_type(x.dtype, np.float32))
    is_scaled = np.isfinite(scale.limit) | (scale.centre != 0) | (scale.spread != 1)
    values = np.where(is_scaled[x.indices] | np.isnan(x.data), 0, x.data).astype(np.float32)
    out = sp.csr_array((values, x.indices, x.indptr), shape=x.shape, copy=True)
    out.eliminate_zeros()
    if len(columns := np.flatnonzero(is_scaled)):
        few = Scale(*(part[columns] for part in scale))
        dense, cut = _scaled(x[:, columns].toarray(), few)
        clipped[columns] += cut
        scaled = sp.csr_array(dense)
        out = out + sp.csr_array((scaled.data, columns[scaled.indices], scaled.indptr), shape=x.shape)
    return out


def _scaled(x: np.ndarray, scale: Any) -> tuple[np.ndarray, np.ndarray]:
    bent = np.flatnonzero(scale.knee)
    out = spill.allocate_array(x.shape)
    clipped = np.zeros(x.shape[1], int)
    step = max(1, TILE_VALUES // max(1, x.shape[1]))
    for start in range(0, len(x), step):
        tile = x[start : start + step].astype(np.float64)
        if len(bent):
            tile[:, bent] = np.arcsinh(tile[:, bent] / scale.knee[bent])
        tile -= scale.centre
        tile /= scale.spread
        tile[np.isnan(tile)] = 0
        # An infinite value stays, to be refused by its place.
        if (beyond := np.abs(tile) > scale.limit).any():
            clipped += beyond.sum(0)
            tile = np.where(np.isinf(tile), tile, tile.clip(-scale.limit, scale.limit))
        out[start : start + step] = tile
    return out, clipped


def learn_scales(block: Any, robust: bool = True, order: np.ndarray | None = None) -> list[Scale]:
    """Per column. Flags and sparse matrices stay as they are. `robust` allows for outliers and heavy tails.

    A large block is sampled in the `order` of the nodes, so that the order of the rows changes nothing.
    """
    if sp.issparse(block):
        return [Scale()] * block.shape[1]
    step = max(1, -(-len(block) // STATISTICS_ROWS))
    sample = block[::step] if order is None or step == 1 else block[order[::step]]
    scales = []
    for index, values in enumerate(np.ascontiguousarray(sample.T)):
        # A sample can miss all of a column's few other values.
        is_dull = step > 1 and not np.nanmin(values, initial=np.inf) < np.nanmax(values, initial=-np.inf)
        values = block[:, index] if is_dull else values
        scales.append(_scale(np.sort(values[np.isfinite(values)]).astype(np.float64), robust))
    return scales


def _scale(values: np.ndarray, robust: bool) -> Scale:
    """`values` are sorted."""
    nonzero = values[values != 0]
    if (nonzero == 1).all():
        return Scale()
    knee = _knee(np.sort(np.abs(nonzero))) if robust else 0.0
    keeps_zeros = len(nonzero) < (1 - MOSTLY_ZERO) * len(values)
    values = nonzero if keeps_zeros else values
    typical = _within_fences(np.arcsinh(values / knee) if knee else values) if robust else values
    if keeps_zeros:
        return Scale(0.0, float(np.sqrt(np.mean(typical**2))), knee, LIMIT)
    spread = typical.std() if typical[0] < typical[-1] else abs(typical[0]) or 1.0
    return Scale(float(typical.mean()), float(spread), knee, LIMIT)


def _percentile(ordered: np.ndarray, percent: int) -> float:
    return float(ordered[(len(ordered) - 1) * percent // 100])


def _knee(sizes: np.ndarray) -> float:
    """Above it asinh is a logarithm, and below it a line, which serves zeros and negative values."""
    low, median, high = (_percentile(sizes, percent) for percent in (10, 50, 95))
    return _percentile(sizes, 5) if high - median > HEAVY_TAIL * (median - low) else 0.0


def _within_fences(ordered: np.ndarray) -> np.ndarray:
    low, high = _percentile(ordered, 25), _percentile(ordered, 75)
    if low == high and len(others := ordered[ordered != low]):
        low, high = min(low, _percentile(others, 25)), max(high, _percentile(others, 75))
    reach = FENCE * (high - low)
    return ordered[ordered.searchsorted(low - reach) : ordered.searchsorted(high + reach, "right")]
