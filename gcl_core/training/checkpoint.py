"""The state of a long training, from which it resumes after a crash."""

import time
from collections.abc import Sequence
from dataclasses import replace

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from gcl_core.compute.devices import CPU
from gcl_core.compute.memory import MEGABYTE
from gcl_core.compute.runtime import Runtime
from gcl_core.files import replacing
from gcl_core.ops.node_tensors import allocate_for_all_nodes

CHECKPOINT_SECONDS = 30.0
# A larger state is saved more seldom, so that a disk which writes 500 MB a second adds a twentieth to the time.
LARGE_STATE_BYTES = 750 * MEGABYTE


class Checkpoint:
    """In a team only the leader's runtime names a file, but all must call each method. Any number of them can resume.

    Args:
        state: what all processes have alike.
        signals: those of which each has its share, of so many `nodes`.
    """

    def __init__(self, runtime: Runtime, state: list[Tensor], signals: Sequence[Tensor] = (), nodes: int = 0) -> None:
        self.runtime = runtime
        self.state = state
        self.signals = signals
        self.nodes = nodes
        self.last_saved = time.monotonic()
        size = sum(tensor.nbytes for tensor in state) + runtime.process_group.size * sum(
            signal.nbytes for signal in signals
        )
        self.seconds = CHECKPOINT_SECONDS * max(1, size / LARGE_STATE_BYTES)

    def resume(self) -> None:
        """Fills the state and the signals, if there is a whole checkpoint."""
        team, stored = self.runtime.process_group, self._stored()
        if not team.all_reduce_any(bool(stored)):
            return
        for index, tensor in enumerate(self.state):
            team.broadcast(tensor.copy_(stored[index]) if stored else tensor)
        for index, signal in enumerate(self.signals, len(self.state)):
            whole = stored[index] if stored else allocate_for_all_nodes(self.nodes, signal.shape[1], self._on_host)
            team.broadcast(whole)
            signal.copy_(whole[team.get_local_shard(self.nodes)])

    def _stored(self) -> list[Tensor]:
        try:
            stored = load_file(self.runtime.checkpoint) if self.runtime.checkpoint else {}
        except FileNotFoundError, SafetensorError:
            return []
        return [stored[str(index)] for index in range(len(stored))]

    @property
    def _on_host(self) -> Runtime:
        return replace(self.runtime, device=CPU)

    def is_due(self) -> bool:
        is_due = self.runtime.process_group.is_main_process and time.monotonic() - self.last_saved > self.seconds
        return self.runtime.process_group.all_reduce_any(is_due)

    def save(self) -> None:
        tensors = [*self.state, *map(self._whole, self.signals)]
        if self.runtime.checkpoint:
            with replacing(self.runtime.checkpoint) as draft:
                save_file({str(index): tensor.contiguous() for index, tensor in enumerate(tensors)}, draft)
        self.last_saved = time.monotonic()

    def _whole(self, signal: Tensor) -> Tensor:
        if (team := self.runtime.process_group).size == 1:
            return signal
        whole = allocate_for_all_nodes(self.nodes, signal.shape[1], self._on_host)
        whole[team.get_local_shard(self.nodes)] = signal
        return team.all_gather_rows(whole)
