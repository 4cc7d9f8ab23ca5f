"""The exact loss and its gradient, in three passes over the nodes.

1. Average φ and h over each community, and turn the means into the kernels' terms.
2. Score each node against its community's terms, which gives the loss and its gradient in those terms.
3. Propagate the gradient back through the nodes to the encoder.

The passes work on tiles of a `ChunkLayout`, and keep as many activations as the memory budget allows. The backward pass
is written out, because autograd would keep several more arrays per node. On a GPU the linear map uses TF32. The kernels
do not, because 1/τ would magnify its error. The processes of a group exchange only sums per community and gradients.

Shapes: c chunks of s slots, m communities, dimension d, and v views (two with separate projections, or else one).
"""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from gcl_core.compute.matmul import enable_tf32, matmul
from gcl_core.compute.runtime import Runtime
from gcl_core.methods.dkgccl.kernels import FEATURE_MAPS, Terms, compute_community_terms, uses_community_kernel
from gcl_core.methods.dkgccl.layout import ChunkLayout, DropoutMasks
from gcl_core.methods.dkgccl.settings import DKGCCLTrain
from gcl_core.methods.dkgccl.tiles import Activations, Tile, TileGroup

if TYPE_CHECKING:
    from gcl_core.methods.dkgccl.method import DKGCCL

# The index of the node kernel's view and of the community kernel's. With a shared projection they are the same.
NODE_VIEW, COMMUNITY_VIEW = 0, -1


class Objective:
    """DKGCCL's loss for `encoder` on the nodes of `layout`, whose features are in `tile_groups`."""

    def __init__(
        self,
        encoder: DKGCCL,
        layout: ChunkLayout,
        tile_groups: list[TileGroup],
        coarse: Tensor,
        settings: DKGCCLTrain,
        runtime: Runtime,
    ) -> None:
        self.encoder = encoder
        self.coarse = coarse
        self.settings = settings
        self.runtime = runtime
        self.node_count = int(layout.community_sizes.sum())
        self.feature_map = FEATURE_MAPS[settings.feature_map]
        self.sizes = runtime.to_device(layout.community_sizes).float()
        # The coefficients of log(positive) and log(total) in the mean loss.
        self.loss_coefficients = runtime.to_device(torch.tensor([[-1.0], [1.0]]) / self.node_count)
        self.masks = DropoutMasks(settings.dropout, layout, settings.dim, runtime) if settings.dropout else None
        self.tile_groups = tile_groups
        self.tiles = [tile for group in tile_groups for tile in group.tiles]

    def backward(self) -> Tensor:
        """Draw new dropout masks, fill the encoder's gradients and return the mean loss."""
        if self.masks:
            self.masks.redraw()
        phi_mean, h_mean = (mean.requires_grad_() for mean in self._compute_community_means())
        terms = compute_community_terms(phi_mean, h_mean, self.sizes, self.coarse, self.settings)
        loss, d_sums_by_tile, d_terms = self._score_nodes(terms)
        # The surrogate has the same gradient in the communities' means as the loss.
        surrogate = (terms.vectors * d_terms.vectors).sum() + (terms.offsets * d_terms.offsets).sum()
        d_means = torch.autograd.grad(surrogate, [phi_mean, h_mean])
        d_phi, d_h = ((d_mean / self.sizes[:, None])[:, None] for d_mean in d_means)
        self._backpropagate(torch.cat([terms.vectors.detach(), d_phi], 1), d_sums_by_tile, d_h)
        return loss

    def _forward(self, tile: Tile) -> tuple[Activations, Tensor]:
        """Return a tile's activations, and h (c x s x d)."""
        weight, bias, norm = self.encoder.weight, self.encoder.bias, self.encoder.norm
        x = self.runtime.to_device(tile.x)
        with enable_tf32(x):
            projected = matmul(x, weight).add_(bias) if x.is_sparse_csr else torch.addmm(bias, x, weight)
        dropped = projected.view(len(tile.communities), -1, len(bias) // self.settings.dim, self.settings.dim)
        if self.masks:
            dropped[:, :, COMMUNITY_VIEW].mul_(self.masks[tile.chunks])
        views = dropped
        statistics: list[Tensor] = []
        if isinstance(norm, nn.LayerNorm):
            views, *statistics = torch.native_layer_norm(
                dropped, norm.normalized_shape, norm.weight, norm.bias, norm.eps
            )
        phi = self.feature_map.forward(views[:, :, NODE_VIEW])
        return Activations(dropped, tuple(statistics), phi), views[:, :, COMMUNITY_VIEW]

    def _get_activations(self, tile: Tile) -> Activations:
        return tile.activations or self._forward(tile)[0]

    @torch.no_grad()
    def _compute_community_means(self) -> tuple[Tensor, Tensor]:
        phi_sum, h_sum = self.sizes.new_zeros(2, len(self.sizes), self.settings.dim)
        for tile in self.tiles:
            # Frees the last epoch's activations just before their memory is needed again.
            tile.activations = None
            activations, h = self._forward(tile)
            phi_sum.index_add_(0, tile.communities, (tile.slot_weights @ activations.phi)[:, 0])
            if uses_community_kernel(self.settings):
                h_sum.index_add_(0, tile.communities, (tile.slot_weights @ h)[:, 0])
            tile.activations = activations if tile.keeps_activations else None
        self.runtime.process_group.all_reduce_sum(phi_sum, h_sum)
        return phi_sum / self.sizes[:, None], h_sum / self.sizes[:, None]

    @torch.no_grad()
    def _score_nodes(self, terms: Terms) -> tuple[Tensor, list[Tensor], Terms]:
        """Return the loss, its gradient in each tile's two sums per node (c x 2 x s), and its gradient in the terms."""
        loss = self.sizes.new_zeros(())
        d_sums_by_tile = []
        d_terms = Terms(torch.zeros_like(terms.vectors), torch.zeros_like(terms.offsets))
        for tile in self.tiles:
            phi = self._get_activations(tile).phi
            vectors, offsets = (term.index_select(0, tile.communities) for term in terms)
            sums = torch.baddbmm(offsets[:, :, None], vectors, phi.mT).masked_fill_(tile.slot_weights == 0, 1)
            d_sums = self.loss_coefficients * tile.slot_weights / sums
            positive, total = sums.log_().unbind(1)
            loss += (total - positive).sum() / self.node_count
            d_terms.vectors.index_add_(0, tile.communities, d_sums @ phi)
            d_terms.offsets.index_add_(0, tile.communities, d_sums.sum(2))
            d_sums_by_tile.append(d_sums)
        self.runtime.process_group.all_reduce_sum(loss, *d_terms)
        return loss, d_sums_by_tile, d_terms

    @torch.no_grad()
    def _backpropagate(self, phi_table: Tensor, d_sums_by_tile: list[Tensor], d_h: Tensor) -> None:
        """Fill the encoder's gradients. `phi_table` (m x 3 x d) has each community's two vectors and its `d_phi`."""
        self.encoder.zero_grad()
        remaining_d_sums = iter(d_sums_by_tile)
        for tiles, x_transposed in self.tile_groups:
            gradients = [self._backpropagate_tile(tile, phi_table, next(remaining_d_sums), d_h) for tile in tiles]
            d_projected = gradients[0] if len(tiles) == 1 else torch.cat(gradients)
            with enable_tf32(d_projected):
                _add_gradient(self.encoder.weight, matmul(self.runtime.to_device(x_transposed), d_projected))
        for parameter in self.encoder.parameters():
            # A process without nodes has no gradient yet.
            parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            self.runtime.process_group.all_reduce_sum(parameter.grad)

    def _backpropagate_tile(self, tile: Tile, phi_table: Tensor, d_sums: Tensor, d_h: Tensor) -> Tensor:
        """Add to the gradients of the bias and the LayerNorm, and return the gradient in xW, with a row per slot."""
        dropped, statistics, phi = self._get_activations(tile)
        coefficients = torch.cat([d_sums, tile.slot_weights], 1)
        gradient = self.feature_map.backward(coefficients.mT @ phi_table.index_select(0, tile.communities), phi)
        gradient = (
            torch.stack([gradient, torch.zeros_like(gradient)], 2) if self.encoder.separate else gradient[:, :, None]
        )
        if uses_community_kernel(self.settings):
            gradient[:, :, COMMUNITY_VIEW].addcmul_(tile.slot_weights.mT, d_h.index_select(0, tile.communities))
        if isinstance(norm := self.encoder.norm, nn.LayerNorm):
            gradient, d_weight, d_bias = torch.ops.aten.native_layer_norm_backward(
                gradient, dropped, norm.normalized_shape, *statistics, norm.weight, norm.bias, [True] * 3
            )
            _add_gradient(norm.weight, d_weight)
            _add_gradient(norm.bias, d_bias)
        if self.masks:
            gradient[:, :, COMMUNITY_VIEW].mul_(self.masks[tile.chunks])
        d_projected = gradient.view(-1, len(self.encoder.bias))
        _add_gradient(self.encoder.bias, d_projected.sum(0))
        return d_projected


def _add_gradient(parameter: Tensor, gradient: Tensor) -> None:
    parameter.grad = gradient if parameter.grad is None else parameter.grad.add_(gradient)
