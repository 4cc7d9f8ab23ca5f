"""Principal components, exact for small matrices and randomized for large ones, and other dense linear algebra."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from gcl_core.compute.matmul import compute_gram

SAMPLE_ROWS = 8192
# A component with less than this fraction of the strongest one's variance is rounding error.
NEGLIGIBLE_VARIANCE = 1e-12
# The same threshold where xᵀx is summed in float32.
FLOAT32_VARIANCE = 1e-6
# From this dimension, subspace iteration finds the leading components faster than a whole eigendecomposition.
MIN_DIM_FOR_SUBSPACE_ITERATION = 1280
SUBSPACE_RANK = 512
SUBSPACE_OVERSAMPLING = 128
SUBSPACE_ITERATIONS = 3


def sample_indices(population: int, sample_size: int) -> np.ndarray:
    """Return at most `sample_size` distinct indices below `population`, sorted and the same on every call."""
    return np.arange(population) if population <= sample_size else _draw_sample(population, sample_size).copy()


@lru_cache(maxsize=16)
def _draw_sample(population: int, sample_size: int) -> np.ndarray:
    order = torch.randperm(population, generator=torch.Generator().manual_seed(0))
    return np.sort(order[:sample_size].numpy())


def compute_principal_components(x: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """Return the leading eigenvectors (... x d x r) and eigenvalues (... x r) of xᵀx, for `x` of shape ... x n x d.

    They span the rows of `x` when min(n, d) ≤ rank. A component without variance may be returned as zeros.
    """
    row_count, dim = x.shape[-2:]
    if row_count > SAMPLE_ROWS:
        components, variances = compute_principal_components(x[..., sample_indices(row_count, SAMPLE_ROWS), :], rank)
        return components, variances * (row_count / SAMPLE_ROWS)
    if dim <= min(rank, row_count):
        x = x.double()
        variances, components = _decompose_symmetric(x.mT @ x)
        return _fix_signs(components), variances.clamp(min=0).float()
    if row_count > rank:
        # One round of subspace iteration from a random start (Halko, Martinsson and Tropp, 2011).
        sketch = torch.randn(rank, row_count, generator=torch.Generator().manual_seed(0)).to(x.device)
        right, _ = _orthonormalize_rows(sketch @ x)  # r x d
        left, _ = _orthonormalize_rows((x @ right.mT.contiguous()).mT)  # r x n
        x = left @ x
    components, variances = _orthonormalize_rows(x)
    return _fix_signs(components.mT), variances


def compute_precise_components(x: Tensor, rank: int) -> Tensor:
    """Return up to `rank` leading eigenvectors of xᵀx whose eigenvalues exceed rounding error, strongest first.

    It is slower than `compute_principal_components`, but accurate down to the weakest of them. The result for a lower
    `rank` is a prefix of that for a higher one.
    """
    gram = compute_gram(x)
    if len(gram) < MIN_DIM_FOR_SUBSPACE_ITERATION:
        variances, components = _decompose_symmetric(gram)
    else:
        variances, components = _iterate_subspace(gram)
        if rank > len(variances):
            complement = torch.linalg.qr(components, mode="complete").Q[:, len(variances) :]
            other_variances, rotation = _decompose_symmetric(complement.T @ gram @ complement)
            variances = torch.cat([variances, other_variances])
            components = torch.cat([components, complement @ rotation], 1)
    is_significant = variances > FLOAT32_VARIANCE * variances[0]
    return _fix_signs(components[:, is_significant][:, :rank])


def _decompose_symmetric(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Return the eigenvalues in descending order, and the eigenvectors."""
    values, vectors = torch.linalg.eigh(matrix.double())
    return values.flip(-1), vectors.flip(-1).float()


def _iterate_subspace(gram: Tensor) -> tuple[Tensor, Tensor]:
    """Return the SUBSPACE_RANK leading eigenvalues and eigenvectors, by subspace iteration from a fixed start."""
    generator = torch.Generator().manual_seed(0)
    basis = torch.randn(len(gram), SUBSPACE_RANK + SUBSPACE_OVERSAMPLING, generator=generator).to(gram.device)
    for _ in range(SUBSPACE_ITERATIONS):
        basis = torch.linalg.qr(gram @ basis).Q
    variances, rotation = _decompose_symmetric(basis.T @ gram @ basis)
    return variances[:SUBSPACE_RANK], basis @ rotation[:, :SUBSPACE_RANK]


def compute_whitening(gram: Tensor, floor: float = FLOAT32_VARIANCE) -> Tensor:
    """Return the inverse square root of a Gram matrix, with eigenvalues clamped to `floor` times the largest.

    Unlike other whitening maps, this one does not depend on how rounding orders nearly equal eigenvalues.
    """
    variances, components = torch.linalg.eigh(gram.double())
    scales = variances.clamp(min=(floor * variances[-1]).clamp(min=1e-30)).rsqrt()
    return ((components * scales) @ components.T).float()


def _fix_signs(components: Tensor) -> Tensor:
    """Orient each eigenvector by a fixed direction. Otherwise its sign would depend on rounding."""
    direction = torch.randn(components.shape[-2], generator=torch.Generator().manual_seed(0)).to(components.device)
    return components * torch.where(direction @ components < 0, -1, 1).unsqueeze(-2)


def _orthonormalize_rows(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return a basis of the row space, strongest first, and its variances. The Gram matrix is much faster than QR."""
    x = x.double()
    variances, coefficients = torch.linalg.eigh(x @ x.mT)
    variances, coefficients = variances.flip(-1), coefficients.flip(-1)
    is_significant = variances > NEGLIGIBLE_VARIANCE * variances[..., :1].clamp(min=1e-30)
    scales = torch.where(is_significant, variances.rsqrt(), 0)
    basis = (coefficients * scales.unsqueeze(-2)).mT @ x
    return basis.float(), (variances * is_significant).float()


def compute_gaussian_kernel(rows: Tensor, centers: Tensor, gamma: float | Tensor) -> Tensor:
    """Return exp(−gamma · distance²), of shape rows x centers."""
    squared_distances = torch.addmm(centers.square().sum(1), rows, centers.T, alpha=-2)
    return squared_distances.add_(rows.square().sum(1, keepdim=True)).mul_(-gamma).exp_()


def solve_ridge(inputs: Tensor, targets: Tensor, penalty: float) -> Tensor:
    """Return the ridge regression weights for centered `inputs`. `penalty` is relative to their mean variance."""
    gram = compute_gram(inputs).double()
    gram.diagonal().add_(penalty * gram.diagonal().mean() + 1e-12)
    return torch.linalg.solve(gram, (inputs.T @ targets).double()).float().contiguous()
