"""What tends to come soon after a source's latest targets, where edges have times."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gcl_core.compute.sparse import to_compact_csr
from gcl_core.heads.recommend.edges import Edges
from gcl_core.heads.recommend.walks import LastStep, scaled, without_hubs

# In edges: a target's weight halves with each so many that its source has gained since.
HALF_LIVES = (2, 10, 40)
LATEST_EDGES = 100
# Two targets of a source are in sequence if they lie no further apart. A large graph gets a narrower window.
WINDOW = 20
MAX_PAIRS = 25_000_000
BACKWARD_WEIGHT = 0.5
# Differences in time are on a log scale above this share of the time that the edges span.
TIME_RESOLUTION = 0.005


class Sequences:
    def __init__(self, edges: Edges, kept: int) -> None:
        arcs, shape = edges.arcs, (edges.nodes, edges.nodes)
        assert arcs.time is not None
        order = np.lexsort((np.random.default_rng(0).random(len(arcs)), arcs.time, arcs.source))
        source, target, time = arcs.source[order], arcs.target[order], arcs.time[order]
        self.kept = kept

        later = source.searchsorted(source, "right") - 1 - np.arange(len(source))
        recent = later < LATEST_EDGES
        # One more than how many came later, so that the latest is not an empty entry.
        self.places = to_compact_csr(sp.coo_array((later[recent] + 1, (source[recent], target[recent])), shape=shape))
        following = sp.csr_array(shape, dtype=np.float32)
        for gap in range(1, np.clip(MAX_PAIRS // max(1, len(source)), 1, WINDOW) + 1):
            first = np.flatnonzero(later >= gap)
            weights = np.full(len(first), gap**-0.5, np.float32)
            following += sp.csr_array((weights, (target[first], target[first + gap])), shape=shape)
        following = to_compact_csr(following + BACKWARD_WEIGHT * following.T)
        self.next = LastStep(scaled(without_hubs(following), 1 / following.sum(axis=1).clip(min=1e-9)), edges)

        time = (time - time.min()) / (np.ptp(time) or 1) if len(time) else time
        self.source_latest = torch.ones(edges.nodes)
        self.source_latest[source[later == 0]] = torch.from_numpy(time[later == 0]).float()
        # The times of each target's first edge, of its mean one and of its latest.
        self.target_times = torch.ones(3, edges.nodes)
        for row, reduction in zip(self.target_times, ("amin", "mean", "amax"), strict=True):
            row.scatter_reduce_(
                0, torch.from_numpy(target).long(), torch.from_numpy(time).float(), reduction, include_self=False
            )

    def __call__(self, sources: np.ndarray) -> dict[str, sp.csr_array]:
        """Sources x nodes, by name."""
        places, walks = self.places[sources], {}
        for half_life in HALF_LIVES:
            recent = sp.csr_array(
                (np.exp2(-places.data / half_life), places.indices, places.indptr), shape=places.shape
            )
            recent = scaled(recent, 1 / recent.sum(axis=1).clip(min=1e-9))
            walks[f"follows the latest {half_life}"] = self.next(recent, sources, self.kept)
        return walks

    def time_gaps(self, sources: np.ndarray, candidates: np.ndarray) -> list[Tensor]:
        """From each candidate's times to its source's latest edge."""
        gaps = (self.source_latest[sources, None] - self.target_times[:, candidates]) / TIME_RESOLUTION
        return list(gaps.sign() * gaps.abs().log1p())
