"""The memory that a graph's tables may take, so that what cannot lie in files is refused before it is worked on."""

from functools import cached_property

from gcl_core.compute.memory import describe_memory_limit, get_memory_budget
from gcl_core.errors import GclError

# At the peak of reading, the file's bytes are held about twice, and each cell in several forms.
COPIES = 2
BYTES_PER_CELL = 24
# What fits under any limit is not worth looking the limit up for.
ALWAYS_FITS = 2**20


class Budget:
    def __init__(self) -> None:
        self.spent = 0.0

    def spend(self, table: str, size: float, cells: float = 0, remedy: str = "Use fewer rows or columns") -> None:
        """For so many unpacked bytes, which hold so many cells."""
        self.spent += COPIES * size + BYTES_PER_CELL * cells
        if self.spent > ALWAYS_FITS and self.spent > self._room:
            raise GclError(
                f"Reading {table} needs more memory than the limit here, {describe_memory_limit()}. "
                f"{remedy}, or a larger machine."
            )

    @cached_property
    def _room(self) -> int:
        return get_memory_budget()
