"""The processes that work on one graph together, through torch.distributed. Usually there is only one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.distributed as dist
from torch import Tensor

MAIN_RANK = 0
# Bounds the staging copy of a tensor that is not on the group's device.
MAX_MESSAGE_ELEMENTS = 2**25


@dataclass(frozen=True)
class ProcessGroup:
    """Every process must call the same collectives in the same order. In a single process they do nothing.

    Messages pass through `device`, wherever a tensor is: one process may hold on its GPU what another cannot.
    """

    rank: int = MAIN_RANK
    size: int = 1
    device: str = "cpu"

    @property
    def is_main_process(self) -> bool:
        return self.rank == MAIN_RANK

    def get_shards(self, row_count: int) -> list[slice]:
        """Split `row_count` rows into one contiguous slice per process."""
        return [slice(row_count * rank // self.size, row_count * (rank + 1) // self.size) for rank in range(self.size)]

    def get_local_shard(self, row_count: int) -> slice:
        return self.get_shards(row_count)[self.rank]

    def all_reduce_sum(self, *tensors: Tensor) -> None:
        """Replace each tensor by its sum over all processes."""
        for tensor in tensors:
            self._run_collective(tensor, dist.all_reduce)

    def all_reduce_any(self, flag: bool) -> bool:
        if self.size == 1:
            return flag
        self.all_reduce_sum(count := torch.tensor(int(flag)))
        return bool(count)

    def broadcast(self, *tensors: Tensor, source: int = MAIN_RANK) -> None:
        """Replace each tensor by that of the `source` rank."""
        for tensor in tensors:
            self._run_collective(tensor, partial(dist.broadcast, src=source))

    def all_gather_rows(self, tensor: Tensor) -> Tensor:
        """Fill in the other processes' shards of a tensor whose local shard is set, and return it."""
        for rank, rows in enumerate(self.get_shards(len(tensor)) if self.size > 1 else []):
            self.broadcast(tensor[rows], source=rank)
        return tensor

    def _run_collective(self, tensor: Tensor, collective: Callable[[Tensor], object]) -> None:
        if self.size == 1 or not tensor.numel():
            return
        rows = torch.atleast_1d(tensor.detach())
        for chunk in rows.split(max(1, MAX_MESSAGE_ELEMENTS * len(rows) // rows.numel())):
            collective(message := chunk.to(self.device).contiguous())
            chunk.copy_(message)


SINGLE_PROCESS = ProcessGroup()
