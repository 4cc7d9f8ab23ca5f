"""The rows with the largest products with each query: exactly, or from inverted lists if that would take long."""

import math
from typing import Any

import faiss
import numpy as np

# Queries x rows x width. Below it, building an index takes longer than it saves.
EXACT_UP_TO = 10**12
TUNING_QUERIES = 1000
LISTS_PER_ROOT = 2
TRAINING_ROWS_PER_LIST = 40
TRAINING_ROUNDS = 8
GROWTH = 1.4
COMPARED_PER_LIST = 10
# The codes need so many rows to learn from.
MIN_INDEXED_ROWS = 1000


class Index:
    """It needs no PyTorch, whose import would take longer than most searches.

    Args:
        rows: a float32 matrix.
        queries: all that will be asked. A sample of them tunes the index.
        k: how many rows each gets, at most.
        recall: the share of the true ones that an approximate index must find for that sample. If it cannot, the
            search is exact.
    """

    def __init__(self, rows: np.ndarray, queries: np.ndarray, k: int, recall: float) -> None:
        self.rows = np.ascontiguousarray(rows)
        self.k = min(k, len(rows))
        self.inverted_lists: Any = None
        is_large = len(queries) > 2 * TUNING_QUERIES and len(rows) >= MIN_INDEXED_ROWS
        if is_large and len(queries) * rows.size > EXACT_UP_TO:
            self._build(_sample(queries, TUNING_QUERIES), recall)

    def search(self, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The products and the rows' numbers, largest first."""
        if self.inverted_lists is None:
            return self._exact(queries)
        products, found = self.inverted_lists.search(queries, self.k)
        if len(short := np.flatnonzero(found[:, -1] < 0)):
            products[short], found[short] = self._exact(queries[short])
        return products, found

    def _exact(self, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return faiss.knn(queries, self.rows, self.k, faiss.METRIC_INNER_PRODUCT)

    def _build(self, sample: np.ndarray, recall: float) -> None:
        """The lists hold four bits for each pair of numbers. The best by those are then compared exactly."""
        count, width = self.rows.shape
        lists = min(LISTS_PER_ROOT * math.isqrt(count), count // TRAINING_ROWS_PER_LIST)
        codes = width if width % 2 else width // 2
        index: Any = faiss.index_factory(width, f"IVF{lists},PQ{codes}x4fs,RFlat", faiss.METRIC_INNER_PRODUCT)
        coarse: Any = faiss.extract_index_ivf(index)
        coarse.cp.niter = TRAINING_ROUNDS
        index.train(_sample(self.rows, TRAINING_ROWS_PER_LIST * lists))
        index.add(self.rows)
        # By the products, since rows that tie are as good as each other.
        least = self._exact(sample)[0][:, -1:] - 1e-6
        while (index.search(sample, self.k)[0] >= least).mean() < recall:
            if coarse.nprobe >= lists:
                return
            coarse.nprobe = math.ceil(GROWTH * coarse.nprobe)
            index.k_factor = 1 + coarse.nprobe * COMPARED_PER_LIST / self.k
        self.inverted_lists = index


def _sample(rows: np.ndarray, count: int) -> np.ndarray:
    return rows[np.random.default_rng(0).permutation(len(rows))[:count]]
