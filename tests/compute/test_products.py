import numpy as np
import pytest
import scipy.sparse as sp
import torch

from gcl_core.compute import linalg
from gcl_core.compute.csr import CsrMatrix, to_torch_csr
from gcl_core.compute.devices import CPU
from gcl_core.compute.linalg import compute_precise_components
from gcl_core.compute.matmul import compute_gram, enable_onednn_matmul, matmul, transpose_contiguous
from gcl_core.compute.runtime import Runtime
from gcl_core.compute.sparse import to_compact_csr
from gcl_core.ops.propagator import SparsePropagator


def test_blocks_shrink_after_a_device_runs_out_of_memory():
    def work(runtime, fits=2**24):
        if runtime.block_bytes > fits:
            raise torch.OutOfMemoryError
        return runtime.block_bytes

    assert Runtime(block_bytes=2**28).run(work) == 2**24
    with pytest.raises(torch.OutOfMemoryError):
        Runtime().run(lambda runtime: work(runtime, 0))


@pytest.mark.parametrize("seed", range(5))
def test_fast_products_keep_float32_precision(seed):
    rng = np.random.default_rng(seed)
    left, right = (rng.standard_normal(shape, np.float32) for shape in ((70, 300), (300, 90)))
    left[rng.random(left.shape) < 0.9] = left[::7] = 0
    for operand in (torch.from_numpy(left), to_torch_csr(sp.csr_array(left), CPU)):
        with enable_onednn_matmul():
            found = matmul(operand, torch.from_numpy(right))
        np.testing.assert_allclose(found, left.astype(float) @ right, atol=2e-5)


@pytest.mark.parametrize("shape", [(1, 1), (0, 3), (1000, 333), (3, 70, 2048)])
def test_transposed_in_tiles_is_the_transpose(shape):
    x = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    copy = transpose_contiguous(x)
    assert copy.is_contiguous()
    assert torch.equal(copy, x.mT)


@pytest.mark.parametrize("count", [0, 50, 1500])
def test_some_rows_of_a_product(count):
    rng = np.random.default_rng(count)
    matrix, dense = sp.random_array((2000, 300), density=0.005, rng=rng), torch.randn(300, 7)
    rows = rng.integers(2000, size=count)
    found = SparsePropagator(CsrMatrix.from_scipy(to_compact_csr(matrix), Runtime()), Runtime()).propagate_to_rows(
        dense, rows
    )
    np.testing.assert_allclose(found, (matrix @ dense.numpy())[rows], atol=1e-5)


@pytest.mark.parametrize("width", [1, 256, 257, 700])
def test_the_gram_matrix_from_half_its_blocks_is_whole(width):
    x = torch.randn(50, width, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(compute_gram(x), x.T @ x, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("dim", "data_rank"), [(30, 30), (300, 300), (300, 12)])
def test_precise_components_keep_as_much_variance_as_the_exact_ones(dim, data_rank, monkeypatch):
    monkeypatch.setattr(linalg, "MIN_DIM_FOR_SUBSPACE_ITERATION", 100)
    monkeypatch.setattr(linalg, "SUBSPACE_RANK", 16)
    monkeypatch.setattr(linalg, "SUBSPACE_OVERSAMPLING", 8)
    generator, rank = torch.Generator().manual_seed(0), 20
    directions = torch.randn(data_rank, dim, generator=generator) / torch.arange(1, data_rank + 1)[:, None] ** 0.5
    x = torch.randn(1000, data_rank, generator=generator) @ directions
    components = compute_precise_components(x, rank)
    torch.testing.assert_close(components.T @ components, torch.eye(min(rank, data_rank)), atol=1e-4, rtol=0)
    torch.testing.assert_close(compute_precise_components(x, 5), components[:, :5])
    exact_variance = torch.linalg.svdvals(x.double())[:rank].square().sum()
    assert (x @ components).square().sum() > 0.98 * exact_variance
