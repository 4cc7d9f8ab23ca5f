"""PyTorch's CSR operations against SciPy's."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from gcl_core.compute.cache import ArrayCache
from gcl_core.compute.csr import CsrMatrix, lookup_entries, to_dense, to_torch_csr, transpose_csr
from gcl_core.compute.devices import CPU
from gcl_core.compute.runtime import Runtime
from gcl_core.compute.sorting import cumsum_by_group

EVERY_SEED = pytest.mark.parametrize("seed", range(8))


def make_matrix(rng, shape):
    """Some rows are empty, and at the lowest density all are."""
    return sp.random_array(shape, density=rng.choice([0, 0.05, 0.5]), format="csr", dtype=np.float32, rng=rng)


@EVERY_SEED
def test_a_matrix_in_blocks_equals_scipys(seed):
    rng, runtime = np.random.default_rng(seed), Runtime()
    expected = make_matrix(rng, rng.integers(1, 40, 2))
    matrix = replace(CsrMatrix.from_scipy(expected, runtime), chunk_entries=int(rng.integers(1, 50)))
    rows = rng.integers(expected.shape[0], size=30)

    def densify(matrix):
        return torch.cat([to_dense(block) for _, block in matrix.iterate_blocks()])

    np.testing.assert_array_equal(densify(matrix), expected.toarray())
    np.testing.assert_array_equal(to_dense(matrix.gather_rows(rows)), expected[rows].toarray())
    np.testing.assert_array_equal(densify(matrix.select_rows(rows, runtime)), expected[rows].toarray())
    np.testing.assert_allclose(matrix.row_sums, expected.sum(axis=1), rtol=1e-5)
    doubled = matrix.map_values(lambda _, block: 2 * block.values(), runtime)
    np.testing.assert_array_equal(densify(doubled), 2 * expected.toarray())


@EVERY_SEED
def test_entries_are_looked_up_and_transposed(seed):
    rng = np.random.default_rng(seed)
    matrix, pattern = make_matrix(rng, (20, 30)), make_matrix(rng, (20, 30))
    actual = lookup_entries(to_torch_csr(matrix, CPU), to_torch_csr(pattern, CPU))
    np.testing.assert_array_equal(actual, matrix.toarray()[pattern.tocoo().coords])
    np.testing.assert_array_equal(to_dense(transpose_csr(to_torch_csr(matrix, CPU))), matrix.toarray().T)


@EVERY_SEED
def test_cumulative_sums_restart_in_each_group(seed):
    groups, values = np.random.default_rng(seed).integers(6, size=(2, 50))
    expected = [values[: index + 1][groups[: index + 1] == group].sum() for index, group in enumerate(groups)]
    assert cumsum_by_group(torch.from_numpy(groups), torch.from_numpy(values)).tolist() == expected


def test_a_cache_entry_is_freed_with_its_source():
    cache, source = ArrayCache(), np.zeros(3)
    value = weakref.ref(cache.get_or_create(source, "copy", lambda: torch.zeros(3)))
    assert cache.get(source, "copy") is value() is not None
    assert cache.get(source.copy(), "copy") is None
    del source
    gc.collect()
    assert value() is None
