"""ProNE: Fast and Scalable Network Representation Learning (Zhang et al., 2019): https://doi.org/10.24963/ijcai.2019/594"""

import numpy as np
import scipy.sparse as sp
from scipy.special import iv as bessel
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from gcl_core.compute.runtime import Runtime
from gcl_core.methods.base import Range, Train
from gcl_core.methods.node_table import NodeTable
from gcl_core.ops.propagation import normalize_rows
from gcl_core.settings import Count, Positive, Share, Width

NOISE_POWER = 0.75


class ProNETrain(Train):
    """`epochs` are the rounds of the randomised SVD. `mu` and `theta` are the filter's centre and sharpness."""

    dim: Width = 128
    epochs: Count = 5
    terms: Count = 10
    mu: Share = 0.2
    theta: Positive = 0.5


class ProNE(NodeTable):
    """Factorises the edges' log-proximities, and passes the factors through a band-pass filter."""

    train_settings = ProNETrain
    search_space = {"train.mu": Range(0.0, 1.0, step=0.1), "train.theta": Range(0.1, 1.0, step=0.1)}
    activations = 9

    def learn(self, adjacency: sp.csr_array, settings: ProNETrain, runtime: Runtime) -> tuple[np.ndarray, list[float]]:
        left, strengths, _ = randomized_svd(
            log_proximity(adjacency), settings.dim, n_iter=settings.epochs, random_state=runtime.seed
        )
        factors = normalize(left * np.sqrt(strengths))
        looped = adjacency + sp.eye_array(len(factors), dtype=np.float32) * adjacency.data.mean()
        filtered = looped @ (factors - band_pass(normalize_rows(looped), factors, settings))
        left, strengths, _ = randomized_svd(filtered, settings.dim, n_iter=0, random_state=runtime.seed)
        return np.pad(left * np.sqrt(strengths), ((0, 0), (0, settings.dim - len(strengths)))), []


def log_proximity(adjacency: sp.csr_array) -> sp.csr_array:
    """Per edge, the logarithm of the chance of that step over the chance of its end as noise."""
    steps = normalize_rows(adjacency)
    noise = steps.sum(axis=0) ** NOISE_POWER
    steps.data = np.log(steps.data * noise.sum() / noise[steps.indices])
    return steps


def band_pass(mean: sp.csr_array, signal: np.ndarray, settings: ProNETrain) -> np.ndarray:
    """exp(−θM) · signal by Chebyshev's series, where M = (L − μ)² / 2 − 1 and the Laplacian L is I − `mean`."""

    def times_m(rows: np.ndarray) -> np.ndarray:
        shifted = (1 - settings.mu) * rows - mean @ rows
        return ((1 - settings.mu) * shifted - mean @ shifted) / 2 - rows

    previous, term = signal, times_m(signal)
    total = float(bessel(0, settings.theta)) * signal
    for order in range(1, settings.terms):
        total += (-1) ** order * 2 * float(bessel(order, settings.theta)) * term
        if order + 1 < settings.terms:
            previous, term = term, 2 * times_m(term) - previous
    return total
