"""What the stages' estimates of memory and disk share. They count large arrays; docs/large-graphs.md has the peaks."""

import shutil
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from gcl_core.compute import spill
from gcl_core.compute.memory import (
    BASE_BYTES,
    GIGABYTE,
    describe_memory_limit,
    get_address_space_limit,
    get_block_bytes,
    get_local_process_count,
    get_memory_limit,
)
from gcl_core.errors import GclError

if TYPE_CHECKING:
    from gcl_core.data.shape import Shape
    from gcl_core.methods.base import Footprint
    from gcl_core.pipeline.recipe import Settings

WORD_BYTES = 4
# Ids, labels, orders and the like.
WORDS_PER_NODE = 24
NARROWER = "Lower train.dim"
SMALLER = "Use fewer nodes, edges or features"


class Need(NamedTuple):
    """What a stage, or one phase of it, needs beside the graph. Amounts are in four-byte words.

    Attributes:
        words: must fit into memory.
        remedy: how to need fewer of those.
        arrays: may lie in files.
        stored: the size of the stage's result.
        on_device: whether a GPU would hold the `words`.
    """

    words: int
    remedy: str = NARROWER
    arrays: int = 0
    stored: int = 0
    on_device: bool = False

    def beside(self, waiting: int) -> Need:
        """With further arrays, which wait meanwhile."""
        return self._replace(arrays=self.arrays + waiting)


class Estimate(NamedTuple):
    """In bytes: the host's memory, a GPU's, files while the stage runs, its stored result, and what the GPU has."""

    bytes: int
    remedy: str
    device_bytes: int = 0
    scratch_bytes: int = 0
    stored_bytes: int = 0
    device_limit: int = 0


@dataclass(frozen=True)
class Sizes:
    """What an estimate may go by. Amounts are in words."""

    shape: Shape
    settings: Settings
    method: Footprint

    @property
    def arcs(self) -> int:
        return 2 * self.shape.edges

    @property
    def graph(self) -> int:
        """Its features and its adjacency."""
        return self.shape.feature_words + self.shape.adjacency_words

    @property
    def stored_graph(self) -> int:
        """Weights that are all 1 are left out, as most are."""
        return self.shape.feature_words + self.shape.edge_words + self.arcs + 4 * self.shape.nodes

    @property
    def embeddings(self) -> int:
        return self.shape.nodes * self.method.width

    @property
    def block(self) -> int:
        """One working block of the embeddings."""
        return min(self.embeddings, get_block_bytes() // WORD_BYTES)

    def estimate(self, phases: list[Need], device_limit: int) -> Estimate:
        """Each amount is that of the phase which needs the most. Without a GPU, its limit is 0."""
        estimates = [self._estimate(need, device_limit > 0 and need.on_device) for need in phases]
        return max(estimates, key=lambda estimate: estimate.bytes)._replace(
            device_bytes=max(estimate.device_bytes for estimate in estimates),
            scratch_bytes=max(estimate.scratch_bytes for estimate in estimates),
            stored_bytes=max(estimate.stored_bytes for estimate in estimates),
            device_limit=device_limit,
        )

    def _estimate(self, need: Need, on_gpu: bool) -> Estimate:
        # The history, and the snapshot that is being embedded.
        graphs = 3 if self.shape.label_times else 1
        graph, arrays, words = (WORD_BYTES * count for count in (graphs * self.graph, need.arrays, need.words))
        held = min(min(graph, spill.get_array_budget(spill_first=True)) + arrays, spill.get_array_budget())
        small_parts = WORD_BYTES * graphs * (self.shape.edge_words + WORDS_PER_NODE * self.shape.nodes)
        host = int(BASE_BYTES + small_parts + held + (0 if on_gpu else words))
        return Estimate(host, need.remedy, words if on_gpu else 0, graph + arrays - held, WORD_BYTES * need.stored)


def check_fits(estimates: dict[str, Estimate]) -> None:
    """Names the first stage that does not fit."""
    limit, address_space = get_memory_limit(), get_address_space_limit()
    for name, estimate in estimates.items():
        with_files = estimate.bytes + estimate.scratch_bytes
        # `ulimit -v` counts mapped files too.
        needed = with_files if with_files > address_space else estimate.bytes
        if needed > limit:
            raise GclError(
                f"The {name} stage needs about {needed / GIGABYTE:.1f} GB of memory, but the limit here is "
                f"{describe_memory_limit()}. {_remedy(estimate)}."
            )
        if estimate.device_bytes > estimate.device_limit:
            raise GclError(
                f"The {name} stage needs about {estimate.device_bytes / GIGABYTE:.1f} GB on the GPU, which has "
                f"{estimate.device_limit / GIGABYTE:.1f} GB. {estimate.remedy}, or give --device cpu."
            )
        if estimate.scratch_bytes > spill.SMALL_BYTES:
            _check_scratch(name, estimate.scratch_bytes)


def _remedy(estimate: Estimate) -> str:
    if get_local_process_count() > 1:
        return "Start fewer processes, or give them more memory"
    if get_memory_limit() < BASE_BYTES:
        return "The libraries alone need more"
    return f"{estimate.remedy}, or give it more memory"


def _check_scratch(stage: str, size: int) -> None:
    # What the graph takes already is in the estimate too.
    free = shutil.disk_usage(spill.get_scratch_directory()).free + spill.get_mapped_bytes()
    if (needed := size * get_local_process_count()) > free:
        raise GclError(
            f"The {stage} stage needs about {needed / GIGABYTE:.1f} GB of disk for what does not fit into memory, "
            f"but {spill.get_scratch_directory()} has {free / GIGABYTE:.1f} GB free. "
            "Point GCL_SCRATCH at a larger disk."
        )
