"""Arrow tables that lie in a file where memory has no room for them, as `scratch` has it for arrays."""

import shutil
from collections.abc import Callable, Iterable
from itertools import chain

import pyarrow as pa

from gcl_core.compute import spill
from gcl_core.compute.memory import GIGABYTE
from gcl_core.errors import ScratchSpaceError

# Of the free disk. A small file may unpack to any size.
MOST_DISK_SHARE = 0.5


def spooled(batches: Iterable[pa.RecordBatch], schema: pa.Schema, name: str = "a table") -> pa.Table:
    batches, held, size = iter(batches), [], 0
    for batch in batches:
        held.append(batch)
        if not spill.fits_in_memory(size := size + batch.nbytes, spill_first=True):
            return _in_file(chain(_emptied(held), batches), schema, name)
    return pa.Table.from_batches(held, schema)


def _emptied(batches: list[pa.RecordBatch]) -> Iterable[pa.RecordBatch]:
    while batches:
        yield batches.pop(0)


def _in_file(batches: Iterable[pa.RecordBatch], schema: pa.Schema, name: str) -> pa.Table:
    free = shutil.disk_usage(spill.get_scratch_directory()).free
    with spill.open_scratch_file() as file:
        with pa.ipc.new_stream(file, schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
                if file.tell() > MOST_DISK_SHARE * free:
                    raise ScratchSpaceError(
                        f"Reading {name} needs more than half of the {free / GIGABYTE:.1f} GB that are free in "
                        f"{spill.get_scratch_directory()}. Point GCL_SCRATCH at a larger disk."
                    )
        file.flush()
        return pa.ipc.open_stream(pa.py_buffer(spill.map_file(file, file.tell()))).read_all()


def converted(convert: Callable[[pa.Array], pa.Array], values: pa.ChunkedArray) -> pa.ChunkedArray:
    """For a function of single cells, on a column that may be larger than memory."""
    if not isinstance(values, pa.ChunkedArray) or spill.fits_in_memory(values.nbytes, spill_first=True):
        return convert(values)
    batches = (pa.record_batch({"values": convert(chunk)}) for chunk in values.chunks)
    first = next(batches)
    return spooled(chain([first], batches), first.schema)[0]
