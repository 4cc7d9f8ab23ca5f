"""Sorting, hashing and grouping for graph algorithms. On integers, the results are equal on every device."""

import torch
from torch import Tensor

# Odd constants whose multiples spread over all 64 bits, as signed integers.
HASH_MULTIPLIERS = (-7046029254386353131, -4658895280553007687)
HASH_BITS = 31


def sort_keys(keys: Tensor) -> Tensor:
    """Return one-dimensional `keys` in ascending order, and possibly overwrite them."""
    if keys.is_cuda:
        return keys.sort().values
    # NumPy's vectorized sort computes no permutation, and is over twice as fast as PyTorch's.
    keys.numpy().sort()
    return keys


def hash_integers(values: Tensor, salt: int, bit_count: int) -> Tensor:
    """Return a pseudo-random int64 below 2**bit_count for each value. `bit_count` is at most HASH_BITS."""
    first_multiplier, second_multiplier = HASH_MULTIPLIERS
    mixed = (values.long() + (salt << HASH_BITS)).mul_(first_multiplier)
    mixed ^= mixed >> 32
    return (mixed.mul_(second_multiplier) >> 32).bitwise_and_(2**bit_count - 1)


def cumsum_by_group(groups: Tensor, values: Tensor) -> Tensor:
    """Return, for each element, the sum of `values` over itself and the earlier elements of its group."""
    sorted_groups, order = groups.sort(stable=True)
    sorted_values = values[order]
    totals = sorted_values.cumsum(0)
    group_starts = torch.searchsorted(sorted_groups, sorted_groups)
    totals_before_group = (totals - sorted_values)[group_starts]
    return torch.empty_like(totals).index_copy_(0, order, totals - totals_before_group)


def sum_by_index(indices: Tensor, values: Tensor, size: int) -> Tensor:
    """Return `size` sums, where `values[i]` counts towards `indices[i]`. Unlike `bincount`, it needs no sync."""
    return values.new_zeros(size).scatter_add_(0, indices, values)
