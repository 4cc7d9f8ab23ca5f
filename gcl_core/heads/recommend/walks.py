"""How strongly short walks lead from a source to each node. Only each source's strongest ends are kept."""

import numpy as np
import scipy.sparse as sp
from sparse_dot_topn import sp_matmul_topn

from gcl_core.compute.sparse import to_compact_csr
from gcl_core.compute.threads import get_thread_count
from gcl_core.heads.recommend.edges import Edges

# Of all sources' two-step walks together, no more than the larger of these are followed. Hubs give way first.
WALKS_PER_NODE = 4000
WALKS = 10**9
# Far above any walk's score.
BARRED = 1e12


def strongest(left: sp.csr_array, right: sp.csr_array, count: int) -> sp.csr_array:
    """Of each row of the product, the `count` largest entries above 0, largest first."""
    left, right = (sp.csr_matrix(to_compact_csr(matrix)) for matrix in (left, right))
    product = sp_matmul_topn(left, right, count, threshold=0.0, sort=True, n_threads=get_thread_count())
    return to_compact_csr(product)


def leading(matrix: sp.csr_array, count: int) -> sp.csr_array:
    """Each row's first entries."""
    sizes = np.diff(matrix.indptr)
    keep = np.arange(matrix.nnz, dtype=np.int32) - np.repeat(matrix.indptr[:-1], sizes) < count
    starts = np.r_[0, np.minimum(sizes, count).cumsum()]
    return to_compact_csr(sp.csr_array((matrix.data[keep], matrix.indices[keep], starts), shape=matrix.shape))


def scaled(matrix: sp.csr_array, rows: np.ndarray | None = None, columns: np.ndarray | None = None) -> sp.csr_array:
    data = matrix.data if rows is None else matrix.data * np.repeat(rows, np.diff(matrix.indptr))
    data = data if columns is None else data * columns[matrix.indices]
    return sp.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def inverse_sizes(matrix: sp.csr_array, power: float = 1) -> np.ndarray:
    return np.diff(matrix.indptr).clip(min=1).astype(np.float32) ** -power


def without_hubs(matrix: sp.csr_array) -> sp.csr_array:
    """A sample of the longest rows' entries, if walks through them would be too many."""
    sizes = np.diff(matrix.indptr).astype(np.int64)
    cap = int(sizes.max())
    while (sizes * np.minimum(sizes, cap)).sum() > max(WALKS, WALKS_PER_NODE * len(sizes)) and cap > 1:
        cap = cap * 3 // 4
    if cap == sizes.max():
        return matrix
    chances = np.repeat((cap / sizes.clip(min=1)).astype(np.float32), sizes)
    sample = matrix.copy()
    sample.data *= np.random.default_rng(0).random(matrix.nnz, np.float32) < chances
    sample.eliminate_zeros()
    return sample


class LastStep:
    """A walk's last step, which may end only at a candidate that the source does not have."""

    def __init__(self, matrix: sp.csr_array, edges: Edges) -> None:
        self.known = edges.known
        is_target = np.zeros(edges.nodes, np.float32)
        is_target[edges.targets] = 1
        # Through the identity, each source adds a large negative amount to the nodes that it has.
        self.matrix = to_compact_csr(
            sp.vstack([scaled(matrix, columns=is_target), sp.eye_array(edges.nodes, dtype=np.float32, format="csr")])
        )
        self.matrix.eliminate_zeros()

    def __call__(self, reached: sp.csr_array, sources: np.ndarray, count: int) -> sp.csr_array:
        themselves = sp.csr_array(
            (np.ones(len(sources), np.float32), sources, np.arange(len(sources) + 1)), shape=reached.shape
        )
        barred = -BARRED * (self.known[sources] + themselves)
        return strongest(sp.hstack([reached, barred], format="csr"), self.matrix, count)


class Walks:
    """`kept` ends are kept of each kind of walk, and a third step goes on from the `similar` strongest of two."""

    def __init__(self, edges: Edges, kept: int, similar: int) -> None:
        self.edges, self.kept, self.similar = edges, kept, similar
        adjacency, known = edges.adjacency, edges.known
        self.step = scaled(without_hubs(adjacency), inverse_sizes(adjacency))
        self.last_step = LastStep(self.step, edges)
        self.to_sources = scaled(without_hubs(to_compact_csr(known.T)), columns=inverse_sizes(known, 0.5))
        self.to_targets = LastStep(without_hubs(known), edges)
        self.source_scales = inverse_sizes(known, 0.5)

    def __call__(self, sources: np.ndarray) -> dict[str, sp.csr_array]:
        """Sources x nodes, by name."""
        edges = self.edges
        # Resource allocation (Zhou, Lü and Zhang, 2009), and a third step as in RP³ (Paudel et al., 2016).
        two_steps = strongest(edges.adjacency[sources], self.step, self.kept)
        # The cosine between two sources' sets of targets.
        likeness = strongest(scaled(edges.known[sources], self.source_scales[sources]), self.to_sources, self.kept)
        most_alike = leading(likeness, self.similar)
        most_alike.data **= 2
        walks = {
            "three steps": self.last_step(leading(two_steps, self.similar), sources, self.kept),
            "like sources have it": self.to_targets(most_alike, sources, self.kept),
        }
        if edges.sources == edges.targets:
            walks["likeness"] = likeness
        if edges.sources == edges.targets or edges.others:
            walks["two steps"] = two_steps
        if not edges.is_symmetric and edges.sources == edges.targets:
            walks["its targets have it"] = self.to_targets(edges.known[sources], sources, self.kept)
        if edges.adjacency is not edges.known and (edges.sources == edges.targets or edges.others):
            walks["linked otherwise"] = edges.adjacency[sources]
        return walks
