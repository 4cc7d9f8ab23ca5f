"""InfoNCE between two views, with GTCA's further positives. No n x n array is ever made.

With unit rows and e(a, b) = exp(a·b / τ), for views g and t:

    ℓ(gᵢ) = −log [ e(gᵢ,tᵢ) + Σ_{j∈Pᵢ} e(gᵢ,gⱼ) + e(gᵢ,tⱼ) ] / [ Σ_{j≠i} e(gᵢ,gⱼ) + Σⱼ e(gᵢ,tⱼ) ]

and ℓ(tᵢ) likewise. Pᵢ holds the hop neighbours of i that are among its k most similar nodes in both
views. With no neighbours this is GRACE's loss.

The `exact` form compares blocks of anchors with every node. The `sampled` form is linear in the nodes:
the denominator and the k-th similarity are estimated from one sample of nodes, and the numerator from
a sample of each node's hop neighbours.

Shapes: n nodes of width d, b anchors, m sampled nodes, and c candidates per anchor, the first of which is the
anchor itself. In arrays of 2 x b x 2 x ..., the first 2 is the anchor's view and the second the other node's.
"""

from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from gcl_core.compute.csr import make_csr_tensor
from gcl_core.compute.runtime import Runtime

LossForm = Literal["auto", "exact", "sampled"]
# Below this, exp(−2/τ) leaves the range of float32.
Temperature = Annotated[float, Field(ge=0.03)]
# Here the exact loss makes an epoch about twice as long as the sampled one; see docs/performance.md.
EXACT_UP_TO = 5000
SAMPLED_NODES = 1024
SAMPLED_NEIGHBOURS = 32
VIEWS = 2


def loss_form(setting: LossForm, nodes: int) -> str:
    if setting != "auto":
        return setting
    return "exact" if nodes <= EXACT_UP_TO else "sampled"


class _Sample(NamedTuple):
    """One epoch's random choices."""

    nodes: Tensor  # m, in order: those that every anchor is compared with
    units: Tensor  # 2 x m x d
    offsets: Tensor  # n: where each node's sample of its hop neighbours starts, from 0 to 1


class _Terms(NamedTuple):
    """The values of e for a block of anchors."""

    denominator: Tensor  # 2 x b x 2 x m
    numerator: Tensor  # 2 x b x 2 x c, and zero for a candidate outside Pᵢ
    candidates: Tensor  # b x c


@dataclass(frozen=True)
class Contrast:
    """`hop_neighbours` is n x k, padded with −1. Without `topology`, only its k is used."""

    tau: float
    form: str
    runtime: Runtime
    hop_neighbours: Tensor | None = None
    topology: bool = True

    def backward(self, views: Tensor) -> Tensor:
        """The mean loss of views (2 x n x d), whose gradient it sends back."""
        with torch.no_grad():
            lengths = views.norm(dim=2, keepdim=True).clamp(min=1e-12)
            units = views / lengths
            loss, gradient = self._loss_and_gradient(units)
            # Back through the scaling to unit length, which takes out the part along each row.
            radial = torch.einsum("vnd,vnd->vn", gradient, units)
            gradient.addcmul_(units, radial[..., None], value=-1).div_(lengths)
            del units
        views.backward(gradient)
        return loss

    def positives(self, views: Tensor, anchors: Tensor) -> Tensor:
        """The pairs (i, j) with j in Pᵢ, as two rows."""
        units = F.normalize(views, dim=2)
        terms = self._terms(units, anchors, self._sample(units))
        anchor, place = terms.numerator[0, :, 0].nonzero(as_tuple=True)
        return torch.stack([anchors[anchor], terms.candidates[anchor, place]])

    def _sample(self, units: Tensor) -> _Sample:
        count = units.shape[1]
        if self.form == "exact":
            return _Sample(torch.arange(count, device=units.device), units, units.new_empty(0))
        nodes = torch.randperm(count, device=units.device)[:SAMPLED_NODES].sort().values
        return _Sample(nodes, units[:, nodes], torch.rand(count, device=units.device))

    def _loss_and_gradient(self, units: Tensor) -> tuple[Tensor, Tensor]:
        _, count, width = units.shape
        everyone = torch.arange(count, device=units.device)
        sample = self._sample(units)
        sampled = sample.units.flatten(0, 1)  # 2m x d
        exact = len(sample.nodes) == count
        loss = units.new_zeros(())
        gradient = torch.zeros_like(units)
        sampled_gradient = torch.zeros_like(sampled)
        for rows in self.runtime.split_into_tiles(count, VIEWS * len(sampled), megabytes=24 if exact else 16):
            terms = self._terms(units, everyone[rows], sample)
            denominator = terms.denominator.sum((2, 3), keepdim=True).clamp(min=1e-30)
            numerator = terms.numerator.sum((2, 3), keepdim=True)
            loss += ((denominator * (count / len(sample.nodes))).log() - numerator.log()).sum()

            # The loss's derivative in each logit a·b / τ is that term's share of its sum.
            d_logits = terms.denominator.div_(denominator)
            d_positive_logits = terms.numerator.div_(-numerator)
            if exact:
                d_logits.scatter_add_(3, _for_both_views(terms.candidates), d_positive_logits)
            else:
                _add_sparse_gradient(gradient, units, rows, terms.candidates, d_positive_logits)
            d_logits = d_logits.view(-1, len(sampled))  # 2b x 2m
            gradient[:, rows] += (d_logits @ sampled).view(VIEWS, -1, width)
            sampled_gradient.addmm_(d_logits.T, units[:, rows].flatten(0, 1))
        gradient.index_add_(1, sample.nodes, sampled_gradient.view(VIEWS, -1, width))
        return loss / (VIEWS * count), gradient.div_(VIEWS * count * self.tau)

    def _exp(self, logits: Tensor) -> Tensor:
        """Every term is divided by exp(1/τ), against overflow."""
        return logits.sub_(1 / self.tau).exp_()

    def _terms(self, units: Tensor, anchors: Tensor, sample: _Sample) -> _Terms:
        count = units.shape[1]
        scaled = units[:, anchors].flatten(0, 1) / self.tau  # 2b x d
        denominator = self._exp(scaled @ sample.units.flatten(0, 1).T).view(VIEWS, len(anchors), VIEWS, -1)
        within_view = [denominator[view, :, view] for view in range(VIEWS)]  # b x m each
        # An anchor is not compared with itself in its own view.
        place = torch.searchsorted(sample.nodes, anchors).clamp(max=len(sample.nodes) - 1)
        in_sample = (sample.nodes[place] == anchors).nonzero().flatten()
        for similarities in within_view:
            similarities[in_sample, place[in_sample]] = 0

        rank = self._rank_in_sample(len(sample.nodes))
        candidates, weights = self._candidates(anchors, sample, within_view[0], rank)
        if len(sample.nodes) == count:
            numerator = denominator.gather(3, _for_both_views(candidates))
        else:
            numerator = self._exp(_sparse_logits(scaled, units, candidates))
        for view, similarities in enumerate(within_view):
            own_view = numerator[view, :, view]  # b x c
            own_view[:, 0] = 0
            if rank:
                weights[:, 1:] *= own_view[:, 1:] >= _kth_largest(similarities, rank)
        return _Terms(denominator, numerator.mul_(weights[None, :, None]), candidates)

    def _rank_in_sample(self, sampled: int) -> int:
        """The rank among the sampled nodes that the k-th most similar of all nodes is expected to have."""
        if self.hop_neighbours is None:
            return 0
        count, k = self.hop_neighbours.shape
        return min(max(1, round(k * sampled / count)), sampled)

    def _candidates(self, anchors: Tensor, sample: _Sample, similarities: Tensor, rank: int) -> tuple[Tensor, Tensor]:
        """Each anchor and its possible positives (b x c), and for how many nodes each one stands."""
        if self.hop_neighbours is None:
            found = anchors.new_empty(len(anchors), 0)
            weights = similarities.new_empty(len(anchors), 0)
        elif not self.topology:
            found = sample.nodes[similarities.topk(rank, sorted=False).indices]
            weights = (found != anchors[:, None]) * (len(self.hop_neighbours) / len(sample.nodes))
        else:
            found = self.hop_neighbours[anchors].long()
            weights = (found >= 0).float()
            if len(sample.nodes) < len(self.hop_neighbours) and found.shape[1] > SAMPLED_NEIGHBOURS:
                # Evenly spaced from a random start, so near and far neighbours are both seen.
                spacing = weights.sum(1, keepdim=True) / SAMPLED_NEIGHBOURS
                steps = torch.arange(SAMPLED_NEIGHBOURS, device=anchors.device) + sample.offsets[anchors, None]
                found = found.gather(1, (steps * spacing).long().clamp(max=found.shape[1] - 1))
                weights = spacing * (found >= 0)
        candidates = torch.cat([anchors[:, None], found.clamp(min=0)], 1)
        return candidates, F.pad(weights, (1, 0), value=1).to(similarities.dtype)


def _kth_largest(values: Tensor, k: int) -> Tensor:
    if values.is_cuda:
        return values.kthvalue(values.shape[1] - k + 1, keepdim=True).values
    # NumPy's vectorised selection is several times faster.
    return torch.from_numpy(np.partition(values.numpy(), -k, axis=1)[:, -k, None])


def _for_both_views(candidates: Tensor) -> Tensor:
    """b x c as 2 x b x 2 x c."""
    return candidates[None, :, None].expand(VIEWS, -1, VIEWS, -1)


def _stacked_rows(candidates: Tensor, count: int) -> Tensor:
    """Each anchor's candidates as rows of the two views stacked: 2b x 2c."""
    return torch.cat([candidates, candidates + count], 1).repeat(VIEWS, 1)


def _sparse_logits(scaled_anchors: Tensor, units: Tensor, candidates: Tensor) -> Tensor:
    """Each anchor's product with its own candidates alone: 2 x b x 2 x c."""
    stacked = units.flatten(0, 1)  # 2n x d
    columns = _stacked_rows(candidates, units.shape[1])
    starts = torch.arange(0, columns.numel() + 1, columns.shape[1], device=columns.device)
    pattern = make_csr_tensor(starts, columns.flatten(), units.new_zeros(columns.numel()), (len(columns), len(stacked)))
    logits = torch.sparse.sampled_addmm(pattern, scaled_anchors, stacked.T).values()
    return logits.view(VIEWS, len(candidates), VIEWS, -1)


def _add_sparse_gradient(gradient: Tensor, units: Tensor, rows: slice, candidates: Tensor, d_logits: Tensor) -> None:
    """Adds the numerator's gradient, which is non-zero for few pairs of an anchor and a candidate."""
    d_logits = d_logits.view(VIEWS * len(candidates), -1)  # 2b x 2c
    anchor, place = d_logits.nonzero(as_tuple=True)
    positive = _stacked_rows(candidates, units.shape[1])[anchor, place]
    weights = d_logits[anchor, place]

    # For each anchor, the weighted sum of its positives.
    starts = torch.searchsorted(anchor, torch.arange(len(d_logits), device=anchor.device))
    sums = F.embedding_bag(positive, units.flatten(0, 1), starts, mode="sum", per_sample_weights=weights)
    gradient[:, rows] += sums.view(VIEWS, len(candidates), -1)

    # For each positive, the weighted sum of its anchors.
    positive, order = positive.sort(stable=True)
    targets, counts = positive.unique_consecutive(return_counts=True)
    starts = counts.cumsum(0) - counts
    anchor_units = units[:, rows].flatten(0, 1)
    sums = F.embedding_bag(anchor[order], anchor_units, starts, mode="sum", per_sample_weights=weights[order])
    gradient.flatten(0, 1).index_add_(0, targets, sums)
